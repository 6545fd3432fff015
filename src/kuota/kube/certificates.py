"""Makes TLS certificates."""

import ipaddress
import secrets
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

_LIFETIME, _RENEWAL = timedelta(days=365), timedelta(days=30)


def issue(hosts: Iterable[str], lifetime: timedelta = _LIFETIME, client: bool = False) -> dict[str, bytes]:
    """ca.crt, tls.crt and tls.key for a server or client. The CA's key is thrown away, so it signs nothing else."""
    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    common_names = (f"kuota-ca-{secrets.token_hex(4)}", "kuota")  # Two authorities share a bundle for a while.
    ca_name, name = (x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, n)]) for n in common_names)
    now = datetime.now(UTC)

    def sign(subject: x509.Name, own: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType) -> bytes:
        builder = x509.CertificateBuilder(
            ca_name,
            subject,
            own.public_key(),
            x509.random_serial_number(),
            now - timedelta(hours=1),
            now + lifetime,
        )
        for extension in (
            *extensions,
            x509.SubjectKeyIdentifier.from_public_key(own.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()),
        ):
            builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
        return builder.sign(ca_key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)

    signs_certificates = x509.KeyUsage(False, False, False, False, False, True, False, False, False)
    serves = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH if client else ExtendedKeyUsageOID.SERVER_AUTH])
    return {
        "ca.crt": sign(ca_name, ca_key, x509.BasicConstraints(ca=True, path_length=0), signs_certificates),
        "tls.crt": sign(name, key, x509.SubjectAlternativeName(map(_general_name, hosts)), serves),
        "tls.key": key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        ),
    }


def hosts_of(certificate: bytes) -> set[str]:
    """Those that it is for. A broken one is for none."""
    try:
        names = x509.load_pem_x509_certificate(certificate).extensions.get_extension_for_class(
            x509.SubjectAlternativeName
        )
    except (ValueError, x509.ExtensionNotFound):
        return set()
    return {str(name.value) for name in names.value if isinstance(name, x509.DNSName | x509.IPAddress)}


def is_sound(files: Mapping[str, bytes]) -> bool:
    """Whether ca.crt, tls.crt and tls.key belong together, and are good for another month."""
    try:
        certificate = x509.load_pem_x509_certificate(files["tls.crt"])
        key = serialization.load_pem_private_key(files["tls.key"], None, unsafe_skip_rsa_key_validation=True)
        authority = x509.load_pem_x509_certificate(files["ca.crt"])
        certificate.verify_directly_issued_by(authority)
    except (KeyError, TypeError, ValueError, InvalidSignature):
        return False
    ends = min(certificate.not_valid_after_utc, authority.not_valid_after_utc)
    return key.public_key() == certificate.public_key() and ends > datetime.now(UTC) + _RENEWAL


def newest_authority(bundle: bytes) -> bytes:
    """The first of a bundle, if it has any."""
    try:
        return x509.load_pem_x509_certificate(bundle).public_bytes(serialization.Encoding.PEM)
    except ValueError:
        return b""


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
