"""Kubeflow Trainer's TrainJob, which has no pod template: its pods come from a runtime."""

from collections.abc import Sequence
from typing import Self

from kuota.api.documents import Json, clone, dig, put, reach
from kuota.api.errors import InvalidError
from kuota.api.manifests import read_manifests
from kuota.api.meta import Resource
from kuota.api.resources import CONFIG_MAPS
from kuota.api.times import render_time
from kuota.api.workload import PodSet
from kuota.jobs import templates
from kuota.jobs.base import Progress, Role, UnqueueableError
from kuota.jobs.dispatchable import ManagedJob
from kuota.jobs.job_object import Reference
from kuota.jobs.jobset import JobSet, replicated_progress, replicated_roles
from kuota.jobs.templates import Placement
from kuota.jobs.trainer_patches import Overrides, PatchList, RuntimePatches

_GROUP = "trainer.kubeflow.org"
RUNTIMES = Resource(_GROUP, "v1alpha1", "TrainingRuntime", "trainingruntimes")
CLUSTER_RUNTIMES = Resource(_GROUP, "v1alpha1", "ClusterTrainingRuntime", "clustertrainingruntimes", False)
_NODE = "node"  # the name of the trainer's container, and of MPI's replicated job for workers
_POD = "template.spec.template"


def is_trainer(replicated_job: Json) -> bool:
    return bool(
        dig(replicated_job, "template.metadata.labels", {}).get(f"{_GROUP}/trainjob-ancestor-step") == "trainer"
    )


def node_container(replicated_job: Json) -> Json:
    containers: list[Json] = dig(replicated_job, f"{_POD}.spec.containers", [])
    return next((container for container in containers if container.get("name") == _NODE), {})


def merge_resources(container: Json, resources: Json) -> None:
    for kind in ("requests", "limits"):
        if resources.get(kind):
            reach(container, f"resources.{kind}").update(resources[kind])


class FixedTrainJob(ManagedJob):
    """All of a TrainJob but its resizing, which private_runtime adds."""

    resource = Resource(_GROUP, "v1alpha1", "TrainJob", "trainjobs")
    framework = f"{_GROUP}/trainjob"
    local_manager = f"{_GROUP}/trainjob-controller"

    def references(self) -> list[Reference]:
        return [self.runtime_reference, self.snapshot_reference, self.jobset_reference]

    @property
    def runtime_reference(self) -> Reference:
        ref = dig(self.obj, "spec.runtimeRef", {})
        return Reference(RUNTIMES if ref.get("kind") == RUNTIMES.kind else CLUSTER_RUNTIMES, ref.get("name", ""))

    @property
    def snapshot_reference(self) -> Reference:
        return Reference(CONFIG_MAPS, f"{self.meta.name}-runtime-snapshot")

    @property
    def jobset_reference(self) -> Reference:
        return Reference(JobSet.resource, self.meta.name)

    def roles(self) -> list[Role]:
        return replicated_roles(self.replicated_jobs())

    def progress(self) -> Progress:
        try:
            replicated_jobs = self.replicated_jobs()
            startup_policy = dig(self.runtime_spec(), "template.spec.startupPolicy", {})
        except UnqueueableError:  # A job that has ended must free its quota even with its runtime gone.
            replicated_jobs, startup_policy = [], {}
        statuses = dig(self.obj, "status.jobsStatus", [])
        return replicated_progress(self.outcome("Complete"), replicated_jobs, statuses, startup_policy)

    def start(self, placements: list[Placement]) -> None:
        placed = {}
        for role, placement in zip(self.roles(), placements, strict=True):
            templates.place(role.template, placement)
            placed[role.name] = {
                "metadata": {"labels": placement.labels, "annotations": placement.annotations},
                "spec": {k: v for k in templates.PLACED_FIELDS if (v := role.template["spec"].get(k))},
            }
        # Trainer 2.2 takes these only from a job that stays suspended.
        patches = self._patches
        if self.dispatched or patches.ours() == placed:
            put(self.obj, self.suspend_path, False)
        else:  # Stale entries go first, since Trainer's webhook stamps one that is edited.
            patches.replace_ours([] if patches.our_entries else patches.entries_for(placed, render_time(self.now)))

    def restore(self, original: Sequence[PodSet]) -> None:
        self._patches.replace_ours([])

    def forget_worker(self) -> None:
        self.obj["status"] = {"conditions": []}  # Its CRD refuses an empty status.

    def keep_placement(self, before: Self) -> None:
        if self._patches.our_entries != before._patches.our_entries:
            self._patches.replace_ours(before._patches.our_entries)

    def replicated_jobs(self) -> list[Json]:
        """Those of the JobSet that Trainer builds, without what kuota adds at the start."""
        jobs = self.jobs_from(self.runtime_spec())
        # Sizes are frozen once the JobSet exists, whatever the runtime or the job say afterwards.
        built = {job["name"]: job for job in dig(self.owned(self.jobset_reference), "spec.replicatedJobs", [])}
        return [_sized_like(job, built[job["name"]]) if job["name"] in built else job for job in jobs]

    def jobs_from(self, runtime_spec: Json) -> list[Json]:
        jobs: list[Json] = clone(dig(runtime_spec, "template.spec.replicatedJobs", []))
        for job in jobs:
            for patch in self._patches.others(job["name"]):
                _overlay(reach(job, _POD), patch)
            self._apply_trainer(job, dig(runtime_spec, "mlPolicy", {}))
        return jobs

    def runtime_spec(self) -> Json:
        """From Trainer 2.3 on, the copy that Trainer took when it first saw the job."""
        runtime = self.related.get(self.runtime_reference)
        if saved := dig(self.owned(self.snapshot_reference), "data.runtime"):
            try:
                (runtime,) = read_manifests(saved.encode(), f"ConfigMap {self.snapshot_reference.name}")
            except (InvalidError, ValueError) as error:
                raise UnqueueableError(f"Its runtime's snapshot cannot be read: {error}") from None
        if runtime is None:
            reference = self.runtime_reference
            raise UnqueueableError(f"{reference.resource.kind} {reference.name} does not exist")
        spec: Json = dig(runtime, "spec", {})
        return spec

    @property
    def _patches(self) -> PatchList:
        spec = self.obj["spec"]
        return Overrides(spec) if Overrides.field in self.spec_fields else RuntimePatches(spec)

    def _apply_trainer(self, job: Json, policy: Json) -> None:
        trainer = dig(self.obj, "spec.trainer", {})
        mpi = policy.get("mpi")
        launcher_trains = bool(dig(mpi, "runLauncherAsNode"))
        count = dig(job, "template.spec.parallelism", 1)
        if is_trainer(job):
            job["replicas"] = 1
            count = dig(policy, "numNodes", 1) if policy else count
            node_container(job).update({key: trainer[key] for key in ("image", "command", "args") if key in trainer})
        if "numNodes" in trainer:
            if mpi is None:
                count = trainer["numNodes"] if is_trainer(job) else count
            elif job["name"] == _NODE:
                count = max(trainer["numNodes"] - 1, 1) if launcher_trains else trainer["numNodes"]
        reach(job, "template.spec").update(parallelism=count, completions=count)
        if is_trainer(job) or (launcher_trains and job["name"] == _NODE):
            container = node_container(job)
            merge_resources(container, dig(trainer, "resourcesPerNode", {}))
            variables = {
                variable["name"]: variable for variable in (*dig(container, "env", []), *dig(trainer, "env", []))
            }
            put(container, "env", list(variables.values()) or None)


def _overlay(template: Json, patch: Json) -> None:
    """The part of a strategic merge that bears on where a pod can run."""
    for path in ("metadata.labels", "metadata.annotations", "spec.nodeSelector"):
        if added := dig(patch, path):
            reach(template, path).update(added)
    for path in ("spec.affinity", "spec.tolerations", "spec.schedulingGates", "spec.resourceClaims"):
        if replaced := dig(patch, path):
            put(template, path, clone(replaced))


def _sized_like(job: Json, built: Json) -> Json:
    job["replicas"] = dig(built, "replicas", 1)
    for key in ("parallelism", "completions"):
        put(job, f"template.spec.{key}", dig(built, f"template.spec.{key}"))
    ours, theirs = (templates.pod_set("", 1, dig(source, _POD, {})) for source in (job, built))
    if not templates.same_size(ours, theirs):
        for key in ("containers", "initContainers", "resources"):
            put(job, f"{_POD}.spec.{key}", clone(dig(built, f"{_POD}.spec.{key}")))
    return job
