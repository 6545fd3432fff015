"""Keeps a job that runs on a worker cluster charged here, until the worker has stopped it."""

from kuota.api import names
from kuota.api.workload import ADMITTED, Workload
from kuota.controller.jobs.plugins.base import JobPlugin
from kuota.controller.jobs.steps import Deactivate, Edit, Evict, Halt, Plan
from kuota.jobs.base import Job, Progress
from kuota.jobs.dispatchable import DispatchableJob, ManagedJob


class Dispatch(JobPlugin):
    copied_annotations = (names.CLUSTER_NAMES,)
    own_annotations = (names.PINNED_BY_JOB,)

    def describe(self, job: Job, workload: Workload) -> None:
        meta = workload.metadata
        if names.CLUSTER_NAMES in meta.annotations:
            meta.annotations[names.PINNED_BY_JOB] = "true"
        if _dispatched(job):
            meta.finalizers += (names.DISPATCHED,)

    def mismatch(self, job: Job, workload: Workload) -> str | None:
        own, recorded = (meta.annotations.get(names.CLUSTER_NAMES) for meta in (job.meta, workload.metadata))
        from_job = own is not None or names.PINNED_BY_JOB in workload.metadata.annotations
        if from_job and own != recorded and not job.meta.tag(names.PREBUILT_WORKLOAD):
            return "the clusters that it is pinned to changed"
        return None

    def progress(self, job: Job, progress: Progress) -> Progress:
        """It starts from the beginning on each worker, so it gives no quota back early."""
        return progress._replace(remaining={}) if _dispatched(job) else progress

    def while_reserved(self, job: Job, workload: Workload) -> Plan | None:
        if not _dispatched(job):
            return None
        if job.meta.deletion_timestamp:
            return self.without_job(workload) if job.gates_pods else None
        if isinstance(job, ManagedJob) and workload.may_run and job.startable and not workload.status.cluster_name:
            lacking = f"{job.managed_by_path} asks for MultiKueue, and its queue has no such check"
            return [Deactivate(f"it cannot be started: {lacking}")]
        return None

    def while_stopping(self, job: Job, workload: Workload, deleted: bool) -> Plan:
        if workload.status.cluster_name and not deleted:
            return [Halt()]  # The dispatcher clears that once the job is gone from its worker.
        if not (isinstance(job, DispatchableJob) and workload.status.true(ADMITTED)):
            return []
        was_on_worker = job.dispatched or (job.gates_pods and names.DISPATCHED in workload.metadata.finalizers)
        return [Edit(job.forget_worker, repeat=False)] if was_on_worker else []  # Its CRD may put defaults back.

    def without_job(self, workload: Workload) -> Plan | None:
        if not (workload.reservation and workload.status.cluster_name):
            return None
        return [] if workload.evicted else [Evict("Its job was deleted")]


def _dispatched(job: Job) -> bool:
    return isinstance(job, DispatchableJob) and job.dispatched
