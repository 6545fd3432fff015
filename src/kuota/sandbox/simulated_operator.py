"""One simulated operator that stands in for Kubeflow's, JobSet's and Ray's: it makes and ends their pods."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator

from kuota.api.checks import MULTIKUEUE_CONTROLLER
from kuota.api.documents import Json, clone, dig, merge_patch, reach
from kuota.api.meta import OwnerReference, Packed, Resource
from kuota.api.resources import CRDS
from kuota.api.times import render_time
from kuota.kube.client import Client
from kuota.kube.informer import Informer
from kuota.kube.workqueue import Lane, WorkQueue
from kuota.sandbox.nodes import RUN_FOR
from kuota.sandbox.simulated_kinds import KINDS, RUNTIME_KINDS, Kind, PodRole

SIMULATED = "kuota.dev/simulated"
_ROLE = "kuota.dev/simulated-role"


def stand_in_crd(resource: Resource) -> Json:
    """A CRD with the real one's names, which accepts any spec."""
    schema = {
        "type": "object",
        "description": "A stand-in for kuota's sandbox, whose operator is simulated.",
        "x-kubernetes-preserve-unknown-fields": True,
    }
    version = {
        "name": resource.version,
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": schema},
    }
    crd = CRDS.new(
        f"{resource.plural}.{resource.group}",
        spec={
            "group": resource.group,
            "scope": "Namespaced" if resource.namespaced else "Cluster",
            "names": {"kind": resource.kind, "plural": resource.plural},
            "versions": [version | {"subresources": {"status": {}}}],
        },
    )
    crd["metadata"]["labels"] = {SIMULATED: "true"}
    return crd


def job_crds() -> list[Json]:
    return [stand_in_crd(resource) for resource in (*(kind.resource for kind in KINDS), *RUNTIME_KINDS)]


class Operator:
    def __init__(self, client: Client, pods: Informer[Packed], work: WorkQueue) -> None:
        self._client, self._pods, self._work = client, pods, work
        self.informers = {kind: Informer(client, kind.resource, Packed) for kind in KINDS}
        self._pods_of: dict[str, set[str]] = defaultdict(set)  # by the owner's UID
        for kind in KINDS:
            self._follow(kind)
        pods.listeners.append(self._on_pod)

    async def reconcile(self, target: tuple[Kind, str]) -> float | None:
        kind, key = target
        packed = await self.informers[kind].current(key)
        if packed is None or packed.metadata.deletion_timestamp:
            return None
        job = packed.unpack()
        if MULTIKUEUE_CONTROLLER in (dig(job, "spec.managedBy"), dig(job, "spec.runPolicy.managedBy")):
            return None
        pods = {key: self._pods.items[key] for key in self._pods_of.get(packed.metadata.uid, ())}
        ended, suspended = kind.ended(job["status"]), kind.suspended(job["spec"])
        roles = kind.roles(job["spec"], await self._runtime(packed, job["spec"]))
        phases: dict[str, Counter[str]] = defaultdict(Counter)
        for pod in pods.values():
            phase = dig(pod.unpack(), "status.phase")
            # As in the real operators, a pod that is terminating shows in no count.
            if not pod.metadata.deletion_timestamp:
                phases[pod.metadata.labels[_ROLE]][phase] += 1
                if suspended or (ended and phase in ("Pending", "Running")):
                    await self._pods.delete(pod.metadata)
        if ended:
            return None
        if not roles:
            return 2  # Its runtime may yet appear.
        for pod_body in () if suspended else _pods_for(kind, packed, roles):
            if f"{packed.metadata.namespace}/{pod_body['metadata']['name']}" not in pods:
                await self._pods.create(packed.metadata.namespace, pod_body)
        await self._report(kind, packed, job["status"], kind.status(_state(suspended, roles, phases), roles, phases))
        return None

    async def _report(self, kind: Kind, job: Packed, old: Json, new: Json) -> None:
        for condition in new.get("conditions") or ():
            same = (c for c in dig(old, "conditions", []) if c["type"] == condition["type"])
            condition["lastTransitionTime"] = next((c["lastTransitionTime"] for c in same), render_time(time.time()))
        if patch := merge_patch({key: old[key] for key in new if key in old}, new):
            await self.informers[kind].patch(job.metadata, {"status": patch}, "status")

    async def _runtime(self, job: Packed, spec: Json) -> Json:
        if (ref := spec.get("runtimeRef")) is None:
            return {}
        resource = RUNTIME_KINDS[ref.get("kind") != RUNTIME_KINDS[0].kind]
        runtime: Json = dig(await self._client.get_json(resource, job.metadata.namespace, ref["name"]), "spec", {})
        return runtime

    def _follow(self, kind: Kind) -> None:
        def on_job(_: Packed | None, job: Packed | None) -> None:
            if job:
                self._work.add(self.reconcile, (kind, job.metadata.key), Lane.QUOTA)

        self.informers[kind].listeners.append(on_job)

    def _on_pod(self, old: Packed | None, new: Packed | None) -> None:
        for pod in filter(None, (old, new)):
            owner = pod.metadata.controller
            for kind in KINDS if owner and _ROLE in pod.metadata.labels else ():
                if owner and kind.resource.kind == owner.kind:
                    (self._pods_of[owner.uid].add if pod is new else self._pods_of[owner.uid].discard)(pod.metadata.key)
                    self._work.add(self.reconcile, (kind, f"{pod.metadata.namespace}/{owner.name}"), Lane.QUOTA)


def _pods_for(kind: Kind, job: Packed, roles: list[PodRole]) -> Iterator[Json]:
    meta = job.metadata
    owner = OwnerReference(kind.resource.api_version, kind.resource.kind, meta.name, meta.uid, True, True)
    for role in roles:
        for index in range(role.pods):
            pod = clone(role.template)
            reach(pod, "metadata").update(name=f"{meta.name}-{role.name.lower()}-{index}", ownerReferences=[owner])
            reach(pod, "metadata.labels").update({SIMULATED: "true", _ROLE: role.name})
            scripted = {key: value for key, value in meta.annotations.items() if key.startswith("kuota.dev/sandbox-")}
            annotations = pod["metadata"]["annotations"] = scripted | dig(pod, "metadata.annotations", {})
            if not role.decisive:
                annotations.pop(RUN_FOR, None)
            pod["spec"]["restartPolicy"] = "Never" if role.decisive else "Always"
            yield pod


def _state(suspended: bool, roles: list[PodRole], phases: dict[str, Counter[str]]) -> str:
    if suspended:
        return "Suspending" if any(counts.total() for counts in phases.values()) else "Suspended"
    decisive = [role for role in roles if role.decisive]
    if any(phases[role.name]["Failed"] for role in decisive):
        return "Failed"
    if decisive and all(phases[role.name]["Succeeded"] >= role.pods for role in decisive):
        return "Succeeded"
    started = all(phases[role.name]["Running"] + phases[role.name]["Succeeded"] >= role.pods for role in roles)
    return "Running" if started else "Starting"
