"""One machine's folder, as it is to arrive on that machine."""

import hashlib
from pathlib import Path

import msgspec
import tomlkit

from groundstation.folders import RADIO_FILE
from groundstation.roster import ROSTER
from groundstation.selection import SHIPPED as SELECTOR
from hw import radio
from hw.keys import check_keys
from hw.settings import check_settings
from onboard import config
from onboard.drivers.port import parse_url
from onboard.errors import UserError
from onboard.files import read_text
from onboard.host import STATION
from onboard.links.experts import SHIPPED

MODELS = "models"  # where they lie in its folder on arrival, wherever they came from


class Machine:
    """Holds only this machine's settings, keys and models: no state, and no other machine's secrets."""

    def __init__(self, folder: Path, learner: bool = False, mavlink: str | None = None) -> None:
        settings = config.load(folder)
        self.is_station = settings.node == STATION
        self.name = "station" if self.is_station else f"drone-{settings.node}"
        self.command = "station" if self.is_station else "node"
        self.extras = {"station"} if self.is_station else {"training"} if learner or settings.learner.enabled else set()
        self.interface = settings.interface or radio.INTERFACE
        self.radio = radio.load(folder)
        self.radio.check_against(settings)
        if not self.is_station and (folder / ROSTER).exists():
            raise UserError(f"{folder} holds the station's roster, which must not fly: use a folder under nodes/")
        check_keys(folder, settings.node)
        check_settings(settings)  # what would stop the agent must show here, since nobody logs in to a card
        if settings.mavlink:
            parse_url(settings.mavlink)

        text = tomlkit.parse(read_text(folder / "config.toml"))
        text["interface"] = self.interface
        if mavlink and not self.is_station:
            text.setdefault("mavlink", mavlink)
        if settings.models:
            text["models"] = MODELS
        if "training" in self.extras:
            text.setdefault("learner", {})["enabled"] = True
        texts = {"config.toml": text, RADIO_FILE: msgspec.structs.asdict(self.radio)}
        self.files = {name: tomlkit.dumps(table).encode() for name, table in texts.items()}
        keys = [path for path in sorted((folder / "keys").iterdir()) if path.is_file()]
        self.files |= {f"keys/{path.name}": path.read_bytes() for path in keys}
        if settings.models:
            self.files |= {f"{MODELS}/{path.name}": path.read_bytes() for path in _models(Path(settings.models))}

    def digest(self, *context: object) -> str:
        return hashlib.sha256(repr((self.files, self.extras, context)).encode()).hexdigest()

    def write(self, folder: Path) -> None:
        for name, data in self.files.items():
            (folder / name).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            (folder / name).touch(0o600)
            (folder / name).write_bytes(data)
        folder.chmod(0o700)


def _models(folder: Path) -> list[Path]:
    """By name, so that nothing else in that folder flies."""
    names = sorted([SELECTOR.name, *(path.name for path in SHIPPED.iterdir())])
    return [folder / name for name in names if (folder / name).is_file()]
