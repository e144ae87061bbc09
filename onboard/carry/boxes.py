"""The folders that users see: the outbox, which keeps each original until its receipt comes, and the inbox."""

import itertools
import os
import re
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from onboard.carry.bundle import MAX_LIFE_S, MAX_PRIORITY, NAME_BYTES, sealed_size
from onboard.carry.shelf import BLOCK, Shelf
from onboard.decoding import UNDECODABLE
from onboard.host import STATION

INBOX, OUTBOX = "inbox", "outbox"
SENDING, UNDELIVERED = f"{OUTBOX}/sending", f"{OUTBOX}/undelivered"
UNFINISHED = (".part", ".partial", ".tmp", ".crdownload", ".filepart", "~")
MAX_BUNDLES = 1024
DEFAULT_PRIORITY = 4
DEFAULT_LIFE_S = 86_400.0

# Separators, control characters, marks that reorder text, undecodable bytes, and dots that would hide a file.
_UNSAFE = re.compile(r"[/\\\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]|^\.")


class Order(msgspec.Struct, frozen=True):
    version: Literal[1]
    name: str
    destination: Annotated[int, Meta(ge=1, le=0xFFFE)] = STATION
    priority: Annotated[int, Meta(ge=0, le=MAX_PRIORITY)] = DEFAULT_PRIORITY
    life_s: Annotated[float, Meta(gt=0, le=MAX_LIFE_S)] = DEFAULT_LIFE_S


def safe_name(name: str) -> str:
    """A name that stays in its folder, visible, and short enough. The extension is kept."""
    stem, extension = os.path.splitext(_UNSAFE.sub("_", name) or "_")
    ending = extension.encode()[: NAME_BYTES // 2].decode(errors="ignore")
    return stem.encode()[: NAME_BYTES - len(ending.encode())].decode(errors="ignore") + ending


def file_away(shelf: Shelf, path: str, folder: str, name: str) -> None:
    """Move a file into a folder, as `name (2).ext` and so on if the name is taken."""
    stem, extension = os.path.splitext(safe_name(name))
    for number in itertools.count(1):
        if shelf.move(path, f"{folder}/{stem}{f' ({number})' * (number > 1)}{extension}"):
            return


class Outbox:
    """An original is `sending/TOKEN.data`, and its order `sending/TOKEN.json`."""

    def __init__(self, shelf: Shelf, capacity: int) -> None:
        self._shelf, self._capacity = shelf, capacity

    @staticmethod
    def path(token: str) -> str:
        return f"{SENDING}/{token}.data"

    def tokens(self, ending: str = ".data") -> list[str]:
        return [name.removesuffix(ending) for name in self._shelf.names(SENDING) if name.endswith(ending)]

    def orphans(self) -> set[str]:
        """Orders without a file: left by a power cut, or about to get one."""
        return set(self.tokens(".json")) - set(self.tokens())

    def dropped(self) -> list[str]:
        """The names of the files that programs have put in the outbox."""
        return [name for name in self._shelf.names(OUTBOX) if not name.lower().endswith(UNFINISHED)]

    def free(self, incoming: int = 0) -> int:
        """Room to seal more originals, once `incoming` bytes are on the disk. Carried copies give way to them."""
        sizes = [sealed_size(self._shelf.size(self.path(token)) or 0) for token in self.tokens()]
        return min(self._capacity - sum(sizes), self._shelf.room() - incoming) if len(sizes) < MAX_BUNDLES else 0

    def accept(self, path: str, token: str, order: Order) -> None:
        self._shelf.sync(path)
        self._shelf.put(f"{SENDING}/{token}.json", msgspec.json.encode(order))
        try:
            self._shelf.move(path, self.path(token))
        except OSError:
            self._shelf.remove(f"{SENDING}/{token}.json")
            raise

    def order(self, token: str) -> Order | None:
        try:
            return msgspec.json.decode(self._shelf.read(f"{SENDING}/{token}.json", 0, BLOCK), type=Order)
        except (FileNotFoundError, *UNDECODABLE):
            return None

    def close(self, token: str, *, delivered: bool) -> None:
        if delivered:
            self._shelf.remove(self.path(token))
        elif self._shelf.size(self.path(token)) is not None:
            order = self.order(token)
            file_away(self._shelf, self.path(token), UNDELIVERED, order.name if order else token)
        self._shelf.remove(f"{SENDING}/{token}.json")
