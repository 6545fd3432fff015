"""Makes TLS certificates."""

import ipaddress
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

_LIFETIME = timedelta(days=3650)


def issue(hosts: Iterable[str]) -> dict[str, bytes]:
    """ca.crt, tls.crt and tls.key for a server. The CA's key is thrown away, so it signs nothing else."""
    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    ca_name, name = (x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, n)]) for n in ("kuota-ca", "kuota"))
    now = datetime.now(UTC)

    def sign(subject: x509.Name, own: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType) -> bytes:
        builder = x509.CertificateBuilder(
            ca_name,
            subject,
            own.public_key(),
            x509.random_serial_number(),
            now - timedelta(hours=1),
            now + _LIFETIME,
        )
        for extension in (
            *extensions,
            x509.SubjectKeyIdentifier.from_public_key(own.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()),
        ):
            builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
        return builder.sign(ca_key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)

    signs_certificates = x509.KeyUsage(False, False, False, False, False, True, False, False, False)
    serves = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
    return {
        "ca.crt": sign(ca_name, ca_key, x509.BasicConstraints(ca=True, path_length=0), signs_certificates),
        "tls.crt": sign(name, key, x509.SubjectAlternativeName(map(_general_name, hosts)), serves),
        "tls.key": key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        ),
    }


def covers(certificate: bytes, host: str) -> bool:
    """Whether a certificate is for this host, and good for another month."""
    parsed = x509.load_pem_x509_certificate(certificate)
    names = parsed.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    return _general_name(host) in names and parsed.not_valid_after_utc > datetime.now(UTC) + timedelta(days=30)


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
