"""An HTTP client for the API server: bytes in, bytes out, and errors that say what is known."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Self

import aiohttp
from msgspec import DecodeError, Struct, json

from kuota.api.documents import Json
from kuota.api.errors import KuotaError
from kuota.api.meta import Resource
from kuota.api.names import FIELD_MANAGER
from kuota.kube.credentials import Credentials

JSON = "application/json"
MERGE_PATCH = "application/merge-patch+json"
APPLY_PATCH = "application/apply-patch+yaml"
# The server gives up first, so a write that has timed out here cannot land later.
_WRITE_PARAMS = {"fieldManager": FIELD_MANAGER, "timeout": "25s"}
_TIMEOUT = aiohttp.ClientTimeout(total=35)
_IDLE_SECONDS = 30  # By the time that a watch is found dead, the idle connections that died with it are gone.
_MOST_429S = 8
# Leases and access reviews are not the leader's alone to write.
_UNFENCED = ("/apis/coordination.k8s.io/", "/apis/authentication.k8s.io/", "/apis/authorization.k8s.io/")


class ApiError(KuotaError):
    """A request failed. A `status` of 0 means that no answer came."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    @property
    def refused(self) -> bool:
        """Whether the same request would be refused again. After a 5xx or silence it may have landed."""
        return self.status in (400, 403, 413, 422)


class _Status(Struct):
    message: str = ""


class _RateLimit:
    """A token bucket, kept as the time at which it would be full again."""

    def __init__(self, per_second: float, burst: int) -> None:
        self._interval, self._slack, self._full_at = 1 / per_second, burst / per_second, 0.0

    async def wait(self) -> None:
        now = time.monotonic()
        self._full_at = max(self._full_at, now) + self._interval
        if (delay := self._full_at - self._slack - now) > 0:
            await asyncio.sleep(delay)


class Client:
    def __init__(self, load: Callable[[], Awaitable[Credentials]], qps: float = -1, burst: int = 1) -> None:
        self._load = load
        self._limit = _RateLimit(qps, burst) if qps > 0 else None
        self._renewing = asyncio.Lock()  # A credential plugin may prompt, so it runs once at a time.
        self.before_write: Callable[[], None] = lambda: None

    async def __aenter__(self) -> Self:
        self._credentials = await self._load()
        self._http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
            headers={"User-Agent": "kuota", "Accept-Encoding": "identity"},
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=_TIMEOUT,
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._http.close()

    @property
    def default_namespace(self) -> str:
        return self._credentials.namespace

    @property
    def destination(self) -> str:
        """Which cluster this is, in words."""
        context, server = self._credentials.context, self._credentials.server
        return f"context {context} ({server})" if context else f"the cluster at {server}"

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        params: Mapping[str, str] | None = None,
        content_type: str = JSON,
        accept: str = JSON,
    ) -> bytes:
        data = None if body is None else json.encode(body)
        if method != "GET":
            params = {**_WRITE_PARAMS, **(params or {})}
        refusals = 0
        while True:
            if self._limit:
                await self._limit.wait()
            await self._renew_if_expired()
            if method != "GET" and not path.startswith(_UNFENCED):
                self.before_write()
            async with self._open(method, path, params, accept, _TIMEOUT, data, content_type) as reply:
                if reply.status != 429 or (refusals := refusals + 1) > _MOST_429S:
                    return await self._read(reply)
                pause = reply.headers.get("Retry-After", "")
            await asyncio.sleep(min(int(pause), 30) if pause.isdigit() else 1)

    async def lines(self, path: str, params: Mapping[str, str], accept: str, idle: float) -> AsyncGenerator[bytes]:
        """The lines of a streamed reply, which counts as broken after `idle` silent seconds."""
        timeout = aiohttp.ClientTimeout(total=None, sock_connect=30, sock_read=idle)
        await self._renew_if_expired()
        async with self._open("GET", path, params, accept, timeout) as reply:
            if reply.status != 200:
                await self._read(reply)
            rest = b""
            async for chunk in reply.content.iter_any():
                *lines, rest = (rest + chunk).split(b"\n")
                for line in lines:
                    yield line

    async def get(self, resource: Resource, namespace: str, name: str) -> bytes | None:
        try:
            return await self.request("GET", resource.path(namespace, name))
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    async def get_json(self, resource: Resource, namespace: str, name: str) -> Json | None:
        data = await self.get(resource, namespace, name)
        return None if data is None else json.decode(data, type=Json)

    async def create(self, resource: Resource, namespace: str, body: object) -> bytes:
        return await self.request("POST", resource.path(namespace), body)

    async def patch(self, resource: Resource, namespace: str, name: str, patch: Json, subresource: str = "") -> bytes:
        return await self.request("PATCH", resource.path(namespace, name, subresource), patch, None, MERGE_PATCH)

    async def apply(self, resource: Resource, body: Json) -> bytes:
        path = resource.path(body["metadata"].get("namespace", ""), body["metadata"]["name"])
        return await self.request("PATCH", path, body, {"force": "true"}, APPLY_PATCH)

    async def delete(self, resource: Resource, namespace: str, name: str, uid: str = "") -> None:
        """Delete that very object, if it is still there."""
        options = {"propagationPolicy": "Background", **({"preconditions": {"uid": uid}} if uid else {})}
        try:
            await self.request("DELETE", resource.path(namespace, name), options)
        except ApiError as error:
            if error.status not in (404, 409):
                raise

    async def _renew_if_expired(self) -> None:
        if (expired := self._credentials).expires_at > time.time():
            return
        async with self._renewing:
            try:
                if self._credentials is expired:
                    self._credentials = await self._load()
            except KuotaError as error:
                raise ApiError(401, str(error)) from None

    @asynccontextmanager
    async def _open(
        self,
        method: str,
        path: str,
        params: Mapping[str, str] | None,
        accept: str,
        timeout: aiohttp.ClientTimeout,
        data: bytes | None = None,
        content_type: str = JSON,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        credentials = self._credentials
        headers = [("Accept", accept), ("Content-Type", content_type), *credentials.impersonation]
        if credentials.authorization:
            headers.append(("Authorization", credentials.authorization))
        try:
            async with self._http.request(
                method,
                credentials.server + path,
                params=params,
                data=data,
                headers=headers,
                ssl=credentials.tls,
                server_hostname=credentials.server_name,
                proxy=credentials.proxy,
                timeout=timeout,
                allow_redirects=False,
            ) as reply:
                if reply.status == 401 and self._credentials is credentials:
                    self._credentials = credentials._replace(expires_at=min(credentials.expires_at, time.time() + 1))
                yield reply
        except (aiohttp.ClientError, OSError) as error:
            cause = getattr(error, "os_error", None) or type(error).__name__
            where = credentials.server + (" through its proxy" if credentials.proxy else "")
            raise ApiError(0, f"no answer from the cluster at {where}: {cause}") from None

    async def _read(self, reply: aiohttp.ClientResponse) -> bytes:
        data = await reply.read()
        if reply.status < 300:
            return data
        try:
            message = json.decode(data, type=_Status).message
        except DecodeError:
            message = ""
        raise ApiError(reply.status, message or f"the API server answered {reply.status} {reply.reason}")
