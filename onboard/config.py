"""A machine's folder: its settings and its keys. docs/configuration.md describes both."""

import argparse
import re
from ipaddress import IPv4Address, IPv4Network
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from onboard.errors import UserError
from onboard.files import explain, read_text, read_toml
from onboard.host import STATION

VERSION = 1
KEY_BYTES = 32
FLAGS = ("interface", "mavlink", "router", "signal_port", "models")  # settings that a flag can override

Port = Annotated[int, Meta(ge=1, le=65535)]


class Broker(Struct, frozen=True, forbid_unknown_fields=True):
    host: str | None = None  # None is the station's mesh address
    port: Port = 8883

    def __post_init__(self) -> None:
        if self.host is not None and not re.fullmatch(r"([\w:-]{1,63}\.){0,8}[\w:-]{1,63}", self.host, re.ASCII):
            raise ValueError(f"`host` must be an address or a host name, not {self.host[:80]!r}")


class Carry(Struct, frozen=True, forbid_unknown_fields=True):
    store_mb: Annotated[float, Meta(ge=0, le=1e6)] = 256.0  # for bundles, our own and those we carry

    @property
    def store_bytes(self) -> int:
        return round(self.store_mb * 1e6)


class Learner(Struct, frozen=True, forbid_unknown_fields=True):
    enabled: bool = False
    niceness: Annotated[int, Meta(ge=1, le=19)] = 19


class Config(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    version: int
    node: Annotated[int, Meta(ge=1, le=0xFFFE)]
    prefix: str = "10.77.0.0/16"
    interface: str | None = None
    link_protected: bool = False  # true accepts a Wi-Fi link that has no encryption of its own
    control_port: Port = 7707
    service_port: Port = 7708
    signal_port: Port | None = None
    mavlink: str | None = None
    system_id: Annotated[int, Meta(ge=1, le=254)] | None = None  # the autopilot's; None is the node id
    bridge: bool = True  # false leaves MAVLink to another program, such as mavlink-router
    radio_kbps: Annotated[int, Meta(ge=50, le=1_000_000)] | None = None  # queue by priority in the kernel, at this rate
    router: str = "hedgehop"
    models: str | None = None  # a folder to use in place of the shipped models
    relay: bool = True
    broker: Broker = Broker()
    carry: Carry = Carry()
    learner: Learner = Learner()
    station: dict[str, Any] = {}  # the ground station decodes this table itself

    def __post_init__(self) -> None:
        if self.version != VERSION:
            raise ValueError(f"`version` is {self.version}, but this release reads version {VERSION}")
        try:
            network = IPv4Network(self.prefix)
        except ValueError:
            network = None
        if network is None or network.prefixlen != 16 or not 0 < network[0].packed[0] < 224 or network.is_loopback:
            raise ValueError(f"`prefix` must be a /16 network such as 10.77.0.0/16, not {self.prefix!r}")

    def address(self, node: int) -> str:
        first, second, _ = self.prefix.split(".", 2)
        return f"{first}.{second}.{node >> 8}.{node & 0xFF}"

    @property
    def broker_host(self) -> str:
        return self.broker.host or self.address(STATION)

    @property
    def broker_node(self) -> int | None:
        """The broker's machine, if it is another node of the mesh."""
        try:
            address = IPv4Address(self.broker_host)
        except ValueError:
            return None
        node = int(address) & 0xFFFF
        return node if address in IPv4Network(self.prefix) and node != self.node else None


DEFAULTS = Config(version=VERSION, node=STATION)


def merged(settings: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Tables are merged key by key; other values are replaced."""
    return settings | {
        name: merged(settings[name], value) if isinstance(value, dict) and name in settings else value
        for name, value in changes.items()
    }


def load(folder: Path, args: argparse.Namespace | None = None) -> Config:
    """The folder's config, with any flags that were given laid over it."""
    path = folder / "config.toml"
    if not path.exists():
        raise UserError(f"{path} does not exist: name a machine's folder, as made by `hedgehop fleet init`")
    config = read_toml(path, Config)
    if config.models:
        config = msgspec.structs.replace(config, models=str(folder / config.models))
    flags = {name: value for name in FLAGS if (value := getattr(args, name, None)) is not None}
    try:
        return msgspec.convert(msgspec.to_builtins(config) | flags, Config)
    except msgspec.ValidationError as error:
        raise UserError(f"{explain(error)}: correct that flag") from error


def read_key(path: Path) -> bytes:
    """A 32-byte key, stored as hex text."""
    try:
        key = bytes.fromhex(read_text(path))
    except ValueError:
        key = b""
    if len(key) != KEY_BYTES:
        raise UserError(f"{path} is not a key of {2 * KEY_BYTES} hex digits: copy it again from the fleet's folder")
    return key
