"""The pods of each Workload that have not ended, including those that are on their way. No I/O."""

from collections import Counter

from kuota.api.workload import Workload
from kuota.controller.pods.queued_pod import PodDemand, QueuedPod


class WorkloadPods:
    """A pod counts from the moment at which kuota lets it in, which is before any watch shows that."""

    __slots__ = ("admitted", "awaiting_quota", "creating", "expected", "pods", "started", "stopping", "unschedulable")

    def __init__(self) -> None:
        # All by the pod's name.
        self.pods: dict[str, QueuedPod] = {}
        self.awaiting_quota: dict[str, QueuedPod] = {}
        self.unschedulable: dict[str, QueuedPod] = {}
        self.expected: dict[str, PodDemand] = {}  # let in, and not yet seen stored or ungated
        self.creating: dict[str, float] = {}  # those of them that are not stored yet, and until when they could be
        self.started = Counter[PodDemand]()  # with those that are expected
        self.stopping = 0  # how many of them
        self.admitted: Workload | None = None  # its last version with an admission, which has the pods' flavors

    def __bool__(self) -> bool:
        return bool(self.pods or self.expected)

    @property
    def all_stopping(self) -> bool:
        return self.stopping == self.started.total()

    def expect(self, name: str, demand: PodDemand) -> None:
        self.awaiting_quota.pop(name, None)
        self.expected[name] = demand
        self._count(demand, 1)

    def stop_expecting(self, name: str) -> None:
        self.creating.pop(name, None)
        if demand := self.expected.pop(name, None):
            self._count(demand, -1)

    def put(self, pod: QueuedPod) -> None:
        name = pod.metadata.name
        being_ungated = name in self.pods and name in self.expected and pod.awaits_quota
        self.remove(name)
        self.pods[name] = pod
        if pod.unschedulable:
            self.unschedulable[name] = pod
        if being_ungated:
            self.expect(name, pod.demand)
        elif pod.awaits_quota:
            self.awaiting_quota[name] = pod
        elif pod.started:
            self._count(pod.demand, 1, pod.stopping)

    def remove(self, name: str) -> None:
        self.stop_expecting(name)
        self.awaiting_quota.pop(name, None)
        self.unschedulable.pop(name, None)
        if (pod := self.pods.pop(name, None)) and pod.started:
            self._count(pod.demand, -1, pod.stopping)

    def _count(self, demand: PodDemand, change: int, stopping: bool = False) -> None:
        self.started[demand] += change
        self.stopping += change if stopping else 0
        if not self.started[demand]:
            del self.started[demand]


class PodAccount(dict[str, WorkloadPods]):
    """By the key of the Workload, which may itself be gone."""

    def open(self, workload: str) -> WorkloadPods:
        if workload not in self:
            self[workload] = WorkloadPods()
        return self[workload]

    def has_started(self, workload: str) -> bool:
        return workload in self and bool(self[workload].started)
