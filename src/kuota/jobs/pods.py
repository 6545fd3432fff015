"""Plain Pods. A pod waits behind a scheduling gate, and is stopped by deleting it."""

import hashlib
from collections.abc import Iterator
from typing import Self

from msgspec import json

from kuota.api import names
from kuota.api.documents import Json, clone, dig, put, reach
from kuota.api.errors import InvalidError
from kuota.api.meta import Metadata, Resource
from kuota.api.resources import PODS
from kuota.api.times import parse_time, render_time
from kuota.api.topology_request import UNRANKED, RankLabels, read_request, request_problems
from kuota.api.workload import MAIN, PodSet, Workload
from kuota.jobs import templates
from kuota.jobs.base import Job, Progress
from kuota.jobs.dispatchable import DispatchableJob
from kuota.jobs.job_object import Outcome, true_condition
from kuota.jobs.templates import Placement

_GATE = {"name": names.ADMISSION_GATE}
_ROLE_FIELDS = (
    "nodeSelector",
    "affinity",
    "tolerations",
    "runtimeClassName",
    "priority",
    "overhead",
    "topologySpreadConstraints",
    "resourceClaims",
)
MAX_GROUP_SIZE = 5000  # Its Workload names each pod as an owner, and etcd takes 1.5 MiB.


def gated(pod: Json) -> bool:
    return _GATE in dig(pod, "spec.schedulingGates", ())


def phase(pod: Json) -> str:
    return str(dig(pod, "status.phase", "Pending"))


def live(pod: Json) -> bool:
    return phase(pod) not in ("Succeeded", "Failed") and not dig(pod, "metadata.deletionTimestamp")


def role_of(pod: Json) -> str:
    return dig(pod, "metadata.annotations", {}).get(names.ROLE_HASH) or _role_hash(pod["spec"])


def _role_hash(spec: Json) -> str:
    """The name that Kueue gives the pod set, which is a digest of these fields as the API server spells them."""
    shape = {key: spec.get(key) for key in _ROLE_FIELDS}
    for key in ("containers", "initContainers"):
        containers = dig(spec, key, [])
        shape[key] = [
            {"ports": c.get("ports"), "resources": {"requests": dig(c, "resources.requests")}} for c in containers
        ] or None
    if "resources" in spec:
        shape["resources"] = dig(spec, "resources.requests")
    return hashlib.sha256(json.encode({"spec": dict(sorted(shape.items()))})).hexdigest()[:8]


def as_pod_set(name: str, count: int, pod: Json) -> PodSet:
    template = {"spec": {**pod["spec"]}}
    for gate in (names.ADMISSION_GATE, names.TOPOLOGY_GATE):
        templates.remove_gate(template, gate)
    pods = templates.pod_set(name, count, template)
    pods.topology_request = read_request(dig(pod, "metadata.annotations", {}), RankLabels(names.POD_INDEX))
    return pods


class GatedPods(Job):
    """What the kinds that are nothing but their pods have in common."""

    gates_pods = labelled_only = True

    def __init__(self, meta: Metadata, obj: Json) -> None:
        super().__init__(meta, obj)
        self.pods: list[Json] = []  # oldest first

    @classmethod
    def job_name_of(cls, pod: Metadata) -> str | None:
        """The name of the job of this kind that a gated Pod is a member of, if there is one."""
        return None

    def documents(self) -> list[tuple[Resource, Json]]:
        pods = [(PODS, pod) for pod in self.pods if pod is not self.obj]
        return pods if self.is_group else [*pods, *super().documents()]

    @property
    def changes_with_time(self) -> bool:
        return any("deletionTimestamp" in pod["metadata"] for pod in self.pods)  # See `occupies`.

    @property
    def running(self) -> bool:
        return any(live(pod) and not gated(pod) for pod in self.pods)

    @property
    def startable(self) -> bool:
        return bool(self.next_to_start())

    def next_to_start(self) -> list[tuple[Json, str]]:
        """The gated pods that the Workload has room for, each with its pod set."""
        return [(pod, MAIN) for pod in self.pods if live(pod) and gated(pod)]

    def start(self, placements: list[Placement]) -> None:
        by_name = {placement.name: placement for placement in placements}
        for pod, role in self.next_to_start():
            templates.place(pod, by_name[role]._replace(gates=()))  # A Pod gets its gates only as it is created.
            templates.remove_gate(pod, names.ADMISSION_GATE)
            if names.TOPOLOGY_GATE not in by_name[role].gates:
                templates.remove_gate(pod, names.TOPOLOGY_GATE)

    def stop(self) -> None:
        for pod in self.pods:
            if live(pod) and not gated(pod):
                if not true_condition(pod, "TerminationTarget"):
                    notice = {"type": "TerminationTarget", "status": "True", "reason": "WorkloadEvicted"}
                    notice["lastTransitionTime"] = render_time(self.now)
                    reach(pod, "status").setdefault("conditions", []).append(notice)
                self.doomed.append(pod)

    def occupies(self, pod: Json) -> bool:
        """Whether it may be using a node. Past its grace period, a deleted pod counts as gone."""
        deadline = dig(pod, "metadata.deletionTimestamp")
        ended = phase(pod) in ("Succeeded", "Failed")
        return not (ended or gated(pod) or (deadline and parse_time(deadline) <= self.now))

    @staticmethod
    def let_go(pod: Json) -> None:
        finalizers = dig(pod, "metadata.finalizers", [])
        put(pod, "metadata.finalizers", [name for name in finalizers if name != names.MANAGED] or None)


class PlainPods(GatedPods, DispatchableJob):
    """A Pod or a group of them, with no parent that would have to go to a worker cluster too."""

    resource = PODS
    framework = "pod"
    _on_worker = False

    def attach(self, workload: Workload) -> None:
        super().attach(workload)
        self._on_worker = workload.status.cluster_name is not None

    @property
    def dispatched(self) -> bool:
        return self._on_worker

    @property
    def startable(self) -> bool:
        return not self.dispatched and super().startable  # Here, a dispatched pod keeps its gate.

    def copies_for_worker(self) -> list[Json]:
        return [clone(pod) for pod, _ in self.next_to_start()]

    def mirror(self, statuses: dict[str, Json]) -> None:
        for pod in self.pods:
            if live(pod) and (status := statuses.get(pod["metadata"]["name"], {})).get("phase", "Pending") != "Pending":
                pod["status"] = status

    def forget_worker(self) -> None:
        for pod in filter(live, self.pods):
            pod["status"] = {"phase": "Pending", "qosClass": dig(pod, "status.qosClass")}


class Pod(PlainPods):
    def __init__(self, meta: Metadata, obj: Json) -> None:
        super().__init__(meta, obj)
        self.pods = [obj]

    def pod_sets(self) -> list[PodSet]:
        if self._shrunk():
            return list(self.recorded)
        pods = as_pod_set(MAIN, 1, self.obj)
        if self._is_member:  # Its slices and its group are not of this one pod.
            pods.topology_request = None
        return [pods]

    @property
    def _is_member(self) -> bool:
        return (
            bool(self.meta.tag(names.POD_GROUP)) or self.meta.annotations.get(names.SUSPENDING_PARENT) == "statefulset"
        )

    def _shrunk(self) -> list[PodSet]:
        """Its present size, if it has been made smaller since it started."""
        if not self.recorded or gated(self.obj):
            return []
        now, admitted = as_pod_set(MAIN, 1, self.obj), self.recorded[0]
        return [now] if not templates.same_size(now, admitted) and templates.fits_in(now, admitted) else []

    def progress(self) -> Progress:
        pod = self.obj
        # Here a dispatched pod keeps its gate, and looks idle while its copy runs.
        elsewhere = self.dispatched and phase(pod) not in ("Succeeded", "Failed")
        ended = not (live(pod) or self.occupies(pod) or elsewhere)
        return Progress(
            Outcome(phase(pod) == "Succeeded", dig(pod, "status.message", "")) if ended else None,
            active=self.occupies(pod),
            ready=true_condition(pod, "Ready") is not None,
            shrunk_to=self._shrunk(),
        )

    @property
    def exempt(self) -> bool:
        """One that a StatefulSet has left running is still charged in the name of that one's Workload."""
        started_for = self.meta.annotations.get(names.WORKLOAD, self.workload_name)
        left = names.SUSPENDING_PARENT in self.meta.annotations and self.meta.controller is None
        return left and started_for != self.workload_name and bool(dig(self.obj, "spec.nodeName"))

    def hold(self) -> None:
        pod = self.obj
        templates.add_gate(pod, names.ADMISSION_GATE)
        if not self.meta.creation_timestamp:
            templates.add_gate(pod, names.TOPOLOGY_GATE)
        if index := self.meta.labels.get(self.meta.annotations.get(names.POD_INDEX_FROM, "")):
            reach(pod, "metadata.labels")[names.POD_INDEX] = index
        reach(pod, "metadata.labels")[names.MANAGED] = "true"
        if self.meta.tag(names.POD_GROUP):
            reach(pod, "metadata.annotations")[names.ROLE_HASH] = role_of(pod)
        # The finalizer keeps a pod until its end has been recorded. A parent replaces its pods instead,
        # but a group that is to finish must be able to count those that have succeeded.
        finalizers, annotations = dig(pod, "metadata.finalizers", []), self.meta.annotations
        counted = self.meta.tag(names.POD_GROUP) and annotations.get(names.POD_GROUP_SERVING) != "true"
        if (counted or names.SUSPENDING_PARENT not in annotations) and names.MANAGED not in finalizers:
            put(pod, "metadata.finalizers", [*finalizers, names.MANAGED])

    def tidy(self, ended: bool) -> None:
        if ended:
            self.let_go(self.obj)

    def guard(self, before: Self) -> None:
        if gated(before.obj) and not gated(self.obj):
            raise InvalidError(f"spec.schedulingGates: {names.ADMISSION_GATE} is removed when the Pod is admitted")
        for key in (
            names.MANAGED,
            names.POD_GROUP,
            names.POD_GROUP_SIZE,
            names.ROLE_HASH,
            names.SUSPENDING_PARENT,
        ):
            if self.meta.tag(key) != before.meta.tag(key):
                raise InvalidError(f"{key}: cannot be changed on a queued Pod")

    def problems(self) -> Iterator[str]:
        group, size = self.meta.tag(names.POD_GROUP), self.meta.annotations.get(names.POD_GROUP_SIZE, "")
        if group and not names.is_subdomain(group):
            yield f"{names.POD_GROUP}: {group!r} cannot be the name of a Workload"
        if group and not (size.isdecimal() and len(size) < 9 and 0 < int(size) <= MAX_GROUP_SIZE):
            yield f"metadata.annotations[{names.POD_GROUP_SIZE}]: must be a number from 1 to {MAX_GROUP_SIZE}"
        if size and not group:
            yield f"metadata.annotations[{names.POD_GROUP_SIZE}]: needs {names.POD_GROUP}"
        if self._is_member and (request := read_request(self.meta.annotations, UNRANKED)):
            yield from (f"metadata.annotations: {problem}" for problem in request_problems(request, count=0))
        if dig(self.obj, "spec.nodeName") and not self.meta.creation_timestamp:
            yield "spec.nodeName: a Pod that is bound already cannot wait in a queue"
