"""A FlavorAssigner that also finds nodes. If a flavor's nodes have no room, it goes on to the next flavor."""

from collections import Counter
from functools import partial

from kuota.scheduling.assignment.flavor_assigner import Avoided, Fit, FlavorAssigner, FlavorChoice, Option, Plan, Rules
from kuota.scheduling.capacity.flavors import Flavor
from kuota.scheduling.capacity.nodes import EVER, NOW, SOON
from kuota.scheduling.model.shapes import PodSetRequest, WorkloadShape, mates_in
from kuota.scheduling.model.usage import Usage
from kuota.scheduling.model.workloads import Assignment, Entry
from kuota.scheduling.placement.demand import Demand, level_problem
from kuota.scheduling.placement.placer import Placer
from kuota.scheduling.preemption import on_nodes
from kuota.scheduling.preemption.victims import Preemptor
from kuota.scheduling.reasons import FlavorProblem, NoRoom, Unsuitable
from kuota.scheduling.state.queues import ClusterQueueState


class PlacingAssigner(FlavorAssigner):
    def __init__(self, entry: Entry, queue: ClusterQueueState, rules: Rules, placer: Placer) -> None:
        super().__init__(entry, queue, rules)
        self._placer = placer
        self._mates: dict[str, PodSetRequest] = {}  # for each pod set of a group, the other one
        self._chosen: dict[tuple[str, int | None], str] = {}  # the flavor of those, by resource group

    def plan_shape(self, shape: WorkloadShape, avoid: Avoided = frozenset()) -> Plan:
        self._mates, self._chosen = mates_in(shape), {}
        by_quota = self._assign_flavors(shape, avoid)
        if by_quota.fit is Fit.NEVER:
            return by_quota
        demands = self._placer.demands(by_quota.assignment, shape)
        if isinstance(demands, Unsuitable):
            return self._refused(by_quota, Fit.NEVER, shape[0].name, demands)
        demands, by_quota = self._without_delayed(demands, by_quota)
        if not demands:
            return self._with_victims(by_quota, avoid)
        plan, stuck = self._on_nodes(by_quota, demands, avoid)
        if stuck is None or self._settles_for(_option(plan)):
            return plan
        other = self.plan_shape(shape, avoid | {(member.pods.name, stuck.flavor.name) for member in stuck.members})
        best = max(plan, other, key=lambda each: self._merit(_option(each)))
        if isinstance(plan.reason, NoRoom) and isinstance(other.reason, NoRoom):
            lacks = tuple(dict.fromkeys(plan.reason.lacks + other.reason.lacks))
            best = best._replace(reason=NoRoom(self._queue.name, plan.reason.pod_set, lacks))
        return self._noting_protections(best)

    def _on_nodes(self, plan: Plan, demands: list[Demand], avoid: Avoided) -> tuple[Plan, Demand | None]:
        """The plan once nodes have had their say, and the demand for which they lack room."""
        placer = self._placer
        if plan.fit is Fit.NOW:
            if not isinstance(found := placer.place(demands, NOW), Demand):
                return plan._replace(assignment=plan.assignment.placed(found)), None
            stuck = found
        elif placer.fits(demands, SOON):  # Only quota is in its way.
            decided = self._with_victims(plan, avoid)
            same_flavors = decided.assignment is plan.assignment
            return self._placed_after_victims(decided, demands) if same_flavors else decided, None
        else:
            stuck = next((demand for demand in demands if not demand.fits(SOON)), demands[-1])
        if plan.fit is Fit.NOW and placer.fits(demands, SOON):
            fit = Fit.VACATING if self._search else Fit.NEVER
            return self._refused(plan, fit, stuck.pods.name, stuck.why_not(NOW)._replace(vacating=True)), stuck
        if not placer.fits(demands, EVER):
            stuck = next((demand for demand in demands if not demand.fits(EVER)), stuck)
            return self._refused(plan, Fit.NEVER, stuck.pods.name, stuck.why_not(EVER)), stuck
        if plan.fit is Fit.BLOCKED:
            return self._noting_protections(plan), None
        if plan.fit > Fit.RECLAIMING:
            plan = self._refused(plan, Fit.BLOCKED, stuck.pods.name, stuck.why_not(NOW))
        return self._noting_protections(self._clearing_nodes(plan, demands)), stuck

    def _clearing_nodes(self, plan: Plan, demands: list[Demand]) -> Plan:
        queue, assignment, capacity = self._queue, plan.assignment, self._capacity
        if not (self._search and (queue.preempts or queue.queueing.allows_passing)):
            return plan._replace(fit=Fit.BLOCKED)
        crowded = {demand.flavor.name for demand in demands}
        short = [fr for fr, amount in assignment.usage.items() if amount and fr[0] in crowded]
        short += [fr for fr in self._short(assignment) if fr not in short]
        fits = partial(self._fits, assignment, demands)
        preemptor = Preemptor(self._entry, queue, assignment, short, fits, capacity, self._protections)
        victims = self._search(preemptor, partial(on_nodes.find_victims, demands=demands))
        plan = plan._replace(fit=Fit.PREEMPTING if victims else Fit.BLOCKED, victims=victims)
        return self._placed_after_victims(plan, demands)

    def _fits(self, assignment: Assignment, demands: list[Demand]) -> bool:
        return self._capacity.fits(self._queue, assignment) and self._placer.fits(demands, SOON)

    def _placed_after_victims(self, plan: Plan, demands: list[Demand]) -> Plan:
        """With the nodes that are to be held for it."""
        if not plan.victims:
            return plan
        with self._capacity.trial() as trial:
            for victim in plan.victims:
                victim.remove(trial)
            found = self._placer.place(demands, SOON)
        if isinstance(found, Demand):
            return plan._replace(fit=Fit.BLOCKED, victims=[])
        return plan._replace(assignment=plan.assignment.placed(found))

    def _without_delayed(self, demands: list[Demand], plan: Plan) -> tuple[list[Demand], Plan]:
        later = [demand for demand in demands if demand.flavor.name in self._queue.placed_later]
        if not later:
            return demands, plan
        names = {member.pods.name for demand in later for member in demand.members}
        pod_sets = tuple(pods._replace(delayed=pods.name in names) for pods in plan.assignment.pod_sets)
        now = [demand for demand in demands if demand.pods.name not in names]
        return now, plan._replace(assignment=plan.assignment._replace(pod_sets=pod_sets))

    def _refused(self, plan: Plan, fit: Fit, pod_set: str, lack: FlavorProblem) -> Plan:
        return plan._replace(fit=fit, reason=NoRoom(self._queue.name, pod_set, (lack,)))

    def _choose_flavor(
        self, pods: PodSetRequest, group: int | None, amounts: dict[str, int], taken: Usage, avoid: Avoided
    ) -> FlavorChoice:
        """The first pod set of a group chooses for both."""
        if mate := self._mates.get(pods.name):
            if chosen := self._chosen.get((mate.name, group)):
                pods = pods._replace(flavors=frozenset([chosen]))
            else:
                both = Counter(amounts)
                both.update(self._by_group(mate).get(group, {}))
                amounts = both
        choice = super()._choose_flavor(pods, group, amounts, taken, avoid)
        if mate and choice[0]:
            self._chosen[pods.name, group] = choice[0].name
        return choice

    def _objection(self, flavor: Flavor, pods: PodSetRequest, group: int) -> Unsuitable | None:
        queue, nodes = self._queue, self._placer.flavors.get(flavor.name)
        if pods.topology is None:
            if nodes and not queue.places_all:
                return Unsuitable(f"asks for no topology, and flavor {flavor.name} takes only pod sets that do")
        elif nodes:
            if problem := level_problem(pods.topology, nodes.layout):
                return Unsuitable(f"flavor {flavor.name} {problem}")
        elif any(queue.group_of.get(name) == group for name, _ in pods.footprint[:-1]):
            return Unsuitable(f"asks for a topology, and flavor {flavor.name} has none")
        mate = self._mates.get(pods.name)
        return flavor.objection(pods.rules) or (flavor.objection(mate.rules) if mate and nodes else None)


def _option(plan: Plan) -> Option:
    return Option(plan.fit, plan.borrow_height if plan.fit > Fit.NEVER else 1 << 30)
