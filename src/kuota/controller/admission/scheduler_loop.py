"""Runs the scheduler, and is the only way to change it. Everyone else reads `view`."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from kuota.api.config import Configuration
from kuota.controller.admission.pending_writes import PendingWrites
from kuota.controller.listeners import Listeners
from kuota.kube.workqueue import SLICE_SECONDS
from kuota.scheduling.model.decisions import Admit, Decision, Stop
from kuota.scheduling.scheduler import Scheduler
from kuota.scheduling.view import ClusterQueueState, LocalQueueState


class SchedulerLoop:
    def __init__(self, config: Configuration) -> None:
        self._scheduler = Scheduler(config)
        self.view = self._scheduler.view
        self.budgets = self._scheduler.budgets  # to count use in; `enforce` is a change
        self.pending = PendingWrites()
        self.on_cycle = Listeners[[list[Decision], float]]()  # its decisions, already pending, and its seconds
        self.on_pause = Listeners[[]]()  # between two runs of cycles
        self._due_first: dict[tuple[Callable[[str], None], str], None] = {}
        self._awake = asyncio.Event()
        self._failure: Exception | None = None

    def has_work(self) -> bool:
        return self._scheduler.has_work(time.time())

    def refresh(self) -> None:
        """Let `view` show every edit to a queue, which otherwise waits for the next cycle."""
        with self._guard():
            self._scheduler.refresh()

    def take_changed(self) -> set[ClusterQueueState | LocalQueueState]:
        """The queues whose state has changed since the last call."""
        return self._scheduler.take_changed()

    @contextmanager
    def changing(self) -> Iterator[Scheduler]:
        """Work out what to tell it beforehand, since an error in here ends the process."""
        with self._guard():
            yield self._scheduler
        self._awake.set()

    def before_next_cycle(self, action: Callable[[str], None], key: str) -> None:
        """For changes that come by the thousand. They are made in slices, and once each."""
        self._due_first[action, key] = None
        self._awake.set()

    async def run(self) -> None:
        while True:
            self._awake.clear()
            self._run_until(time.monotonic() + SLICE_SECONDS)
            self.on_pause.notify()
            alarm = self._scheduler.next_alarm
            with suppress(TimeoutError):
                async with asyncio.timeout(alarm and alarm - time.time()):
                    await (asyncio.sleep(0) if self._due_first or self._scheduler.busy else self._awake.wait())

    def settle(self) -> None:
        """Decide all that can be decided, at once. This is for a scheduler that does not `run`."""
        self._run_until(float("inf"))

    def _run_until(self, deadline: float) -> None:
        if self._failure:
            raise RuntimeError("a change to the scheduler failed half-way") from self._failure
        while self._due_first and time.monotonic() < deadline:
            (action, key), _ = self._due_first.popitem()
            action(key)
        while not self._due_first and self.has_work() and (began := time.monotonic()) < deadline:
            decisions = self._scheduler.step(time.time())
            seconds = time.monotonic() - began
            for decision in decisions:
                self._keep(decision)
            self.on_cycle.notify(decisions, seconds)

    def _keep(self, decision: Decision) -> None:
        if isinstance(decision, Admit):
            self.pending.admit(decision)
        elif isinstance(decision, Stop) and (taken_back := self.pending.evict(decision)):
            self._scheduler.submit(taken_back.info)

    @contextmanager
    def _guard(self) -> Iterator[None]:
        """Watches and reconcilers outlive their errors, but quota that is half charged would be wrong for good.

        So the loop fails before it decides anything more, and a restart rebuilds the scheduler from the cluster.
        """
        try:
            yield
        except Exception as error:
            self._failure = error
            self._awake.set()
            raise
