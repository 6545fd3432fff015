"""A Workload as the scheduler knows it."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from kuota.scheduling.model.nodes import Placement
from kuota.scheduling.model.run_times import RunTime
from kuota.scheduling.model.shapes import PodSetRequest, Shapes, WorkloadShape
from kuota.scheduling.model.usage import FlavorResource, Usage
from kuota.scheduling.reasons import Inadmissible, Reason


class DisruptionBudget(NamedTuple):
    """A PodDisruptionBudget, as it concerns one Workload."""

    name: str  # namespace/name
    pods: int  # how many of the Workload's it covers
    allowed: int  # how many pods may be stopped now, of all that it covers


class WorkloadInfo(NamedTuple):
    """What the scheduler is told about a Workload."""

    uid: str
    name: str  # namespace/name
    local_queue: str  # namespace/name
    priority: int
    queued_at: float
    shapes: Shapes
    inadmissible: Inadmissible | None = None
    shrink_at: float = 0  # until then it accepts only its first shape
    grow_after: float | None = None  # the least run time before a restart at a better shape; None for never
    run_time: RunTime | None = None
    movable: bool = False  # it resumes where it was stopped, so it may be restarted on other nodes
    disruption_budgets: tuple[DisruptionBudget, ...] | None = ()  # None while they have not been read
    # What an earlier scheduler decided. This one remembers its own moves.
    moved_at: float | None = None
    moving_to: "Assignment | None" = None
    moving_for: str = ""  # a UID


class AssignedPodSet(NamedTuple):
    """The quota of one pod set, and its nodes if its flavor has a Topology."""

    name: str
    replicas: int
    flavors: dict[str, str]
    amounts: dict[str, int]
    placement: Placement | None = None
    delayed: bool = False  # it is to be placed once its nodes have been provisioned, or by a worker cluster


class Assignment(NamedTuple):
    """Quota in one ClusterQueue for all the pod sets of a Workload."""

    queue: str
    pod_sets: tuple[AssignedPodSet, ...]
    usage: Usage
    shape: WorkloadShape = ()  # left out where it does not matter: for a Workload that will never grow
    backfilled: bool = False  # given ahead of its turn, on the promise not to delay the head

    @classmethod
    def of(cls, queue: str, pod_sets: list[AssignedPodSet], shape: WorkloadShape = ()) -> "Assignment":
        usage: Usage = {}
        for assigned in pod_sets:
            for resource, flavor in assigned.flavors.items():
                usage[flavor, resource] = usage.get((flavor, resource), 0) + assigned.amounts[resource]
        return cls(queue, tuple(pod_sets), usage, shape)

    @classmethod
    def total(cls, assignments: list["Assignment"]) -> "Assignment":
        """All of these, which are in one queue, as one."""
        usage = Counter[FlavorResource]()
        for assignment in assignments:
            usage.update(assignment.usage)
        return cls(assignments[0].queue, tuple(pods for each in assignments for pods in each.pod_sets), usage)

    @property
    def placements(self) -> list[Placement]:
        return [pods.placement for pods in self.pod_sets if pods.placement]

    def placed(self, placements: Mapping[str, Placement]) -> "Assignment":
        """With these, by the name of the pod set, in place of what it had."""
        pod_sets = tuple(
            pods._replace(placement=placements[pods.name], delayed=False) if pods.name in placements else pods
            for pods in self.pod_sets
        )
        return self._replace(pod_sets=pod_sets)

    def likely_shape(self) -> WorkloadShape:
        """Pods that would take the same quota."""
        return tuple(
            placement.pods._replace(replicas=replicas)
            if placement
            else PodSetRequest(
                name,
                replicas,
                tuple((r, n // replicas) for r, n in amounts.items() if r != "pods"),
                flavors=frozenset(flavors.values()),
            )
            for name, replicas, flavors, amounts, placement, _ in self.pod_sets
            if replicas
        )


@dataclass(slots=True, eq=False)
class Entry:
    """Its assignments tell its state: both while it runs, `reserved` alone while it stops, `planned` alone
    while it waits for its victims to stop, and neither while it is pending.
    """

    info: WorkloadInfo
    arrival: int  # breaks ties between timestamps, which have whole seconds only
    planned: Assignment | None = None
    reserved: Assignment | None = None
    since: tuple[float, int] = (0, 0)  # when it got its quota, and a tie-breaker
    started: float = 0  # when it was admitted, which admission checks may put later
    inadmissible: Inadmissible | None = None
    full_size_only: bool = False  # it accepts only its first shape for now
    restarting: bool = False  # `planned` is another assignment, which it is being restarted for
    moving: bool = False  # that is the same quota on other nodes
    moved_at: float | None = None  # when this scheduler last moved it
    fair_share_losses: int = 0  # how often fair sharing has evicted it
    last_reason: Reason | None = None  # the last reason that a Wait carried

    @property
    def order(self) -> tuple[int, float, int]:
        return (-self.info.priority, self.info.queued_at, self.arrival)

    @property
    def last_moved(self) -> float:
        return max((at for at in (self.moved_at, self.info.moved_at) if at is not None), default=-math.inf)

    @property
    def shapes(self) -> Shapes:
        """Those that it accepts now."""
        return Shapes(self.info.shapes.listed[:1]) if self.full_size_only else self.info.shapes
