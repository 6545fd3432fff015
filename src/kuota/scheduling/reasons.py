"""Why a Workload waits or is preempted, and why a queue is inactive.

Conditions, Events and metrics all render these.
"""

from dataclasses import dataclass
from enum import StrEnum
from typing import ClassVar, NamedTuple

from kuota.api.quantity import render
from kuota.api.times import render_time
from kuota.api.topology import HOSTNAME


class Preemption(StrEnum):
    IN_QUEUE = "InClusterQueue"
    RECLAIM = "InCohortReclamation"
    FAIR_SHARING = "InCohortFairSharing"
    WHILE_BORROWING = "InCohortReclaimWhileBorrowing"
    OVERRUN = "OverranBackfill"

    @property
    def explanation(self) -> str:
        return {
            Preemption.IN_QUEUE: "which goes first in the same ClusterQueue",
            Preemption.RECLAIM: "whose ClusterQueue is taking back quota that it lent",
            Preemption.FAIR_SHARING: "whose ClusterQueue has less than its fair share",
            Preemption.WHILE_BORROWING: "which has a higher priority for borrowed quota",
            Preemption.OVERRUN: "which it passed on the promise of a run time that it has overrun",
        }[self]


class WaitCode(StrEnum):
    """The reason of a waiting Workload's QuotaReserved condition."""

    WAITING_FOR_QUOTA = "WaitingForQuota"
    EXCEEDS_MAX_QUOTA = "ExceedsMaxQuota"
    NO_MATCHING_FLAVOR = "NoMatchingFlavor"
    TOPOLOGY_PLACEMENT_FAILED = "TopologyPlacementFailed"
    PENDING_EVALUATION = "PendingEvaluation"
    WAITING_FOR_FULL_SIZE = "WaitingForFullSize"
    WAITING_FOR_PREEMPTED = "WaitingForPreemptedWorkloads"
    WAITING_FOR_MOVES = "WaitingForMovedWorkloads"
    WAITING_FOR_PODS_READY = "WaitingForPodsReady"
    MISCONFIGURED = "Misconfigured"
    SUSPENDED = "Suspended"
    ADMISSION_GATED = "AdmissionGated"
    BUDGET_SPENT = "BudgetSpent"
    ADMISSION_REFUSED = "Inadmissible"  # the API server refused to store its admission


class Shortage(NamedTuple):
    """A flavor has too little of a resource."""

    flavor: str
    resource: str
    needed: int
    free: int
    ceiling: int  # the most that the queue could ever get

    @property
    def code(self) -> WaitCode:
        return WaitCode.EXCEEDS_MAX_QUOTA if self.needed > self.ceiling else WaitCode.WAITING_FOR_QUOTA

    def __str__(self) -> str:
        needed, free, ceiling = (render(self.resource, n) for n in (self.needed, self.free, self.ceiling))
        have = f"can never have more than {ceiling}" if self.needed > self.ceiling else f"has {free} free"
        return f"needs {needed} {self.resource}, and flavor {self.flavor} {have}"


class Unsuitable(NamedTuple):
    """No amount of free quota would help."""

    problem: str

    @property
    def code(self) -> WaitCode:
        return WaitCode.NO_MATCHING_FLAVOR

    def __str__(self) -> str:
        return self.problem


class NoPlace(NamedTuple):
    """A flavor's nodes have no room for a pod set. The numbers are for the nodes that suit its pods."""

    flavor: str
    pod_set: str
    pods: int
    room: int  # for how many of them, in whole slices: in `best` if a level is required, and otherwise in all
    level: str | None  # the one that is required
    best: tuple[str, ...]  # the path of the domain at that level with the most room
    nodes: int  # how many are schedulable and suit it
    slices: tuple[tuple[str, int], ...] = ()
    gpu: str | None = None  # the kind that it asks for
    gpus_each: int = 0
    gpus_free: int = 0
    most_on_a_node: int = 0
    never: bool = False  # It would not fit even with no Workload on the nodes. The numbers are for that case.
    vacating: bool = False  # It fits once the pods that are stopping have gone.

    @property
    def code(self) -> WaitCode:
        return WaitCode.TOPOLOGY_PLACEMENT_FAILED

    def __str__(self) -> str:
        if not self.nodes:
            return f"flavor {self.flavor} has no schedulable node that suits it"
        if self.vacating:
            return f"the nodes of flavor {self.flavor} will have room once stopping pods have gone"
        when = "even with no Workload running, " if self.never else ""
        free = f"{self.gpus_free} {'GPU is' if self.gpus_free == 1 else 'GPUs are'} free"
        if self.gpus_free < self.pods * self.gpus_each:
            return f"{when}{free} on the nodes of flavor {self.flavor}, and it needs {self.pods * self.gpus_each}"
        where = f"{free} in flavor {self.flavor}, but" if self.gpu else f"in flavor {self.flavor},"
        return f"{when}{where} {self._obstacle()}"

    def _obstacle(self) -> str:
        if self.most_on_a_node < self.gpus_each:
            return f"no node has {self.gpus_each}"
        pods = "its pod" if self.pods == 1 else f"its {self.pods} pods"
        if self.room >= self.pods:
            return f"there is no room for {pods} beside its other pod sets"
        pods += "".join(f", in slices of {size} to a {level_name(level)}" for level, size in self.slices)
        if self.level and self.room:
            best = f"the best, {'/'.join(self.best)}, holds {self.room}"
            return f"no {level_name(self.level)} has room for {pods} ({best})"
        if self.room:
            return f"the nodes have room for only {self.room} of {pods}"
        return f"there is no room for {pods}" if self.slices else "no node has room for all that one pod requests"


def level_name(label: str) -> str:
    """Such as "rack" for example.com/rack, or for example.com/topology-rack."""
    return "node" if label == HOSTNAME else label.rpartition("/")[2].rpartition("topology-")[2]


FlavorProblem = Shortage | Unsuitable | NoPlace


class Reason:
    """Why a Workload waits."""

    code: WaitCode
    # Whether the wording goes stale as others come and go. Then only a new code is worth a write.
    volatile: ClassVar[bool] = True

    @property
    def hopeless(self) -> bool:
        """Whether it would wait even if no other Workload were running."""
        return False


@dataclass(frozen=True)
class Inadmissible(Reason):
    """Something other than quota keeps the Workload out of its ClusterQueue's pending queue."""

    code: WaitCode
    message: str
    volatile: ClassVar[bool] = False

    def __str__(self) -> str:
        return self.message


@dataclass
class NoRoom(Reason):
    """None of the flavors that were tried can take a pod set."""

    queue: str
    pod_set: str
    lacks: tuple[FlavorProblem, ...]
    protected_until: float | None = None  # the first moment at which it may preempt someone that it now may not

    def __post_init__(self) -> None:
        codes = {lack.code for lack in self.lacks}
        if WaitCode.TOPOLOGY_PLACEMENT_FAILED in codes:
            self.code = WaitCode.TOPOLOGY_PLACEMENT_FAILED
        elif WaitCode.WAITING_FOR_QUOTA in codes:
            self.code = WaitCode.WAITING_FOR_QUOTA
        elif WaitCode.EXCEEDS_MAX_QUOTA in codes:
            self.code = WaitCode.EXCEEDS_MAX_QUOTA
        else:
            self.code = WaitCode.NO_MATCHING_FLAVOR

    @property
    def hopeless(self) -> bool:
        return all(
            lack.never if isinstance(lack, NoPlace) else lack.code is not WaitCode.WAITING_FOR_QUOTA
            for lack in self.lacks
        )

    def __str__(self) -> str:
        causes = list(map(str, self.lacks))
        if self.protected_until:
            causes.append(f"a Workload that it could preempt is protected until {render_time(self.protected_until)}")
        return f"Pod set {self.pod_set} does not fit in ClusterQueue {self.queue}: {'; '.join(causes)}"


@dataclass(frozen=True)
class Behind(Reason):
    """It has not been tried."""

    queue: str
    code = WaitCode.PENDING_EVALUATION

    def __str__(self) -> str:
        return f"A Workload ahead of it in ClusterQueue {self.queue} has to start first"


class MayNotPass(Behind):
    """In a queue with backfill."""

    def __str__(self) -> str:
        return f"{super().__str__()}; it may pass only if it fits and is expected not to delay that one"


@dataclass(frozen=True)
class AwaitingFullSize(Reason):
    """It could start small, but cannot resume, and so could not grow later."""

    free_at: float
    code = WaitCode.WAITING_FOR_FULL_SIZE

    def __str__(self) -> str:
        return f"It waits for its full size, due at {render_time(self.free_at)}, since starting small would end later"


@dataclass(frozen=True)
class Yielding(Reason):
    """There is room, but it is being kept for the head of another queue."""

    to_queue: str
    code = WaitCode.WAITING_FOR_QUOTA

    def __str__(self) -> str:
        return f"The quota that it would borrow is kept for the first Workload in ClusterQueue {self.to_queue}"


class Vacating(Reason):
    """It fits once the Workloads that are stopping have gone."""

    code = WaitCode.WAITING_FOR_PREEMPTED

    def __str__(self) -> str:
        return "Its quota will be free when the pods of evicted Workloads have stopped"


class AwaitingMoves(Reason):
    code = WaitCode.WAITING_FOR_MOVES

    def __str__(self) -> str:
        return "Its place is held, and will be free when the pods of the Workloads that are being moved have stopped"


class OthersNotReady(Reason):
    code = WaitCode.WAITING_FOR_PODS_READY

    def __str__(self) -> str:
        return "Admission is blocked until the pods of every admitted Workload are ready"


VACATING = Vacating()
AWAITING_MOVES = AwaitingMoves()
OTHERS_NOT_READY = OthersNotReady()


class InactiveCode(StrEnum):
    """The reason of an inactive ClusterQueue's Active condition."""

    INVALID = "Invalid"
    COHORT_CYCLE = "CohortCycle"
    FLAVOR_NOT_FOUND = "FlavorNotFound"
    TOPOLOGY_NOT_FOUND = "TopologyNotFound"
    ADMISSION_CHECK_NOT_FOUND = "AdmissionCheckNotFound"
    MULTIPLE_MULTIKUEUE_ADMISSION_CHECKS = "MultipleMultiKueueAdmissionChecks"
    MULTIKUEUE_ADMISSION_CHECK_APPLIED_PER_FLAVOR = "MultiKueueAdmissionCheckAppliedPerFlavor"
    MULTIKUEUE_WITH_PROVISIONING_REQUEST = "MultiKueueWithProvisioningRequest"
    ADMISSION_CHECK_INACTIVE = "AdmissionCheckInactive"
    TERMINATING = "Terminating"
    STOPPED = "Stopped"


class Inactive(NamedTuple):
    """Why a ClusterQueue admits nothing."""

    code: InactiveCode
    message: str
