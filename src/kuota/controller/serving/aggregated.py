"""The aggregated API: live answers from the leader's memory, under the caller's RBAC."""

import hmac
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import aiohttp
from aiohttp import web
from msgspec import DecodeError, json

from kuota.api.documents import Json
from kuota.api.errors import KuotaError
from kuota.api.meta import Resource
from kuota.controller.serving.tls import Tls
from kuota.install.aggregation import API_VERSIONS
from kuota.kube.access import Authorizer
from kuota.kube.client import JSON, ApiError
from kuota.kube.election import Election

_PEER_SECRET, _PEER_USER = "X-Kuota-Replica", "X-Kuota-User"
_LARGEST_BODY = 3 * 2**20  # as for any Kubernetes object
_FORWARD_TIMEOUT = aiohttp.ClientTimeout(total=30, sock_connect=3)
_REASONS = {400: "BadRequest", 401: "Unauthorized", 403: "Forbidden", 404: "NotFound", 503: "ServiceUnavailable"}


@dataclass(frozen=True)
class Call:
    namespace: str
    name: str
    query: Mapping[str, str]
    body: bytes
    user: Json
    authorizer: Authorizer

    async def may(
        self, verb: str, resource: Resource, namespace: str = "", name: str = "", subresource: str = ""
    ) -> bool:
        what = {"group": resource.group, "resource": resource.plural, "subresource": subresource}
        attributes = what | {"verb": verb, "namespace": namespace, "name": name}
        return await self.authorizer.allows(self.user, resourceAttributes=attributes)


class Route(NamedTuple):
    """`answer` runs on the leader, for callers who may use the verb. It refuses by raising an ApiError."""

    resource: Resource
    verb: str  # get, list or create
    answer: Callable[[Call], Awaitable[Json]]
    subresource: str = ""

    @property
    def name(self) -> str:
        return f"{self.resource.plural}/{self.subresource}".rstrip("/")

    @property
    def paths(self) -> set[str]:
        path = self.resource.path("{namespace}", "{name}" if self.verb == "get" else "", self.subresource)
        return {path, self.resource.path()} if self.verb == "list" else {path}


class AggregatedApi:
    def __init__(self, tls: Tls, authorizer: Authorizer, election: Election | None) -> None:
        self._tls, self._authorizer, self._election = tls, authorizer, election
        self.leading = False

    def serve(self, routes: list[Route]) -> list[web.RouteDef]:
        # Discovery needs neither a caller nor a leader: while it fails, no namespace can be deleted.
        served = [web.get(f"/apis/{v}", partial(_reply, _discovery(v, routes))) for v in API_VERSIONS]
        for route in routes:
            method = "POST" if route.verb == "create" else "GET"
            served += [web.route(method, path, partial(self._handle, route)) for path in route.paths]
        return served

    async def _handle(self, route: Route, request: web.Request) -> web.Response:
        try:
            user = self._caller(request)
            body = await request.clone(client_max_size=_LARGEST_BODY).read()
            if not self.leading:
                return await self._forward(request, user, body)
            if self._election:
                self._election.check()
            namespace, name = (request.match_info.get(part, "") for part in ("namespace", "name"))
            return await _reply(
                await _answer(route, Call(namespace, name, request.query, body, user, self._authorizer))
            )
        except ApiError as error:
            return await _failure(error.status or 503, str(error))
        except (KuotaError, DecodeError) as error:
            return await _failure(400, str(error))

    def _caller(self, request: web.Request) -> Json:
        if _PEER_SECRET in request.headers:
            offered = request.headers[_PEER_SECRET].encode(errors="replace")
            if hmac.compare_digest(offered, self._tls.peer_secret.encode()):
                return json.decode(request.headers.get(_PEER_USER, ""), type=Json)
        elif user := self._tls.front_proxy.user_of(request):
            return user
        raise ApiError(401, "kuota answers only through the API server's aggregation layer")

    async def _forward(self, request: web.Request, user: Json, body: bytes) -> web.Response:
        address = self._election and self._election.leader_address
        if not address or _PEER_SECRET in request.headers:
            raise ApiError(503, "no replica of kuota leads just now; try again in a few seconds")
        headers = {_PEER_SECRET: self._tls.peer_secret, _PEER_USER: json.encode(user).decode()}
        try:
            async with (
                aiohttp.ClientSession(f"https://{address}", timeout=_FORWARD_TIMEOUT) as http,
                # Nothing is sent to a server that lacks our own key, whatever the Lease says.
                http.request(
                    request.method,
                    request.rel_url,
                    data=body or None,
                    headers=headers,
                    ssl=aiohttp.Fingerprint(self._tls.fingerprint),
                    allow_redirects=False,
                ) as reply,
            ):
                return web.Response(status=reply.status, body=await reply.read(), content_type=JSON)
        except (aiohttp.ClientError, OSError, ValueError):
            raise ApiError(503, "kuota's leader does not answer; try again in a few seconds") from None


async def _answer(route: Route, call: Call) -> Json:
    resource = route.resource
    if not await call.may(route.verb, resource, call.namespace, call.name, route.subresource):
        raise ApiError(403, f"{call.user['username']} may not {route.verb} {route.name} in {resource.group}")
    kind = f"{resource.kind}List" if route.verb == "list" else resource.kind
    return {"apiVersion": resource.api_version, "kind": kind, "metadata": {}} | await route.answer(call)


def _discovery(api_version: str, routes: Iterable[Route]) -> Json:
    listed: dict[str, Json] = {}
    for route in routes:
        if (resource := route.resource).api_version == api_version:
            entry = {"singularName": "", "namespaced": resource.namespaced, "kind": resource.kind}
            for name in (resource.plural, route.name):  # A subresource is listed under its parent.
                listed.setdefault(name, entry | {"name": name, "verbs": []})
            listed[route.name]["verbs"].append(route.verb)
    return {"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": api_version, "resources": [*listed.values()]}


async def _failure(code: int, message: str) -> web.Response:
    status = {"status": "Failure", "code": code, "reason": _REASONS.get(code, ""), "message": message}
    return await _reply({"apiVersion": "v1", "kind": "Status", "metadata": {}, **status}, status=code)


async def _reply(body: Json, _: web.Request | None = None, status: int = 200) -> web.Response:
    return web.Response(status=status, body=json.encode(body), content_type=JSON)
