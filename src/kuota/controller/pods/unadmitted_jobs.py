"""Charges a job that runs without ever having been admitted, whose pods say nothing of a Workload, until it stops."""

import logging

from kuota.api import names
from kuota.api.errors import InvalidError
from kuota.api.meta import Metadata, object_key
from kuota.api.workload import Workload, WorkloadSpec
from kuota.controller.admission.scheduler_sync import SchedulerSync
from kuota.controller.cluster.job_store import JobRef, JobStore
from kuota.controller.cluster.scope import Scope
from kuota.controller.pods.account import PodAccount
from kuota.jobs.base import Job, UnqueueableError
from kuota.kube.workqueue import in_slices, persist

log = logging.getLogger(__name__)


class UnadmittedJobs:
    def __init__(self, jobs: JobStore, scope: Scope, sync: SchedulerSync, account: PodAccount) -> None:
        self._jobs, self._scope, self._sync, self._account = jobs, scope, sync, account
        self._charged: dict[JobRef, str] = {}  # the UIDs under which the scheduler knows them

    def __contains__(self, ref: JobRef) -> bool:
        return ref in self._charged

    async def charge_all(self) -> None:
        """Nothing may be scheduled before this returns."""
        async for ref in in_slices(self._jobs.refs()):
            if not any(workload.reservation for workload in self._sync.workloads.by_job.of(ref)):
                try:
                    await persist(self._charge_if_running, ref)
                except Exception as error:  # One bad job must not stop the others.
                    log.error("cannot tell whether a job runs", extra={"object": str(ref), "error": str(error)})

    def release(self, ref: JobRef) -> None:
        if uid := self._charged.pop(ref, None):
            with self._sync.loop.changing() as scheduler:
                scheduler.remove(uid)

    def charge(self, ref: JobRef, job: Job) -> None:
        if ref in self._charged:
            return
        meta = Metadata(ref.name, ref.namespace, uid=f"unadmitted-{job.meta.uid}-{ref}")
        self._charged[ref] = meta.uid
        if self._account.has_started(workload_key(job)):
            return  # It has lost its Workload, and its pods are charged by themselves.
        try:
            spec = WorkloadSpec(job.pod_sets(), job.meta.labels.get(names.QUEUE, ""))
            info = self._sync.infos.requesting(Workload(meta, spec))
        except (UnqueueableError, InvalidError):
            return  # It can have no pods, so there is nothing to charge.
        with self._sync.loop.changing() as scheduler:
            scheduler.occupy(info)

    async def _charge_if_running(self, ref: JobRef) -> None:
        job = await self._jobs.load(ref, look_further=False)
        if job is None or (progress := job.progress()).outcome:
            return
        if (job.running or progress.active) and await self._scope.queues(job):
            self.charge(ref, job)


def workload_key(job: Job) -> str:
    return object_key(job.meta.namespace, job.meta.tag(names.PREBUILT_WORKLOAD) or job.workload_name)
