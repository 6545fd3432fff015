"""The Workload: a job as the queue sees it, and the record of the quota that it holds."""

from enum import StrEnum
from typing import Annotated, Literal

from msgspec import Meta, Raw, field, json

from kuota.api.documents import Json
from kuota.api.meta import (
    ATOMIC,
    INT32,
    Condition,
    Conditions,
    Count,
    Model,
    Object,
    Opaque,
    Timestamp,
    Value,
    find_condition,
    keyed,
)
from kuota.api.names import GROUP
from kuota.api.quantity import Quantity
from kuota.api.selectors import Toleration
from kuota.api.topology_assignment import TopologyAssignment
from kuota.api.topology_request import PodSetTopologyRequest

QUOTA_RESERVED = "QuotaReserved"
ADMITTED = "Admitted"
EVICTED = "Evicted"
PREEMPTED = "Preempted"
BACKFILLED = "Backfilled"  # kuota's own
MOVED = "Moved"  # and so is this
REQUEUED = "Requeued"
PODS_READY = "PodsReady"
UNSCHEDULABLE = "Unschedulable"  # kuota's own
FINISHED = "Finished"
WAITING_FOR_REPLACEMENTS = "WaitingForReplacementPods"
DEACTIVATION_TARGET = "DeactivationTarget"

MAIN = "main"
MAX_POD_SETS = 18
Positive = Annotated[int, Meta(ge=1), INT32]


class EvictionReason(StrEnum):
    """The reason of the Evicted condition."""

    PREEMPTED = "Preempted"
    JOB_CHANGED = "JobChanged"
    GROWING = "Growing"
    MOVING = "Moving"
    STEPPING_DOWN = "SteppingDown"  # No worker cluster took it at its size.
    CLUSTERS_FULL = "ClustersFull"  # It is pinned to them, and another job can use its quota elsewhere.
    PODS_READY_TIMEOUT = "PodsReadyTimeout"
    NODE_FAILURES = "NodeFailures"
    ADMISSION_CHECK = "AdmissionCheck"
    DEACTIVATED = "Deactivated"  # Where kuota did that itself, "DueTo" and the cause follow.
    LOCAL_QUEUE_STOPPED = "LocalQueueStopped"
    CLUSTER_QUEUE_STOPPED = "ClusterQueueStopped"


class PodSet(Model):
    """A number of like pods."""

    template: Raw
    """The pod template."""
    name: Annotated[str, Meta(max_length=63)] = MAIN
    """The pods' role in the job."""
    count: Count = 1
    """How many pods there are."""
    min_count: Positive | None = None
    """The fewest with which the job may start when there is no quota for all."""
    topology_request: Annotated[PodSetTopologyRequest, ATOMIC] | None = None

    def __post_init__(self) -> None:
        # A decoded Raw is a view that would keep the whole response alive.
        self.template = self.template.copy()

    def unpack(self) -> Json:
        template: Json = json.decode(self.template)
        return template


class PriorityClassRef(Value, frozen=True):
    """The class that the priority came from."""

    group: Literal["kueue.x-k8s.io", "scheduling.k8s.io"]
    """Its API group."""
    kind: Literal["WorkloadPriorityClass", "PriorityClass"]
    """Its kind."""
    name: str
    """Its name."""

    @property
    def of_workloads(self) -> bool:
        return self.group == GROUP


class WorkloadSpec(Model):
    """What the job needs."""

    pod_sets: Annotated[list[PodSet], Meta(min_length=1, max_length=MAX_POD_SETS)] = []
    """The job's pods. They cannot change while quota is held."""
    queue_name: str = ""
    """The LocalQueue. It cannot change while quota is held."""
    priority: int | None = None
    """Higher goes first."""
    priority_class_ref: Annotated[PriorityClassRef, ATOMIC] | None = None
    active: bool = True
    """Set this to false to stop the job and take it out of the queue."""
    maximum_execution_time_seconds: Positive | None = None
    """The Workload is deactivated once it has been admitted for this long in all."""
    preemption_gates: list[Opaque] = []
    """Asks for gated preemption, which kuota refuses."""


class PodSetAssignment(Model):
    """The quota that one pod set holds."""

    name: str
    """The pod set."""
    flavors: dict[str, str] = {}
    """The flavor of each resource."""
    resource_usage: dict[str, Quantity] = {}
    """The amount of each resource, for all of the pods."""
    count: Count | None = None
    """How many pods were admitted."""
    topology_assignment: TopologyAssignment | None = None
    delayed_topology_request: str | None = None
    """Pending while the pods wait for their nodes to be provisioned, or for a worker cluster. Then Ready."""

    @property
    def awaits_placement(self) -> bool:
        return self.delayed_topology_request == "Pending"


class Admission(Model):
    """The quota that the Workload holds."""

    cluster_queue: str = ""
    """The ClusterQueue that is charged."""
    pod_set_assignments: list[PodSetAssignment] = []
    """One for each pod set, in order."""

    @property
    def flavors(self) -> set[str]:
        return {flavor for pods in self.pod_set_assignments for flavor in pods.flavors.values()}

    @property
    def awaits_placement(self) -> bool:
        return any(pods.awaits_placement for pods in self.pod_set_assignments)

    @property
    def is_placed(self) -> bool:
        return any(pods.topology_assignment for pods in self.pod_set_assignments)


class PodSetUpdate(Model):
    """What an admission check adds to the pods of one pod set."""

    name: str
    """The pod set."""
    labels: dict[str, str] = {}
    """Labels."""
    annotations: dict[str, str] = {}
    """Annotations."""
    node_selector: dict[str, str] = {}
    """Node selectors."""
    tolerations: list[Toleration] = []
    """Tolerations."""


class CheckState(Model):
    """The verdict of one admission check."""

    name: str
    """The AdmissionCheck."""
    state: Literal["Pending", "Ready", "Retry", "Rejected"]
    """Retry gives the quota back and queues the Workload again. Rejected deactivates it."""
    last_transition_time: Timestamp
    """When the state last changed."""
    message: str
    """The cause, for people."""
    pod_set_updates: list[PodSetUpdate] = []
    """What to add to the pods when the job starts."""
    requeue_after_seconds: Count | None = None
    """How long to stay out of the queue after a Retry."""
    retry_count: Count | None = None
    """How many times in a row the check has asked for a Retry."""


class RequeueState(Model):
    """The back-off after an eviction."""

    count: Count | None = None
    """How many times the Workload has been queued again."""
    requeue_at: Timestamp | None = None
    """When it rejoins the queue."""


class ReclaimablePods(Model):
    """Pods that have ended for good, and hold quota no longer."""

    name: str
    """The pod set."""
    count: Count
    """How many."""


class PodSetRequest(Model):
    """What one pod set of a waiting Workload asks of quota."""

    name: str
    """The pod set."""
    resources: dict[str, Quantity] = {}
    """The amounts, after defaults, exclusions and transformations."""


class EvictionCount(Model):
    """How often the Workload was evicted for one reason."""

    reason: str
    """The reason of the Evicted condition."""
    underlying_cause: str
    """The cause behind it, if there is one."""
    count: Count
    """How many times."""


class SchedulingStats(Model):
    """The Workload's past."""

    evictions: list[EvictionCount] = []
    """Its evictions."""


class UnhealthyNode(Model):
    """A node that has failed."""

    name: str = ""
    """Its hostname label."""


class WorkloadStatus(Model):
    """Where the Workload stands."""

    conditions: Conditions = []
    """QuotaReserved says why it waits. Also: Admitted, PodsReady, Evicted, Preempted, Requeued, Finished."""
    admission: Annotated[Admission, ATOMIC] | None = None
    admission_checks: Annotated[list[CheckState], keyed("name")] = []
    """The checks that must be Ready before the job starts."""
    requeue_state: RequeueState | None = None
    reclaimable_pods: Annotated[list[ReclaimablePods], keyed("name")] = []
    """Pods whose quota has been given back early."""
    resource_requests: list[PodSetRequest] = []
    """What the Workload asked for when it had to wait."""
    accumulated_past_execution_time_seconds: int | None = None
    """How long it was admitted before its last eviction."""
    scheduling_stats: Annotated[SchedulingStats, ATOMIC] | None = None
    cluster_name: str | None = None
    """The worker cluster that the job runs on."""
    nominated_cluster_names: list[str] = []
    """The worker clusters that it is offered to. An outside dispatcher may write this."""
    unhealthy_nodes: list[UnhealthyNode] = []
    """The nodes of its placement that have failed, until they are replaced."""
    preemption_gates: list[Opaque] = []
    """Written by Kueue's gated preemption."""

    def condition(self, kind: str) -> Condition | None:
        return find_condition(self.conditions, kind)

    def true(self, kind: str) -> Condition | None:
        condition = find_condition(self.conditions, kind)
        return condition if condition and condition.status == "True" else None


class Workload(Object):
    """A job's request for quota. kuota makes one for each job that it queues."""

    spec: WorkloadSpec = field(default_factory=WorkloadSpec)
    status: WorkloadStatus = field(default_factory=WorkloadStatus)

    @property
    def finished(self) -> bool:
        return self.status.true(FINISHED) is not None

    @property
    def evicted(self) -> bool:
        return self.status.true(EVICTED) is not None

    @property
    def reservation(self) -> Admission | None:
        """The quota that it is charged for now."""
        return None if self.finished else self.status.admission

    @property
    def may_run(self) -> bool:
        return self.reservation is not None and self.status.true(ADMITTED) is not None and not self.evicted

    @property
    def unschedulable(self) -> Condition | None:
        """While it may run, and kube-scheduler finds no node for some of its pods."""
        return self.status.true(UNSCHEDULABLE) if self.may_run else None

    @property
    def stamp(self) -> str:
        """Differs for each reservation."""
        stats = self.status.scheduling_stats
        return f"{self.metadata.uid}/{sum(entry.count for entry in stats.evictions) if stats else 0}"

    def admitted_counts(self) -> list[int]:
        """The size of each pod set, as admitted if it has been."""
        assigned = self.status.admission.pod_set_assignments if self.status.admission else []
        counts = {a.name: a.count for a in assigned if a.count is not None}
        return [counts.get(pod_set.name, pod_set.count) for pod_set in self.spec.pod_sets]

    def charged_counts(self) -> dict[str, int]:
        """How many pods of each pod set it still holds quota for."""
        done = {pods.name: pods.count for pods in self.status.reclaimable_pods}
        return {
            pod_set.name: max(0, min(admitted, pod_set.count - done.get(pod_set.name, 0)))
            for pod_set, admitted in zip(self.spec.pod_sets, self.admitted_counts(), strict=True)
        }

    def grew_from(self, old: "Workload") -> bool:
        """Whether this change is the admission that follows a restart to grow."""
        eviction = old.status.true(EVICTED)
        restarted = eviction is not None and eviction.reason == EvictionReason.GROWING
        return restarted and self.status.admission is not None and not self.evicted
