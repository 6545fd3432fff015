"""The kinds of Kubeflow's training operator and MPI operator, which differ only in field names."""

from collections.abc import Iterator
from typing import ClassVar

from kuota.api import quantity
from kuota.api.documents import Json, dig
from kuota.api.meta import Resource
from kuota.api.resizing import Freedom, spell
from kuota.api.validation import unsupported
from kuota.api.workload import PodSet
from kuota.jobs.base import Progress, Role
from kuota.jobs.resizable import ResizableJob, Resize

_WORKER = "worker"


def _kind(kind: str, version: str = "v1") -> tuple[Resource, str]:
    return Resource("kubeflow.org", version, kind, f"{kind.lower()}s"), f"kubeflow.org/{kind.lower()}"


class KubeflowJob(ResizableJob):
    suspend_path = "spec.runPolicy.suspend"
    managed_by_path, local_manager = "spec.runPolicy.managedBy", "kubeflow.org/training-operator"
    replicas_field: ClassVar[str]
    role_order: ClassVar[tuple[str, ...]]

    def replica_specs(self) -> dict[str, Json]:
        """By lower-case name. Roles that Kueue does not know come last, since they run all the same."""
        specs = {name.lower(): spec for name, spec in dig(self.obj["spec"], self.replicas_field, {}).items()}
        return {name: specs[name] for name in (*self.role_order, *sorted(specs)) if specs.get(name)}

    def roles(self) -> list[Role]:
        specs = self.replica_specs().items()
        return [Role(name, dig(spec, "replicas", 1), dig(spec, "template", {})) for name, spec in specs]

    def progress(self) -> Progress:
        statuses = dig(self.obj, "status.replicaStatuses", {}).values()
        return Progress(
            self.outcome("Succeeded"),
            active=any(dig(status, "active") for status in statuses),
            ready=self.condition("Running") is not None,
            remaining={
                role.name: max(0, role.replicas - done) for role in self.roles() if (done := self._succeeded(role.name))
            },
        )

    def priority_class(self, pod_sets: list[PodSet]) -> str:
        return dig(self.obj, "spec.runPolicy.schedulingPolicy.priorityClass") or super().priority_class(pod_sets)

    def problems(self) -> Iterator[str]:
        written = [name.lower() for name in dig(self.obj["spec"], self.replicas_field, {})]
        if len(set(written)) < len(written):
            yield f"spec.{self.replicas_field}: two roles differ only in letter case"

    def freedom(self) -> dict[str, Freedom]:
        return {name: Freedom(1 if name == _WORKER else None, resources=True) for name in self.replica_specs()}

    def resize(self, resizes: dict[str, Resize]) -> None:
        for name, spec in self.replica_specs().items():
            if resizes[name].after.replicas != resizes[name].before.replicas:
                spec["replicas"] = resizes[name].after.replicas
        # A gang scheduler would wait for the old size.
        gang = dig(self.obj, "spec.runPolicy.schedulingPolicy", {})
        if gang.get("minAvailable"):
            gang["minAvailable"] = min(gang["minAvailable"], sum(r.after.replicas for r in resizes.values()))
        for resource, least in dig(gang, "minResources", {}).items():
            before = sum(r.before.replicas * r.before.requests.get(resource, 0) for r in resizes.values())
            after = sum(r.after.replicas * r.after.requests.get(resource, 0) for r in resizes.values())
            if before and after != before:
                gang["minResources"][resource] = spell(resource, quantity.parse(least) * after / before)

    def _succeeded(self, role: str) -> int:
        # Stopping deletes even the pods that succeeded, so the next run needs all of them again.
        statuses = dig(self.obj, "status.replicaStatuses", {}) if self.running and self.condition("Running") else {}
        return sum(dig(status, "succeeded", 0) for name, status in statuses.items() if name.lower() == role)


class PyTorchJob(KubeflowJob):
    resource, framework = _kind("PyTorchJob")
    replicas_field, role_order = "pytorchReplicaSpecs", ("master", "worker")

    def resize(self, resizes: dict[str, Resize]) -> None:
        super().resize(resizes)
        spec, elastic = self.obj["spec"], dig(self.obj, "spec.elasticPolicy", {})
        if gpus := min((r.after.gpus for r in resizes.values() if r.after.gpus != r.before.gpus), default=0):
            if str(spec.get("nprocPerNode")).isdecimal():
                spec["nprocPerNode"] = str(gpus)
            if elastic.get("nProcPerNode"):
                elastic["nProcPerNode"] = gpus
        # With fewer nodes than the minimum, the rendezvous never forms.
        workers = resizes.get(_WORKER)
        for key in ("minReplicas", "maxReplicas"):
            if workers and elastic.get(key) and workers.after.replicas != workers.before.replicas:
                counts_master = "master" in resizes and elastic[key] > workers.before.replicas
                elastic[key] = min(elastic[key], workers.after.replicas + counts_master)

    def problems(self) -> Iterator[str]:
        yield from super().problems()
        if dig(self.obj, "spec.elasticPolicy.metrics"):
            yield unsupported("spec.elasticPolicy.metrics", "jobs that autoscale, since they could outgrow their quota")


class TFJob(KubeflowJob):
    resource, framework = _kind("TFJob")
    replicas_field, role_order = "tfReplicaSpecs", ("chief", "master", "ps", "worker", "evaluator")


class XGBoostJob(KubeflowJob):
    resource, framework = _kind("XGBoostJob")
    replicas_field, role_order = "xgbReplicaSpecs", ("master", "worker")


class PaddleJob(KubeflowJob):
    resource, framework = _kind("PaddleJob")
    replicas_field, role_order = "paddleReplicaSpecs", ("master", "worker")


class JAXJob(KubeflowJob):
    resource, framework = _kind("JAXJob")
    replicas_field, role_order = "jaxReplicaSpecs", ("worker",)


class MPIJob(KubeflowJob):
    resource, framework = _kind("MPIJob", "v2beta1")
    local_manager = "kubeflow.org/mpi-operator"
    replicas_field, role_order = "mpiReplicaSpecs", ("launcher", "worker")

    def freedom(self) -> dict[str, Freedom]:
        return {_WORKER: Freedom(1, resources=True)}

    def frozen_env(self, role: Role) -> bool:
        """The launcher's Job is made while the MPIJob is still suspended."""
        return role.name != _WORKER

    def resize(self, resizes: dict[str, Resize]) -> None:
        super().resize(resizes)
        if (workers := resizes.get(_WORKER)) and workers.before.gpus and "slotsPerWorker" in self.obj["spec"]:
            slots = self.obj["spec"]["slotsPerWorker"] * workers.after.gpus // workers.before.gpus
            self.obj["spec"]["slotsPerWorker"] = max(1, slots)
