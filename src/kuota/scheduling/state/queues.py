"""The live state of LocalQueues, ClusterQueues and the trees that they form."""

import math
from dataclasses import dataclass, field

from kuota.api.queues import ClusterQueueSpec, LocalQueueSpec
from kuota.api.timing import Timing
from kuota.scheduling.capacity.flavors import Flavor
from kuota.scheduling.capacity.quota import QuotaPool
from kuota.scheduling.model.usage import Usage
from kuota.scheduling.model.workloads import Entry
from kuota.scheduling.pending.active_queues import ActiveQueues
from kuota.scheduling.pending.admission_fair_sharing import DecayingUsage
from kuota.scheduling.pending.pending_queue import EquivalenceClass, PendingQueue
from kuota.scheduling.pending.queueing import BEST_EFFORT_FIFO
from kuota.scheduling.reasons import Inactive, Reason


@dataclass(eq=False)
class LocalQueueState:
    """A LocalQueue, or the name of a missing one that Workloads refer to."""

    key: str
    spec: LocalQueueSpec | None = None
    weight: float = 1.0
    timing: Timing = field(default_factory=Timing)
    recent_usage: DecayingUsage | None = None
    waiting: dict[Entry, None] = field(default_factory=dict)
    reserved: dict[Entry, None] = field(default_factory=dict)

    @property
    def rank(self) -> float:
        return self.recent_usage.rank(self.weight) if self.recent_usage else 0.0


class ClusterQueueState(QuotaPool):
    """A ClusterQueue, or the name of a missing one that is referred to or still charged."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.exists = False
        self.spec = ClusterQueueSpec()
        self.own_problem: Inactive | None = None  # what is wrong with the object itself
        self.inactive: Inactive | None = None  # that, or what is wrong with the objects that it names
        self.group_of: dict[str, int] = {}  # by resource
        self.flavors: list[list[Flavor]] = []  # by resource group
        self.flavor_names: list[str] = []
        self.placed_flavors: list[str] = []  # those with a Topology
        self.placed_later: set[str] = set()  # those of them whose pods are placed after provisioning, or elsewhere
        self.admission_fair_sharing = False  # whether its LocalQueues are served by past usage
        self.locals: dict[str, LocalQueueState] = {}
        self.queueing = BEST_EFFORT_FIFO
        self.pending = PendingQueue()
        self.reserved: dict[Entry, None] = {}  # charged in RESERVED
        self.planned: dict[Entry, None] = {}  # charged in PLANNED
        self.tree = CohortTree(self, [self])

    @property
    def places_all(self) -> bool:
        """Then a pod set that asks for no topology is placed too."""
        return len(self.placed_flavors) == len(self.flavor_names)

    @property
    def reclaims(self) -> bool:
        return self.spec.preemption.reclaim_within_cohort != "Never"

    @property
    def preempts(self) -> bool:
        return self.reclaims or self.spec.preemption.within_cluster_queue != "Never"

    @property
    def behind(self) -> Reason:
        return self.queueing.behind(self.name)

    def head(self) -> EquivalenceClass | None:
        return self.pending.head(self.rank_of)

    def rank_of(self, local_queue: str) -> float:
        local = self.locals.get(local_queue)
        return local.rank if local and self.admission_fair_sharing else 0.0


@dataclass(eq=False)
class CohortTree:
    """Queues that share quota. What happens in one tree concerns another only if they share nodes."""

    root: QuotaPool
    queues: list[ClusterQueueState]
    active: ActiveQueues[ClusterQueueState] = field(default_factory=ActiveQueues)
    may_have_spare: bool = False  # quota that no waiting Workload can use, which the policies have yet to be offered
    # Those that wait for quota that is set aside for them: preemptors, and jobs that are being restarted.
    preemptors: dict[Entry, ClusterQueueState] = field(default_factory=dict)
    # Pairs in which one has preempted the other since anything arrived, ended or was edited.
    # Until then neither may preempt the other, so evictions always come to an end.
    # With each is what the victim had.
    recent_preemptions: dict[frozenset[str], Usage] = field(default_factory=dict)
    now: float = 0  # as of the last cycle
    revisit_at: float = math.inf  # when time alone may change what that cycle decided

    def revisit(self, at: float) -> None:
        self.revisit_at = min(self.revisit_at, at)
