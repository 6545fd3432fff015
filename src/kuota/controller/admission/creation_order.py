"""Keeps new jobs in the order in which they came. Their Workloads are created side by side, and may land in any."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from kuota.controller.cluster.job_store import JobRef

_PATIENCE_SECONDS = 1  # the longest that one slow job holds up those behind it


class CreationOrder:
    def __init__(self, let_in: Callable[[JobRef], None]) -> None:
        self._let_in = let_in
        self._line: OrderedDict[JobRef, bool] = OrderedDict()  # whether each is ready

    def __contains__(self, job: JobRef | None) -> bool:
        return job in self._line

    @contextmanager
    def keep_place(self, job: JobRef) -> Iterator[None]:
        """While its Workload is being made. It is let in once it and all before it are ready."""
        self._line[job] = False
        timer = asyncio.get_running_loop().call_later(_PATIENCE_SECONDS, self._note_ready, job)
        try:
            yield
        finally:
            timer.cancel()
            self._note_ready(job)

    def _note_ready(self, job: JobRef) -> None:
        if job in self._line:
            self._line[job] = True
        while next(iter(self._line.values()), False):
            self._let_in(self._line.popitem(last=False)[0])
