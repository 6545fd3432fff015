"""What every adapter is given, and defaults that few kinds change. The author of a kind can start at `base`."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from kuota.api import names
from kuota.api.documents import Json, dig
from kuota.api.meta import Metadata, OwnerReference, Resource
from kuota.api.workload import PodSet, Workload


class Outcome(NamedTuple):
    succeeded: bool
    message: str = ""


class Reference(NamedTuple):
    resource: Resource
    name: str


class JobObject:
    resource: ClassVar[Resource]
    # Whether, with no integrations configured, only objects with a queue label are touched.
    labelled_only: ClassVar[bool] = False
    # Whether its pods are gated one by one, rather than held back by an operator.
    gates_pods: ClassVar[bool] = False
    # Whether it is nothing but a group of Pods, which own its Workload together.
    is_group: ClassVar[bool] = False
    # Whether it has a Workload. If not, each of its pods has one.
    has_workload: ClassVar[bool] = True

    def __init__(self, meta: Metadata, obj: Json) -> None:
        self.meta = meta
        self.obj = obj
        self.now = 0.0
        self.spec_fields: frozenset[str] = frozenset()  # what the cluster's CRD offers under `spec`
        self.mutable_job_resources = False  # whether the cluster lets those of a suspended batch Job change
        self.related: dict[Reference, Json] = {}  # those of `references` that exist
        self.recorded: Sequence[PodSet] = ()  # the pod sets of its Workload
        self.companions: dict[Reference, Json] = {}  # objects to create before a new job is stored
        self.doomed: list[Json] = []  # pods and related objects to delete

    def condition(self, kind: str) -> Json | None:
        """That condition, if it is true."""
        return true_condition(self.obj, kind)

    def outcome(self, success: str, failure: str = "Failed") -> Outcome | None:
        """The outcome, for a kind that reports it in two conditions."""
        for kind in (success, failure):
            if condition := self.condition(kind):
                return Outcome(kind == success, condition.get("message") or "")
        return None

    def references(self) -> list[Reference]:
        """Other objects in its namespace or the cluster that it needs to have read."""
        return []

    def owned(self, reference: Reference) -> Json | None:
        """One of `related`, if the job owns it."""
        obj = self.related.get(reference)
        return obj if any(o["uid"] == self.meta.uid for o in dig(obj, "metadata.ownerReferences", [])) else None

    def documents(self) -> list[tuple[Resource, Json]]:
        """All that the adapter may edit, in the order in which edits are written."""
        related = [(reference.resource, obj) for reference, obj in self.related.items()]
        return [*related, (self.resource, self.obj)]

    def tidy(self, ended: bool) -> None:
        """Let go of what it no longer needs, such as finalizers."""

    @property
    def exempt(self) -> bool:
        """Whether it runs no pods of its own, and so is left alone."""
        return False

    @property
    def settling(self) -> bool:
        """Whether the API server may refuse an edit now that it would take a moment later."""
        return False

    @property
    def changes_with_time(self) -> bool:
        """Whether its progress is about to change with no object changing."""
        return False

    @property
    def workload_name(self) -> str:
        return names.workload_name(self.resource.kind, self.resource.group, self.meta.name, self.meta.uid)

    def owners(self) -> list[OwnerReference]:
        """The owners of its Workload."""
        return [
            OwnerReference(self.resource.api_version, self.resource.kind, self.meta.name, self.meta.uid, True, True)
        ]

    def attach(self, workload: Workload) -> None:
        """Tell the adapter of the job's Workload."""
        self.recorded = workload.spec.pod_sets

    def priority_class(self, pod_sets: list[PodSet]) -> str:
        named = (dig(pod_set.unpack(), "spec.priorityClassName") for pod_set in pod_sets)
        return next(filter(None, named), "")


def true_condition(obj: Json, kind: str) -> Json | None:
    conditions: list[Json] = dig(obj, "status.conditions", [])
    return next((c for c in conditions if c.get("type") == kind and c.get("status") == "True"), None)
