"""Estimates starts by running the scheduler forward on a copy of one tree, with no new arrivals."""

from collections.abc import Collection
from heapq import heappop, heappush
from typing import NamedTuple

from kuota.scheduling.model.decisions import Admit, Stop
from kuota.scheduling.model.run_times import Basis
from kuota.scheduling.model.workloads import Entry
from kuota.scheduling.scheduler import Scheduler
from kuota.scheduling.view import SchedulerView

HORIZON = 90 * 86_400
_NEVER = "no job that ends in the next 90 days would let it start"


class Estimate(NamedTuple):
    start: float | None
    basis: str  # what it rests on, or why it is unknown


class Forecast:
    """Making one reads the scheduler, quickly. `run` then shares nothing with it, and may go on in a thread."""

    def __init__(self, view: SchedulerView, cluster_queue: str, now: float) -> None:
        self._now, self._snapshot = now, view.snapshot(cluster_queue)
        self._endings: list[tuple[float, str, float]] = []  # a heap of end, UID and start
        self._bases: set[Basis] = set()
        self._unknown = 0  # jobs that are taken to run for ever

    def copy(self) -> Scheduler:
        """A scheduler of its own, in which those that are stopping have gone."""
        return Scheduler.from_snapshot(self._snapshot)

    def run(self, only: Collection[str] = ()) -> dict[str, Estimate]:
        """By the Workload's namespace/name. With `only`, it stops once those have their estimates."""
        self._future = future = self.copy()
        reopenings, now = sorted(self._snapshot.closed.items(), key=lambda pair: pair[1]), self._now
        for entry in (entry for entry in future.view.entries.values() if entry.reserved):
            self._expect_end(entry, now)
        wanted = set(only) or {info.name for _, info in self._snapshot.waiting}
        estimates: dict[str, Estimate] = {}
        while wanted and now < self._now + HORIZON:
            for name in self._settle(now):
                if name in wanted:
                    wanted.remove(name)
                    estimates[name] = Estimate(now, self._rests_on())
            upcoming = (self._endings and self._endings[0][0], reopenings and reopenings[0][1], future.next_alarm)
            if not (moments := [at for at in upcoming if isinstance(at, float | int)]):
                break
            now = max(now, min(moments))
            while reopenings and reopenings[0][1] <= now:
                future.budgets.close(reopenings.pop(0)[0], until=None)
            self._end_those_due(now)
        stuck = "it waits for jobs that are overdue or whose run time nobody knows" if self._unknown else _NEVER
        return estimates | dict.fromkeys(wanted, Estimate(None, stuck))

    def _settle(self, now: float) -> list[str]:
        future, started = self._future, []
        while future.has_work(now):
            for decision in future.step(now):
                if isinstance(decision, Admit):
                    started.append(decision.info.name)
                    self._expect_end(future.view.entries[decision.info.uid], now)
                elif isinstance(decision, Stop):
                    future.submit(decision.info)
        return started

    def _expect_end(self, entry: Entry, now: float) -> None:
        ends = self._future.view.expected_end(entry)
        if ends is None or ends <= now:
            self._unknown += 1
        else:
            heappush(self._endings, (ends, entry.info.uid, entry.started))

    def _end_those_due(self, now: float) -> None:
        while self._endings and self._endings[0][0] <= now:
            _, uid, started = heappop(self._endings)
            if (entry := self._future.view.entries.get(uid)) and entry.reserved and entry.started == started:
                if run_time := self._future.view.run_time(entry):
                    self._bases.add(run_time.basis)
                self._future.remove(uid)

    def _rests_on(self) -> str:
        return " and ".join(basis for basis in Basis if basis in self._bases) or "the queue as it stands"
