"""The little that is kept of each pod of a queued job."""

from collections.abc import Mapping
from functools import lru_cache
from sys import intern
from typing import NamedTuple

from msgspec import Raw, field, json

from kuota.api import names, quantity, topology_request
from kuota.api.meta import Metadata, Model, Object, object_key
from kuota.api.pods import PodSize, pod_requests
from kuota.api.topology import HOSTNAME
from kuota.api.topology_request import whole_number
from kuota.scheduling.model.requests import RequestCalculator
from kuota.scheduling.model.shapes import Footprint, PodSetRequest

# Kueue sets this label too, so pods that it started are counted after a move.
SELECTOR = names.POD_SET
UNENDED = "status.phase!=Succeeded,status.phase!=Failed"
_NONE: dict[str, str] = {}


class PodDemand(NamedTuple):
    """What a pod takes, and on whose account. The pods of one pod set share one."""

    workload: str  # namespace/name; empty for a pod that names none
    pod_set: str
    cluster_queue: str
    local_queue: str  # namespace/name
    requests: tuple[tuple[str, int], ...]  # as quota counts them
    node_selector: frozenset[tuple[str, str]]  # without the hostname that a placed pod is pinned to
    footprint: Footprint = ()  # as its node counts it
    pinned: bool = False

    def selects(self, labels: Mapping[str, str]) -> bool:
        return all(pair in self.node_selector or (self.pinned and pair[0] == HOSTNAME) for pair in labels.items())


class PodNumbers(NamedTuple):
    """What a pod's rank is worked out from."""

    labels: dict[str, int]  # those that are numbers
    offset: int


class QueuedPod(Object, kw_only=True, gc=False):
    """Its metadata has no labels, annotations or owners."""

    demand: PodDemand
    node: str
    gates: tuple[str, ...]
    has_controller: bool
    pinned_to: str = ""  # the hostname of its place
    numbers: PodNumbers | None = None  # only while it has the topology gate
    unschedulable: str = ""  # kube-scheduler's reason, while it finds no node for the pod

    @property
    def stopping(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    @property
    def awaits_quota(self) -> bool:
        return names.QUOTA_GATE in self.gates and not self.stopping

    @property
    def awaits_place(self) -> bool:
        return names.TOPOLOGY_GATE in self.gates and self.started

    @property
    def started(self) -> bool:
        """Whether it is on a node, or could get onto one with no word from kuota's quota."""
        held = self.stopping or names.QUOTA_GATE in self.gates or names.ADMISSION_GATE in self.gates
        return bool(self.node) or not held


class _Gate(Model):
    name: str


class _Spec(PodSize):
    node_name: str = ""
    node_selector: dict[str, str] | None = None
    scheduling_gates: list[_Gate] | None = None


class _Condition(Model):
    type: str = ""
    reason: str = ""
    message: str = ""


class _Status(Model):
    conditions: list[_Condition] | None = None


class _Pod(Object):
    spec: _Spec = field(default_factory=_Spec)
    status: Raw = Raw(b"{}")  # decoded only while it waits for a node


class PodReader:
    def __init__(self, calculator: RequestCalculator) -> None:
        self._calculator = calculator
        self._decode = json.Decoder(_Pod).decode
        self._shared = lru_cache(maxsize=4096)(lambda demand: demand)  # the first that was equal

    def read(self, data: bytes) -> QueuedPod:
        pod = self._decode(data)
        meta, spec = pod.metadata, pod.spec
        workload = meta.annotations.get(names.WORKLOAD)
        selector, gates = spec.node_selector or {}, tuple(intern(gate.name) for gate in spec.scheduling_gates or ())
        placed = HOSTNAME in selector and not meta.annotations.keys().isdisjoint(topology_request.ANNOTATIONS)
        pinned_to = intern(selector.pop(HOSTNAME)) if placed else ""
        demand = PodDemand(
            object_key(meta.namespace, workload) if workload else "",
            meta.labels.get(names.POD_SET, ""),
            meta.tag(names.CLUSTER_QUEUE),
            object_key(meta.namespace, meta.tag(names.LOCAL_QUEUE)),
            self._calculator.of_pod(spec),
            frozenset(selector.items()),
            footprint_of(spec),
            placed,
        )
        return QueuedPod(
            metadata=lean_metadata(meta),
            demand=self._shared(demand),
            node=intern(spec.node_name),
            gates=gates,
            has_controller=meta.controller is not None,
            unschedulable=_why_unschedulable(pod),
            pinned_to=pinned_to,
            numbers=_numbers(meta) if names.TOPOLOGY_GATE in gates else None,
        )


def lean_metadata(meta: Metadata) -> Metadata:
    lean = Metadata(meta.name, intern(meta.namespace), meta.uid, meta.resource_version, 0, labels=_NONE)
    lean.creation_timestamp, lean.deletion_timestamp = meta.creation_timestamp, meta.deletion_timestamp
    lean.annotations = _NONE
    return lean


def footprint_of(spec: PodSize) -> Footprint:
    """Of a real pod, which has its defaults and its overhead already."""
    return _footprint(json.encode(PodSize(spec.containers, spec.init_containers, spec.resources, spec.overhead)))


@lru_cache(maxsize=4096)
def _footprint(size: bytes) -> Footprint:
    requests = sorted(pod_requests(json.decode(size, type=PodSize)).items())
    return PodSetRequest("", 1, tuple((name, quantity.to_units(name, amount)) for name, amount in requests)).footprint


def _numbers(meta: Metadata) -> PodNumbers:
    labels = {intern(key): n for key, text in meta.labels.items() if (n := whole_number(text)) is not None}
    return PodNumbers(labels, whole_number(meta.annotations.get(names.POD_INDEX_OFFSET, "")) or 0)


def _why_unschedulable(pod: _Pod) -> str:
    if pod.spec.node_name or pod.spec.scheduling_gates or pod.metadata.deletion_timestamp:
        return ""
    for condition in json.decode(pod.status, type=_Status).conditions or ():
        if (condition.type, condition.reason) == ("PodScheduled", "Unschedulable"):
            return intern(condition.message or condition.reason)
    return ""
