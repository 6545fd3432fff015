"""What the probes report. An answer at all shows that the event loop turns."""

import asyncio
import time
from collections.abc import Callable

from aiohttp import web

from kuota.controller.admission.scheduler_loop import SchedulerLoop
from kuota.kube.workqueue import WorkQueue

_STUCK_SECONDS = 600  # Far longer than any request can take, with its retries.
_TICK_SECONDS = 1


class Health:
    def __init__(self, stuck_after: float = _STUCK_SECONDS) -> None:
        self._stuck_after = stuck_after
        self._stalls: dict[str, Callable[[], float]] = {}  # for how many seconds each loop has made no progress
        self._scheduler: SchedulerLoop | None = None
        self._last_cycle = time.monotonic()
        self.lag = 0.0
        self.draining = False

    def watch(self, work: WorkQueue, scheduler: SchedulerLoop) -> None:
        self._scheduler = scheduler
        scheduler.on_cycle.add(self.note_cycle)
        self.note_cycle()
        self._stalls["a reconciler"] = work.longest_run
        self._stalls["the scheduler"] = lambda: time.monotonic() - self._last_cycle

    def note_cycle(self, *_: object) -> None:
        self._last_cycle = time.monotonic()

    async def run(self) -> None:
        while True:
            before = time.monotonic()
            await asyncio.sleep(_TICK_SECONDS)
            self.lag = max(0.0, time.monotonic() - before - _TICK_SECONDS)
            if self._scheduler and not self._scheduler.has_work():
                self.note_cycle()

    async def alive(self, _: web.Request) -> web.Response:
        for loop, stall in self._stalls.items():
            if (seconds := stall()) > self._stuck_after:
                return web.Response(status=500, text=f"{loop} has been stuck for {seconds:.0f} s")
        return web.Response(text="ok")

    async def ready(self, _: web.Request) -> web.Response:
        """This cannot wait for the caches: filling them may need this very replica's conversion webhook."""
        return web.Response(status=503, text="stopping") if self.draining else web.Response(text="ok")
