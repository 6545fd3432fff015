"""Moves entries between pending, planned and reserved, and keeps every index in step."""

from kuota.scheduling.capacity.quota import PLANNED, RESERVED
from kuota.scheduling.model.decisions import Decision, Wait
from kuota.scheduling.model.run_times import RunTime, gpus_in
from kuota.scheduling.model.usage import Usage
from kuota.scheduling.model.workloads import Assignment, Entry
from kuota.scheduling.pending.pending_queue import EquivalenceClass
from kuota.scheduling.reasons import NoRoom, Reason, WaitCode
from kuota.scheduling.state.queue_cache import QueueCache
from kuota.scheduling.state.queues import ClusterQueueState, CohortTree, LocalQueueState

_HOPELESS = (WaitCode.EXCEEDS_MAX_QUOTA, WaitCode.NO_MATCHING_FLAVOR)


class SchedulerState:
    def __init__(self, cache: QueueCache) -> None:
        self.cache = cache
        self.entries: dict[str, Entry] = {}  # by UID
        self.due: dict[CohortTree, None] = {}  # trees that need a cycle
        self.decisions: list[Decision] = []
        self.changed: set[ClusterQueueState | LocalQueueState] = set()  # whose counts or usage changed
        self.pending_in: dict[Entry, ClusterQueueState] = {}

    def local_of(self, entry: Entry) -> LocalQueueState:
        return self.cache.local(entry.info.local_queue)

    def run_time(self, entry: Entry, gpus: int, cautious: bool = False) -> RunTime | None:
        return entry.info.run_time or self.cache.history.recall(entry.info.local_queue, gpus, cautious)

    def expected_end(self, entry: Entry, cautious: bool = False) -> float | None:
        assert entry.reserved
        run_time = self.run_time(entry, gpus := gpus_in(entry.reserved.usage), cautious)
        return entry.started + run_time.on(gpus) if run_time else None

    def enqueue(self, entry: Entry) -> None:
        """Put an entry without quota in its pending queue, unless it is inadmissible."""
        local = self.local_of(entry)
        self._count_waiting(entry, local, True)
        entry.inadmissible = entry.info.inadmissible or self.cache.why_inadmissible(local)
        queue = self.cache.queue_behind(local)
        if entry.inadmissible or queue is None:
            self.report_wait(entry, entry.inadmissible)
            return
        self.pending_in[entry] = queue
        eq_class = queue.pending.add(entry, local.key if queue.admission_fair_sharing else "")
        queue.tree.active.join(queue)
        queue.tree.active.throttle.defer([queue])
        self._activate(queue, new_head=(first := _is_head(entry, queue)))
        if queue.strict:
            self.report_wait(entry, None if first else queue.behind)
        elif eq_class.entries[0] is not entry:
            self.report_wait(entry, eq_class.reason)

    def dequeue(self, entry: Entry) -> None:
        """Take an entry out of its pending queue, and give up any quota that was set aside for it."""
        self._leave_pending(entry)
        if entry.planned and not entry.reserved:
            self.plan(entry, None)
        self._count_waiting(entry, self.local_of(entry), False)

    def await_victims(self, entry: Entry, queue: ClusterQueueState, assignment: Assignment) -> None:
        """Set quota aside for an entry whose victims have yet to stop."""
        self._leave_pending(entry)
        self.plan(entry, assignment)
        queue.tree.preemptors[entry] = queue

    def await_growth(self, entry: Entry) -> None:
        """An entry that has stopped in order to grow now waits for the assignment that was set aside."""
        assert entry.planned
        queue = self.cache.queue(entry.planned.queue)
        queue.tree.preemptors[entry] = queue
        self._count_waiting(entry, self.local_of(entry), True)
        self.wake(queue.tree, entry.planned.usage)

    def plan(self, entry: Entry, assignment: Assignment | None) -> None:
        """Change what the entry is charged in PLANNED."""
        old, entry.planned, entry.growing = entry.planned, assignment, False
        if old:
            queue = self.cache.queue(old.queue)
            queue.charge(old.usage, PLANNED, -1)
            queue.update_borrowers(old.usage)
            del queue.planned[entry]
            queue.tree.preemptors.pop(entry, None)
            queue.growers.pop(entry, None)
            if old is not entry.reserved and _shrinks(
                old, assignment
            ):  # A holder frees quota only once it has stopped.
                self.wake(queue.tree, old.usage)
        if assignment:
            queue = self.cache.queue(assignment.queue)
            queue.charge(assignment.usage, PLANNED)
            queue.update_borrowers(assignment.usage)
            queue.tree.active.note_taken(assignment.usage)
            queue.planned[entry] = None

    def reserve(self, entry: Entry, assignment: Assignment | None) -> None:
        """Change what the entry is charged in RESERVED."""
        old, entry.reserved = entry.reserved, assignment
        local = self.local_of(entry)
        if old:
            queue = self.cache.queue(old.queue)
            queue.charge(old.usage, RESERVED, -1)
            del queue.reserved[entry], local.reserved[entry]
            self.changed.update((queue, local))
            if _shrinks(old, assignment):
                self.wake(queue.tree, old.usage)
        if assignment:
            queue = self.cache.queue(assignment.queue)
            queue.charge(assignment.usage, RESERVED)
            queue.reserved[entry] = local.reserved[entry] = None
            self.changed.update((queue, local))

    def wake(self, tree: CohortTree, freed: Usage | None = None) -> None:
        """Have the queues tried again that could use what was freed; without that, every queue in the tree."""
        tree.active.note_freed(freed)
        tree.may_grow = True
        self.due[tree] = None

    def refuse(self, queue: ClusterQueueState, eq_class: EquivalenceClass, reason: Reason) -> bool:
        """Record why the head cannot start. Returns whether that lets another be tried."""
        # Backfill reserves nothing for a Workload that can never fit.
        passable = not queue.strict or (queue.timing.backfill and reason.code in _HOPELESS)
        self.explain(queue, eq_class, reason, to_all=passable)
        if passable:
            queue.pending.park(eq_class)
        return passable

    def explain(
        self, queue: ClusterQueueState, eq_class: EquivalenceClass, reason: Reason, to_all: bool = True
    ) -> None:
        news = eq_class.reason is None or eq_class.reason.code != reason.code
        eq_class.reason = reason
        (queue.pending.needs_reason.discard if isinstance(reason, NoRoom) else queue.pending.needs_reason.add)(eq_class)
        for entry in eq_class.entries if news and to_all else eq_class.entries[:1]:
            self.report_wait(entry, reason)

    def report_wait(self, entry: Entry, reason: Reason | None) -> None:
        last_reason = entry.last_reason
        if reason and (
            not last_reason or last_reason.code != reason.code or (not reason.volatile and last_reason != reason)
        ):
            entry.last_reason = reason
            self.decisions.append(Wait(entry.info, reason))

    def _leave_pending(self, entry: Entry) -> None:
        if queue := self.pending_in.pop(entry, None):
            self._activate(queue, new_head=_is_head(entry, queue))
            queue.pending.remove(entry)
            if not queue.pending:
                queue.tree.active.leave(queue)
                queue.tree.may_grow = True

    def _activate(self, queue: ClusterQueueState, new_head: bool) -> None:
        active = queue.tree.active
        if new_head or queue.timing.backfill or not queue.strict:
            active.awake[queue] = None
        if new_head and queue.strict:
            active.wake_stalled_neighbours(queue)
        self.due[queue.tree] = None

    def _count_waiting(self, entry: Entry, local: LocalQueueState, waiting: bool) -> None:
        if waiting == (entry in local.waiting):
            return
        if waiting:
            local.waiting[entry] = None
        else:
            del local.waiting[entry]
        self.changed.add(local)
        if queue := self.cache.queue_behind(local):
            self.changed.add(queue)


def _is_head(entry: Entry, queue: ClusterQueueState) -> bool:
    head = queue.head()
    return head is not None and head.entries[0] is entry


def _shrinks(old: Assignment, new: Assignment | None) -> bool:
    return new is None or new.queue != old.queue or any(n > new.usage.get(fr, 0) for fr, n in old.usage.items())
