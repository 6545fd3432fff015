"""Estimates starts by running the scheduler forward on a copy of one tree, with no new arrivals."""

from collections.abc import Collection
from heapq import heappop, heappush
from typing import NamedTuple

from msgspec.structs import replace

from kuota.scheduling.model.decisions import Admit, Grow, Preempt
from kuota.scheduling.model.run_times import Basis, gpus_in
from kuota.scheduling.model.shapes import Shapes
from kuota.scheduling.model.workloads import Entry
from kuota.scheduling.scheduler import Scheduler

HORIZON = 90 * 86_400
_NEVER = "no job that ends in the next 90 days would let it start"


class Estimate(NamedTuple):
    start: float | None
    basis: str  # what it rests on, or why it is unknown


class Forecast:
    """Making one reads the scheduler, quickly. `run` then shares nothing with it, and may go on in a thread."""

    def __init__(self, scheduler: Scheduler, cluster_queue: str, now: float) -> None:
        scheduler.refresh()
        self._now, self._config = now, scheduler.config
        tree = scheduler.cache.queues[cluster_queue].tree
        self._snapshot = scheduler.cache.snapshot(tree)
        locals_ = [local for queue in tree.queues for local in queue.locals.values()]
        holders = [entry for queue in tree.queues for entry in queue.reserved]
        self._holders = [(entry.info, entry.reserved, entry.since, entry.started, entry.planned) for entry in holders]
        waiting = [entry for local in locals_ for entry in local.waiting]
        self._waiting = [(entry.arrival, entry.info) for entry in waiting]
        self._losses = {e.info.uid: e.fair_share_losses for e in (*holders, *waiting) if e.fair_share_losses}
        self._endings: list[tuple[float, str, float]] = []  # a heap of end, UID and start
        self._bases: set[Basis] = set()
        self._unknown = 0  # jobs that are taken to run for ever

    def copy(self) -> Scheduler:
        """A scheduler of its own, in which those that are stopping have gone."""
        copy = Scheduler(replace(self._config, wait_for_pods_ready=None))
        copy.cache.restore(self._snapshot)
        for info, assignment, since, started, planned in sorted(self._holders, key=lambda holder: holder[2]):
            if assignment and planned:
                # A holder's WorkloadInfo need not say what it asked for, so as a victim it asks for what it had.
                shapes = info.shapes if info.shapes.listed[0] else Shapes((assignment.likely_shape(),))
                copy.reserve(info._replace(shapes=shapes), assignment, since[0], started=started)
        for _, info in sorted(self._waiting, key=lambda pair: pair[0]):
            copy.submit(info)
        for uid in self._losses.keys() & copy.entries.keys():
            copy.entries[uid].fair_share_losses = self._losses[uid]
        return copy

    def run(self, only: Collection[str] = ()) -> dict[str, Estimate]:
        """By the Workload's namespace/name. With `only`, it stops once those have their estimates."""
        self._future = future = self.copy()
        reopenings, now = sorted(future.cache.closed.items(), key=lambda pair: pair[1]), self._now
        for entry in (entry for entry in future.entries.values() if entry.reserved):
            self._expect_end(entry, now)
        wanted = set(only) or {info.name for _, info in self._waiting}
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
                future.cache.close(reopenings.pop(0)[0], until=None)
            self._end_those_due(now)
        stuck = "it waits for jobs that are overdue or whose run time nobody knows" if self._unknown else _NEVER
        return estimates | dict.fromkeys(wanted, Estimate(None, stuck))

    def _settle(self, now: float) -> list[str]:
        future, started = self._future, []
        while future.has_work(now):
            for decision in future.step(now):
                if isinstance(decision, Admit):
                    started.append(decision.info.name)
                    self._expect_end(future.entries[decision.info.uid], now)
                elif isinstance(decision, Preempt | Grow):
                    future.submit(decision.info)
        return started

    def _expect_end(self, entry: Entry, now: float) -> None:
        ends = self._future.state.expected_end(entry)
        if ends is None or ends <= now:
            self._unknown += 1
        else:
            heappush(self._endings, (ends, entry.info.uid, entry.started))

    def _end_those_due(self, now: float) -> None:
        while self._endings and self._endings[0][0] <= now:
            _, uid, started = heappop(self._endings)
            if (entry := self._future.entries.get(uid)) and entry.reserved and entry.started == started:
                if run_time := self._future.state.run_time(entry, gpus_in(entry.reserved.usage)):
                    self._bases.add(run_time.basis)
                self._future.remove(uid)

    def _rests_on(self) -> str:
        return " and ".join(basis for basis in Basis if basis in self._bases) or "the queue as it stands"
