"""The controller's listeners: webhooks, probes and metrics."""

import ssl
from collections.abc import Iterable
from contextlib import AsyncExitStack

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

from kuota.api.config import Configuration
from kuota.api.errors import KuotaError
from kuota.controller.webhooks.review import Handler
from kuota.install.serving_certificate import read_certificate
from kuota.kube import access
from kuota.kube.client import Client
from kuota.kube.credentials import load_key_pair

_LARGEST_REQUEST = 256 * 2**20  # The API server converts a whole list in one call.


async def serving_context(client: Client, config: Configuration) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = (
        ssl.TLSVersion.TLSv1_3 if config.tls.min_version == "VersionTLS13" else ssl.TLSVersion.TLSv1_2
    )
    try:
        load_key_pair(context, *await read_certificate(client, config, "tls.crt", "tls.key"))
    except ssl.SSLError:
        raise KuotaError("the webhooks' tls.crt and tls.key are not a matching pair in PEM") from None
    return context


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


async def alive(_: web.Request) -> web.Response:
    """An answer at all shows that the event loop turns."""
    return web.Response(text="ok")


def metrics_handler(client: Client, registry: CollectorRegistry) -> Handler:
    """As with Kueue, the caller needs a token that may get the path /metrics."""

    async def handle(request: web.Request) -> web.Response:
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if not token or (user := await access.token_owner(client, token)) is None:
            raise web.HTTPUnauthorized
        if not await access.allowed(client, user, nonResourceAttributes={"path": "/metrics", "verb": "get"}):
            raise web.HTTPForbidden
        return web.Response(body=generate_latest(registry), headers={"Content-Type": CONTENT_TYPE_LATEST})

    return handle
