"""What the simulated controllers of all kinds of job have in common.

They read job specs by themselves, not through kuota's adapters, so that they can catch the adapters' mistakes.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Mapping

from kuota.api.documents import Json, clone, dig, reach, to_json
from kuota.api.meta import Metadata, OwnerReference, Packed, Resource
from kuota.api.resources import JOBS
from kuota.api.times import render_time
from kuota.kube.informer import Informer
from kuota.sandbox.nodes import RUN_FOR

SIMULATED = "kuota.dev/simulated"
_SCRIPT_PREFIX = "kuota.dev/sandbox-"


class Children:
    """The objects that one job controls."""

    def __init__(
        self,
        kind: Resource,
        job: Metadata,
        informers: Mapping[Resource, Informer[Packed]],
        cached: Mapping[Resource, list[Packed]],
    ) -> None:
        self.owner = to_json(OwnerReference(kind.api_version, kind.kind, job.name, job.uid, True, True))
        self._namespace, self._informers = job.namespace, informers
        self._cached = {(resource, child.metadata.name): child for resource, some in cached.items() for child in some}

    def get(self, resource: Resource, name: str) -> Json | None:
        child = self._cached.get((resource, name))
        return child.unpack() if child else None

    def of(self, resource: Resource) -> dict[str, Json]:
        return {name: child.unpack() for (kind, name), child in self._cached.items() if kind == resource}

    async def ensure(self, resource: Resource, name: str, body: Json) -> None:
        """Create it unless it exists. One that exists is left as it is, whatever `body` says."""
        if (resource, name) not in self._cached:
            child = resource.new(name) | clone(body)
            reach(child, "metadata").update(name=name, ownerReferences=[self.owner])
            reach(child, "metadata.labels")[SIMULATED] = "true"
            self._cached[resource, name] = await self._informers[resource].create(self._namespace, child)

    async def patch(self, resource: Resource, name: str, patch: Json, subresource: str = "") -> None:
        meta = self._cached[resource, name].metadata
        self._cached[resource, name] = await self._informers[resource].patch(meta, patch, subresource)

    async def delete(self, resource: Resource, *names: str) -> None:
        for name in names:
            if (child := self._cached.get((resource, name))) and not child.metadata.deletion_timestamp:
                await self._informers[resource].delete(child.metadata)


class Controller(ABC):
    resource: Resource

    @abstractmethod
    async def reconcile(self, job: Json, children: Children) -> float | None:
        """Bring the children into line, and edit the job's status or spec. Returns seconds until the next run."""


def pod_template(job: Json, template: Json, restart_policy: str) -> Json:
    """With the job's own `kuota.dev/sandbox-*` annotations. A pod that always restarts is a server, and never ends."""
    pod = clone(template)
    annotations = reach(pod, "metadata")["annotations"] = script_of(job) | dig(pod, "metadata.annotations", {})
    if restart_policy == "Always":
        annotations.pop(RUN_FOR, None)
    reach(pod, "spec")["restartPolicy"] = restart_policy
    return pod


def script_of(job: Json) -> Json:
    return {key: value for key, value in dig(job, "metadata.annotations", {}).items() if key.startswith(_SCRIPT_PREFIX)}


def add_env(container: Json, variables: Mapping[str, object]) -> None:
    """At the end, where they outrank the user's own of the same name."""
    container["env"] = [*dig(container, "env", []), *({"name": k, "value": str(v)} for k, v in variables.items())]


def phase(pod: Json) -> str:
    return str(dig(pod, "status.phase"))


def is_true(obj: Json | None, *condition_types: str) -> bool:
    """Whether any of these conditions is."""
    return any(c["type"] in condition_types and c["status"] == "True" for c in dig(obj, "status.conditions", []))


def set_condition(job: Json, kind: str, value: bool, reason: str = "Simulated") -> None:
    conditions = job["status"]["conditions"] = dig(job, "status.conditions", [])
    wanted = {"type": kind, "status": str(value), "reason": reason, "message": "Set by the simulated operator"}
    if not any(wanted.items() <= condition.items() for condition in conditions):
        others = [condition for condition in conditions if condition["type"] != kind]
        conditions[:] = [*others, wanted | {"lastTransitionTime": render_time(time.time())}]


async def resume_job(children: Children, name: str, template_patch: Json) -> None:
    """The API server lets a Job's scheduling directives change only while it has no start time."""
    if dig(children.get(JOBS, name), "status.startTime"):
        await children.patch(JOBS, name, {"status": {"startTime": None}}, "status")
    await children.patch(JOBS, name, {"spec": {"suspend": False, "template": template_patch}})


def labels_and_annotations(template: Json) -> Json:
    return {key: dig(template, f"metadata.{key}", {}) for key in ("labels", "annotations")}
