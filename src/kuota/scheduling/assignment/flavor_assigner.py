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
from kuota.scheduling.preemption.victims import Preemptor, Search, Victim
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


class _Option(NamedTuple):
    fit: Fit
    borrow_height: int = 0  # the height of the cohort that it borrows from; 0 within nominal quota


class Plan(NamedTuple):
    fit: Fit
    borrow_height: int
    assignment: Assignment
    victims: list[Victim]
    reason: Reason  # why it cannot start at once


class FlavorAssigner:
    def __init__(
        self,
        entry: Entry,
        queue: ClusterQueueState,
        capacity: Capacity,
        search: Search | None,
        fair: bool,
        lenient: bool,
        borrowing: bool,
    ) -> None:
        """Without `search`, nobody is preempted. `lenient` ignores resources that the queue lacks."""
        self._capacity, self._borrowing = capacity, borrowing
        self._protections: list[float] = []
        self._entry, self._queue, self._search, self._lenient = entry, queue, search, lenient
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

    def plan_shape(self, shape: WorkloadShape, avoid: frozenset[str] = frozenset()) -> Plan:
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

        assignment = Assignment(queue.name, tuple(pod_sets), usage, shape)
        victims: list[Victim] = []
        if fit < Fit.VACATING:
            short = [fr for fr, amount in usage.items() if amount > max(0, queue.free(fr, PLANNED))]
            if fit > Fit.BLOCKED or len(short) > 1:
                victims = self._find_victims(assignment, short)
            if fit > Fit.BLOCKED and not victims:
                # There are victims for each resource alone, but not for all together. Try the other flavors.
                other = self.plan_shape(shape, avoid | {flavor for flavor, _ in short})
                if other.fit > Fit.BLOCKED:
                    return other
            fit = Fit.PREEMPTING if victims else Fit.BLOCKED
        if self._protections:
            queue.tree.revisit(min(self._protections))
            if isinstance(reason, NoRoom):
                reason.protected_until = min(self._protections)
        return Plan(fit, borrow_height, assignment, victims, reason)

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
        self, pods: PodSetRequest, group: int | None, amounts: dict[str, int], taken: Usage, avoid: frozenset[str]
    ) -> tuple[Flavor | None, list[_Option], list[FlavorProblem]]:
        """The flavor, how each resource fits in it, and what the flavors that were tried lack."""
        if group is None:
            return None, [], [Unsuitable(f"needs {name}, which the queue does not cover") for name in amounts]
        lacks: list[FlavorProblem] = []
        best: tuple[_Option, Flavor, list[_Option]] | None = None
        flavors = self._queue.flavors[group]
        if pods.flavors is not None:
            flavors = [flavor for flavor in flavors if flavor.name in pods.flavors] or flavors
        for flavor in flavors:
            if flavor.name in avoid:
                continue
            if objection := flavor.objection(pods.rules):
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

    def _merit(self, option: _Option) -> tuple[bool, int, int]:
        if self._queue.spec.flavor_fungibility.preference == "PreemptionOverBorrowing":
            return (option.fit > Fit.BLOCKED, -option.borrow_height, option.fit)
        return (option.fit > Fit.BLOCKED, option.fit, -option.borrow_height)

    def _settles_for(self, option: _Option) -> bool:
        policy = self._queue.spec.flavor_fungibility
        return (
            option.fit > Fit.BLOCKED
            and (option.fit is Fit.NOW or policy.when_can_preempt == "MayStopSearch")
            and (option.borrow_height == 0 or policy.when_can_borrow == "MayStopSearch")
        )

    def _assess(self, fr: FlavorResource, amount: int, lacks: list[FlavorProblem]) -> _Option:
        queue = self._queue
        if not (self._borrowing or queue.owns(fr, amount)):
            return _Option(Fit.NEVER)
        lender = queue.lender(fr, amount)
        planned = max(0, queue.free(fr, PLANNED))
        free = planned and min(planned, max(0, queue.free(fr, RESERVED)))
        if amount <= free:
            return _Option(Fit.NOW, lender.height)
        lacks.append(Shortage(*fr, amount, free, queue.ceiling[fr]))
        if amount <= planned:
            return _Option(Fit.VACATING if self._search else Fit.NEVER, lender.height)
        entitled = (
            amount <= queue.nominal[fr]
            or lender.parent is not None
            or self._preempts_to_borrow
            or queue.queueing.allows_passing
        )
        if amount > queue.ceiling[fr] or not entitled:
            return _Option(Fit.NEVER)
        victims = self._find_victims(Assignment(queue.name, (), {fr: amount}), (fr,)) if self._search else []
        if not victims:
            return _Option(Fit.BLOCKED, lender.height)
        with self._capacity.trial() as trial:
            for victim in victims:
                victim.remove(trial)
            borrow_height = queue.lender(fr, amount).height
        return _Option(Fit.PREEMPTING if any(v.queue is queue for v in victims) else Fit.RECLAIMING, borrow_height)

    def _find_victims(self, assignment: Assignment, short: Collection[FlavorResource]) -> list[Victim]:
        if self._search is None:
            return []
        queue, capacity = self._queue, self._capacity
        fits = partial(capacity.fits, queue, assignment)
        return self._search(Preemptor(self._entry, queue, assignment, short, fits, capacity, self._protections))
