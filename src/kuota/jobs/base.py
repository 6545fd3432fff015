"""What the reconciler asks of a job.

An adapter wraps one job as plain JSON and edits it in place; the controller writes the difference.
A change that takes several writes does one step for each call, and is called until it changes nothing.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import ClassVar, NamedTuple, Self

from msgspec.structs import replace

from kuota.api import names
from kuota.api.checks import MULTIKUEUE_CONTROLLER
from kuota.api.documents import Json, clone, dig, put
from kuota.api.errors import KuotaError
from kuota.api.meta import Metadata, OwnerReference, Resource
from kuota.api.timing import DEADLINE
from kuota.api.workload import PodSet, Workload
from kuota.jobs import templates
from kuota.jobs.templates import Placement

PLACEMENT_KEYS = frozenset({names.POD_OF, names.POD_SET, names.LOCAL_QUEUE, names.CLUSTER_QUEUE, names.WORKLOAD})


class UnqueueableError(KuotaError):
    """The job cannot be queued yet. It stays stopped, and is told why."""


class Outcome(NamedTuple):
    succeeded: bool
    message: str = ""


class Progress(NamedTuple):
    outcome: Outcome | None = None
    active: bool = False  # whether any of its pods still exist
    ready: bool = False  # whether all of them are ready or have succeeded
    remaining: Mapping[str, int] = MappingProxyType({})  # pods still needed, for pod sets that need fewer


class Reference(NamedTuple):
    resource: Resource
    name: str


class Job(ABC):
    resource: ClassVar[Resource]
    framework: ClassVar[str]  # its name in integrations.frameworks
    # The field that keeps the local operator off a job that runs on a worker cluster, and its usual value.
    managed_by_path: ClassVar[str | None] = None
    local_manager: ClassVar[str] = ""
    expiry_paths: ClassVar[tuple[str, ...]] = ("spec.ttlSecondsAfterFinished", "spec.runPolicy.ttlSecondsAfterFinished")
    # Whether, with no integrations configured, only objects with a queue label are touched.
    labelled_only: ClassVar[bool] = False
    # Whether its pods are gated one by one, rather than held back by an operator.
    gates_pods: ClassVar[bool] = False

    def __init__(self, meta: Metadata, obj: Json) -> None:
        self.meta = meta
        self.obj = obj
        self.now = 0.0
        self.spec_fields: frozenset[str] = frozenset()  # what the cluster's CRD offers under `spec`
        self.mutable_job_resources = False  # whether the cluster lets those of a suspended batch Job change
        self.related: dict[Reference, Json] = {}  # those of `references` that exist
        self.pods: list[Json] = []  # with `gates_pods`, oldest first
        self.recorded: Sequence[PodSet] = ()  # the pod sets of its Workload
        self.companions: dict[Reference, Json] = {}  # objects to create before a new job is stored
        self.doomed: list[Json] = []  # pods and related objects to delete

    @abstractmethod
    def pod_sets(self) -> list[PodSet]:
        """All the pods that will run. May raise UnqueueableError."""

    @abstractmethod
    def progress(self) -> Progress: ...

    @property
    @abstractmethod
    def running(self) -> bool:
        """Whether it is allowed to run pods."""

    @property
    def startable(self) -> bool:
        return not self.running

    def hold(self) -> None:
        """Keep a job that is being created from running."""
        self.stop()

    @abstractmethod
    def start(self, placements: list[Placement]) -> None: ...

    @abstractmethod
    def stop(self) -> None: ...

    def restore(self, original: Sequence[PodSet]) -> None:  # noqa: B027
        """Undo what `start` added, once the pods are gone."""

    def tidy(self, ended: bool) -> None:  # noqa: B027
        """Let go of what it no longer needs, such as finalizers."""

    def guard(self, before: Self) -> None:  # noqa: B027
        """Undo, or refuse with InvalidError, what a user's edit may not change."""

    def problems(self) -> Iterator[str]:
        """Why it can never be queued, each starting with the field."""
        yield from ()

    def references(self) -> list[Reference]:
        """Other objects in its namespace or the cluster that it needs to have read."""
        return []

    def owned(self, reference: Reference) -> Json | None:
        """One of `related`, if the job owns it."""
        obj = self.related.get(reference)
        return obj if any(o["uid"] == self.meta.uid for o in dig(obj, "metadata.ownerReferences", [])) else None

    @property
    def exempt(self) -> bool:
        """Whether it runs no pods of its own, and so is left alone."""
        return False

    @property
    def workload_name(self) -> str:
        return names.workload_name(self.resource.kind, self.resource.group, self.meta.name, self.meta.uid)

    def attach(self, workload: Workload) -> None:
        """Tell the adapter of the job's Workload."""
        self.recorded = workload.spec.pod_sets

    @property
    def dispatched(self) -> bool:
        """Whether it is meant to run on a worker cluster, not here."""
        return self.managed_by_path is not None and dig(self.obj, self.managed_by_path) == MULTIKUEUE_CONTROLLER

    def why_not_dispatchable(self) -> str | None:
        if self.managed_by_path is None:
            return f"a {self.resource.kind} cannot be dispatched"
        return (
            None if self.dispatched else f"{self.managed_by_path} is not {MULTIKUEUE_CONTROLLER}; create the job again"
        )

    def deadline_record(self) -> dict[str, str]:
        """For its Workload, since a deadline hints at the run time."""
        paths = ("spec.activeDeadlineSeconds", "spec.runPolicy.activeDeadlineSeconds")
        deadline = next(filter(None, (dig(self.obj, path) for path in paths)), None)
        return {DEADLINE: str(deadline)} if deadline else {}

    def pod_sets_on_worker(self, counts: list[int]) -> list[PodSet]:
        """For the copy of its Workload, at the admitted counts, which a worker may not change."""
        return [replace(pods, count=count, min_count=None) for pods, count in zip(self.pod_sets(), counts, strict=True)]

    def copies_for_worker(self) -> list[Json]:
        """The objects to create there, once the job has been started here."""
        copy = clone(self.obj)
        # With a time to live, it could vanish there before its last status has been copied.
        for path in (self.managed_by_path or "", *self.expiry_paths):
            put(copy, path, None)
        return [copy]

    def mirror(self, statuses: dict[str, Json]) -> None:
        """Take on the status of the copies, which come by name."""
        self.obj["status"] = statuses.get(self.meta.name) or self.obj["status"]

    def forget_worker(self) -> None:
        """The copy is gone, and so are its pods."""
        self.obj["status"] = {}

    def owners(self) -> list[OwnerReference]:
        """The owners of its Workload."""
        return [
            OwnerReference(self.resource.api_version, self.resource.kind, self.meta.name, self.meta.uid, True, True)
        ]

    def priority_class(self, pod_sets: list[PodSet]) -> str:
        named = (dig(pod_set.unpack(), "spec.priorityClassName") for pod_set in pod_sets)
        return next(filter(None, named), "")

    def condition(self, kind: str) -> Json | None:
        """That condition, if it is true."""
        return true_condition(self.obj, kind)

    def outcome(self, success: str, failure: str = "Failed") -> Outcome | None:
        """The outcome, for a kind that reports it in two conditions."""
        for kind in (success, failure):
            if condition := self.condition(kind):
                return Outcome(kind == success, condition.get("message") or "")
        return None


def true_condition(obj: Json, kind: str) -> Json | None:
    conditions: list[Json] = dig(obj, "status.conditions", [])
    return next((c for c in conditions if c.get("type") == kind and c.get("status") == "True"), None)


class Role(NamedTuple):
    """A pod set. `template` is the very object inside the job, so that edits to it reach the job."""

    name: str
    replicas: int
    template: Json


class SuspendableJob(Job):
    """A kind with a suspend field and pod templates in its spec. It needs only `roles` and `progress`."""

    suspend_path: ClassVar[str] = "spec.suspend"

    @abstractmethod
    def roles(self) -> list[Role]: ...

    def pod_sets(self) -> list[PodSet]:
        return [templates.pod_set(*role) for role in self.roles()]

    @property
    def running(self) -> bool:
        return not dig(self.obj, self.suspend_path)

    def stop(self) -> None:
        put(self.obj, self.suspend_path, True)

    def start(self, placements: list[Placement]) -> None:
        for role, placement in zip(self.roles(), placements, strict=True):
            templates.place(role.template, placement)
        put(self.obj, self.suspend_path, False)

    def copies_for_worker(self) -> list[Json]:
        (copy,) = super().copies_for_worker()
        put(copy, self.suspend_path, True)
        return [copy]

    def restore(self, original: Sequence[PodSet]) -> None:
        by_name = {pod_set.name: pod_set for pod_set in original}
        for role in self.roles():
            if role.name.lower() in by_name:
                templates.unplace(role.template, by_name[role.name.lower()].unpack())

    def guard(self, before: Self) -> None:
        if self.running != before.running:
            put(self.obj, self.suspend_path, not before.running)
        if before.running:
            self.keep_placement(before)

    def keep_placement(self, before: Self) -> None:
        placed = {role.name: role.template for role in before.roles()}
        for role in self.roles():
            templates.keep_placement(role.template, placed.get(role.name, {}), PLACEMENT_KEYS)
