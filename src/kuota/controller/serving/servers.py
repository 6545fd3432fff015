"""The controller's listeners: webhooks, the aggregated API, probes and metrics."""

import os
import socket
import ssl
from collections.abc import Iterable
from contextlib import AsyncExitStack

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry

from kuota.api.config import Configuration
from kuota.api.errors import KuotaError
from kuota.controller.serving.webhooks.review import Handler
from kuota.controller.telemetry.exposition import exposition
from kuota.kube import access
from kuota.kube.client import Client

_LARGEST_REQUEST = 256 * 2**20  # The API server converts a whole list in one call.


def pod_ip() -> str:
    return os.environ.get("POD_IP", "")


def own_address(config: Configuration) -> str:
    """Where other replicas reach the aggregated API."""
    host, port = config.visibility_address
    if host in ("", "0.0.0.0", "::"):
        host = pod_ip() or socket.gethostname()
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


async def listen(
    stack: AsyncExitStack,
    address: tuple[str, int] | None,
    routes: Iterable[web.RouteDef],
    tls: ssl.SSLContext | None = None,
) -> None:
    if address is None:
        return
    app = web.Application(client_max_size=_LARGEST_REQUEST)
    app.add_routes(routes)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=2)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    host, port = address
    try:
        await web.TCPSite(runner, host or None, port, ssl_context=tls, backlog=1024).start()
    except OSError as error:
        raise KuotaError(f"cannot listen on {host}:{port}: {error.strerror}") from None


def metrics_handler(client: Client, registry: CollectorRegistry) -> Handler:
    """As with Kueue, the caller needs a token that may get the path /metrics."""

    async def handle(request: web.Request) -> web.Response:
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if not token or (user := await access.token_owner(client, token)) is None:
            raise web.HTTPUnauthorized
        if not await access.allowed(client, user, nonResourceAttributes={"path": "/metrics", "verb": "get"}):
            raise web.HTTPForbidden
        return web.Response(body=await exposition(registry), headers={"Content-Type": CONTENT_TYPE_LATEST})

    return handle
