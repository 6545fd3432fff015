"""Serves the page and its data. It only ever reads from the cluster."""

import asyncio
from collections.abc import Callable
from importlib.resources import files
from typing import NamedTuple, Protocol

from aiohttp import web
from aiohttp.typedefs import Handler
from msgspec import json

from kuota.api.errors import KuotaError
from kuota.api.names import is_dns_label, is_subdomain
from kuota.api.times import parse_time
from kuota.insight.answers import Explanation, NodeOverview, Overview
from kuota.kube.client import ApiError

_SAMPLE_SECONDS = 2
_ANSWER_SECONDS = 15
_MOST_SAMPLES = 600
_ROWS = 100
_DOMAINS = 700
_FILES = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
    "/icon.svg": ("icon.svg", "image/svg+xml"),
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


class Answers(Protocol):
    async def overview(self, namespace: str | None, search: str = "", limit: int = 100) -> Overview: ...

    async def explain(self, namespace: str, reference: str) -> Explanation: ...

    async def nodes(self, within: str, limit: int) -> NodeOverview: ...


class Sample(NamedTuple):
    time: float
    waiting: int
    usage: dict[str, tuple[int, int]]  # used and nominal, by resource


class History:
    """All the time since the start, at ever wider intervals, so that its size is bounded."""

    def __init__(self) -> None:
        self.samples: list[Sample] = []
        self._interval: float = _SAMPLE_SECONDS

    def add(self, answer: Overview) -> None:
        usage: dict[str, tuple[int, int]] = {}
        for quota in (quota for tree in answer.trees for quota in tree.quotas):
            used, nominal = usage.get(quota.resource, (0, 0))
            usage[quota.resource] = (used + quota.used, nominal + quota.nominal)
        if len(self.samples) > 1 and self.samples[-1].time - self.samples[-2].time < self._interval:
            self.samples.pop()
        self.samples.append(Sample(parse_time(answer.time), answer.waiting_count, usage))
        if len(self.samples) > _MOST_SAMPLES:
            self.samples = self.samples[::2]
            self._interval *= 2


class _Dashboard:
    def __init__(self, answers: Answers, first: Overview) -> None:
        self._answers, self._latest, self._namespace = answers, first, first.metadata.namespace
        self._history = History()
        self._history.add(first)
        self._trouble = ""

    async def sample(self) -> None:
        """One poll of the cluster serves every open page."""
        while True:
            await asyncio.sleep(_SAMPLE_SECONDS)
            try:
                async with asyncio.timeout(_ANSWER_SECONDS):
                    self._latest, self._trouble = await self._answers.overview(self._namespace, limit=_ROWS), ""
                self._history.add(self._latest)
            except (KuotaError, TimeoutError) as error:
                self._trouble = str(error) or "it does not answer"

    async def overview(self, request: web.Request) -> web.Response:
        answer = self._latest
        if (search := request.query.get("search", "")[:253]) and not self._trouble:
            answer = await self._answers.overview(self._namespace, search, _ROWS)
        return _json({"overview": answer, "history": self._history.samples, "trouble": self._trouble})

    async def nodes(self, request: web.Request) -> web.Response:
        """One who may not see nodes gets a page without them."""
        try:
            return _json({"nodes": await self._answers.nodes(request.query.get("within", "")[:4096], _DOMAINS)})
        except ApiError as error:
            return _json({"error": str(error), "forbidden": error.status == 403})

    async def job(self, request: web.Request) -> web.Response:
        namespace, name = request.match_info["namespace"], request.match_info["name"]
        if not (is_dns_label(namespace) and is_subdomain(name)):
            return _json({"error": "there is no such job"}, 404)
        if self._trouble:
            return _json({"trouble": self._trouble})
        return _json({"explanation": await self._answers.explain(namespace, f"workload/{name}"), "trouble": ""})


async def serve(answers: Answers, namespace: str | None, port: int, announce: Callable[[str], None]) -> None:
    """`announce` gets the page's address, once it can be opened."""
    dashboard = _Dashboard(answers, await answers.overview(namespace, limit=_ROWS))
    app = web.Application(middlewares=[_guard])
    app.add_routes([web.get(path, _file) for path in _FILES])
    app.add_routes(
        [
            web.get("/api/overview", dashboard.overview),
            web.get("/api/nodes", dashboard.nodes),
            web.get("/api/jobs/{namespace}/{name}", dashboard.job),
        ]
    )
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, "127.0.0.1", port).start()
        except OSError:
            raise KuotaError(f"cannot listen on port {port} of 127.0.0.1; choose another with --port") from None
        announce(f"http://127.0.0.1:{runner.addresses[0][1]}/")
        await dashboard.sample()
    finally:
        await runner.cleanup()


@web.middleware
async def _guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    """A foreign Host is how another site reads a local port. Any port will do, for the sake of tunnels."""
    host, _, port = request.headers.get("Host", "").lower().partition(":")
    if host not in ("127.0.0.1", "localhost") or not (port.isdecimal() or not port):
        return web.Response(status=403, text="This dashboard answers only to 127.0.0.1 and localhost.\n")
    try:
        response = await handler(request)
    except KuotaError as error:
        response = _json({"error": str(error)}, 502)
    response.headers.update(_HEADERS)
    return response


async def _file(request: web.Request) -> web.Response:
    name, content_type = _FILES[request.path]
    return web.Response(body=(files(__package__) / name).read_bytes(), content_type=content_type, charset="utf-8")


def _json(body: object, status: int = 200) -> web.Response:
    return web.Response(body=json.encode(body), status=status, content_type="application/json")
