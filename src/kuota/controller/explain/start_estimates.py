"""Start estimates on demand. They are worked out in a thread, for a bounded share of the time."""

import asyncio
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from kuota.controller.admission.scheduler_loop import SchedulerLoop
from kuota.scheduling.forecast import Estimate, Forecast
from kuota.scheduling.view import ClusterQueueState

_REST = 10  # A tree's estimates are reused for this many times as long as they took.


@dataclass
class _Known:
    estimates: dict[str, Estimate] = field(default_factory=dict)
    good_until: float = 0
    task: "asyncio.Task[None] | None" = None


class StartEstimates:
    def __init__(self, scheduler: SchedulerLoop, patience: float | None) -> None:
        """After `patience` seconds a caller gets the older estimates, and the work goes on for the next one."""
        self._scheduler, self._patience = scheduler, patience
        self._known: dict[str, _Known] = {}  # by the name of a tree's first queue
        self._turn = asyncio.Lock()

    async def of(self, queues: Iterable[ClusterQueueState]) -> dict[str, Estimate]:
        """For all that wait in the trees of these queues, by the Workload's key."""
        self._known = {
            name: known for name, known in self._known.items() if name in self._scheduler.view.cluster_queues
        }
        trees = {name: self._known.setdefault(name, _Known()) for name in {q.tree.queues[0].name for q in queues}}
        for name, known in trees.items():
            if known.task is None and time.monotonic() > known.good_until:
                known.task = asyncio.create_task(self._work_out(name, known))
        if tasks := [known.task for known in trees.values() if known.task]:
            await asyncio.wait(tasks, timeout=self._patience)
        return {key: estimate for known in trees.values() for key, estimate in known.estimates.items()}

    async def _work_out(self, queue: str, known: _Known) -> None:
        try:
            async with self._turn:
                began = time.monotonic()
                self._scheduler.refresh()
                if queue in self._scheduler.view.cluster_queues:
                    known.estimates = await asyncio.to_thread(Forecast(self._scheduler.view, queue, time.time()).run)
                known.good_until = time.monotonic() + _REST * (time.monotonic() - began)
        finally:
            known.task = None
