"""What the commands share once they really run: the event loop, signals, and reading files."""

import asyncio
import signal
from collections.abc import Coroutine
from pathlib import Path
from typing import Any

import uvloop

from kuota.api.config import Configuration
from kuota.api.config_file import read_configuration
from kuota.api.errors import KuotaError
from kuota.api.manifests import MAX_BYTES
from kuota.kube.client import Client
from kuota.kube.credentials import load_credentials


def run(main: Coroutine[Any, Any, None]) -> bool:
    """Returns whether it ran to its end. A signal cancels it, so that it cleans up after itself."""

    async def until_signalled() -> bool:
        task = asyncio.ensure_future(main)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, lambda: task.cancelling() or task.cancel())
        await asyncio.wait([task])
        return not task.cancelled() and task.result() is None

    return uvloop.run(until_signalled())


def read_file(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise KuotaError(f"cannot read {path}: {error.strerror}") from None


def load_configuration(path: Path | None) -> Configuration:
    return read_configuration(read_file(path), str(path)) if path else Configuration()


def connect(kubeconfig: str | None, context: str | None, config: Configuration) -> Client:
    return Client(
        lambda: load_credentials(kubeconfig, context),
        config.client_connection.qps,
        config.client_connection.burst,
    )
