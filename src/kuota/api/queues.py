"""The objects with which an admin shares out quota."""

from typing import Annotated, Literal

from msgspec import Meta, field

from kuota.api.meta import ATOMIC, REFERENCE, Conditions, Model, Object, Opaque, Timestamp, keyed
from kuota.api.quantity import Quantity
from kuota.api.selectors import LabelSelector, Taint, Toleration

Reference = Annotated[str, REFERENCE]
StopPolicy = Literal["None", "Hold", "HoldAndDrain"]
FlavorSearch = Literal["MayStopSearch", "TryNextFlavor"]


class FlavorSpec(Model):
    """The nodes that the flavor stands for."""

    node_labels: Annotated[dict[str, str], Meta(max_length=8), ATOMIC] = {}
    """The labels of those nodes. They are added to the node selector of each admitted job."""
    node_taints: Annotated[list[Taint], Meta(max_length=8)] = []
    """The taints of those nodes. A job gets the flavor only if it tolerates them."""
    tolerations: Annotated[list[Toleration], Meta(max_length=8)] = []
    """Tolerations that are added to each admitted job."""
    topology_name: Reference | None = None
    """The Topology by which pods are placed on those nodes. It cannot change once it is set."""


class ResourceFlavor(Object):
    """One variety of hardware, such as a GPU model or a spot pool, that quota is given in."""

    spec: FlavorSpec = field(default_factory=FlavorSpec)


class ResourceQuota(Model):
    """The quota of one resource in one flavor."""

    name: str
    """The resource, such as cpu or nvidia.com/gpu."""
    nominal_quota: Quantity
    """The amount that is owned."""
    borrowing_limit: Quantity | None = None
    """The most that may be borrowed from the cohort on top of that. Unset means no limit."""
    lending_limit: Quantity | None = None
    """The most that the rest of the cohort may borrow. Unset means all of it."""


class FlavorQuotas(Model):
    """The quotas in one flavor."""

    name: Reference
    """The ResourceFlavor."""
    resources: Annotated[list[ResourceQuota], Meta(min_length=1, max_length=64), keyed("name")]
    """One quota for each covered resource."""


class ResourceGroup(Model):
    """Resources that a pod must get from one and the same flavor."""

    covered_resources: Annotated[list[str], Meta(min_length=1, max_length=64)]
    """The resources."""
    flavors: Annotated[list[FlavorQuotas], Meta(min_length=1, max_length=64), keyed("name")]
    """The flavors that offer them, in the order in which they are tried."""


ResourceGroups = Annotated[list[ResourceGroup], Meta(max_length=16)]


class FairSharing(Model):
    """A claim on spare quota under fair sharing."""

    weight: Quantity = 1
    """Twice the weight earns twice the share. Zero yields to everyone."""


class BorrowWithinCohort(Model):
    """Whether a Workload that has to borrow may preempt in other queues."""

    policy: Literal["Never", "LowerPriority"] = "Never"
    """Which Workloads it may preempt."""
    max_priority_threshold: int | None = None
    """The highest priority that it may preempt."""


class Preemption(Model):
    """Which running Workloads make way for a waiting one."""

    within_cluster_queue: Literal["Never", "LowerPriority", "LowerOrNewerEqualPriority"] = "Never"
    """Which Workloads of this queue may be preempted."""
    reclaim_within_cohort: Literal["Never", "LowerPriority", "Any"] = "Never"
    """Which Workloads of queues that are borrowing may be preempted."""
    borrow_within_cohort: BorrowWithinCohort = field(default_factory=BorrowWithinCohort)


class FlavorFungibility(Model):
    """When to settle for a flavor, and when to look at the next one."""

    when_can_borrow: FlavorSearch = "MayStopSearch"
    """What to do at a flavor that fits only by borrowing."""
    when_can_preempt: FlavorSearch = "TryNextFlavor"
    """What to do at a flavor that fits only by preempting."""
    preference: Literal["BorrowingOverPreemption", "PreemptionOverBorrowing"] | None = None
    """Which to pick when every flavor needs one or the other. The default is to borrow."""


class CheckRule(Model):
    """An admission check, and where it applies."""

    name: str
    """The AdmissionCheck."""
    on_flavors: Annotated[list[Reference], Meta(max_length=64)] = []
    """It applies only to Workloads that get one of these flavors. Empty means all."""


class CheckStrategy(Model):
    """The checks that a Workload must pass after its quota is reserved."""

    admission_checks: Annotated[list[CheckRule], Meta(max_length=64), keyed("name")] = []
    """The checks."""


class AdmissionScope(Model):
    """How the LocalQueues of this queue take turns."""

    admission_mode: Literal["UsageBasedAdmissionFairSharing", "NoAdmissionFairSharing"]
    """UsageBasedAdmissionFairSharing serves first the LocalQueue that has used the least."""


class ClusterQueueSpec(Model):
    """The quota, and the rules for handing it out."""

    resource_groups: ResourceGroups = []
    """The quota."""
    cohort_name: Reference | None = None
    """The cohort whose members lend each other their unused quota."""
    queueing_strategy: Literal["StrictFIFO", "BestEffortFIFO"] = "BestEffortFIFO"
    """Whether a Workload that does not fit holds back those behind it (StrictFIFO)."""
    namespace_selector: Annotated[LabelSelector, ATOMIC] | None = None
    """The namespaces that may use the queue: {} is all of them, and unset is none."""
    flavor_fungibility: FlavorFungibility = field(default_factory=FlavorFungibility)
    preemption: Preemption = field(default_factory=Preemption)
    admission_checks_strategy: CheckStrategy | None = None
    stop_policy: StopPolicy = "None"
    """Hold admits nothing more. HoldAndDrain also evicts what is running."""
    fair_sharing: FairSharing | None = None
    admission_scope: AdmissionScope | None = None
    concurrent_admission_policy: Opaque | None = None
    """Asks for concurrent admission, which kuota refuses."""

    @property
    def checks(self) -> list[CheckRule]:
        return self.admission_checks_strategy.admission_checks if self.admission_checks_strategy else []

    @property
    def flavor_names(self) -> list[str]:
        return [flavor.name for group in self.resource_groups for flavor in group.flavors]


class ResourceUsage(Model):
    """The use of one resource."""

    name: str
    """The resource."""
    total: Quantity | None = None
    """The amount in use."""
    borrowed: Quantity | None = None
    """The part of it that is above the ClusterQueue's nominal quota."""


class FlavorUsage(Model):
    """The use of one flavor."""

    name: str
    """The ResourceFlavor."""
    resources: list[ResourceUsage]
    """The use of each resource."""


class PastUsage(Model):
    """The decayed average of what the LocalQueue has used."""

    consumed_resources: dict[str, Quantity]
    """The average, by resource."""
    last_update: Timestamp
    """When it was last sampled."""


class ShareStatus(Model):
    """The standing under fair sharing."""

    weighted_share: int
    """The largest borrowed part of any resource, in thousandths, divided by the weight."""
    admission_fair_sharing_status: PastUsage | None = None


class QueueStatus(Model):
    """What waits and what runs."""

    conditions: Conditions = []
    """Active says whether the queue admits Workloads, and if not, why."""
    pending_workloads: int | None = None
    """How many Workloads wait for quota."""
    reserving_workloads: int | None = None
    """How many hold quota."""
    admitted_workloads: int | None = None
    """How many hold quota and have passed their admission checks."""
    flavors_reservation: list[FlavorUsage] = []
    """The quota that is held."""
    flavors_usage: list[FlavorUsage] = []
    """The quota that admitted Workloads hold."""
    fair_sharing: ShareStatus | None = None


class ClusterQueue(Object):
    """A pool of quota, with the line of Workloads that wait for it."""

    spec: ClusterQueueSpec = field(default_factory=ClusterQueueSpec)
    status: QueueStatus = field(default_factory=QueueStatus)


class LocalQueueSpec(Model):
    """Where the queue's jobs go."""

    cluster_queue: Reference | None = None
    """The ClusterQueue. It cannot be changed."""
    stop_policy: StopPolicy = "None"
    """Hold admits nothing more. HoldAndDrain also evicts what is running."""
    fair_sharing: FairSharing | None = None


class LocalQueue(Object):
    """A namespace's door to a ClusterQueue. Jobs name it in the label kueue.x-k8s.io/queue-name."""

    spec: LocalQueueSpec = field(default_factory=LocalQueueSpec)
    status: QueueStatus = field(default_factory=QueueStatus)


class CohortSpec(Model):
    """The cohort's place in its tree, and its own quota."""

    parent_name: Reference | None = None
    """The cohort above this one."""
    resource_groups: ResourceGroups = []
    """Quota that the members share on top of their own, and limits on the whole subtree."""
    fair_sharing: FairSharing | None = None


class CohortStatus(Model):
    """The cohort's state."""

    fair_sharing: ShareStatus | None = None


class Cohort(Object):
    """A group of ClusterQueues and other cohorts that lend each other unused quota."""

    spec: CohortSpec = field(default_factory=CohortSpec)
    status: CohortStatus = field(default_factory=CohortStatus)


class WorkloadPriorityClass(Object, kw_only=True):
    """A priority for queueing and preemption that leaves the priority of pods alone."""

    value: int
    """The priority. Higher goes first."""
    description: str = ""
    """When to use this class."""


class PriorityClass(Object):
    value: int = 0
    global_default: bool = False
