"""The sandbox's processes and its private folder."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Self

from kuota.api.errors import KuotaError
from kuota.sandbox import reaper

_START_SECONDS = 120


def free_port() -> int:
    """It is left in TIME_WAIT, so for a minute the kernel hands it to nobody else, yet a server can listen on it."""
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()):
        server.accept()[0].close()
        return int(server.getsockname()[1])


class Processes:
    """Each runs in a session of its own, so that Ctrl-C reaches only the parent, which ends them in order."""

    def __enter__(self) -> Self:
        self.folder = Path(tempfile.mkdtemp(prefix="kuota-"))
        self.running: dict[str, subprocess.Popen[bytes]] = {}
        command = [sys.executable, "-I", reaper.__file__, str(self.folder)]
        self._reaper = subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, start_new_session=True)
        return self

    def __exit__(self, *_: object) -> None:
        for name in reversed(list(self.running)):
            self.stop(name)
        self._reaper.communicate()

    def start(self, name: str, command: list[str], **env: str) -> None:
        # A proxy must not come between processes on loopback.
        inherited = {key: value for key, value in os.environ.items() if not key.lower().endswith("_proxy")}
        with self.log(name).open("ab") as log:
            self.running[name] = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.folder,
                env=inherited | {"TMPDIR": str(self.folder)} | env,
                start_new_session=True,
            )
        self._tell_reaper(f"+{self.running[name].pid}")

    def stop(self, name: str, how: int = signal.SIGKILL) -> int:
        process = self.running.pop(name)
        if process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, how)
        status = process.wait()
        self._tell_reaper(f"-{process.pid}")
        return status

    def log(self, name: str) -> Path:
        return self.folder / f"{name}.log"

    def check(self) -> None:
        for name, process in self.running.items():
            if process.poll() is not None:
                raise KuotaError(f"{name} has stopped:\n{self._last_words(name)}")

    async def await_ready(self, name: str, ready: Callable[[], Awaitable[bool]]) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not await ready():
            self.check()
            if time.monotonic() > deadline:
                raise KuotaError(f"{name} did not become ready:\n{self._last_words(name)}")
            await asyncio.sleep(0.05)

    def _last_words(self, name: str) -> str:
        return "\n".join(self.log(name).read_text(errors="replace").splitlines()[-8:])

    def _tell_reaper(self, line: str) -> None:
        assert self._reaper.stdin
        self._reaper.stdin.write(f"{line}\n".encode())
