"""The `[station.console]` table of the station's config."""

from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from onboard.config import Port

CONSOLE_FOLDER = Path("state/console")
ADDRESS_FILE = CONSOLE_FOLDER / "address"  # with the token

HostName = Annotated[str, Meta(pattern="^[A-Za-z0-9.-]+$")]


class ConsoleSettings(Struct, frozen=True, forbid_unknown_fields=True):
    enabled: bool = True
    host: str = "127.0.0.1"  # any address but a loopback one is served with TLS
    port: Port = 8770
    names: tuple[HostName, ...] = ()  # under which browsers may also ask for it
    certificate: str | None = None  # a PEM file with a certificate and its key, in place of a self-signed one
    tiles: str | None = None  # an MBTiles file of raster tiles
    flights_mb: Annotated[int, Meta(ge=1, le=2000)] = 256

    def __post_init__(self) -> None:
        try:
            everywhere = IPv4Address(self.host).is_unspecified
        except ValueError:
            everywhere = True
        if everywhere:  # which would include the mesh
            raise ValueError(f"`host` must be one of this machine's IPv4 addresses, not {self.host!r}")

    @property
    def tls(self) -> bool:
        return not IPv4Address(self.host).is_loopback
