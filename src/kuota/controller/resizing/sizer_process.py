"""Asks third-party sizers. One that raises, hangs or talks nonsense costs only its own answers."""

import asyncio
import sys
from contextlib import suppress
from importlib.metadata import entry_points

from msgspec import DecodeError, json

from kuota.api.errors import InvalidError
from kuota.controller.resizing import sizer_worker
from kuota.sizing import Answer, Question

_START_SECONDS = 20
_ANSWER_SECONDS = 5
_LONGEST_REPLY = 2**20


def installed_sizers() -> set[str]:
    return set(entry_points(group=sizer_worker.ENTRY_POINTS).names)


class SizerProcess:
    def __init__(self, name: str) -> None:
        self._name = name
        self._process: asyncio.subprocess.Process | None = None
        self._turn = asyncio.Lock()
        self._hangs = 0  # in a row

    async def ask(self, question: Question) -> Answer:
        """Raises InvalidError with what went wrong."""
        hangs_before = self._hangs
        async with self._turn:
            if self._hangs >= hangs_before + 2:  # Each job in a long line must not wait out a hang of its own.
                raise InvalidError("it hangs")
            try:
                reply = await self._exchange(json.encode(question))
            except TimeoutError:
                self._hangs += 1
                await self.stop()
                raise InvalidError(f"it gave no answer within {_ANSWER_SECONDS} s") from None
            except (EOFError, OSError, asyncio.LimitOverrunError):
                await self.stop()
                raise InvalidError("its process ended, or its answer was too long") from None
            self._hangs = 0
        try:
            decoded = json.decode(reply, type=sizer_worker.Reply)
        except DecodeError as error:
            raise InvalidError(f"its answer is not an Answer: {error}") from None
        if decoded.answer is None:
            raise InvalidError(decoded.error or "it returned nothing")
        return decoded.answer

    async def stop(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(ProcessLookupError):
                process.kill()

    async def _exchange(self, question: bytes) -> bytes:
        if fresh := (self._process is None or self._process.returncode is not None):
            pipe = asyncio.subprocess.PIPE
            command = (sys.executable, "-m", sizer_worker.__name__, self._name)
            self._process = await asyncio.create_subprocess_exec(
                *command, stdin=pipe, stdout=pipe, limit=_LONGEST_REPLY
            )
        assert self._process and self._process.stdin and self._process.stdout
        if fresh:
            await asyncio.wait_for(self._process.stdout.readuntil(), _START_SECONDS)
        self._process.stdin.write(question + b"\n")
        return await asyncio.wait_for(self._process.stdout.readuntil(), _ANSWER_SECONDS)
