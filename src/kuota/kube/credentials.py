"""Finds the cluster and the caller's credentials. The one user of the official client library."""

import os
import ssl
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from kuota.api.errors import KuotaError


class Credentials(NamedTuple):
    server: str
    tls: ssl.SSLContext
    authorization: str | None = None
    server_name: str | None = None
    proxy: str | None = None
    namespace: str = "default"  # of the kubeconfig's context


async def load_credentials(kubeconfig: str | None = None, context: str | None = None) -> Credentials:
    """From the kubeconfig as kubectl finds it, or else from the Pod's ServiceAccount."""
    from kubernetes.aio import client, config  # Slow to import, and most commands can do without.

    found: Any = client.Configuration()
    path = kubeconfig or os.environ.get("KUBECONFIG")
    namespace = "default"
    try:
        if not path and "KUBERNETES_SERVICE_HOST" in os.environ:
            config.load_incluster_config(found)
        else:
            path = path or str(Path.home() / ".kube/config")
            found_files = [name for name in path.split(os.pathsep) if Path(name).expanduser().is_file()]
            if not found_files:
                raise config.ConfigException("there is no such file")
            loader = await config.load_kube_config(os.pathsep.join(found_files), context, found, persist_config=False)
            namespace = loader.current_context["context"].get("namespace") or namespace
        tls = ssl.create_default_context(cafile=found.ssl_ca_cert)
        if found.cert_file:
            tls.load_cert_chain(found.cert_file, found.key_file)
    except Exception as error:
        # A parser's message may quote the file, which holds secrets.
        cause = error if isinstance(error, config.ConfigException | OSError) else "it is malformed"
        raise KuotaError(f"cannot use the kubeconfig {path or 'of the ServiceAccount'}: {cause}") from None
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Many cluster CAs lack extensions that Go does not ask for.
    if not found.verify_ssl:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    token = await found.get_api_key_with_prefix("BearerToken")
    return Credentials(found.host.rstrip("/"), tls, token, found.tls_server_name, found.proxy, namespace)


def load_key_pair(tls: ssl.SSLContext, certificate: bytes, key: bytes) -> None:
    with tempfile.TemporaryDirectory() as folder:  # OpenSSL reads keys only from files.
        chain = Path(folder, "chain.pem")
        chain.write_bytes(certificate + b"\n" + key)
        tls.load_cert_chain(chain, password="")
