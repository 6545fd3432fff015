"""Runs the simulated controllers of Kubeflow's, JobSet's and Ray's kinds as one operator."""

from functools import partial

from kuota.api.checks import MULTIKUEUE_CONTROLLER
from kuota.api.documents import Json, dig, merge_patch
from kuota.api.meta import Packed, Resource, object_key
from kuota.api.resources import CRDS, JOBS, PODS
from kuota.kube.client import Client
from kuota.kube.informer import Informer
from kuota.kube.workqueue import Lane, WorkQueue
from kuota.sandbox import simulated_kubeflow
from kuota.sandbox.simulated_jobset import JobSet
from kuota.sandbox.simulated_kinds import SIMULATED, Children
from kuota.sandbox.simulated_ray import RayCluster, RayJob
from kuota.sandbox.simulated_trainer import CLUSTER_RUNTIMES, RUNTIMES, TrainJob

OPERATOR_PAUSED = "kuota.dev/sandbox-operator-paused"  # an annotation on a job
_CONTROLLERS = (*simulated_kubeflow.CONTROLLERS, JobSet(), RayCluster(), RayJob())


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
    resources = (*(controller.resource for controller in _CONTROLLERS), TrainJob.resource, RUNTIMES, CLUSTER_RUNTIMES)
    return [stand_in_crd(resource) for resource in resources]


class Operator:
    def __init__(self, client: Client, pods: Informer[Packed], work: WorkQueue) -> None:
        self._work = work
        self._controllers = {c.resource.kind: c for c in (*_CONTROLLERS, TrainJob(client))}
        self.informers = {c.resource: Informer(client, c.resource, Packed) for c in self._controllers.values()}
        self.informers[JOBS] = Informer(client, JOBS, Packed, SIMULATED)
        self._caches = self.informers | {PODS: pods}
        self._by_owner = {resource: informer.index(_owner_uids) for resource, informer in self._caches.items()}
        for resource, informer in self._caches.items():
            informer.listeners.append(partial(self._on_change, resource))

    async def reconcile(self, target: tuple[str, str]) -> float | None:
        kind, key = target
        controller = self._controllers[kind]
        informer = self.informers[controller.resource]
        packed = await informer.current(key)
        if packed is None or packed.metadata.deletion_timestamp:
            return None
        meta, job = packed.metadata, packed.unpack()
        dispatched = MULTIKUEUE_CONTROLLER in (dig(job, "spec.managedBy"), dig(job, "spec.runPolicy.managedBy"))
        if dispatched or meta.annotations.get(OPERATOR_PAUSED) == "true":
            return None
        cached = {resource: index.get(meta.uid) for resource, index in self._by_owner.items()}
        children = Children(controller.resource, meta, self._caches, cached)
        again = await controller.reconcile(job, children)
        before = packed.unpack()
        if patch := merge_patch(before["spec"], job["spec"]):
            meta = (await informer.patch(meta, {"spec": patch})).metadata
        if patch := merge_patch(before["status"], job["status"]):
            await informer.patch(meta, {"status": patch}, "status")
        return again

    def _on_change(self, resource: Resource, old: Packed | None, new: Packed | None) -> None:
        if new and resource.kind in self._controllers:
            self._work.add(self.reconcile, (resource.kind, new.metadata.key), Lane.QUOTA)
        for obj in filter(None, (old, new)):
            meta, owner = obj.metadata, obj.metadata.controller
            if owner and owner.kind in self._controllers and SIMULATED in meta.labels:
                self._work.add(self.reconcile, (owner.kind, object_key(meta.namespace, owner.name)), Lane.QUOTA)


def _owner_uids(child: Packed) -> list[str]:
    owner = child.metadata.controller
    return [owner.uid] if owner and SIMULATED in child.metadata.labels else []
