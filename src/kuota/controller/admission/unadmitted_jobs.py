"""Charges for pods that run without a Workload, so that their quota is not handed out before they have stopped."""

import logging

from msgspec import json

from kuota.api import names
from kuota.api.errors import InvalidError
from kuota.api.meta import Metadata, Packed
from kuota.api.resources import PODS
from kuota.api.workload import PodSet, Workload, WorkloadSpec
from kuota.controller.admission.scheduler_sync import SchedulerSync
from kuota.controller.cluster.caches import Caches
from kuota.controller.cluster.job_store import UNFINISHED_PODS, JobRef, JobStore
from kuota.controller.cluster.scope import Scope
from kuota.jobs import templates
from kuota.jobs.base import Job, UnqueueableError
from kuota.jobs.pods import Pod
from kuota.kube.client import Client
from kuota.kube.informer import pages
from kuota.kube.workqueue import Lane, WorkQueue, in_slices, persist

_POLL_SECONDS = 1

log = logging.getLogger(__name__)


class UnadmittedJobs:
    def __init__(
        self, client: Client, caches: Caches, jobs: JobStore, scope: Scope, sync: SchedulerSync, work: WorkQueue
    ) -> None:
        self._client, self._workloads, self._jobs = client, caches.workloads, jobs
        self._scope, self._sync, self._work = scope, sync, work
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
        await persist(self._charge_leftovers, names.POD_OF)

    def release(self, ref: JobRef) -> None:
        if uid := self._charged.pop(ref, None):
            with self._sync.loop.changing() as scheduler:
                scheduler.remove(uid)

    def charge(self, ref: JobRef, job: Job) -> None:
        if ref in self._charged:
            return
        try:
            pod_sets = job.pod_sets()
        except UnqueueableError:
            pod_sets = []
        self._charge(ref, job.meta.uid, job.meta.labels.get(names.QUEUE, ""), pod_sets)

    def _charge(self, ref: JobRef, job_uid: str, queue: str, pod_sets: list[PodSet]) -> None:
        meta = Metadata(ref.name, ref.namespace, uid=f"unadmitted-{job_uid}-{ref}")
        self._charged[ref] = meta.uid
        try:
            info = self._sync.infos.requesting(Workload(meta, WorkloadSpec(pod_sets, queue)))
        except InvalidError:
            return  # Kubernetes refuses such pods, so there is nothing to charge.
        with self._sync.loop.changing() as scheduler:
            scheduler.occupy(info)

    async def _charge_if_running(self, ref: JobRef) -> None:
        job = await self._jobs.load(ref, look_further=False)
        if job is None or (progress := job.progress()).outcome:
            return
        if (job.running or progress.active) and await self._scope.queues(job):
            self.charge(ref, job)

    async def _charge_leftovers(self, label: str) -> None:
        """A deleted Workload is remembered only in memory, so after a restart its stopping pods speak for it."""
        leftovers: dict[JobRef, list[Packed]] = {}
        async for page in pages(self._client, PODS, {"labelSelector": label, **UNFINISHED_PODS}):
            async for raw in in_slices(page.items or ()):
                meta = (pod := json.decode(raw, type=Packed)).metadata
                workload = self._workloads.get(meta.namespace, meta.annotations.get(names.WORKLOAD, ""))
                if meta.deletion_timestamp and meta.controller and workload is None:
                    leftovers.setdefault(JobRef(Pod, meta.namespace, f"of/{meta.labels[label]}"), []).append(pod)
        for ref, pods in leftovers.items():
            pod_sets = [templates.pod_set(str(n), 1, {"spec": pod.unpack()["spec"]}) for n, pod in enumerate(pods)]
            labels = pods[0].metadata.labels
            self._charge(ref, labels[label], labels.get(names.LOCAL_QUEUE, ""), pod_sets)
            self._work.add(self._release_when_gone, ref, Lane.QUOTA)

    async def _release_when_gone(self, ref: JobRef) -> float | None:
        if await self._jobs.pods_remain(ref.namespace, ref.name.removeprefix("of/"), stopping_only=True):
            return _POLL_SECONDS
        self.release(ref)
        return None
