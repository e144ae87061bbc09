"""Whether a machine's folder has the keys that it needs in order to start."""

from pathlib import Path

from cryptography import x509

from hw import radio
from onboard.config import read_key
from onboard.drivers.mqtt import tls_context
from onboard.errors import UserError
from onboard.files import read_text


def check_keys(folder: Path, node: int) -> None:
    keys = folder / "keys"
    for name in ("fleet.key", "station.pub", "node.key"):
        read_key(keys / name)
    radio.read_keys(folder)
    tls_context(folder)
    try:
        owner = x509.load_pem_x509_certificate(read_text(keys / "tls.crt").encode()).subject.rfc4514_string()
    except (ValueError, x509.InvalidVersion) as error:  # it is stricter than OpenSSL
        raise UserError(f"{keys / 'tls.crt'} is damaged: run `hedgehop fleet repair`") from error
    if owner != f"CN={node}":
        raise UserError(
            f"{folder} is set up as node {node}, with the keys of node {owner.removeprefix('CN=')}:"
            " correct `node` in config.toml, or copy the right keys from the fleet's folder"
        )
