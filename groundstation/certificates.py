"""The fleet's certificate authority.

Everything is Ed25519 with short names, because each handshake crosses the mesh. Ed25519 signatures are
deterministic, so the same seeds always give the same files. Nothing expires: machines may boot in 1970.
"""

import datetime
import hashlib
import ipaddress
from collections.abc import Iterable

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

ALWAYS = datetime.datetime(1969, 1, 1, tzinfo=datetime.timezone.utc)
NEVER = datetime.datetime(9999, 12, 31, 23, 59, 59, tzinfo=datetime.timezone.utc)  # RFC 5280: no expiry
KEY_ID_BYTES = 4  # only tells authorities apart; Python 3.13's strict verification demands one
SIGNS_CERTIFICATES = x509.KeyUsage(
    digital_signature=False,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    key_cert_sign=True,
    crl_sign=True,
    encipher_only=False,
    decipher_only=False,
)


def serial_number(seed: bytes) -> int:
    """The serial number of the certificate for the key with this seed."""
    public = Ed25519PrivateKey.from_private_bytes(seed).public_key().public_bytes_raw()
    return 1 + int.from_bytes(hashlib.sha256(public).digest()[:7], "big")


def private_key(seed: bytes) -> bytes:
    return Ed25519PrivateKey.from_private_bytes(seed).private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


class Authority:
    """Issues PEM files for keys that are given as 32-byte seeds."""

    def __init__(self, seed: bytes) -> None:
        self._key = Ed25519PrivateKey.from_private_bytes(seed)
        self._key_id = hashlib.sha256(self._key.public_key().public_bytes_raw()).digest()[:KEY_ID_BYTES]
        self._identifier = x509.AuthorityKeyIdentifier(self._key_id, None, None)
        constraints = x509.BasicConstraints(ca=True, path_length=0)
        self._root = self._issue(
            "fleet", seed, constraints, SIGNS_CERTIFICATES, x509.SubjectKeyIdentifier(self._key_id)
        )

    def root(self) -> bytes:
        return self._root

    def client(self, name: str, seed: bytes) -> bytes:
        """A certificate that logs in as `name`, and cannot pass for the broker's."""
        return self._issue(name, seed, self._identifier, x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH]))

    def server(self, host: str, seed: bytes) -> bytes:
        name: x509.GeneralName
        try:
            name = x509.IPAddress(ipaddress.ip_address(host))
        except ValueError:
            name = x509.DNSName(host.encode("idna").decode())
        usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
        return self._issue("broker", seed, self._identifier, usage, x509.SubjectAlternativeName([name]))

    def revocation_list(self, seeds: Iterable[bytes]) -> bytes:
        builder = x509.CertificateRevocationListBuilder().issuer_name(_name("fleet"))
        for seed in seeds:
            entry = x509.RevokedCertificateBuilder().serial_number(serial_number(seed)).revocation_date(ALWAYS)
            builder = builder.add_revoked_certificate(entry.build())
        return builder.last_update(ALWAYS).next_update(NEVER).sign(self._key, None).public_bytes(Encoding.PEM)

    def _issue(self, name: str, seed: bytes, *extensions: x509.ExtensionType) -> bytes:
        builder = (
            x509.CertificateBuilder()
            .issuer_name(_name("fleet"))
            .subject_name(_name(name))
            .public_key(Ed25519PrivateKey.from_private_bytes(seed).public_key())
            .serial_number(serial_number(seed))
            .not_valid_before(ALWAYS)
            .not_valid_after(NEVER)
        )
        for extension in extensions:
            builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints | x509.KeyUsage))
        return builder.sign(self._key, None).public_bytes(Encoding.PEM)
