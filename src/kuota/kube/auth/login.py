"""Chooses the cluster and the user, once, and gets that user's credentials as often as they expire."""

import math
import os
import ssl
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from yarl import URL

from kuota.api.errors import InvalidError
from kuota.kube.auth import exec_plugin, oidc
from kuota.kube.auth.kubeconfig import (
    Cluster,
    Context,
    User,
    inline_or_file,
    kubeconfig_paths,
    load_kubeconfig,
    read_file,
)
from kuota.kube.auth.proxies import proxy_for
from kuota.kube.credentials import Credentials, basic_authorization, client_tls

_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_REREAD_SECONDS = 60  # Tokens and certificates in files are rotated.


class _Proof(NamedTuple):
    """Of who the user is."""

    authorization: str | None = None
    certificate: bytes = b""
    key: bytes = b""
    expires_at: float = math.inf


@dataclass
class Login:
    """It never reads the kubeconfig's choices again, so `kubectl config use-context` cannot move a running command."""

    cluster: Cluster
    user: User
    namespace: str
    context: str = ""
    user_name: str = ""
    user_file: Path = Path()

    async def credentials(self) -> Credentials:
        try:
            return await self._credentials()
        except (InvalidError, ssl.SSLError) as error:
            source = f"the kubeconfig's context {self.context}" if self.context else "the Pod's ServiceAccount"
            cause = error if isinstance(error, InvalidError) else "a certificate or key is not valid PEM, or no match"
            raise InvalidError(f"cannot use {source}: {cause}") from None

    async def _credentials(self) -> Credentials:
        cluster, server = self.cluster, _server(self.cluster)
        authority = inline_or_file(
            "certificate-authority", cluster.certificate_authority_data, cluster.certificate_authority
        )
        if authority and cluster.insecure_skip_tls_verify:
            raise InvalidError("it has both a certificate authority and insecure-skip-tls-verify")
        impersonation = _impersonation(self.user)
        # Plain http is for `kubectl proxy`, and gets no secrets.
        proof = await self._proof(authority) if server.startswith("https:") else _Proof()
        if not all(value.isprintable() for value in (proof.authorization or "", *(v for _, v in impersonation))):
            raise InvalidError("the token or a name to impersonate has a control character")
        return Credentials(
            server,
            client_tls(authority, proof.certificate, proof.key, not cluster.insecure_skip_tls_verify),
            proof.authorization,
            cluster.tls_server_name or None,
            proxy_for(server, cluster.proxy_url),
            impersonation,
            self.namespace,
            self.context,
            proof.expires_at,
        )

    async def _proof(self, authority: bytes) -> _Proof:
        """What is written down goes before what a provider or plugin could get."""
        user, written = self.user, _written_proof(self.user)
        if user.exec and user.auth_provider:
            raise InvalidError("its user has both exec and auth-provider")
        if (provider := user.auth_provider) and provider.name != "oidc":
            raise InvalidError(f"kubectl has dropped the auth-provider {provider.name}; use its exec plugin")
        if provider and not written.authorization:
            token, expires_at = await oidc.id_token(provider.config, self.user_name, self.user_file)
            return written._replace(authorization=_bearer(token), expires_at=min(expires_at, written.expires_at))
        if written.authorization or written.certificate:
            return written
        if not user.exec:
            raise InvalidError(f"it has no credentials for the user {self.user_name!r}")
        got = await exec_plugin.run_plugin(user.exec, self.cluster, authority)
        expires_at = got.expiration_timestamp.timestamp() if got.expiration_timestamp else math.inf
        return _Proof(
            _bearer(got.token), got.client_certificate_data.encode(), got.client_key_data.encode(), expires_at
        )


def find_login(kubeconfig: str | None = None, context: str | None = None) -> Login:
    """A Pod's ServiceAccount is the last resort, for when no kubeconfig leads to a cluster."""
    config = load_kubeconfig(kubeconfig)
    name = context or config.current_context
    files = ", ".join(map(str, kubeconfig_paths(kubeconfig)))
    if name and name not in config.contexts:
        raise InvalidError(f"cannot use the kubeconfig {files}: there is no context {name!r}")
    chosen = config.contexts.get(name, Context())
    cluster, user = config.clusters.get(chosen.cluster, Cluster()), config.users.get(chosen.user, User())
    own_server = _server_of_this_pod()
    namespace = chosen.namespace or (_namespace_of_this_pod() if own_server else "default")
    if cluster.server:
        return Login(cluster, user, namespace, name, chosen.user, config.user_files.get(chosen.user, Path()))
    if own_server and cluster == Cluster() and not user.as_user:
        own_cluster = Cluster(own_server, certificate_authority=str(_SERVICE_ACCOUNT / "ca.crt"))
        return Login(own_cluster, User(token_file=str(_SERVICE_ACCOUNT / "token")), namespace)
    lack = (
        f"the context {name!r} names no cluster with a server" if name else "it is missing, or has no current-context"
    )
    raise InvalidError(f"cannot use the kubeconfig {files}: {lack}")


def _server_of_this_pod() -> str:
    host, port = (os.environ.get(f"KUBERNETES_SERVICE_{part}") for part in ("HOST", "PORT"))
    if not (host and port and (_SERVICE_ACCOUNT / "token").is_file()):
        return ""
    return f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"


def _namespace_of_this_pod() -> str:
    mounted = _SERVICE_ACCOUNT / "namespace"
    return os.environ.get("POD_NAMESPACE") or (mounted.read_text().strip() if mounted.is_file() else "") or "default"


def _server(cluster: Cluster) -> str:
    with suppress(ValueError):
        url = URL(cluster.server)
        if url.scheme in ("http", "https") and url.host and not (url.user or url.password):
            return str(url.with_query(None).with_fragment(None)).rstrip("/")
    raise InvalidError("its server must be an https or http URL, with no password in it")


def _written_proof(user: User) -> _Proof:
    token = user.token
    if user.token_file and (not token or Path(user.token_file).is_file()):
        token = read_file(user.token_file).decode(errors="replace")
    authorization = _bearer(token)
    if user.username or user.password:
        if authorization:
            raise InvalidError("its user has both a token and a password")
        authorization = basic_authorization(user.username, user.password)
    certificate = inline_or_file("client-certificate", user.client_certificate_data, user.client_certificate)
    key = inline_or_file("client-key", user.client_key_data, user.client_key) if certificate else b""
    if certificate and not key:
        raise InvalidError("its user has a client certificate and no key")
    in_files = user.token_file or user.client_certificate
    return _Proof(authorization, certificate, key, time.time() + _REREAD_SECONDS if in_files else math.inf)


def _bearer(token: str) -> str | None:
    return f"Bearer {token.strip()}" if token.strip() else None


def _impersonation(user: User) -> tuple[tuple[str, str], ...]:
    details = [
        *([("Impersonate-Uid", user.as_uid)] if user.as_uid else []),
        *(("Impersonate-Group", group) for group in user.as_groups),
        *(
            (f"Impersonate-Extra-{quote(key, safe='')}", value)
            for key, values in user.as_user_extra.items()
            for value in values
        ),
    ]
    if details and not user.as_user:
        raise InvalidError("as-uid, as-groups and as-user-extra need `as`")
    return (("Impersonate-User", user.as_user), *details) if user.as_user else ()
