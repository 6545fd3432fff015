"""The kinds of Kubeflow's training operator and MPI operator, which differ only in field names."""

import re
from collections.abc import Iterator
from typing import ClassVar, Self

from kuota.api import names, quantity
from kuota.api.documents import Json, dig, put
from kuota.api.meta import Resource
from kuota.api.resizing import Freedom, spell
from kuota.api.resources import JOBS
from kuota.api.topology_request import KUBEFLOW_RANKS
from kuota.api.validation import unsupported
from kuota.api.workload import PodSet
from kuota.jobs.base import Progress, Role
from kuota.jobs.dispatchable import ManagedJob
from kuota.jobs.job_object import Reference
from kuota.jobs.resizable import ResizableJob
from kuota.jobs.sizes import Resize, processes_after
from kuota.jobs.templates import Placement

_WORKER = "worker"
_CLEAN_UP = "spec.runPolicy.cleanPodPolicy"
# mpi-operator writes slotsPerWorker into the environment of the launcher's Job, where it cannot be edited.
_SLOTS_VARIABLES = {"OpenMPI": "OMPI_MCA_orte_set_default_slots", "Intel": "I_MPI_PERHOST"}


def _kind(kind: str, version: str = "v1") -> tuple[Resource, str]:
    return Resource("kubeflow.org", version, kind, f"{kind.lower()}s"), f"kubeflow.org/{kind.lower()}"


class KubeflowJob(ResizableJob, ManagedJob):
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
        return [Role(name, dig(spec, "replicas", 1), dig(spec, "template", {}), KUBEFLOW_RANKS) for name, spec in specs]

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

    def hold(self) -> None:
        self._clean_up_at_the_end()
        super().hold()

    def start(self, placements: list[Placement]) -> None:
        self._clean_up_at_the_end()  # An edit may have taken it out since.
        super().start(placements)

    def keep_placement(self, before: Self) -> None:
        put(self.obj, _CLEAN_UP, dig(self.obj, _CLEAN_UP, dig(before.obj, _CLEAN_UP)))
        super().keep_placement(before)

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
        if needed := gang.get("minAvailable"):
            had, has = (
                sum(r.before.replicas for r in resizes.values()),
                sum(r.after.replicas for r in resizes.values()),
            )
            gang["minAvailable"] = has if needed == had else min(needed, has)
        for resource, least in dig(gang, "minResources", {}).items():
            before = sum(r.before.replicas * r.before.requests.get(resource, 0) for r in resizes.values())
            after = sum(r.after.replicas * r.after.requests.get(resource, 0) for r in resizes.values())
            if before and after != before:
                gang["minResources"][resource] = spell(resource, quantity.parse(least) * after / before)

    def _clean_up_at_the_end(self) -> None:
        """The operators' default leaves workers and parameter servers running after the end, on their GPUs."""
        put(self.obj, _CLEAN_UP, dig(self.obj, _CLEAN_UP, "Running"))

    def _succeeded(self, role: str) -> int:
        # Stopping deletes even the pods that succeeded, so the next run needs all of them again.
        statuses = dig(self.obj, "status.replicaStatuses", {}) if self.running and self.condition("Running") else {}
        return sum(dig(status, "succeeded", 0) for name, status in statuses.items() if name.lower() == role)


def _bound_rendezvous(elastic: Json, workers: Resize, has_master: bool) -> None:
    """With fewer nodes than the minimum it never forms, and nodes past the maximum stand idle."""
    bounds = {key: elastic[key] for key in ("minReplicas", "maxReplicas") if elastic.get(key)}
    for key, bound in bounds.items():
        counts_master = has_master and bound > workers.before.replicas
        nodes = workers.after.replicas + (1 if counts_master else 0)
        if workers.after.replicas < workers.before.replicas:
            elastic[key] = min(bound, nodes)
        elif bound == max(bounds.values()):  # A minimum that equals the maximum, or stands alone, rises too.
            elastic[key] = max(bound, nodes)


class PyTorchJob(KubeflowJob):
    resource, framework = _kind("PyTorchJob")
    replicas_field, role_order = "pytorchReplicaSpecs", ("master", "worker")

    def resize(self, resizes: dict[str, Resize]) -> None:
        super().resize(resizes)
        spec, elastic = self.obj["spec"], dig(self.obj, "spec.elasticPolicy", {})
        if re.fullmatch("[0-9]{1,9}", written := str(spec.get("nprocPerNode"))):
            spec["nprocPerNode"] = str(processes_after("spec.nprocPerNode", int(written), resizes.values()))
        if processes := elastic.get("nProcPerNode"):
            elastic["nProcPerNode"] = processes_after("spec.elasticPolicy.nProcPerNode", processes, resizes.values())
        if (workers := resizes.get(_WORKER)) and workers.after.replicas != workers.before.replicas:
            _bound_rendezvous(elastic, workers, has_master="master" in resizes)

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

    def progress(self) -> Progress:
        workers = sum(role.replicas for role in self.roles() if role.name == _WORKER)
        launcher_waits = dig(self.obj, "spec.launcherCreationPolicy") == "WaitForWorkersReady"
        workers_run = dig(self.obj, "status.replicaStatuses.Worker.active", 0) >= workers
        return super().progress()._replace(stage=int(launcher_waits and workers_run))

    def freedom(self) -> dict[str, Freedom]:
        return {_WORKER: Freedom(1, resources=True)}

    def start(self, placements: list[Placement]) -> None:
        for placement in placements:
            if placement.name == _WORKER and placement.gates and self.obj["spec"].get("runLauncherAsWorker"):
                placement.annotations[names.POD_INDEX_OFFSET] = "1"  # The launcher is number 0.
        super().start(placements)

    def frozen_env(self, role: Role) -> bool:
        """The launcher's Job is made while the MPIJob is still suspended."""
        return role.name != _WORKER

    def resize(self, resizes: dict[str, Resize]) -> None:
        super().resize(resizes)
        spec = self.obj["spec"]
        ranked = [resize for name, resize in resizes.items() if name == _WORKER or spec.get("runLauncherAsWorker")]
        if slots := spec.get("slotsPerWorker"):
            spec["slotsPerWorker"] = processes_after("spec.slotsPerWorker", slots, ranked)

    def references(self) -> list[Reference]:
        return [] if self.running or self.dispatched else [self._launcher_reference]

    def skip_while_updating(self) -> bool:
        if self.awaits_resize() or self.running or self.dispatched:
            return super().skip_while_updating()
        # The operator may be making the launcher from the MPIJob as it was a moment ago, so wait to see it.
        launcher = self._launcher
        return self._has_old_slots(launcher) if launcher else bool(self.requested) and self._slots_may_follow

    def update_size(self) -> None:
        """The operator makes the launcher's Job again once it is deleted."""
        if self.awaits_resize():
            super().update_size()
        elif (launcher := self._launcher) and self._has_old_slots(launcher):
            self.doomed.append(launcher)

    @property
    def _launcher_reference(self) -> Reference:
        return Reference(JOBS, f"{self.meta.name}-launcher")

    @property
    def _launcher(self) -> Json | None:
        return self.owned(self._launcher_reference)

    @property
    def _slots_may_follow(self) -> bool:
        resized = any(change.path == ["slotsPerWorker"] for change in self.recorded_changes() or ())
        return resized or dig(self.obj, "spec.slotsPerWorker", 1) > 1

    def _has_old_slots(self, launcher: Json) -> bool:
        name = _SLOTS_VARIABLES.get(dig(self.obj, "spec.mpiImplementation", "OpenMPI"))
        variables = dig(dig(launcher, "spec.template.spec.containers")[0], "env", [])
        told = [variable.get("value") for variable in variables if variable["name"] == name]
        return bool(told) and told[-1] != str(dig(self.obj, "spec.slotsPerWorker", 1))
