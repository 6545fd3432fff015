"""One round of scheduling in one tree: the head of each queue is tried once."""

from dataclasses import dataclass, field

from kuota.scheduling.assignment.admission_order import Head, by_borrow_height, by_fair_share
from kuota.scheduling.assignment.assigners import Assigners
from kuota.scheduling.assignment.bulk_rejection import BulkRejection
from kuota.scheduling.assignment.flavor_assigner import Fit, Plan
from kuota.scheduling.assignment.guards import guarded_part, must_guard
from kuota.scheduling.capacity.quota import PLANNED, RESERVED
from kuota.scheduling.capacity.transaction import Trial
from kuota.scheduling.model.workloads import Assignment, Entry
from kuota.scheduling.policies.registry import Policies
from kuota.scheduling.reasons import AWAITING_MOVES, OTHERS_NOT_READY, VACATING, Yielding
from kuota.scheduling.state.queues import ClusterQueueState, CohortTree
from kuota.scheduling.state.scheduler_state import SchedulerState

_VIABLE = (Fit.PREEMPTING, Fit.RECLAIMING, Fit.NOW)
_MUST_WAIT = (Fit.BLOCKED, Fit.VACATING)


@dataclass(slots=True)
class _Progress:
    """What a cycle has done so far."""

    parked: bool = False  # a head, without its affecting any other
    changed: bool = False  # anything that another cycle could build on
    preempted: bool = False
    guarded: dict[ClusterQueueState, Assignment] = field(default_factory=dict)  # for heads that must wait


class Cycle:
    def __init__(self, state: SchedulerState, assigners: Assigners, policies: Policies, fair: bool) -> None:
        self._state, self._capacity = state, state.capacity
        self._assigners, self._policies, self._fair = assigners, policies, fair
        self.bulk_rejection = BulkRejection(state, assigners)

    def run(self, tree: CohortTree, now: float) -> None:
        tree.now, progress = now, _Progress()
        self._hand_out_releases(tree)
        if heads := self._nominate(tree, progress):
            with self._capacity.trial() as guards:
                self._admit_in_order(heads, progress, guards)
                if not (progress.changed or progress.parked or tree.active.next_up):
                    self._pass_blocked_heads(heads, progress)
        self._continue_or_rest(tree, progress)

    def _hand_out_releases(self, tree: CohortTree) -> None:
        """Those for whom quota was set aside go first. Then the queues that the releases may help are woken."""
        if (concerned := tree.active.take_concerned(self._fair)) is None:
            return
        # The quota that a moved job has just given back is its own.
        for entry, queue in sorted(tree.preemptors.items(), key=lambda pair: not pair[0].moving):
            if self._state.unready:
                break
            self._start_preemptor(entry, queue)
        tree.active.offer(concerned)

    def _nominate(self, tree: CohortTree, progress: _Progress) -> list[Head]:
        """Plan the head of each queue that is awake. Returns those that can affect others, and refuses the rest."""
        active, heads = tree.active, []
        queues = list(active.awake)
        for queue in queues:
            if (eq_class := queue.head()) is None:
                active.sleep(queue)
                continue
            if self.bulk_rejection.park_hopeless(queue, eq_class):
                progress.parked = True
                continue
            plan = self._plan(eq_class.entries[0], queue)
            if plan.fit in _VIABLE or queue.queueing.allows_passing:
                queues += active.wake_stalled_neighbours(queue)
            if plan.fit is Fit.NEVER or (plan.fit is Fit.BLOCKED and not must_guard(queue)):
                parked = self._state.refuse(queue, eq_class, plan.reason)
                progress.parked |= parked
                if parked or not queue.queueing.allows_passing:
                    continue
                plan = plan._replace(fit=Fit.BLOCKED)
            heads.append(Head(queue, eq_class, eq_class.entries[0], plan))
        return heads

    def _admit_in_order(self, heads: list[Head], progress: _Progress, guards: Trial) -> None:
        for head in by_fair_share(heads, self._capacity) if self._fair else by_borrow_height(heads):
            if head.plan.fit in _MUST_WAIT:
                self._keep_waiting(head, progress, guards)
            elif progress.preempted and progress.guarded:
                break  # A new plan would take what is guarded for used, and evict more than it needs to.
            elif plan := self._plan_that_holds(head, progress):
                self._carry_out(head, plan, progress)

    def _pass_blocked_heads(self, heads: list[Head], progress: _Progress) -> None:
        """No head can start, so a policy may admit others past one. What other queues guard stays guarded."""
        for queue, _, head, _ in heads:
            if progress.changed or self._state.unready:
                return
            if queue.queueing.allows_passing:
                with self._capacity.trial() as trial:
                    if queue in progress.guarded:
                        trial.release(queue, progress.guarded[queue])
                    progress.changed = self._pass_head(head, queue)

    def _continue_or_rest(self, tree: CohortTree, progress: _Progress) -> None:
        if progress.changed or progress.parked:
            self._state.due[tree] = None
        elif tree.active.next_up:
            tree.active.wake_next_up()
            self._state.due[tree] = None
        else:
            tree.active.stall()
            if tree.may_have_spare:
                tree.may_have_spare = False
                for on_idle in self._policies.on_idle:
                    on_idle(tree)

    def _start_preemptor(self, entry: Entry, queue: ClusterQueueState) -> None:
        """With its victims gone, a better flavor or a larger shape may fit. While they are slow to stop, another
        flavor may come free; but it does not shrink for that.
        """
        set_aside = entry.planned
        assert set_aside
        victims_gone = self._capacity.fits(queue, set_aside, RESERVED)
        if entry.moving and victims_gone:
            self._admit(entry, queue, set_aside)
            return
        assigner = self._assigners.get(entry, queue, borrowing=not entry.restarting)
        with self._capacity.trial() as trial:
            trial.release(queue, set_aside)
            fresh = assigner.plan() if victims_gone and not entry.restarting else assigner.plan_shape(set_aside.shape)
        if fresh.fit is Fit.NOW:
            self._admit(entry, queue, fresh.assignment)
        elif victims_gone:
            self._admit(entry, queue, set_aside)

    def _plan(self, entry: Entry, queue: ClusterQueueState) -> Plan:
        assigner = self._assigners.get(entry, queue, preempting=queue.tree.active.throttle.may_search(queue))
        return self._reviewed(entry, queue, assigner.plan())

    def _reviewed(self, entry: Entry, queue: ClusterQueueState, plan: Plan) -> Plan:
        for review in self._policies.review:
            plan = review(entry, queue, plan)
        return plan

    def _keep_waiting(self, head: Head, progress: _Progress, guards: Trial) -> None:
        queue, eq_class, _, plan = head
        if must_guard(queue):
            progress.guarded[queue] = guarded_part(queue, plan)
            guards.reserve(queue, progress.guarded[queue])
        if plan.fit is Fit.VACATING:
            queue.tree.active.first_at_release[queue] = None
        progress.changed |= self._state.refuse(queue, eq_class, plan.reason)

    def _plan_that_holds(self, head: Head, progress: _Progress) -> Plan | None:
        """The head's plan, or a new one, given what the heads before it have done. None leaves it waiting."""
        queue, eq_class, entry, plan = head
        # The plan may have counted on those victims, and one of them may be ahead of it now; or on room for its moves.
        if progress.preempted or (plan.moves and progress.changed):
            plan = self._plan(entry, queue)
            if plan.fit not in _VIABLE or queue.head() is not eq_class or eq_class.entries[0] is not entry:
                return None
        if self._still_fits(queue, plan):
            return plan
        if plan.assignment.placements and not plan.victims:  # An earlier head may have taken its nodes.
            elsewhere = self._assigners.get(entry, queue, preempting=False).plan_shape(plan.assignment.shape)
            if elsewhere.fit is Fit.NOW and elsewhere.assignment.usage == plan.assignment.usage:
                return elsewhere
        if progress.changed:
            return None
        # Only guarded quota is in its way, and that will be there next time too. So look for room elsewhere now.
        plan = self._assigners.get(entry, queue, preempting=False).plan_shape(plan.assignment.shape)
        if plan.fit is Fit.NOW:
            return plan
        self._yield_to(next(iter(progress.guarded)), head)
        return None

    def _still_fits(self, queue: ClusterQueueState, plan: Plan) -> bool:
        capacity, assignment = self._capacity, plan.assignment
        if plan.moves:
            return queue.fits(assignment.usage, PLANNED)
        if not plan.victims:
            return capacity.fits(queue, assignment, PLANNED) and capacity.fits(queue, assignment, RESERVED)
        with capacity.trial() as trial:
            for victim in plan.victims:
                victim.remove(trial)
            return capacity.fits(queue, assignment, PLANNED)

    def _yield_to(self, guard: ClusterQueueState, head: Head) -> None:
        self._state.explain(head.queue, head.eq_class, Yielding(guard.name), to_all=False)
        for entry in head.queue.pending:
            if entry.last_reason is None:
                self._state.report_wait(entry, head.queue.behind)

    def _carry_out(self, head: Head, plan: Plan, progress: _Progress) -> None:
        queue, eq_class, entry, _ = head
        if plan.victims or plan.moves:
            for victim in plan.victims:
                self._state.preempt(victim.entry, victim.cause, entry, queue)
            for other, destination in plan.moves:
                self._state.move(other, destination, entry, queue)
            self._state.await_victims(entry, queue, plan.assignment, AWAITING_MOVES if plan.moves else VACATING)
            progress.changed = progress.preempted = True
        elif self._state.unready:
            progress.changed |= self._state.refuse(queue, eq_class, OTHERS_NOT_READY)
        else:
            self._admit(entry, queue, plan.assignment)
            progress.changed = True

    def _pass_head(self, head: Entry, queue: ClusterQueueState) -> bool:
        """Returns whether anyone did."""
        passed = False
        for pass_head in self._policies.pass_head:
            for entry, plan in pass_head(head, queue):
                if self._reviewed(entry, queue, plan) is plan and not self._state.unready:
                    self._admit(entry, queue, plan.assignment)
                    passed = True
        return passed

    def _admit(self, entry: Entry, queue: ClusterQueueState, assignment: Assignment) -> None:
        self._state.admit(entry, queue, assignment)
        for on_reserved in self._policies.on_reserved:
            on_reserved(entry)
