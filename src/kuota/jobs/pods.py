"""Plain Pods and groups of them. A pod waits behind a scheduling gate, and is stopped by deleting it."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from typing import Self

from msgspec import json

from kuota.api import names
from kuota.api.documents import Json, clone, dig, put, reach
from kuota.api.errors import InvalidError
from kuota.api.meta import Metadata, OwnerReference
from kuota.api.resources import PODS
from kuota.api.times import parse_time, render_time
from kuota.api.workload import MAIN, PodSet, Workload
from kuota.jobs import templates
from kuota.jobs.base import Job, Outcome, Progress, UnqueueableError, true_condition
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
MAX_GROUP_SIZE = 100_000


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
    spec = {**pod["spec"]}
    put(spec, "schedulingGates", [gate for gate in dig(spec, "schedulingGates", []) if gate != _GATE] or None)
    return templates.pod_set(name, count, {"spec": spec})


class GatedPods(Job):
    """What the kinds that are nothing but their pods have in common."""

    gates_pods = labelled_only = True
    _on_worker = False

    def attach(self, workload: Workload) -> None:
        super().attach(workload)
        self._on_worker = workload.status.cluster_name is not None

    @property
    def dispatched(self) -> bool:
        return self._on_worker

    def why_not_dispatchable(self) -> str | None:
        return None if self.resource == PODS else super().why_not_dispatchable()

    def copies_for_worker(self) -> list[Json]:
        return [clone(pod) for pod, _ in self.next_to_start()]

    def mirror(self, statuses: dict[str, Json]) -> None:
        for pod in self.pods:
            if live(pod) and (status := statuses.get(pod["metadata"]["name"], {})).get("phase", "Pending") != "Pending":
                pod["status"] = status

    def forget_worker(self) -> None:
        for pod in filter(live, self.pods):
            pod["status"] = {"phase": "Pending", "qosClass": dig(pod, "status.qosClass")}

    @property
    def running(self) -> bool:
        return any(live(pod) and not gated(pod) for pod in self.pods)

    @property
    def startable(self) -> bool:
        return not self.dispatched and bool(self.next_to_start())  # Here, a dispatched pod keeps its gate.

    def next_to_start(self) -> list[tuple[Json, str]]:
        """The gated pods that the Workload has room for, each with its pod set."""
        return [(pod, MAIN) for pod in self.pods if live(pod) and gated(pod)]

    def start(self, placements: list[Placement]) -> None:
        by_name = {placement.name: placement for placement in placements}
        for pod, role in self.next_to_start():
            templates.place(pod, by_name[role])
            put(
                pod,
                "spec.schedulingGates",
                [gate for gate in pod["spec"]["schedulingGates"] if gate != _GATE] or None,
            )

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


class Pod(GatedPods):
    resource = PODS
    framework = "pod"

    def __init__(self, meta: Metadata, obj: Json) -> None:
        super().__init__(meta, obj)
        self.pods = [obj]

    def pod_sets(self) -> list[PodSet]:
        return [as_pod_set(MAIN, 1, self.obj)]

    def progress(self) -> Progress:
        pod = self.obj
        ended = not (live(pod) or self.occupies(pod))
        return Progress(
            Outcome(phase(pod) == "Succeeded", dig(pod, "status.message", "")) if ended else None,
            active=self.occupies(pod),
            ready=true_condition(pod, "Ready") is not None,
        )

    def hold(self) -> None:
        pod = self.obj
        if not gated(pod):
            put(pod, "spec.schedulingGates", [*dig(pod, "spec.schedulingGates", []), _GATE])
        reach(pod, "metadata.labels")[names.MANAGED] = "true"
        if self.meta.tag(names.POD_GROUP):
            reach(pod, "metadata.annotations")[names.ROLE_HASH] = role_of(pod)
        # The finalizer keeps a pod until its end has been recorded. A parent replaces its pods instead.
        finalizers = dig(pod, "metadata.finalizers", [])
        if names.SUSPENDING_PARENT not in self.meta.annotations and names.MANAGED not in finalizers:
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
        if dig(self.obj, "spec.nodeName") and not self.meta.creation_timestamp:
            yield "spec.nodeName: a Pod that is bound already cannot wait in a queue"


class PodGroup(GatedPods):
    """Pods that share a group's name. Its `meta` is that of its oldest pod, under the group's name."""

    resource = PODS
    framework = "pod"

    @property
    def workload_name(self) -> str:
        return self.meta.name

    def owners(self) -> list[OwnerReference]:
        return [OwnerReference("v1", "Pod", pod["metadata"]["name"], pod["metadata"]["uid"]) for pod in self.pods]

    def pod_sets(self) -> list[PodSet]:
        if self.recorded:
            return list(self.recorded)
        for key, field in ((names.QUEUE, "labels"), (names.POD_GROUP_SIZE, "annotations")):
            if len({dig(pod, f"metadata.{field}", {}).get(key) for pod in self.pods}) > 1:
                raise UnqueueableError(f"The Pods of group {self.meta.name} disagree on {key}")
        members = self._counted()[: self._size]
        if members and self.meta.annotations.get(names.POD_GROUP_FAST) == "true":
            return [as_pod_set(role_of(members[0]), self._size, members[0])]
        if len(members) < self._size:
            raise UnqueueableError(f"Group {self.meta.name} waits for all {self._size} of its Pods to exist")
        counts, first = Counter(map(role_of, members)), {role_of(pod): pod for pod in reversed(members)}
        return [as_pod_set(role, counts[role], first[role]) for role in sorted(counts)]

    def progress(self) -> Progress:
        done = Counter(role_of(pod) for pod in self.pods if phase(pod) == "Succeeded" and not self._serving)
        active = any(map(self.occupies, self.pods))
        abandoned = not (active or self._serving or any(map(live, self.pods))) and any(
            dig(pod, "metadata.annotations", {}).get(names.RETRIABLE_IN_GROUP) == "false" for pod in self.pods
        )
        ready = sum(live(pod) and true_condition(pod, "Ready") is not None for pod in self.pods)
        ended = done.total() >= self._size or abandoned
        return Progress(
            Outcome(True, f"{done.total()} of {self._size} Pods succeeded") if ended else None,
            active,
            ready + done.total() >= self._size,
            {pods.name: max(0, pods.count - done[pods.name]) for pods in self.recorded if done[pods.name]},
        )

    def next_to_start(self) -> list[tuple[Json, str]]:
        # A pod that is still terminating keeps its place, so its replacement waits.
        taken = Counter(role_of(pod) for pod in self.pods if self.occupies(pod) and not live(pod))
        return [(pod, role_of(pod)) for pod in self._seated(taken) if live(pod) and gated(pod)]

    def tidy(self, ended: bool) -> None:
        seated = self._seated(Counter())
        filled = Counter(map(role_of, seated))
        full = {pods.name for pods in self.recorded if filled[pods.name] >= pods.count}
        seats = {id(pod) for pod in seated}
        for pod in self.pods:
            surplus = id(pod) not in seats and role_of(pod) in full
            unrecorded = not self.recorded and dig(pod, "metadata.deletionTimestamp")
            if surplus and live(pod) and gated(pod):
                self.doomed.append(pod)
            if ended or (not live(pod) and (surplus or unrecorded or self._serving)):
                self.let_go(pod)

    def _counted(self) -> list[Json]:
        return [pod for pod in self.pods if live(pod) or (phase(pod) == "Succeeded" and not self._serving)]

    def _seated(self, taken: Counter[str]) -> list[Json]:
        """The pods that the Workload pays for: those that have started first, then the oldest."""
        recorded = {pods.name: pods for pods in self.recorded}
        seated = []
        for pod in sorted(self._counted(), key=gated):
            pods = recorded.get(role_of(pod))
            # The role is the user's word, so a pod must also be of the size that was charged.
            if pods and taken[pods.name] < pods.count and templates.same_size(pods, as_pod_set("", 1, pod)):
                taken[pods.name] += 1
                seated.append(pod)
        return seated

    @property
    def _size(self) -> int:
        size = self.meta.annotations.get(names.POD_GROUP_SIZE, "")
        return int(size) if size.isdecimal() else 1

    @property
    def _serving(self) -> bool:
        return self.meta.annotations.get(names.POD_GROUP_SERVING) == "true"
