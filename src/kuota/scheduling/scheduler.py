"""The one owner of all quota state. Tell it what happened, then `step` it while it is `busy`."""

import math
from heapq import heappop, heappush
from itertools import count

from kuota.api.config import Configuration
from kuota.scheduling.books import Books
from kuota.scheduling.catalog import Catalog
from kuota.scheduling.cycle import Cycle
from kuota.scheduling.entries import Admit, Decision, Entry, Grant, Ticket
from kuota.scheduling.growth import better_shapes
from kuota.scheduling.pacing import TICK_SECONDS
from kuota.scheduling.queues import Local, Queue, Tree
from kuota.scheduling.quota import PLANNED
from kuota.scheduling.reasons import VACATING, Reason

# An alarm for a tree names one of its queues.
_REVISIT, _TICK = "revisit/", "tick/"


class Scheduler:
    def __init__(self, config: Configuration) -> None:
        self.config = config
        self.catalog = Catalog(config)
        self.entries: dict[str, Entry] = {}  # by UID
        self.books = Books(self.catalog)
        self._cycle = Cycle(self.books, config)
        self._arrivals = count()
        self._alarms: list[tuple[float, str]] = []  # a heap, for UIDs and for queues
        self._alarm_set: set[tuple[float, str]] = set()

    @property
    def busy(self) -> bool:
        return bool(self.books.due or self.books.decisions or self._cycle.long_lines.unexplained) or self.catalog.stale

    @property
    def next_alarm(self) -> float | None:
        """When `step` will have something to do even if nothing happens."""
        return self._alarms[0][0] if self._alarms else None

    def has_work(self, now: float) -> bool:
        return self.busy or bool(self._alarms and self._alarms[0][0] <= now)

    def step(self, now: float) -> list[Decision]:
        """Run one cycle in one tree, which is short enough not to hold up an event loop."""
        books = self.books
        self.refresh()
        while self._alarms and self._alarms[0][0] <= now:
            at, uid = heappop(self._alarms)
            self._alarm_set.discard((at, uid))
            if uid in self.entries:
                self._ring(self.entries[uid], now)
            elif queue := self.catalog.queues.get(uid.partition("/")[2]):
                self._ring_for(queue.tree, tick=uid.startswith(_TICK))
        if books.due:
            tree = next(iter(books.due))
            del books.due[tree]
            self._cycle.run(tree, now)
            if tree.revisit_at < math.inf:
                self._set_alarm(tree.revisit_at, _REVISIT + tree.queues[0].name)
                tree.revisit_at = math.inf
            if tree.rota.pacing.owed:
                self._set_alarm((now // TICK_SECONDS + 1) * TICK_SECONDS, _TICK + tree.queues[0].name)
        else:
            self._cycle.long_lines.explain_some()
        decisions, books.decisions = books.decisions, []
        for decision in decisions:
            if isinstance(decision, Admit) and decision.ticket.uid in self.entries:
                self._plan_growth(self.entries[decision.ticket.uid])
        return decisions

    def submit(self, ticket: Ticket) -> None:
        """The Workload waits: it is new, was edited, or has given its quota back."""
        entry, known = self._entry(ticket)
        if known and not entry.held and entry.ticket == ticket:
            return
        if entry.growing and entry.planned and self._may_keep_claim(entry, ticket):
            self.books.hold(entry, None)
            entry.ticket = ticket
            self.books.await_claim(entry)
            self._cycle.note_readiness(entry, ready=True)
            return
        before, evicted = entry.ticket, entry.held and not entry.planned
        self._vacate(entry)
        entry.ticket, entry.holding_out = ticket, ticket.shrink_at > 0
        if entry.holding_out:
            self._set_alarm(ticket.shrink_at, ticket.uid)
        self.books.enqueue(entry)
        if not evicted:
            self._note_news(before)
            self._note_news(ticket)

    def hold(
        self,
        ticket: Ticket,
        grant: Grant,
        since: float,
        *,
        leaving: bool = False,
        ready: bool = True,
        started: float = 0,
    ) -> None:
        """The Workload holds quota, whether or not this scheduler gave it. `leaving` ones are stopping."""
        entry, _ = self._entry(ticket)
        books = self.books
        if entry.ticket.local_queue != ticket.local_queue:
            self._vacate(entry)
        if entry.held is None:
            books.dequeue(entry)
            entry.since = (since, next(self._cycle.sequence))
        elif entry.planned is None:
            leaving = True  # A preemption stands, even before its record can be seen.
        elif ticket.priority < entry.ticket.priority:
            books.wake(self.catalog.queue(grant.queue).tree)
        entry.ticket, entry.told, entry.started = ticket, None, started or since
        if changed := (entry.held is None or (entry.held.queue, entry.held.usage) != (grant.queue, grant.usage)):
            books.hold(entry, grant)
        if (changed or leaving) and not entry.growing:
            books.plan(entry, None if leaving else grant)
        self._cycle.note_readiness(entry, ready)
        self._plan_growth(entry)

    def occupy(self, ticket: Ticket) -> None:
        """Charge a job that runs without quota to every flavor that suits it, until it has been stopped."""
        self.refresh()
        local = self.catalog.locals.get(ticket.local_queue)
        if local and (queue := self.catalog.queue_behind(local)):
            grant = self._cycle.planner(Entry(ticket, 0), queue).cautious_grant(ticket.shapes.listed[0])
            self.hold(ticket, grant, ticket.queued_at, leaving=True)

    def remove(self, uid: str) -> None:
        """The Workload has ended, is gone, or is out of the queue for now."""
        self.refresh()
        if entry := self.entries.pop(uid, None):
            self._note_news(entry.ticket)
            self._vacate(entry)

    def reason(self, uid: str) -> Reason | None:
        """Why a Workload waits, as of its last turn."""
        entry = self.entries.get(uid)
        if entry is None or entry.held:
            return None
        if entry.planned:
            return VACATING
        if (queue := self.books.lined_up_in.get(entry)) is None:
            return entry.obstacle
        head, batch = queue.head(), queue.line.batch_of(entry)
        parked = queue.timing.backfill and batch and head and batch.order < head.order
        if queue.strict and head and head.entries[0] is not entry and not parked:
            return queue.behind
        return (batch.reason if batch else None) or entry.told

    def sample_usage(self, now: float) -> None:
        """Bring each LocalQueue's past usage up to date. Call it once every sampling interval."""
        self.refresh()
        for queue in self.catalog.queues.values():
            for local in queue.locals.values() if queue.takes_turns else ():
                assert local.past
                local.past.sample([entry.held.usage for entry in local.holders if entry.held], now)
                self.books.changed.add(local)
                self.books.wake(queue.tree)

    def take_changed(self) -> set[Queue | Local]:
        """The queues whose state changed since the last call."""
        changed, self.books.changed = self.books.changed, set()
        return changed

    def refresh(self) -> None:
        """Let the edits to the catalog take effect."""
        if not self.catalog.stale:
            return
        books = self.books
        trees, locals_ = self.catalog.refresh()
        rebuilt = {queue for tree in trees for queue in tree.queues}
        books.due = {tree: None for tree in books.due if rebuilt.isdisjoint(tree.queues)}
        again = [entry for local in locals_ for entry in local.waiting]
        for tree in trees:
            for queue in (queue for queue in tree.queues if queue.line):
                tree.rota.join(queue)
                tree.rota.awake[queue] = None
            tree.growing = dict.fromkeys(tree.queues)
            books.wake(tree)
            for queue in tree.queues:
                for entry in (entry for entry in queue.tenants if not entry.held):
                    assert entry.planned
                    tree.claims[entry] = queue
                    if any(queue.free(slot, PLANNED) < 0 for slot in entry.planned.usage):
                        again.append(entry)  # The quota that it claimed has been cut.
        for entry in again:
            books.dequeue(entry)
            books.enqueue(entry)
        books.changed.update(rebuilt, locals_)
        for local in locals_:
            self.catalog.prune(local)

    def _may_keep_claim(self, entry: Entry, ticket: Ticket) -> bool:
        unchanged = (ticket.local_queue, ticket.shapes) == (entry.ticket.local_queue, entry.ticket.shapes)
        local = self.books.local_of(entry)
        assert entry.planned
        queue = self.catalog.queue(entry.planned.queue)
        in_debt = any(queue.free(slot, PLANNED) < 0 for slot in entry.planned.usage)
        return unchanged and not (in_debt or ticket.obstacle or self.catalog.obstacle(local))

    def _plan_growth(self, entry: Entry) -> None:
        if entry.ticket.grow_after is not None and better_shapes(entry):
            self._set_alarm(entry.since[0] + entry.ticket.grow_after, entry.ticket.uid)

    def _set_alarm(self, at: float, name: str) -> None:
        if (alarm := (at, name)) not in self._alarm_set:
            self._alarm_set.add(alarm)
            heappush(self._alarms, alarm)

    def _ring_for(self, tree: Tree, tick: bool) -> None:
        if tick:
            tree.rota.offer(tree.rota.pacing.tick())
            self.books.due[tree] = None
        else:
            self.books.wake(tree)

    def _ring(self, entry: Entry, now: float) -> None:
        """An alarm is never cancelled, so it may find that its reason has gone."""
        books, ticket = self.books, entry.ticket
        if entry.holding_out and now >= ticket.shrink_at and not (entry.held or entry.planned):
            books.dequeue(entry)
            entry.holding_out = False
            books.enqueue(entry)
        elif entry.planned and not entry.growing and better_shapes(entry):
            if now >= entry.since[0] + (ticket.grow_after or 0):
                queue = self.catalog.queue(entry.planned.queue)
                queue.growers[entry] = queue.tree.growing[queue] = books.due[queue.tree] = None
                queue.tree.may_grow = True
        elif now >= ticket.shrink_at:
            entry.holding_out = False

    def _entry(self, ticket: Ticket) -> tuple[Entry, bool]:
        self.refresh()
        known = ticket.uid in self.entries
        if not known:
            self.entries[ticket.uid] = Entry(ticket, next(self._arrivals))
        return self.entries[ticket.uid], known

    def _vacate(self, entry: Entry) -> None:
        self.books.dequeue(entry)
        self.books.plan(entry, None)
        self.books.hold(entry, None)
        self._cycle.note_readiness(entry, ready=True)
        self.catalog.prune(self.books.local_of(entry))

    def _note_news(self, ticket: Ticket) -> None:
        """Something came from outside, so old duels may be fought again, and its queue searches at once."""
        local = self.catalog.locals.get(ticket.local_queue)
        if local and (queue := self.catalog.queue_behind(local)):
            queue.tree.rota.pacing.favour(queue)
            while queue.tree.duels:
                queue.tree.rota.note_taken(queue.tree.duels.popitem()[1])
