"""The console's certificate, for an address beyond loopback: the user's own, or a self-signed one."""

import logging
import ssl
import zlib
from ipaddress import IPv4Address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from groundstation.certificates import ALWAYS, NEVER
from groundstation.console.settings import CONSOLE_FOLDER, ConsoleSettings
from onboard.errors import UserError
from onboard.files import write_atomic

log = logging.getLogger(__name__)


def certificate_file(station: Path, settings: ConsoleSettings) -> Path:
    """A self-signed one is kept for as long as the address and the names stay the same."""
    names = zlib.crc32(" ".join(sorted(settings.names)).encode())
    path = station / (settings.certificate or CONSOLE_FOLDER / f"{settings.host}-{names:08x}.pem")
    if not (settings.certificate or path.exists()):
        write_atomic(path, _self_signed(settings))
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(path, password="")
        fingerprint = x509.load_pem_x509_certificate(path.read_bytes()).fingerprint(hashes.SHA256())
    except (OSError, ValueError) as error:
        raise UserError(f"{path} is not a PEM certificate with its key: replace or delete it") from error
    log.info("the console's certificate has the SHA-256 fingerprint %s", fingerprint.hex())
    return path


def _self_signed(settings: ConsoleSettings) -> bytes:
    """Browsers do not take the fleet's Ed25519 certificates."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "Hedgehop console")])
    names = [x509.IPAddress(IPv4Address(settings.host)), *map(x509.DNSName, settings.names)]
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number(), ALWAYS, NEVER)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return certificate.public_bytes(pem) + secret
