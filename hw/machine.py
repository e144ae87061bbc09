"""One machine's folder, as it is to arrive on that machine."""

import hashlib
import os
from pathlib import Path

import msgspec
import tomlkit

from groundstation.roster import ROSTER
from groundstation.settings import Settings
from hw import radio
from hw.keys import check_keys
from onboard import config
from onboard.drivers.port import parse_url
from onboard.errors import UserError
from onboard.files import read_text
from onboard.host import STATION
from onboard.links.policies import ROUTERS


class Machine:
    """Holds only this machine's settings, keys and models: no state, and nothing from a folder beside it."""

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
        check_keys(folder)
        _check_settings(settings)

        text = tomlkit.parse(read_text(folder / "config.toml"))
        text["interface"] = self.interface
        if mavlink and not self.is_station:
            text.setdefault("mavlink", mavlink)
        if "training" in self.extras:
            text.setdefault("learner", {})["enabled"] = True
        texts = {"config.toml": text, radio.FILE: msgspec.structs.asdict(self.radio)}
        self.files = {name: tomlkit.dumps(table).encode() for name, table in texts.items()}
        for path in sorted([*(folder / "keys").iterdir(), *_models(folder, settings)]):
            if path.is_file():
                self.files[path.relative_to(folder).as_posix()] = path.read_bytes()

    def digest(self, *context: object) -> str:
        return hashlib.sha256(repr((self.files, self.extras, context)).encode()).hexdigest()

    def write(self, folder: Path) -> None:
        for name, data in self.files.items():
            (folder / name).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            (folder / name).touch(0o600)
            (folder / name).write_bytes(data)
        folder.chmod(0o700)


def _check_settings(settings: config.Config) -> None:
    """What would stop the agent must show here, since nobody logs in to a card."""
    if settings.router not in ROUTERS:
        raise UserError(f"there is no router {settings.router!r}: set `router` to one of {', '.join(ROUTERS)}")
    if settings.mavlink:
        parse_url(settings.mavlink)
    if settings.node == STATION:
        Settings.of(settings)


def _models(folder: Path, settings: config.Config) -> list[Path]:
    if not settings.models:
        return []
    models = Path(settings.models)
    if folder.resolve() not in models.resolve().parents or models.is_absolute() != folder.is_absolute():
        raise UserError(f"`models` in {folder / 'config.toml'} lies outside that folder: copy the models into it")
    if not os.path.isdir(models):
        raise UserError(f"`models` in {folder / 'config.toml'} is not a folder: correct or remove that setting")
    return [path for path in models.iterdir() if path.suffix in (".json", ".onnx")]
