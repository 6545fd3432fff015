"""What the commands share once they really run: the event loop, signals, and the client."""

import asyncio
import signal
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

import click
import uvloop

from kuota.api.config import Configuration
from kuota.kube.auth.login import find_login
from kuota.kube.client import Client


def run(main: Coroutine[Any, Any, None]) -> bool:
    """Returns whether it ran to its end. A signal cancels it, so that it cleans up after itself."""

    async def until_signalled() -> bool:
        task = asyncio.ensure_future(main)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, lambda: task.cancelling() or task.cancel())
        await asyncio.wait([task])
        return not task.cancelled() and task.result() is None

    return uvloop.run(until_signalled())


def connect(kubeconfig: str | None, context: str | None, config: Configuration | None = None) -> Client:
    limits = (config or Configuration()).client_connection
    return Client(find_login(kubeconfig, context).credentials, limits.qps, limits.burst)


def connected(
    kubeconfig: str | None,
    context: str | None,
    work: Callable[[Client], Awaitable[None]],
    config: Configuration | None = None,
) -> None:
    """For a command that ends by itself, and so has failed if a signal ends it."""

    async def main() -> None:
        async with connect(kubeconfig, context, config) as client:
            await work(client)

    if not run(main()):
        raise click.Abort
