"""Whether a machine's settings, once they have been read, would let its agent start."""

import pkgutil
from pathlib import Path

from onboard.config import Config
from onboard.errors import UserError
from onboard.host import STATION
from onboard.links.policies import ROUTERS


def check_settings(config: Config) -> None:
    """Doctor calls this once a minute in flight, so whatever needs numpy is imported only if it is used."""
    if config.router not in ROUTERS:
        raise UserError(f"there is no router {config.router!r}: set `router` to one of {', '.join(ROUTERS)}")
    if config.models:
        from onboard.links.experts import read_model
        from onboard.links.learned import Learned

        if issubclass(policy := pkgutil.resolve_name(ROUTERS[config.router]), Learned):
            read_model(Path(config.models), policy.model, policy.columns)
    if config.node == STATION:
        from groundstation.settings import Settings

        Settings.of(config)
