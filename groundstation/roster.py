"""Who belongs to the fleet, and the secrets from which every key file is derived.

The roster is one file that only the station holds, so any change to the fleet is one atomic write.
"""

import hmac
import logging
import secrets
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from groundstation.certificates import Authority, private_key
from onboard.carry.keys import directory
from onboard.decoding import UNDECODABLE
from onboard.errors import UserError
from onboard.files import decode_text, write_atomic
from onboard.host import STATION

ROSTER = Path("keys/roster.json")
GROUND = "ground"  # the name under which ground services log in to the broker
CONSOLE = "console"
LAST_DRONE = 0xFEFF  # the addresses above it are kept for stations
MAX_DRONES = 4096  # each drone's folder lists them all, so a fleet's folder grows with the square
MAX_BYTES = 8 << 20  # with room for many revoked drones
SECRET_BYTES = 32

Secret = Annotated[bytes, msgspec.Meta(min_length=SECRET_BYTES, max_length=SECRET_BYTES)]

log = logging.getLogger(__name__)


class Member(msgspec.Struct, frozen=True):
    node: Annotated[int, msgspec.Meta(ge=1, le=STATION)]
    salt: str  # gives a replacement drone other keys than the revoked one whose id it takes
    revoked: bool = False


THE_STATION = Member(STATION, "")


class Roster(msgspec.Struct, frozen=True, dict=True, forbid_unknown_fields=True):
    version: Literal[1]
    signing_key: Secret  # signs models, and outlives a rekey
    secret: Secret
    members: tuple[Member, ...] = ()

    @classmethod
    def new(cls) -> "Roster":
        return cls(1, secrets.token_bytes(SECRET_BYTES), secrets.token_bytes(SECRET_BYTES))

    @classmethod
    def load(cls, station: Path) -> "Roster":
        path = station / ROSTER
        try:
            with path.open("rb") as file:
                return msgspec.json.decode(decode_text(file.read(MAX_BYTES + 1), str(path), MAX_BYTES), type=cls)
        except (FileNotFoundError, NotADirectoryError):
            raise UserError(
                f"{station} is not a station's folder; `hedgehop fleet init DIR` makes DIR/station"
            ) from None
        except OSError as error:
            raise UserError(f"cannot read {path}: {error.strerror}; run as the user who owns it") from None
        except UNDECODABLE as error:
            raise UserError(f"{path} is damaged or from a newer release ({error}); restore it from a backup") from None

    def save(self, station: Path) -> None:
        write_atomic(station / ROSTER, msgspec.json.format(msgspec.json.encode(self)) + b"\n")

    @cached_property
    def active(self) -> dict[int, Member]:
        return {member.node: member for member in self.members if not member.revoked}

    def adding(self, nodes: list[int]) -> "Roster":
        if len(self.active) + len(nodes) > MAX_DRONES:
            raise UserError(f"a fleet holds at most {MAX_DRONES} drones; start another with `hedgehop fleet init`")
        for node in nodes:
            if not 1 <= node <= LAST_DRONE:
                raise UserError(f"{node} is not a drone's id; use 1 to {LAST_DRONE}")
            if node in self.active:
                raise UserError(f"drone {node} is already in the fleet; to replace it, revoke it first")
        added = (Member(node, secrets.token_hex(8)) for node in dict.fromkeys(nodes))
        return msgspec.structs.replace(self, members=(*self.members, *added))

    def revoking(self, node: int) -> "Roster":
        if all(member.node != node for member in self.members):
            raise UserError(f"drone {node} is not in the fleet; `hedgehop fleet list` shows who is")
        members = (Member(node, m.salt, revoked=True) if m.node == node else m for m in self.members)
        return msgspec.structs.replace(self, members=tuple(members))

    def rekeyed(self) -> "Roster":
        """Revoked drones drop out, since no key of theirs means anything any more."""
        secret = secrets.token_bytes(SECRET_BYTES)
        return msgspec.structs.replace(self, secret=secret, members=tuple(self.active.values()))

    def node_key(self, member: Member) -> bytes:
        """The secret that this machine shares with the station alone."""
        return self._derive(f"node {member.node} {member.salt}")

    def key_files(self, member: Member) -> dict[str, bytes]:
        """The contents of one machine's `keys` folder."""
        texts = {
            "fleet.key": self._derive("fleet").hex(),
            "node.key": self.node_key(member).hex(),
            "station.pub": Ed25519PrivateKey.from_private_bytes(self.signing_key).public_key().public_bytes_raw().hex(),
            "radio.id": "hedgehop-" + self._derive("radio id")[:4].hex(),
            "radio.key": self._derive("radio key")[:16].hex(),
        }
        files = {name: f"{text}\n".encode() for name, text in texts.items()}
        return files | {"peers.pub": self._peers} | self._login(str(member.node), self._tls_seed(member))

    def ground_files(self, name: str = GROUND) -> dict[str, bytes]:
        """The ground services' or the console's login to the broker."""
        return self._login(name, self._derive(name))

    def broker_files(self, host: str) -> dict[str, bytes]:
        """What a broker at `host` needs to prove itself and to check its clients."""
        seed = self._derive(f"broker {host}")
        return {
            "ca.crt": self._authority.root(),
            "revoked.crl": self._authority.revocation_list(self._tls_seed(m) for m in self.members if m.revoked),
            "broker.crt": self._authority.server(host, seed),
            "broker.key": private_key(seed),
        }

    @cached_property
    def _peers(self) -> bytes:
        return directory({member.node: self.node_key(member) for member in (*self.active.values(), THE_STATION)})

    @cached_property
    def _authority(self) -> Authority:
        return Authority(self._derive("authority"))

    def _login(self, name: str, seed: bytes) -> dict[str, bytes]:
        authority = self._authority
        return {"ca.crt": authority.root(), "tls.crt": authority.client(name, seed), "tls.key": private_key(seed)}

    def _tls_seed(self, member: Member) -> bytes:
        return self._derive(f"tls {member.node} {member.salt}")

    def _derive(self, purpose: str) -> bytes:
        return hmac.digest(self.secret, purpose.encode(), "sha256")


class RosterWatch:
    """Hands `follow` the roster, and then each change to it. What fails is tried again, and logged once."""

    def __init__(self, station: Path, follow: Callable[[Roster], None]) -> None:
        self._station, self._follow = station, follow
        self._seen: tuple[int, int, int] | None = None
        self._failing = False

    def poll(self) -> None:
        try:
            facts = (self._station / ROSTER).stat()
            if self._seen != (stamp := (facts.st_ino, facts.st_size, facts.st_mtime_ns)):
                self._follow(Roster.load(self._station))
                self._seen = stamp
            self._failing = False
        except (UserError, OSError) as error:
            if not self._failing:
                log.warning("keeping the old list of revoked drones: %s", error)
            self._failing = True
