"""Moves jobs that can resume to other nodes, for a Workload that has quota but no place."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kuota.scheduling.assignment.assigners import Assigners
from kuota.scheduling.assignment.flavor_assigner import Fit, Plan
from kuota.scheduling.capacity.nodes import EVER, SOON
from kuota.scheduling.capacity.quota import PLANNED, RESERVED
from kuota.scheduling.model.shapes import WorkloadShape
from kuota.scheduling.model.workloads import Assignment, Entry
from kuota.scheduling.placement.demand import Demand
from kuota.scheduling.placement.relocation import Relocator
from kuota.scheduling.placement.stored import with_nodes
from kuota.scheduling.policies.base import Policy
from kuota.scheduling.policies.movers import Movers, Obstacle
from kuota.scheduling.reasons import AWAITING_MOVES, Unsuitable
from kuota.scheduling.state.queues import ClusterQueueState, CohortTree
from kuota.scheduling.state.scheduler_state import SchedulerState

_SHAPES = 4  # of a resizable Workload, how many are tried


class MoveOutlook(NamedTuple):
    """What moves could do for a Workload that has quota but no place."""

    in_the_way: dict[Entry, Obstacle | None]  # each with what keeps it from moving
    would_help: bool  # whether they would all find another place
    room_at: float | None = None  # when jobs are due to end that make room, if a restart would take longer


class Defragment(Policy):
    def __init__(self, state: SchedulerState, assigners: Assigners) -> None:
        super().__init__(state, assigners)
        self._failed: dict[ClusterQueueState, int] = {}  # those for which a search has, and `state.wake_ups` then

    def on_submitted(self, entry: Entry) -> None:
        """A move that an earlier scheduler began goes on before the next cycle, by when the nodes are known."""
        if entry.info.moving_to and entry.moved_at is None:
            self.state.alarms.set(0, entry.info.uid)

    def on_reserved(self, entry: Entry) -> None:
        self.on_submitted(entry)

    def on_alarm(self, entry: Entry, now: float) -> None:
        if not (destination := entry.info.moving_to) or entry.planned or entry.moved_at is not None:
            return
        if entry.info.inadmissible and not entry.reserved:  # Its sizer may have yet to answer.
            return
        destination = with_nodes(self.state.placer, destination, None)
        if not entry.reserved:
            self.hold_again(entry, destination)
        elif self._is_free(destination):
            self.state.plan_move(entry, destination)
        entry.moved_at = entry.info.moved_at or now
        if waiting := self.state.entries.get(entry.info.moving_for):
            self._hold_vacated(waiting, now)

    def review(self, entry: Entry, queue: ClusterQueueState, plan: Plan) -> Plan:
        """Moves go before preemption, but a resizable Workload that can start at a smaller size does that."""
        if plan.fit >= Fit.VACATING or not queue.timing.defragment or self.state.unready:
            return plan
        movers, now = None, queue.tree.now
        for by_quota, demands in self._placeless(entry, queue, plan):
            movers = movers or Movers(self.state, entry, queue, now)
            allowed = [other for other in movers.running if movers.obstacle(other) is None]
            if not (found := self._with_moves(by_quota, demands, movers, allowed)):
                continue
            if room_at := self._room_at(demands, movers, queue, now):
                queue.tree.revisit(room_at)
                return plan
            return found
        if movers:
            queue.tree.revisit(min(movers.changes_at, default=math.inf))
            self._failed[queue] = self.state.wake_ups
        return plan

    def on_idle(self, tree: CohortTree) -> None:
        """A change in another flavor or tree may let a job move, and would wake only those that wait there."""
        state = self.state
        near = state.sharing_nodes(tree) if self._failed else []
        for queue, wake_ups in list(self._failed.items()):
            if not queue.pending:
                del self._failed[queue]
            elif wake_ups != state.wake_ups and queue.tree in near:
                del self._failed[queue]
                queue.tree.active.offer([queue])
                state.due[queue.tree] = None

    def hold_again(self, entry: Entry, held: Assignment) -> bool:
        """For a moved Workload that has stopped. Returns whether it goes on to its new place, and need not queue.

        It may ask for other pods by now. Then it gets any place that is free, within the quota that was held.
        """
        state, local = self.state, self.state.local_of(entry)
        queue = state.cache.queue_behind(local)
        if not queue or queue.name != held.queue or entry.info.inadmissible:
            return False
        if state.why_inadmissible(local, entry.info):
            return False
        for plan in self._plans_within(entry, queue, held):
            assignment = plan.assignment._replace(backfilled=held.backfilled)
            same_place = assignment.placed({placement.pods.name: placement for placement in held.placements})
            if _has_pods_of(held, assignment.shape) and self._is_free(same_place):
                assignment = same_place
            elif plan.fit is not Fit.NOW:
                continue
            state.dequeue(entry)
            state.plan_move(entry, assignment)
            state.await_restart(entry)
            return True
        return False

    def outlook(self, entry: Entry, now: float) -> MoveOutlook | None:
        """Whether or not its queue has opted in. None if it waits for anything else than a place."""
        if not (queue := self.state.pending_in.get(entry)) or not queue.placed_flavors:
            return None
        plan = self.assigners.get(entry, queue, preempting=False).plan()
        placeless = list(self._placeless(entry, queue, plan)) if plan.fit is not Fit.NOW else []
        movers = Movers(self.state, entry, queue, now)
        obstacles = {other: movers.obstacle(other) for other in movers.running}
        for ignored in ({None}, {None, Obstacle.NOT_OPTED_IN}, {None, *Obstacle}):
            allowed = [other for other, obstacle in obstacles.items() if obstacle in ignored]
            for by_quota, demands in placeless:
                if found := self._with_moves(by_quota, demands, movers, allowed, Obstacle.DISRUPTION_BUDGET in ignored):
                    moved = [other for other, _ in found.moves]
                    obstacles |= dict.fromkeys(movers.too_many(moved), Obstacle.DISRUPTION_BUDGET)
                    room_at = self._room_at(demands, movers, queue, now)
                    return MoveOutlook({other: obstacles[other] for other in moved}, True, room_at)
        running = list(obstacles)
        for _, demands in placeless:
            if positions := Relocator(self.state.placer, demands, _holdings(running)).in_the_way(range(len(running))):
                return MoveOutlook({running[each]: obstacles[running[each]] for each in positions}, False)
        return None

    def _hold_vacated(self, entry: Entry, now: float) -> None:
        """Hold the place that moves are clearing for a Workload, if they were all begun."""
        if not (queue := self.state.pending_in.get(entry)):
            return
        for by_quota, demands in self._with_quota(entry, queue, entry.shapes.listed):
            if not isinstance(found := self.state.placer.place(demands, SOON), Demand):
                queue.tree.now = now
                self.state.await_victims(entry, queue, by_quota.assignment.placed(found), AWAITING_MOVES)
                self.state.wake(queue.tree, {})
                return

    def _placeless(self, entry: Entry, queue: ClusterQueueState, plan: Plan) -> Iterator[tuple[Plan, list[Demand]]]:
        """Where it has quota, and other Workloads are on the nodes."""
        placer, shapes = self.state.placer, [plan.assignment.shape] if plan.fit > Fit.BLOCKED else entry.shapes.listed
        for by_quota, demands in self._with_quota(entry, queue, shapes):
            if not placer.fits(demands, SOON) and placer.fits(demands, EVER):
                yield by_quota, demands

    def _with_quota(
        self, entry: Entry, queue: ClusterQueueState, shapes: Sequence[WorkloadShape]
    ) -> Iterator[tuple[Plan, list[Demand]]]:
        """For each shape and each flavor whose placements name nodes, if the quota is free."""
        placer, assigner = self.state.placer, self.assigners.get(entry, queue, preempting=False)
        flavors = [] if queue.placed_later else queue.placed_flavors
        for shape in shapes[:_SHAPES]:
            for flavor in flavors:
                avoid = frozenset((pods.name, other) for pods in shape for other in {*queue.placed_flavors} - {flavor})
                by_quota = assigner.plan_shape(shape, avoid)
                usage = by_quota.assignment.usage
                if not (usage and queue.fits(usage, PLANNED) and queue.fits(usage, RESERVED)):
                    continue
                demands = placer.demands(by_quota.assignment, shape)
                if isinstance(demands, Unsuitable) or not demands:
                    continue
                if all(each.flavor.layout.names_nodes for each in demands):
                    yield by_quota, demands

    def _with_moves(
        self, by_quota: Plan, demands: list[Demand], movers: Movers, allowed: list[Entry], past_budgets: bool = False
    ) -> Plan | None:
        def too_many(positions: list[int]) -> list[int]:
            entries = {allowed[position]: position for position in positions}
            return [] if past_budgets else [entries[entry] for entry in movers.too_many(list(entries))]

        holdings = _holdings(allowed)
        if not (found := Relocator(self.state.placer, demands, holdings).search(too_many)):
            return None
        moves = tuple((allowed[position], holdings[position].placed(new)) for position, new in found.moves.items())
        return by_quota._replace(
            fit=Fit.PREEMPTING, assignment=by_quota.assignment.placed(found.placements), moves=moves
        )

    def _room_at(self, demands: list[Demand], movers: Movers, queue: ClusterQueueState, now: float) -> float | None:
        """When the last of the jobs is due that end before a restart would, if the Workload fits without them."""
        ends = {entry: self.state.expected_end(entry, cautious=True) or now for entry in movers.running}
        ending = [entry for entry, end in ends.items() if now < end <= now + queue.timing.restart_time]
        with self.state.capacity.trial() as trial:
            for entry in sorted(ending, key=ends.__getitem__):
                trial.hold(_holdings([entry])[0].placements, SOON, sign=-1)
                if self.state.placer.fits(demands, SOON):
                    return ends[entry]
        return None

    def _plans_within(self, entry: Entry, queue: ClusterQueueState, held: Assignment) -> Iterator[Plan]:
        """For the shapes that fit in that quota, beginning with the one that it had."""
        shapes, assigner = entry.info.shapes, self.assigners.get(entry, queue, preempting=False)
        listed = list(shapes.listed)
        if shapes.tail and shapes.tail[0] < len(held.pod_sets):
            count = held.pod_sets[shapes.tail[0]].replicas
            listed += [shapes.tail_shape(count)] if count in shapes.tail_counts() else []
        flavors = set(queue.flavor_names)
        avoid = frozenset((pods.name, other) for pods in held.pod_sets for other in flavors - {*pods.flavors.values()})
        for shape in sorted(listed, key=lambda shape: not _has_pods_of(held, shape)):
            plan = assigner.plan_shape(shape, avoid)
            assigned = plan.assignment
            if assigned.pod_sets and all(amount <= held.usage.get(fr, 0) for fr, amount in assigned.usage.items()):
                yield plan

    def _is_free(self, assignment: Assignment) -> bool:
        queue, capacity = self.state.cache.queues.get(assignment.queue), self.state.capacity
        if not (queue and capacity.fits(queue, assignment)):
            return False
        with capacity.trial() as trial:
            trial.reserve(queue, assignment)
            return self.state.placer.still_holds(assignment)


def _holdings(entries: list[Entry]) -> list[Assignment]:
    return [entry.reserved for entry in entries if entry.reserved]


def _has_pods_of(held: Assignment, shape: WorkloadShape) -> bool:
    """Whether the places are for the very pods of that shape."""
    asked = {pods.name: pods._replace(flavors=None) for pods in shape}
    same_counts = [(pods.name, pods.replicas) for pods in held.pod_sets] == [pods[:2] for pods in shape]
    return same_counts and all(each.pods._replace(flavors=None) == asked[each.pods.name] for each in held.placements)
