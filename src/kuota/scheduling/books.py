"""Moves entries between the line and the two books of usage, and keeps every index in step."""

from kuota.scheduling.catalog import Catalog
from kuota.scheduling.entries import Decision, Entry, Grant, Wait
from kuota.scheduling.line import Batch
from kuota.scheduling.queues import Local, Queue, Tree
from kuota.scheduling.quota import HELD, PLANNED, Usage
from kuota.scheduling.reasons import NoRoom, Reason
from kuota.scheduling.run_times import RunTime, gpus_in

_HOPELESS = ("ExceedsMaxQuota", "NoMatchingFlavor")


class Books:
    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self.due: dict[Tree, None] = {}  # trees that need a cycle
        self.decisions: list[Decision] = []
        self.changed: set[Queue | Local] = set()  # whose counts or usage changed
        self.lined_up_in: dict[Entry, Queue] = {}

    def local_of(self, entry: Entry) -> Local:
        return self.catalog.local(entry.ticket.local_queue)

    def run_time(self, entry: Entry, gpus: int, cautious: bool = False) -> RunTime | None:
        return entry.ticket.run_time or self.catalog.history.recall(entry.ticket.local_queue, gpus, cautious)

    def expected_end(self, entry: Entry, cautious: bool = False) -> float | None:
        assert entry.held
        run_time = self.run_time(entry, gpus := gpus_in(entry.held.usage), cautious)
        return entry.started + run_time.on(gpus) if run_time else None

    def enqueue(self, entry: Entry) -> None:
        """Put an entry without quota in its line, or beside it if something is in the way."""
        local = self.local_of(entry)
        self._count_waiting(entry, local, True)
        entry.obstacle = entry.ticket.obstacle or self.catalog.obstacle(local)
        queue = self.catalog.queue_behind(local)
        if entry.obstacle or queue is None:
            self.tell(entry, entry.obstacle)
            return
        self.lined_up_in[entry] = queue
        batch = queue.line.add(entry, local.key if queue.takes_turns else "")
        queue.tree.rota.join(queue)
        queue.tree.rota.pacing.put_off([queue])
        self._stir(queue, new_head=(first := _is_head(entry, queue)))
        if queue.strict:
            self.tell(entry, None if first else queue.behind)
        elif batch.entries[0] is not entry:
            self.tell(entry, batch.reason)

    def dequeue(self, entry: Entry) -> None:
        """Take an entry out of its line, and give up its claim if it has one."""
        self._leave_line(entry)
        if entry.planned and not entry.held:
            self.plan(entry, None)
        self._count_waiting(entry, self.local_of(entry), False)

    def claim(self, entry: Entry, queue: Queue, grant: Grant) -> None:
        """Set quota aside for an entry whose victims have yet to stop."""
        self._leave_line(entry)
        self.plan(entry, grant)
        queue.tree.claims[entry] = queue

    def await_claim(self, entry: Entry) -> None:
        """An entry that has stopped in order to grow now waits for the grant that was set aside."""
        assert entry.planned
        queue = self.catalog.queue(entry.planned.queue)
        queue.tree.claims[entry] = queue
        self._count_waiting(entry, self.local_of(entry), True)
        self.wake(queue.tree, entry.planned.usage)

    def plan(self, entry: Entry, grant: Grant | None) -> None:
        """Change what the entry is charged in PLANNED."""
        old, entry.planned, entry.growing = entry.planned, grant, False
        if old:
            queue = self.catalog.queue(old.queue)
            queue.charge(old.usage, PLANNED, -1)
            queue.note_debts(old.usage)
            del queue.tenants[entry]
            queue.tree.claims.pop(entry, None)
            queue.growers.pop(entry, None)
            if old is not entry.held and _shrinks(old, grant):  # A holder frees quota only once it has stopped.
                self.wake(queue.tree, old.usage)
        if grant:
            queue = self.catalog.queue(grant.queue)
            queue.charge(grant.usage, PLANNED)
            queue.note_debts(grant.usage)
            queue.tree.rota.note_taken(grant.usage)
            queue.tenants[entry] = None

    def hold(self, entry: Entry, grant: Grant | None) -> None:
        """Change what the entry is charged in HELD."""
        old, entry.held = entry.held, grant
        local = self.local_of(entry)
        if old:
            queue = self.catalog.queue(old.queue)
            queue.charge(old.usage, HELD, -1)
            del queue.holders[entry], local.holders[entry]
            self.changed.update((queue, local))
            if _shrinks(old, grant):
                self.wake(queue.tree, old.usage)
        if grant:
            queue = self.catalog.queue(grant.queue)
            queue.charge(grant.usage, HELD)
            queue.holders[entry] = local.holders[entry] = None
            self.changed.update((queue, local))

    def wake(self, tree: Tree, freed: Usage | None = None) -> None:
        """Have the lines tried again that could use what was freed; without that, every line in the tree."""
        tree.rota.note_freed(freed)
        tree.may_grow = True
        self.due[tree] = None

    def refuse(self, queue: Queue, batch: Batch, reason: Reason) -> bool:
        """Record why the head cannot start. Returns whether that lets another have a turn."""
        # Backfill reserves nothing for a Workload that can never fit.
        passable = not queue.strict or (queue.timing.backfill and reason.code in _HOPELESS)
        self.explain(queue, batch, reason, to_all=passable)
        if passable:
            queue.line.park(batch)
        return passable

    def explain(self, queue: Queue, batch: Batch, reason: Reason, to_all: bool = True) -> None:
        news = batch.reason is None or batch.reason.code != reason.code
        batch.reason = reason
        (queue.line.vague.discard if isinstance(reason, NoRoom) else queue.line.vague.add)(batch)
        for entry in batch.entries if news and to_all else batch.entries[:1]:
            self.tell(entry, reason)

    def tell(self, entry: Entry, reason: Reason | None) -> None:
        told = entry.told
        if reason and (not told or told.code != reason.code or (not reason.volatile and told != reason)):
            entry.told = reason
            self.decisions.append(Wait(entry.ticket, reason))

    def _leave_line(self, entry: Entry) -> None:
        if queue := self.lined_up_in.pop(entry, None):
            self._stir(queue, new_head=_is_head(entry, queue))
            queue.line.remove(entry)
            if not queue.line:
                queue.tree.rota.leave(queue)
                queue.tree.may_grow = True

    def _stir(self, queue: Queue, new_head: bool) -> None:
        rota = queue.tree.rota
        if new_head or queue.timing.backfill or not queue.strict:
            rota.awake[queue] = None
        if new_head and queue.strict:
            rota.rouse_neighbours(queue)
        self.due[queue.tree] = None

    def _count_waiting(self, entry: Entry, local: Local, waiting: bool) -> None:
        if waiting == (entry in local.waiting):
            return
        if waiting:
            local.waiting[entry] = None
        else:
            del local.waiting[entry]
        self.changed.add(local)
        if queue := self.catalog.queue_behind(local):
            self.changed.add(queue)


def _is_head(entry: Entry, queue: Queue) -> bool:
    head = queue.head()
    return head is not None and head.entries[0] is entry


def _shrinks(old: Grant, new: Grant | None) -> bool:
    return new is None or new.queue != old.queue or any(n > new.usage.get(slot, 0) for slot, n in old.usage.items())
