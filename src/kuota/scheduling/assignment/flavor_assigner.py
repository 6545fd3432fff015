"""Finds a shape and flavors for one waiting Workload, and the victims if it needs any."""

import math
from bisect import bisect_left
from collections.abc import Callable, Collection
from enum import IntEnum
from functools import cache, partial
from typing import NamedTuple

from kuota.scheduling.capacity.flavors import Flavor
from kuota.scheduling.capacity.quota import PLANNED, RESERVED
from kuota.scheduling.capacity.transaction import Capacity
from kuota.scheduling.model.shapes import PodSetRequest, WorkloadShape
from kuota.scheduling.model.usage import FlavorResource, Usage
from kuota.scheduling.model.workloads import AssignedPodSet, Assignment, Entry
from kuota.scheduling.preemption.victims import Aim, Preemptor, Victim
from kuota.scheduling.reasons import VACATING, FlavorProblem, NoRoom, Reason, Shortage, Unsuitable
from kuota.scheduling.state.queues import ClusterQueueState


class Fit(IntEnum):
    """How a request can be met, from worst to best."""

    NEVER = 0  # not by anything that this queue may do
    BLOCKED = 1  # it has a right to the quota, but nobody may be preempted for it
    PREEMPTING = 2  # by preempting in its own queue
    RECLAIMING = 3  # by preempting in other queues only
    VACATING = 4  # once those that are already stopping have gone
    NOW = 5


class Option(NamedTuple):
    fit: Fit
    borrow_height: int = 0  # the height of the cohort that it borrows from; 0 within nominal quota


class Plan(NamedTuple):
    fit: Fit
    borrow_height: int
    assignment: Assignment
    victims: list[Victim]
    reason: Reason  # why it cannot start at once
    moves: tuple[tuple[Entry, Assignment], ...] = ()  # those that make room by going to other nodes, and where


Avoided = frozenset[tuple[str, str]]  # pod sets, each with a flavor that has been tried for it
# The flavor, how each resource fits in it, and what the flavors that were tried lack.
FlavorChoice = tuple[Flavor | None, list[Option], list[FlavorProblem]]


class Rules(NamedTuple):
    capacity: Capacity
    search: Callable[[Preemptor, Aim | None], list[Victim]] | None  # without it, nobody is preempted
    fair: bool
    lenient: bool  # resources that the queue lacks are ignored
    borrowing: bool


class FlavorAssigner:
    def __init__(self, entry: Entry, queue: ClusterQueueState, rules: Rules) -> None:
        self._entry, self._queue = entry, queue
        self._capacity, self._search, fair, self._lenient, self._borrowing = rules
        self._protections: list[float] = []
        policy = queue.spec.preemption
        self._preempts_to_borrow = policy.borrow_within_cohort.policy != "Never" or (
            fair and policy.reclaim_within_cohort != "Never"
        )

    def plan(self) -> Plan:
        """The best shape that can be had, with all the borrowing and preemption that the queue allows."""
        shapes = self._entry.shapes
        full = self.plan_shape(shapes.listed[0])
        if full.fit > Fit.BLOCKED:
            return full
        for shape in shapes.listed[1:]:
            if (plan := self.plan_shape(shape)).fit > Fit.BLOCKED:
                return plan
        if counts := shapes.tail_counts():
            with_count: Callable[[int], Plan] = cache(lambda count: self.plan_shape(shapes.tail_shape(count)))
            index = bisect_left(counts, True, key=lambda count: with_count(count).fit > Fit.BLOCKED)
            if index < len(counts):
                return with_count(counts[index])
        return full

    def plan_shape(self, shape: WorkloadShape, avoid: Avoided = frozenset()) -> Plan:
        return self._with_victims(self._assign_flavors(shape, avoid), avoid)

    def _assign_flavors(self, shape: WorkloadShape, avoid: Avoided) -> Plan:
        """Its fit is that of the worst resource, each taken alone."""
        queue = self._queue
        usage: Usage = {}
        pod_sets: list[AssignedPodSet] = []
        fit, borrow_height = Fit.NOW, 0
        reason: Reason = VACATING
        for pods in shape:
            assigned = AssignedPodSet(pods.name, pods.replicas, {}, {})
            for group, amounts in self._by_group(pods).items():
                flavor, options, lacks = self._choose_flavor(pods, group, amounts, usage, avoid)
                worst = min((option.fit for option in options), default=Fit.NEVER)
                if worst < min(fit, Fit.VACATING):
                    reason = NoRoom(queue.name, pods.name, tuple(lacks))
                if flavor is None:
                    return Plan(Fit.NEVER, 0, Assignment(queue.name, (), {}), [], reason)
                fit, borrow_height = min(fit, worst), max(borrow_height, *(option.borrow_height for option in options))
                assigned.amounts.update(amounts)
                for resource, amount in amounts.items():
                    assigned.flavors[resource] = flavor.name
                    usage[flavor.name, resource] = usage.get((flavor.name, resource), 0) + amount
            pod_sets.append(assigned)

        return Plan(fit, borrow_height, Assignment(queue.name, tuple(pod_sets), usage, shape), [], reason)

    def _with_victims(self, plan: Plan, avoid: Avoided) -> Plan:
        fit, borrow_height, assignment, victims, reason, _ = plan
        if fit is Fit.NEVER:
            return plan
        if fit < Fit.VACATING:
            short = self._short(assignment)
            if fit > Fit.BLOCKED or len(short) > 1:
                victims = self._find_victims(assignment, short)
            if fit > Fit.BLOCKED and not victims:
                # There are victims for each resource alone, but not for all together. Try the other flavors.
                tried = {(pods.name, flavor) for pods in assignment.shape for flavor, _ in short}
                if (other := self.plan_shape(assignment.shape, avoid | tried)).fit > Fit.BLOCKED:
                    return other
            plan = Plan(Fit.PREEMPTING if victims else Fit.BLOCKED, borrow_height, assignment, victims, reason)
        return self._noting_protections(plan)

    def _short(self, assignment: Assignment) -> list[FlavorResource]:
        return [fr for fr, amount in assignment.usage.items() if amount > max(0, self._queue.free(fr, PLANNED))]

    def _noting_protections(self, plan: Plan) -> Plan:
        if self._protections:
            self._queue.tree.revisit(min(self._protections))
            if isinstance(plan.reason, NoRoom):
                plan.reason.protected_until = min(self._protections)
        return plan

    def lacks(self, demand: dict[str, int]) -> str | None:
        """A resource of which no flavor could give this much, even if nothing else were asked for."""
        queue = self._queue
        for resource, amount in reversed(demand.items()):  # By name, GPUs come after CPUs and memory.
            if resource not in queue.group_of:
                continue
            for flavor in queue.flavors[queue.group_of[resource]]:
                if self._assess((flavor.name, resource), amount, []).fit > Fit.BLOCKED:
                    break
            else:
                queue.tree.revisit(min(self._protections, default=math.inf))
                return resource
        return None

    def cautious_assignment(self, shape: WorkloadShape) -> Assignment:
        """For pods that run already, nobody knows where: a charge on every flavor that they could be using."""
        usage: Usage = {}
        for pods in shape:
            for group, amounts in self._by_group(pods).items():
                flavors = [] if group is None else self._queue.flavors[group]
                for flavor in [flavor for flavor in flavors if not flavor.objection(pods.rules)] or flavors:
                    for resource, amount in amounts.items():
                        usage[flavor.name, resource] = usage.get((flavor.name, resource), 0) + amount
        return Assignment(self._queue.name, (), usage, shape)

    def _by_group(self, pods: PodSetRequest) -> dict[int | None, dict[str, int]]:
        """The pod set's totals, by resource group. None gathers what the queue does not cover."""
        group_of = self._queue.group_of
        groups: dict[int | None, dict[str, int]] = {}
        requests = (*pods.requests, ("pods", 1)) if "pods" in group_of else pods.requests
        for resource, each in requests:
            amount = each * pods.replicas
            if resource in group_of or (amount and not self._lenient):
                groups.setdefault(group_of.get(resource), {})[resource] = amount
        return groups

    def _choose_flavor(
        self, pods: PodSetRequest, group: int | None, amounts: dict[str, int], taken: Usage, avoid: Avoided
    ) -> FlavorChoice:
        if group is None:
            return None, [], [Unsuitable(f"needs {name}, which the queue does not cover") for name in amounts]
        lacks: list[FlavorProblem] = []
        best: tuple[Option, Flavor, list[Option]] | None = None
        flavors = self._queue.flavors[group]
        if pods.flavors is not None:
            flavors = [flavor for flavor in flavors if flavor.name in pods.flavors] or flavors
        for flavor in flavors:
            if avoid and (pods.name, flavor.name) in avoid:
                continue
            if objection := self._objection(flavor, pods, group):
                lacks.append(objection)
                continue
            options = []
            for resource, amount in amounts.items():
                fr = (flavor.name, resource)
                options.append(self._assess(fr, amount + taken.get(fr, 0), lacks))
                if options[-1].fit is Fit.NEVER:
                    break
            else:
                worst = min(options, key=self._merit)
                if self._settles_for(worst):
                    return flavor, options, lacks
                if best is None or self._merit(worst) > self._merit(best[0]):
                    best = (worst, flavor, options)
        return (best[1], best[2], lacks) if best else (None, [], lacks)

    def _objection(self, flavor: Flavor, pods: PodSetRequest, group: int) -> Unsuitable | None:
        return flavor.objection(pods.rules)

    def _merit(self, option: Option) -> tuple[bool, int, int]:
        if self._queue.spec.flavor_fungibility.preference == "PreemptionOverBorrowing":
            return (option.fit > Fit.BLOCKED, -option.borrow_height, option.fit)
        return (option.fit > Fit.BLOCKED, option.fit, -option.borrow_height)

    def _settles_for(self, option: Option) -> bool:
        policy = self._queue.spec.flavor_fungibility
        return (
            option.fit > Fit.BLOCKED
            and (option.fit is Fit.NOW or policy.when_can_preempt == "MayStopSearch")
            and (option.borrow_height == 0 or policy.when_can_borrow == "MayStopSearch")
        )

    def _assess(self, fr: FlavorResource, amount: int, lacks: list[FlavorProblem]) -> Option:
        queue = self._queue
        if not (self._borrowing or queue.owns(fr, amount)):
            return Option(Fit.NEVER)
        lender = queue.lender(fr, amount)
        planned = max(0, queue.free(fr, PLANNED))
        free = planned and min(planned, max(0, queue.free(fr, RESERVED)))
        if amount <= free:
            return Option(Fit.NOW, lender.height)
        lacks.append(Shortage(*fr, amount, free, queue.ceiling[fr]))
        if amount <= planned:
            return Option(Fit.VACATING if self._search else Fit.NEVER, lender.height)
        entitled = (
            amount <= queue.nominal[fr]
            or lender.parent is not None
            or self._preempts_to_borrow
            or queue.queueing.allows_passing
        )
        if amount > queue.ceiling[fr] or not entitled:
            return Option(Fit.NEVER)
        victims = self._find_victims(Assignment(queue.name, (), {fr: amount}), (fr,)) if self._search else []
        if not victims:
            return Option(Fit.BLOCKED, lender.height)
        with self._capacity.trial() as trial:
            for victim in victims:
                victim.remove(trial)
            borrow_height = queue.lender(fr, amount).height
        return Option(Fit.PREEMPTING if any(v.queue is queue for v in victims) else Fit.RECLAIMING, borrow_height)

    def _find_victims(self, assignment: Assignment, short: Collection[FlavorResource]) -> list[Victim]:
        if self._search is None:
            return []
        queue, capacity = self._queue, self._capacity
        fits = partial(capacity.fits, queue, assignment)
        return self._search(Preemptor(self._entry, queue, assignment, short, fits, capacity, self._protections), None)
