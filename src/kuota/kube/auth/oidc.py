"""The kubeconfig's `oidc` auth provider: an ID token, which is refreshed when it has expired."""

import os
import tempfile
import time
from base64 import urlsafe_b64decode
from pathlib import Path
from urllib.parse import quote_plus

import aiohttp
from msgspec import DecodeError, Struct, json

from kuota.api.documents import Json, reach
from kuota.api.errors import InvalidError
from kuota.api.manifests import read_yaml
from kuota.api.rendering import render_manifests
from kuota.kube.auth.kubeconfig import inline_or_file, read_file
from kuota.kube.auth.proxies import proxy_for
from kuota.kube.credentials import basic_authorization, client_tls

_MARGIN_SECONDS = 10
_TIMEOUT = aiohttp.ClientTimeout(total=30)


class _Claims(Struct):
    exp: float = 0


class _Discovery(Struct):
    token_endpoint: str


class _Tokens(Struct):
    id_token: str
    refresh_token: str = ""


async def id_token(settings: dict[str, str], user: str, path: Path) -> tuple[str, float]:
    """The token and when it expires. New tokens go into `settings`, and into the file that has this user."""
    for key in ("idp-issuer-url", "client-id"):
        if not settings.get(key):
            raise InvalidError(f"the oidc auth-provider needs {key}")
    if _expiry(settings.get("id-token", "")) <= time.time():
        tokens = await _refresh(settings)
        renewed = {"id-token": tokens.id_token, "refresh-token": tokens.refresh_token or settings["refresh-token"]}
        settings |= renewed
        _save(path, user, renewed)
    return settings["id-token"], _expiry(settings["id-token"])


def _expiry(token: str) -> float:
    if not token:
        return 0
    try:
        _, claims, _ = token.split(".")
        return json.decode(urlsafe_b64decode(claims + "=="), type=_Claims).exp - _MARGIN_SECONDS
    except (ValueError, DecodeError):
        raise InvalidError("the id-token is not a JWT") from None


async def _refresh(settings: dict[str, str]) -> _Tokens:
    if not settings.get("refresh-token"):
        raise InvalidError("the id-token has expired, and there is no refresh-token; log in again")
    issuer, name = settings["idp-issuer-url"].removesuffix("/"), "idp-certificate-authority"
    inline = settings.get(f"{name}-data", "")
    tls = client_tls(inline_or_file(name, inline, "" if inline else settings.get(name, "")))
    grant = {"grant_type": "refresh_token", "refresh_token": settings["refresh-token"]}
    client: Json = {"client_id": settings["client-id"]}
    if secret := settings.get("client-secret"):
        client["client_secret"] = secret
    try:
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=tls), timeout=_TIMEOUT) as http:
            async with http.get(f"{issuer}/.well-known/openid-configuration", proxy=proxy_for(issuer)) as reply:
                reply.raise_for_status()
                url = json.decode(await reply.read(), type=_Discovery).token_endpoint
            # An issuer takes the client's secret in a header or in the form, and does not always say which.
            for form, headers in ((grant, _basic(settings["client-id"], secret or "")), (grant | client, {})):
                async with http.post(url, data=form, headers=headers, proxy=proxy_for(url)) as reply:
                    if reply.ok:
                        return json.decode(await reply.read(), type=_Tokens)
            cause = f"it answered {reply.status}"
    except (aiohttp.ClientError, OSError, DecodeError, ValueError) as error:
        cause = str(error) or type(error).__name__
    raise InvalidError(f"the id-token has expired, and {issuer} gave no new one: {cause}")


def _basic(client: str, secret: str) -> dict[str, str]:
    return {"Authorization": basic_authorization(quote_plus(client), quote_plus(secret))}


def _save(path: Path, user: str, tokens: dict[str, str]) -> None:
    """The issuer may have revoked the old refresh token, and kubectl reads the same file."""
    document = read_yaml(read_file(path), str(path))[0]
    for entry in document.get("users") or ():
        if entry.get("name") == user:
            reach(entry, "user.auth-provider.config").update(tokens)
    target = path.resolve()
    try:
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=target.parent, delete=False) as file:
            file.write(render_manifests([document]))
            file.flush()
            os.fsync(file.fileno())
        Path(file.name).replace(target)
    except OSError as error:
        raise InvalidError(f"cannot save the new tokens in {path}: {error.strerror}") from None
