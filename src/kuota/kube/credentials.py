"""What a client needs in order to reach a cluster as somebody."""

import math
import ssl
import tempfile
from base64 import b64encode
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple


class Credentials(NamedTuple):
    server: str
    tls: ssl.SSLContext
    authorization: str | None = None
    server_name: str | None = None
    proxy: str | None = None
    impersonation: tuple[tuple[str, str], ...] = ()  # headers
    namespace: str = "default"
    context: str = ""  # of the kubeconfig; a Pod's ServiceAccount has none
    expires_at: float = math.inf  # when to ask for them again


def basic_authorization(username: str, password: str) -> str:
    return "Basic " + b64encode(f"{username}:{password}".encode()).decode()


@lru_cache(maxsize=4)  # Connections are reused only under the very same context.
def client_tls(authority: bytes, certificate: bytes = b"", key: bytes = b"", verify: bool = True) -> ssl.SSLContext:
    """All in PEM. Without an authority, the system's are trusted."""
    tls = ssl.create_default_context(cadata=_ascii(authority) if authority else None)
    # Go lets any certificate be an authority, and does not ask for extensions that many cluster CAs lack.
    tls.verify_flags = (tls.verify_flags | ssl.VERIFY_X509_PARTIAL_CHAIN) & ~ssl.VERIFY_X509_STRICT
    if certificate:
        load_key_pair(tls, certificate, key)
    if not verify:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    return tls


def load_key_pair(tls: ssl.SSLContext, certificate: bytes, key: bytes) -> None:
    with tempfile.TemporaryDirectory() as folder:  # OpenSSL reads keys only from files.
        chain = Path(folder, "chain.pem")
        chain.write_bytes(certificate + b"\n" + key)
        tls.load_cert_chain(chain, password="")


def _ascii(pem: bytes) -> str:
    """Bundles have comments in any language. What is left is never empty, which would mean the system's authorities."""
    return pem.decode("ascii", "ignore") + "\n"
