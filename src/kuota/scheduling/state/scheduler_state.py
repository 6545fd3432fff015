"""Moves entries between pending, planned and reserved, and keeps every index in step."""

from collections.abc import Callable
from itertools import count

from kuota.api.config import Configuration
from kuota.scheduling.capacity.quota import PLANNED, RESERVED
from kuota.scheduling.capacity.transaction import Capacity
from kuota.scheduling.model.decisions import Admit, Decision, Move, Preempt, Wait
from kuota.scheduling.model.run_times import RunTime, gpus_in
from kuota.scheduling.model.usage import Usage
from kuota.scheduling.model.workloads import Assignment, Entry, WorkloadInfo
from kuota.scheduling.pending.pending_queue import EquivalenceClass
from kuota.scheduling.placement.placer import Placer
from kuota.scheduling.reasons import Inadmissible, NoRoom, Preemption, Reason
from kuota.scheduling.state.alarms import Alarms
from kuota.scheduling.state.queue_cache import QueueCache
from kuota.scheduling.state.queues import ClusterQueueState, CohortTree, LocalQueueState

AdmissionRule = Callable[[LocalQueueState, ClusterQueueState, WorkloadInfo | None], Inadmissible | None]


class SchedulerState:
    def __init__(self, config: Configuration) -> None:
        self.cache = QueueCache(config)
        self.capacity = Capacity()
        self.placer = Placer(self.capacity, self.cache.flavors, config.feature_gates)
        self.freed_nodes: set[str] = set()  # hostnames with more room, which other trees have yet to hear of
        self.alarms = Alarms()
        self.admission_rules: list[AdmissionRule] = []  # the policies'
        self.entries: dict[str, Entry] = {}  # by UID
        self.pending_in: dict[Entry, ClusterQueueState] = {}
        self.unready: set[Entry] = set()  # those whose pods are not ready, where that blocks admission
        self.due: dict[CohortTree, None] = {}  # trees that need a cycle
        self.wake_ups = 0  # how often any has been woken
        self.decisions: list[Decision] = []
        self.changed: set[ClusterQueueState | LocalQueueState] = set()  # whose counts or usage changed
        self.sequence = count()  # orders what happens within one moment
        self._one_at_a_time = bool(config.wait_for_pods_ready and config.wait_for_pods_ready.block_admission)

    def local_of(self, entry: Entry) -> LocalQueueState:
        return self.cache.local(entry.info.local_queue)

    def run_time(self, entry: Entry, gpus: int, cautious: bool = False) -> RunTime | None:
        return entry.info.run_time or self.cache.history.recall(entry.info.local_queue, gpus, cautious)

    def expected_end(self, entry: Entry, cautious: bool = False) -> float | None:
        assert entry.reserved
        run_time = self.run_time(entry, gpus := gpus_in(entry.reserved.usage), cautious)
        return entry.started + run_time.on(gpus) if run_time else None

    def why_inadmissible(self, local: LocalQueueState, info: WorkloadInfo | None = None) -> Inadmissible | None:
        """What its queues or a policy have against a Workload; without `info`, against any of the LocalQueue."""
        if found := self.cache.why_inadmissible(local):
            return found
        queue = self.cache.queue_behind(local)
        assert queue
        for rule in self.admission_rules:
            if found := rule(local, queue, info):
                return found
        return None

    def enqueue(self, entry: Entry) -> None:
        """Put an entry without quota in its pending queue, unless it is inadmissible."""
        local = self.local_of(entry)
        self._count_waiting(entry, local, True)
        entry.inadmissible = entry.info.inadmissible or self.why_inadmissible(local, entry.info)
        queue = self.cache.queue_behind(local)
        if entry.inadmissible or queue is None:
            self.report_wait(entry, entry.inadmissible)
            return
        self.pending_in[entry] = queue
        old_head = head.entries[0] if queue.queueing.strict and (head := queue.head()) else None
        eq_class = queue.pending.add(entry, local.key if queue.admission_fair_sharing else "")
        queue.tree.active.join(queue)
        queue.tree.active.throttle.defer([queue])
        self._activate(queue, new_head=(first := _is_head(entry, queue)))
        if queue.queueing.strict:
            self.report_wait(entry, None if first else queue.behind)
            # A head that loses its place before it has been tried would otherwise never hear why it waits.
            if first and old_head and not (old_head.last_reason and old_head.last_reason.volatile):
                self.report_wait(old_head, queue.behind)
        elif eq_class.entries[0] is not entry:
            self.report_wait(entry, eq_class.reason)

    def dequeue(self, entry: Entry) -> None:
        """Take an entry out of its pending queue, and give up any quota that was set aside for it."""
        self._leave_pending(entry)
        if entry.planned and not entry.reserved:
            self.plan(entry, None)
        self._count_waiting(entry, self.local_of(entry), False)

    def admit(self, entry: Entry, queue: ClusterQueueState, assignment: Assignment) -> None:
        self.plan(entry, assignment)
        self.reserve(entry, assignment)
        self.dequeue(entry)
        now = queue.tree.now
        entry.since, entry.started, entry.last_reason = (now, next(self.sequence)), now, None
        self.note_readiness(entry, ready=False)
        if queue.admission_fair_sharing and (recent_usage := self.local_of(entry).recent_usage):
            recent_usage.note_admission(assignment.usage)
        self.decisions.append(Admit(entry.info, assignment))

    def preempt(self, victim: Entry, cause: Preemption, by: Entry, by_queue: ClusterQueueState) -> None:
        assert victim.planned
        by_queue.tree.recent_preemptions[frozenset((by.info.uid, victim.info.uid))] = victim.planned.usage
        victim.fair_share_losses += cause is Preemption.FAIR_SHARING
        self.plan(victim, None)
        if victim.reserved:
            self.decisions.append(Preempt(victim.info, cause, by.info, by_queue.name))
        else:  # It was only waiting for victims of its own.
            self.enqueue(victim)

    def move(self, entry: Entry, assignment: Assignment, by: Entry, by_queue: ClusterQueueState) -> None:
        self.plan_move(entry, assignment)
        entry.moved_at = by_queue.tree.now
        self.decisions.append(Move(entry.info, assignment, by.info, by_queue.name))

    def await_victims(self, entry: Entry, queue: ClusterQueueState, assignment: Assignment, reason: Reason) -> None:
        """Set quota aside for an entry whose victims have yet to stop."""
        self._leave_pending(entry)
        self.plan(entry, assignment)
        queue.tree.preemptors[entry] = queue
        queue.tree.active.throttle.note_preemption(queue)
        entry.since = (queue.tree.now, next(self.sequence))
        self.report_wait(entry, reason)

    def plan_restart(self, entry: Entry, assignment: Assignment) -> None:
        """Set another assignment aside for a running entry, which it gets once it has stopped."""
        self.plan(entry, assignment)
        entry.restarting = True

    def plan_move(self, entry: Entry, assignment: Assignment) -> None:
        self.plan_restart(entry, assignment)
        entry.moving = True

    def await_restart(self, entry: Entry) -> None:
        """It has stopped, and now waits for the assignment that was set aside."""
        assert entry.planned
        self.reserve(entry, None)
        queue = self.cache.queue(entry.planned.queue)
        queue.tree.preemptors[entry] = queue
        self._count_waiting(entry, self.local_of(entry), True)
        self.wake(queue.tree, entry.planned.usage)
        self.note_readiness(entry, ready=True)

    def vacate(self, entry: Entry) -> None:
        """Take an entry out of everything."""
        self.dequeue(entry)
        self.plan(entry, None)
        self.reserve(entry, None)
        self.note_readiness(entry, ready=True)
        self.cache.prune_local(self.local_of(entry))

    def plan(self, entry: Entry, assignment: Assignment | None) -> None:
        """Change what the entry is charged in PLANNED."""
        old, entry.planned, entry.restarting, entry.moving = entry.planned, assignment, False, False
        if old:
            queue = self.cache.queue(old.queue)
            self.capacity.release(queue, old, PLANNED)
            queue.update_borrowers(old.usage)
            del queue.planned[entry]
            queue.tree.preemptors.pop(entry, None)
            if old is not entry.reserved and _shrinks(old, assignment):  # Reserved quota frees nothing yet.
                self._note_release(queue, old)
            self.cache.prune_queue(queue)
        if assignment:
            queue = self.cache.queue(assignment.queue)
            self.capacity.reserve(queue, assignment, PLANNED)
            queue.update_borrowers(assignment.usage)
            queue.tree.active.note_taken(assignment.usage)
            queue.planned[entry] = None

    def reserve(self, entry: Entry, assignment: Assignment | None) -> None:
        """Change what the entry is charged in RESERVED."""
        old, entry.reserved = entry.reserved, assignment
        local = self.local_of(entry)
        if old:
            queue = self.cache.queue(old.queue)
            self.capacity.release(queue, old, RESERVED)
            del queue.reserved[entry], local.reserved[entry]
            self.changed.update((queue, local))
            if _shrinks(old, assignment):
                self._note_release(queue, old)
            self.cache.prune_queue(queue)
        if assignment:
            queue = self.cache.queue(assignment.queue)
            self.capacity.reserve(queue, assignment, RESERVED)
            queue.reserved[entry] = local.reserved[entry] = None
            self.changed.update((queue, local))

    def reassign(self, entry: Entry, assignment: Assignment) -> None:
        """An entry that holds quota keeps it, on other nodes."""
        running = entry.planned is entry.reserved
        self.reserve(entry, assignment)
        if running:
            self.plan(entry, assignment)

    def sharing_nodes(self, tree: CohortTree) -> list[CohortTree]:
        """The tree, and then the others whose Workloads may be on its nodes."""
        if not self.placer.flavors:
            return [tree]
        flavors = self.placer.overlapping({name for queue in tree.queues for name in queue.placed_flavors})
        return [tree, *(other for other in self.cache.trees_with(flavors) if other is not tree)]

    def wake(self, tree: CohortTree, freed: Usage | None = None) -> None:
        """Have the queues tried again that could use what was freed; without that, every queue in the tree."""
        self.wake_ups += 1
        tree.active.note_freed(freed)
        tree.may_have_spare = True
        self.due[tree] = None

    def offer_spare(self, tree: CohortTree) -> None:
        """Have the policies' `on_idle` called, without trying the queues again."""
        tree.may_have_spare = True
        self.due[tree] = None

    def note_readiness(self, entry: Entry, ready: bool) -> None:
        if self._one_at_a_time and not ready:
            self.unready.add(entry)
        elif entry in self.unready:
            self.unready.remove(entry)
            if not self.unready:
                for queue in self.cache.queues.values():
                    self.wake(queue.tree)

    def refuse(self, queue: ClusterQueueState, eq_class: EquivalenceClass, reason: Reason) -> bool:
        """Record why the head cannot start. Returns whether it was parked, so that the next can be tried."""
        parked = not queue.queueing.strict or (queue.queueing.skips_hopeless and reason.hopeless)
        self.explain(queue, eq_class, reason, to_all=parked)
        if parked:
            queue.pending.park(eq_class)
        return parked

    def explain(
        self, queue: ClusterQueueState, eq_class: EquivalenceClass, reason: Reason, to_all: bool = True
    ) -> None:
        is_new = eq_class.reason is None or eq_class.reason.code is not reason.code
        eq_class.reason = reason
        if isinstance(reason, NoRoom):
            queue.pending.needs_reason.discard(eq_class)
        else:
            queue.pending.needs_reason.add(eq_class)
        concerned = eq_class.entries if is_new and to_all else eq_class.entries[:1]
        for entry in concerned:
            self.report_wait(entry, reason)

    def report_wait(self, entry: Entry, reason: Reason | None) -> None:
        last = entry.last_reason
        if reason and (not last or last.code is not reason.code or (not reason.volatile and last != reason)):
            entry.last_reason = reason
            self.decisions.append(Wait(entry.info, reason))

    def _note_release(self, queue: ClusterQueueState, assignment: Assignment) -> None:
        self.wake(queue.tree, assignment.usage)
        for placement in assignment.placements:
            self.freed_nodes.update(hostname for hostname, _ in placement.nodes)

    def _leave_pending(self, entry: Entry) -> None:
        if queue := self.pending_in.pop(entry, None):
            self._activate(queue, new_head=_is_head(entry, queue))
            queue.pending.remove(entry)
            if not queue.pending:
                queue.tree.active.leave(queue)
                queue.tree.may_have_spare = True

    def _activate(self, queue: ClusterQueueState, new_head: bool) -> None:
        active = queue.tree.active
        if new_head or queue.queueing.allows_passing or not queue.queueing.strict:
            active.awake[queue] = None
        if new_head and queue.queueing.strict:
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
    if new is None or new.queue != old.queue or _node_charges(old) != _node_charges(new):
        return True
    return any(n > new.usage.get(fr, 0) for fr, n in old.usage.items())


def _node_charges(assignment: Assignment) -> list[object]:
    return [(placement.pods.footprint, placement.nodes) for placement in assignment.placements]
