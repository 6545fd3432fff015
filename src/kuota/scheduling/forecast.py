"""Estimates starts by running the scheduler forward on a copy of one tree, with no new arrivals."""

from collections.abc import Collection
from heapq import heappop, heappush
from typing import NamedTuple

from msgspec.structs import replace

from kuota.scheduling.entries import Admit, Entry, Grow, Preempt
from kuota.scheduling.run_times import Basis, gpus_in
from kuota.scheduling.scheduler import Scheduler
from kuota.scheduling.shapes import Shapes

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
        tree = scheduler.catalog.queues[cluster_queue].tree
        self._excerpt = scheduler.catalog.excerpt(tree)
        locals_ = [local for queue in tree.queues for local in queue.locals.values()]
        holders = [entry for queue in tree.queues for entry in queue.holders]
        self._holders = [(entry.ticket, entry.held, entry.since, entry.started, entry.planned) for entry in holders]
        waiting = [entry for local in locals_ for entry in local.waiting]
        self._waiting = [(entry.arrival, entry.ticket) for entry in waiting]
        self._losses = {e.ticket.uid: e.fair_share_losses for e in (*holders, *waiting) if e.fair_share_losses}
        self._endings: list[tuple[float, str, float]] = []  # a heap of end, UID and start
        self._bases: set[Basis] = set()
        self._unknown = 0  # jobs that are taken to run for ever

    def copy(self) -> Scheduler:
        """A scheduler of its own, in which those that are stopping have gone."""
        copy = Scheduler(replace(self._config, wait_for_pods_ready=None))
        copy.catalog.adopt(self._excerpt)
        for ticket, grant, since, started, planned in sorted(self._holders, key=lambda holder: holder[2]):
            if grant and planned:
                # A holder's ticket need not say what it asked for, so as a victim it asks for what it had.
                shapes = ticket.shapes if ticket.shapes.listed[0] else Shapes((grant.likely_shape(),))
                copy.hold(ticket._replace(shapes=shapes), grant, since[0], started=started)
        for _, ticket in sorted(self._waiting, key=lambda pair: pair[0]):
            copy.submit(ticket)
        for uid in self._losses.keys() & copy.entries.keys():
            copy.entries[uid].fair_share_losses = self._losses[uid]
        return copy

    def run(self, only: Collection[str] = ()) -> dict[str, Estimate]:
        """By the Workload's namespace/name. With `only`, it stops once those have their estimates."""
        self._future = future = self.copy()
        reopenings, now = sorted(future.catalog.closed.items(), key=lambda pair: pair[1]), self._now
        for entry in (entry for entry in future.entries.values() if entry.held):
            self._expect_end(entry, now)
        wanted = set(only) or {ticket.name for _, ticket in self._waiting}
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
                future.catalog.close(reopenings.pop(0)[0], until=None)
            self._end_those_due(now)
        stuck = "it waits for jobs that are overdue or whose run time nobody knows" if self._unknown else _NEVER
        return estimates | dict.fromkeys(wanted, Estimate(None, stuck))

    def _settle(self, now: float) -> list[str]:
        future, started = self._future, []
        while future.has_work(now):
            for decision in future.step(now):
                if isinstance(decision, Admit):
                    started.append(decision.ticket.name)
                    self._expect_end(future.entries[decision.ticket.uid], now)
                elif isinstance(decision, Preempt | Grow):
                    future.submit(decision.ticket)
        return started

    def _expect_end(self, entry: Entry, now: float) -> None:
        ends = self._future.books.expected_end(entry)
        if ends is None or ends <= now:
            self._unknown += 1
        else:
            heappush(self._endings, (ends, entry.ticket.uid, entry.started))

    def _end_those_due(self, now: float) -> None:
        while self._endings and self._endings[0][0] <= now:
            _, uid, started = heappop(self._endings)
            if (entry := self._future.entries.get(uid)) and entry.held and entry.started == started:
                if run_time := self._future.books.run_time(entry, gpus_in(entry.held.usage)):
                    self._bases.add(run_time.basis)
                self._future.remove(uid)

    def _rests_on(self) -> str:
        return " and ".join(basis for basis in Basis if basis in self._bases) or "the queue as it stands"
