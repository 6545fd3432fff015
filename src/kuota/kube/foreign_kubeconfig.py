"""Reads a kubeconfig that somebody else wrote. It may hold data, and nothing that runs or reads a file.

No message quotes the file, since it holds secrets.
"""

from urllib.parse import urlsplit

import msgspec
from yarl import URL

from kuota.api.documents import Json, dig
from kuota.api.errors import InvalidError
from kuota.api.manifests import read_manifests
from kuota.kube.auth.proxies import proxy_for
from kuota.kube.credentials import Credentials, client_tls

_ALLOWED = {
    "cluster": {
        "server",
        "certificate-authority-data",
        "tls-server-name",
        "proxy-url",
        "extensions",
        "disable-compression",
    },
    "user": {"token", "client-certificate-data", "client-key-data", "extensions"},
}
_NAMEABLE = {
    *("exec", "auth-provider", "tokenFile", "username", "password", "client-certificate", "client-key"),
    *("as", "as-uid", "as-groups", "as-user-extra", "insecure-skip-tls-verify", "certificate-authority"),
}


class InsecureKubeconfigError(InvalidError):
    pass


def foreign_credentials(data: bytes) -> Credentials:
    try:
        (document,) = read_manifests(data, "kubeconfig")
        sections = {part: _entries(document, part) for part in ("cluster", "user", "context")}
        _check(sections)
        contexts = sections["context"]
        if len(contexts) > 1 and not document.get("current-context"):
            raise InsecureKubeconfigError("it has several contexts, and no current-context to choose the worker")
        context = contexts[document.get("current-context") or next(iter(contexts))]
        cluster = sections["cluster"][context["cluster"]]
        credentials = _credentials(cluster, sections["user"][context["user"]])
    except InsecureKubeconfigError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, StopIteration, OSError, msgspec.ValidationError):
        raise InvalidError("it is not a kubeconfig with a context, a cluster, a user and valid certificates") from None
    return credentials._replace(proxy=proxy_for(credentials.server, str(cluster.get("proxy-url") or "")))


def _entries(document: Json, part: str) -> dict[str, Json]:
    return {entry["name"]: dig(entry, part, {}) for entry in dig(document, f"{part}s", [])}


def _check(sections: dict[str, dict[str, Json]]) -> None:
    for part, allowed in _ALLOWED.items():
        for key in (key for entry in sections[part].values() for key, value in entry.items() if value):
            if key not in allowed:
                shown = key if key in _NAMEABLE else "a field that kuota does not know"
                raise InsecureKubeconfigError(
                    f"a {part} has {shown}; only an inline token and certificates are allowed"
                )
    for cluster in sections["cluster"].values():
        server = urlsplit(cluster["server"])
        if server.scheme != "https" or not server.hostname or server.username or server.query:
            raise InsecureKubeconfigError("a cluster's server is not a plain https URL")


def _credentials(cluster: Json, user: Json) -> Credentials:
    def decoded(entry: Json, key: str) -> bytes:
        return msgspec.convert(entry.get(key) or "", bytes)

    certificate, key = decoded(user, "client-certificate-data"), decoded(user, "client-key-data")
    tls = client_tls(decoded(cluster, "certificate-authority-data"), certificate, key)
    token = str(user.get("token") or "").strip()
    if not token.isprintable():
        raise ValueError("token")
    authorization = f"Bearer {token}" if token else None
    return Credentials(str(URL(cluster["server"])).rstrip("/"), tls, authorization, cluster.get("tls-server-name"))
