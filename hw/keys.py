"""Whether a machine's folder has the keys that it needs in order to start."""

import ssl
from pathlib import Path

from hw import radio
from onboard.config import read_key
from onboard.errors import UserError


def check_keys(folder: Path) -> None:
    keys = folder / "keys"
    try:
        for name in ("fleet.key", "station.pub", "node.key"):
            read_key(keys / name)
        radio.read_keys(folder)
        login = ssl.create_default_context(cafile=keys / "ca.crt")
        login.load_cert_chain(keys / "tls.crt", keys / "tls.key", password="")
    except ssl.SSLError as error:
        raise UserError(f"ca.crt, tls.crt or tls.key in {keys} is damaged: run `hedgehop fleet repair`") from error
    except FileNotFoundError as error:
        raise UserError(f"ca.crt, tls.crt or tls.key is missing from {keys}: run `hedgehop fleet repair`") from error
