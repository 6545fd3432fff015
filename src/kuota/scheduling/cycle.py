"""One round of scheduling in one tree: the head of each queue is tried once."""

import math
from functools import partial
from itertools import count

from kuota.api.config import Configuration
from kuota.scheduling.assignment.admission_order import Head, by_borrow_height, by_fair_share
from kuota.scheduling.assignment.bulk_rejection import BulkRejection
from kuota.scheduling.assignment.flavor_assigner import Fit, FlavorAssigner, Plan
from kuota.scheduling.capacity.quota import PLANNED, RESERVED
from kuota.scheduling.model.decisions import Admit, Grow, Preempt
from kuota.scheduling.model.run_times import Basis, gpus_of
from kuota.scheduling.model.usage import Usage
from kuota.scheduling.model.workloads import Assignment, Entry
from kuota.scheduling.pending.active_queues import ActiveQueues
from kuota.scheduling.policies.backfill import Backfill, overrunners
from kuota.scheduling.policies.earliest_fit import earliest_fit
from kuota.scheduling.policies.growth import larger_assignment
from kuota.scheduling.preemption import classical, fair_sharing
from kuota.scheduling.preemption.victims import Preemptor, Search, Victim, restore
from kuota.scheduling.reasons import OTHERS_NOT_READY, VACATING, AwaitingFullSize, Preemption, Yielding
from kuota.scheduling.state.queues import ClusterQueueState, CohortTree
from kuota.scheduling.state.scheduler_state import SchedulerState

_VIABLE = (Fit.PREEMPTING, Fit.RECLAIMING, Fit.NOW)


class Cycle:
    def __init__(self, state: SchedulerState, config: Configuration) -> None:
        self._state = state
        fair = config.fair_sharing
        self._fair = fair is not None
        self._search: Search = (
            partial(fair_sharing.find_victims, fair.preemption_strategies) if fair else classical.find_victims
        )
        self._lenient = config.resources.quota_check_strategy == "IgnoreUndeclared"
        self._one_at_a_time = bool(config.wait_for_pods_ready and config.wait_for_pods_ready.block_admission)
        self.bulk_rejection = BulkRejection(state, self.assigner)
        self.sequence = count()
        self.unready: set[Entry] = set()  # holders whose pods are not ready, where that blocks admission
        self._now = 0.0

    def run(self, tree: CohortTree, now: float) -> None:
        self._now = tree.now = now
        active = tree.active
        if (concerned := active.take_concerned(self._fair)) is not None:
            self._start_preemptors(tree)
            active.offer(concerned)
        heads, parked = self._plan_heads(active)
        if self._admit_in_order(heads, last=not (parked or active.next_up)) or parked:
            self._state.due[tree] = None
        elif active.next_up:
            active.call_next_up()
            self._state.due[tree] = None
        else:
            active.stall()
            if tree.may_grow:
                tree.may_grow = False
                self._grow(tree)

    def note_readiness(self, entry: Entry, ready: bool) -> None:
        if self._one_at_a_time and not ready:
            self.unready.add(entry)
        elif entry in self.unready:
            self.unready.remove(entry)
            for queue in self._state.cache.queues.values() if not self.unready else ():
                self._state.wake(queue.tree)

    def assigner(
        self, entry: Entry, queue: ClusterQueueState, preempting: bool = True, borrowing: bool = True
    ) -> FlavorAssigner:
        search = self._search_with_backfill if queue.timing.backfill else self._search
        return FlavorAssigner(entry, queue, search if preempting else None, self._fair, self._lenient, borrowing)

    def _search_with_backfill(self, preemptor: Preemptor) -> list[Victim]:
        return overrunners(self._state, preemptor) or self._search(preemptor)

    def _start_preemptors(self, tree: CohortTree) -> None:
        for entry, queue in list(tree.preemptors.items()):
            assignment = entry.planned
            assert assignment
            if self.unready:
                return
            # With its victims gone, a better flavor or a larger shape may fit. While they are slow to
            # stop, another flavor may come free; but it does not shrink for that.
            room = queue.fits(assignment.usage, RESERVED)
            queue.charge(assignment.usage, PLANNED, -1)
            assigner = self.assigner(entry, queue, borrowing=not entry.growing)
            fresh = assigner.plan() if room and not entry.growing else assigner.plan_shape(assignment.shape)
            queue.charge(assignment.usage, PLANNED)
            if room or fresh.fit is Fit.NOW:
                self._admit(entry, queue, fresh.assignment if fresh.fit is Fit.NOW else assignment)

    def _grow(self, tree: CohortTree) -> None:
        tree.growing = {queue: None for queue in tree.growing if queue.growers}
        growers = [(entry, queue) for queue in tree.growing for entry in queue.growers]
        for entry, queue in sorted(growers, key=lambda pair: pair[0].order):
            if assignment := larger_assignment(
                entry, queue, self.assigner(entry, queue, preempting=False, borrowing=False)
            ):
                self._state.plan(entry, assignment)
                entry.growing = True
                self._state.decisions.append(Grow(entry.info, assignment))

    def _plan_heads(self, active: ActiveQueues[ClusterQueueState]) -> tuple[list[Head], bool]:
        """The heads that can affect others, and whether any of the rest was parked."""
        heads, parked = [], False
        queues = list(active.awake)
        for queue in queues:
            if (eq_class := queue.head()) is None:
                active.sleep(queue)
                continue
            if self.bulk_rejection.park_hopeless(queue, eq_class):
                parked = True
                continue
            plan = self._plan(eq_class.entries[0], queue)
            if plan.fit in _VIABLE or queue.timing.backfill:
                queues += active.wake_stalled_neighbours(queue)
            if plan.fit is Fit.NEVER or (plan.fit is Fit.BLOCKED and not _must_guard(queue)):
                passable = self._state.refuse(queue, eq_class, plan.reason)
                parked |= passable
                if passable or not queue.timing.backfill:
                    continue
                plan = plan._replace(fit=Fit.BLOCKED)
            heads.append(Head(queue, eq_class, eq_class.entries[0], plan))
        return heads, parked

    def _plan(self, entry: Entry, queue: ClusterQueueState) -> Plan:
        assigner = self.assigner(entry, queue, preempting=queue.tree.active.throttle.may_search(queue))
        return self._worthwhile(entry, queue, assigner.plan())

    def _worthwhile(self, entry: Entry, queue: ClusterQueueState, plan: Plan) -> Plan:
        """The plan, unless it starts a job small that cannot resume and would end sooner by waiting."""
        run_time, full = entry.info.run_time, entry.info.shapes.listed[0]
        if not run_time or run_time.basis is Basis.LIMIT or entry.info.grow_after is not None:
            return plan
        if plan.fit <= Fit.BLOCKED or plan.assignment.shape == full:
            return plan
        assigner = self.assigner(entry, queue, preempting=False)
        earliest = earliest_fit(self._state, queue.tree, lambda: assigner.plan_shape(full), unknown=math.inf)
        if not earliest or earliest.at + run_time.on(gpus_of(full)) >= self._now + run_time.on(
            gpus_of(plan.assignment.shape)
        ):
            return plan
        if earliest.at > self._now:
            queue.tree.revisit(earliest.at)
        return Plan(Fit.BLOCKED, 0, earliest.assignment, [], AwaitingFullSize(earliest.at))

    def _admit_in_order(self, heads: list[Head], last: bool) -> bool:
        """Returns whether anything changed that another cycle could build on. If `last`, no queue is yet to wake."""
        changed = preempted = False
        guarded: list[tuple[ClusterQueueState, Usage]] = []
        for head in (by_fair_share if self._fair else by_borrow_height)(heads):
            queue, eq_class, entry, plan = head
            if plan.fit in (Fit.BLOCKED, Fit.VACATING):
                if _must_guard(queue):
                    guarded.append((queue, _guarded_part(queue, plan)))
                    queue.charge(guarded[-1][1], PLANNED)
                if plan.fit is Fit.VACATING:
                    queue.tree.active.first_at_release[queue] = None
                changed |= self._state.refuse(queue, eq_class, plan.reason)
                continue
            if preempted and guarded:
                break  # A new plan would take what is guarded for used, and evict more than it needs to.
            if preempted:  # The plan may have counted on those victims, and one of them may be ahead of it now.
                plan = self._plan(entry, queue)
                if plan.fit not in _VIABLE or queue.head() is not eq_class or eq_class.entries[0] is not entry:
                    continue
            if not _still_holds(queue, plan):
                if changed:
                    continue
                # What is in its way will be there next time too, so look for room elsewhere now.
                plan = self.assigner(entry, queue, preempting=False).plan_shape(plan.assignment.shape)
                if plan.fit is not Fit.NOW:
                    self._stall(head, guarded[0][0])
                    continue
            if plan.victims:
                self._preempt(entry, queue, plan)
                changed = preempted = True
            elif self.unready:
                changed |= self._state.refuse(queue, eq_class, OTHERS_NOT_READY)
            else:
                self._admit(entry, queue, plan.assignment)
                changed = True
        if last and not (changed or self.unready):
            changed = any(self._backfill(head, dict(guarded)) for head in heads if head.queue.timing.backfill)
        for queue, usage in guarded:
            queue.charge(usage, PLANNED, -1)
        return changed

    def _backfill(self, head: Head, guarded: dict[ClusterQueueState, Usage]) -> bool:
        """What other queues guard stays guarded. Returns whether anyone passed the head."""
        queue, passed = head.queue, False
        queue.charge(guarded.get(queue, {}), PLANNED, -1)
        assigner = partial(self.assigner, queue=queue, preempting=False)
        for entry, plan in Backfill(self._state, queue, head.entry, assigner).admissible():
            if self._worthwhile(entry, queue, plan) is plan and not self.unready:
                self._admit(entry, queue, plan.assignment)
                passed = True
        queue.charge(guarded.get(queue, {}), PLANNED)
        return passed

    def _stall(self, head: Head, guard: ClusterQueueState) -> None:
        self._state.explain(head.queue, head.eq_class, Yielding(guard.name), to_all=False)
        for entry in head.queue.pending:
            if entry.last_reason is None:
                self._state.report_wait(entry, head.queue.behind)

    def _admit(self, entry: Entry, queue: ClusterQueueState, assignment: Assignment) -> None:
        state = self._state
        state.plan(entry, assignment)
        state.reserve(entry, assignment)
        state.dequeue(entry)
        entry.since, entry.started, entry.last_reason = (self._now, next(self.sequence)), self._now, None
        self.note_readiness(entry, ready=False)
        if queue.admission_fair_sharing and (recent_usage := state.local_of(entry).recent_usage):
            recent_usage.note_admission(assignment.usage)
        state.decisions.append(Admit(entry.info, assignment))

    def _preempt(self, entry: Entry, queue: ClusterQueueState, plan: Plan) -> None:
        state = self._state
        for victim, _, cause in plan.victims:
            assert victim.planned
            queue.tree.recent_preemptions[frozenset((entry.info.uid, victim.info.uid))] = victim.planned.usage
            victim.fair_share_losses += cause is Preemption.FAIR_SHARING
            state.plan(victim, None)
            if victim.reserved:
                state.decisions.append(Preempt(victim.info, cause, entry.info, queue.name))
            else:  # It was only waiting for victims of its own.
                state.enqueue(victim)
        state.await_victims(entry, queue, plan.assignment)
        queue.tree.active.throttle.note_preemption(queue)
        entry.since = (self._now, next(self.sequence))
        state.report_wait(entry, VACATING)


def _must_guard(queue: ClusterQueueState) -> bool:
    """A queue that cannot take back whatever it lends keeps borrowers off the quota that its head awaits."""
    return queue.parent is not None and queue.spec.preemption.reclaim_within_cohort != "Any"


def _guarded_part(queue: ClusterQueueState, plan: Plan) -> Usage:
    part = {}
    for fr, amount in plan.assignment.usage.items():
        limit = queue.borrowing_limit.get(fr) if plan.borrow_height else 0
        room = amount if limit is None else queue.nominal[fr] + limit - queue.used[PLANNED].get(fr, 0)
        part[fr] = max(0, min(amount, room))
    return part


def _still_holds(queue: ClusterQueueState, plan: Plan) -> bool:
    """Whether the plan survives the admissions and preemptions since it was made."""
    for victim in plan.victims:
        victim.lift()
    holds = queue.fits(plan.assignment.usage, PLANNED) and bool(
        plan.victims or queue.fits(plan.assignment.usage, RESERVED)
    )
    restore(plan.victims)
    return holds
