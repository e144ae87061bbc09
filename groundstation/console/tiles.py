"""The user's own map: an MBTiles file of raster tiles."""

import contextlib
import sqlite3
from pathlib import Path

from onboard.errors import UserError

MAX_ZOOM = 30
_DAMAGE = (sqlite3.Error, UnicodeDecodeError)  # SQLite's message may quote the damaged bytes
KINDS = {b"\x89PNG": "image/png", b"\xff\xd8": "image/jpeg", b"RIFF": "image/webp"}  # by their first bytes


class Tiles:
    def __init__(self, path: Path) -> None:
        self._uri = f"{path.resolve().as_uri()}?mode=ro"
        try:
            (least,), (most,) = (self._ask(f"SELECT {end}(zoom_level) FROM tiles") or [None] for end in ("min", "max"))
            first = self._ask("SELECT tile_data FROM tiles LIMIT 1")
        except _DAMAGE as error:
            raise UserError(f"cannot read {path} as MBTiles ({error}): correct [station.console] tiles") from error
        if not (first and _kind(first[0]) and isinstance(least, int) and isinstance(most, int)):
            raise UserError(f"{path} holds no PNG, JPEG or WebP tiles: export the map as raster MBTiles")
        self.zooms = least, most

    def get(self, zoom: int, column: int, row: int) -> tuple[bytes, str] | None:
        """A tile and its media type. Browsers count rows from the north, and MBTiles from the south."""
        if not (0 <= zoom <= MAX_ZOOM and 0 <= column < 1 << zoom and 0 <= row < 1 << zoom):
            return None
        query = "SELECT tile_data FROM tiles WHERE zoom_level = ? AND tile_column = ? AND tile_row = ?"
        with contextlib.suppress(*_DAMAGE):
            found = self._ask(query, zoom, column, (1 << zoom) - 1 - row)
            if found and isinstance(data := found[0], bytes) and (kind := _kind(data)):
                return data, kind
        return None

    def _ask(self, query: str, *values: int) -> tuple[object] | None:
        with contextlib.closing(sqlite3.connect(self._uri, uri=True)) as db:
            row: tuple[object] | None = db.execute(query, values).fetchone()
        return row


def _kind(data: object) -> str | None:
    return next((kind for start, kind in KINDS.items() if isinstance(data, bytes) and data.startswith(start)), None)
