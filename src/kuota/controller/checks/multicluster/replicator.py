"""Makes one worker hold what the local Workload says: a copy of it, the job too, or nothing.

It sees only objects with this manager's origin, so it can never change or delete a worker's own.
"""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec import convert
from msgspec.structs import replace

from kuota.api import names, resizing
from kuota.api.config import Configuration
from kuota.api.documents import to_json
from kuota.api.meta import Metadata, Packed
from kuota.api.resources import WORKLOADS
from kuota.api.workload import EVICTED, FINISHED, Workload
from kuota.controller.checks.multicluster.worker import Connection, Worker
from kuota.controller.checks.multicluster.worker_clusters import WorkerClusters
from kuota.controller.cluster.caches import Caches
from kuota.controller.cluster.job_store import JobStore
from kuota.controller.workloads.status import StatusUpdate
from kuota.jobs.dispatchable import DispatchableJob
from kuota.jobs.resizable import ResizableJob
from kuota.kube.client import ApiError
from kuota.kube.informer import Informer
from kuota.kube.workqueue import Lane

_REFUSAL_SECONDS = 60
_NOT_COPIED = (
    *resizing.SETTINGS,
    *resizing.RECORDS,
    names.CLUSTER_NAMES,
    names.MIN_PARALLELISM,
    names.SUSPENDING_PARENT,
    names.ADMISSION_GATED_BY,
    resizing.AS_WRITTEN,
    "kubectl.kubernetes.io/last-applied-configuration",
)


class _Target(NamedTuple):
    cluster: str
    connection: Connection
    key: str

    def __str__(self) -> str:
        return f"Workload {self.key} on {self.cluster}"


def is_current(copy: Metadata, workload: Workload) -> bool:
    """Whether a copy was made for this very reservation. One that Kueue made has no stamp, and is."""
    return copy.annotations.get(names.MADE_FOR, workload.stamp) == workload.stamp and not copy.deletion_timestamp


class Replicator:
    def __init__(
        self,
        config: Configuration,
        caches: Caches,
        jobs: JobStore,
        clusters: WorkerClusters,
        notify: Callable[[str], None],
    ) -> None:
        self._settings, self._workloads = config.multi_kueue, caches.workloads
        self._jobs, self._clusters, self._notify = jobs, clusters, notify
        self._refusals: dict[str, dict[str, tuple[float, str]]] = {}  # by UID and cluster: until when, and why
        self._sent: set[str] = set()  # keys that were local here, for when garbage collection is off

    def enqueue(self, worker: Worker, key: str) -> None:
        if worker.connection:
            worker.connection.work.add(self.reconcile, _Target(worker.name, worker.connection, key), Lane.QUOTA)

    def refusals(self, workload: Workload) -> dict[str, str]:
        """The clusters that lately would not take it."""
        now = time.time()
        self._refusals = {uid: by for uid, by in self._refusals.items() if any(until > now for until, _ in by.values())}
        return {
            name: why for name, (until, why) in self._refusals.get(workload.metadata.uid, {}).items() if until > now
        }

    async def reconcile(self, target: _Target) -> None:
        cluster, connection, key = target
        copy = await connection.workloads.current(key)
        local = await self._workloads.current(key)
        if local is None and not self._settings.gc_interval and key not in self._sent:
            return
        if not self._settings.gc_interval:
            if local or copy:
                self._sent.add(key)
            else:
                self._sent.discard(key)
        if local and local.reservation and local.status.cluster_name == cluster:
            await (
                self._wind_down(connection, local, copy)
                if local.evicted
                else self._run(cluster, connection, local, copy)
            )
        elif local and self._nominated(local, cluster) and (copy is None or is_current(copy.metadata, local)):
            await (self._follow_priority(connection, local, copy) if copy else self._offer(cluster, connection, local))
        else:
            await self._remove(connection, key, copy)

    def _nominated(self, local: Workload, cluster: str) -> bool:
        status, check = local.status, self._clusters.check_of(local)
        return (
            check is not None
            and local.reservation is not None
            and not (local.evicted or status.cluster_name)
            and cluster in status.nominated_cluster_names
            and cluster in self._clusters.allowed(local, check.name)
            and cluster not in self.refusals(local)
            and all(other.state == "Ready" for other in status.admission_checks if other is not check)
        )

    async def _offer(self, cluster: str, connection: Connection, local: Workload) -> None:
        if connection.jobs_of(local.metadata.key):  # They are left from an earlier run, and would adopt the new copy.
            await self._remove(connection, local.metadata.key, None)
        elif job := await self._load(local):
            if isinstance(job, ResizableJob):
                job.resize_in_memory()
            spec = replace(local.spec, pod_sets=job.pod_sets_on_worker(local.admitted_counts()))
            body = WORKLOADS.new("") | to_json(Workload(self._metadata(local.metadata, local), spec))
            try:
                await connection.workloads.create(local.metadata.namespace, body)
            except ApiError as error:
                if not await self._is_ours(connection.workloads, local.metadata, error):
                    self._note_refusal(cluster, local, error)

    async def _follow_priority(self, connection: Connection, local: Workload, copy: Workload) -> None:
        if copy.spec.priority != local.spec.priority:
            await connection.workloads.patch(copy.metadata, {"spec": {"priority": local.spec.priority}})

    async def _run(self, cluster: str, connection: Connection, local: Workload, copy: Workload | None) -> None:
        meta = local.metadata
        if (job := await self._load(local)) is None:
            return
        remote = {packed.metadata.name: packed for _, packed in connection.jobs_of(meta.key)}
        eviction, end = (copy.status.true(kind) if copy else None for kind in (EVICTED, FINISHED))
        if not eviction:
            await self._mirror(job, remote)
        if job.progress().outcome:
            return
        if end and end.reason in ("Succeeded", "Failed"):
            if not remote:  # The job was deleted before its last status could be copied.
                await self._update(local, lambda update: update.finish(end.reason, end.message))
        elif copy is None or not is_current(copy.metadata, local) or end or eviction:
            cause = end or eviction
            await self._retry(local, f"On {cluster}: {cause.message if cause else 'its Workload is gone'}")
        elif local.may_run and (job.running or job.gates_pods):
            await self._follow_priority(connection, local, copy)
            # Once a job has been adopted, making it again would run it twice.
            await self._create_jobs(
                cluster, connection, local, job, set(remote) | {o.name for o in copy.metadata.owner_references}
            )

    async def _create_jobs(
        self, cluster: str, connection: Connection, local: Workload, job: DispatchableJob, made: set[str]
    ) -> None:
        informer = connection.informer(job.resource)
        for body in (body for body in job.copies_for_worker() if body["metadata"]["name"] not in made):
            own = convert(body["metadata"], Metadata)
            meta = self._metadata(own, local)
            meta.annotations[names.PREBUILT_WORKLOAD] = local.metadata.name
            try:
                await informer.create(own.namespace, job.resource.new("") | {"metadata": meta, "spec": body["spec"]})
            except ApiError as error:
                if await self._is_ours(informer, own, error):
                    raise  # The watch lags, or an earlier job of that name is still stopping. Try again.
                self._note_refusal(cluster, local, error)
                await self._retry(local, f"{cluster} refuses it: {error}")
                return

    async def _wind_down(self, connection: Connection, local: Workload, copy: Workload | None) -> None:
        """The worker stops the job and waits for its pods. Only then may it go anywhere else."""
        key = local.metadata.key
        if copy and copy.reservation and copy.metadata.owner_references and connection.jobs_of(key):
            if copy.spec.active:
                await connection.workloads.patch(copy.metadata, {"spec": {"active": False}})
            return
        ended = copy.status.true(FINISHED) if copy else None
        if ended and ended.reason in ("Succeeded", "Failed") and (job := await self._load(local)):
            await self._mirror(job, {packed.metadata.name: packed for _, packed in connection.jobs_of(key)})
            if job.progress().outcome or connection.jobs_of(key):
                return  # It ended before it could be stopped, and must not run again.
        await self._remove(connection, key, copy)
        if not (copy or connection.jobs_of(key)):
            await self._workloads.patch(local.metadata, {"status": {"clusterName": None}}, "status")

    async def _remove(self, connection: Connection, key: str, copy: Workload | None) -> None:
        for informer, packed in connection.jobs_of(key):
            if not packed.metadata.deletion_timestamp:
                await informer.delete(packed.metadata)
        if copy and not copy.metadata.deletion_timestamp:
            await connection.workloads.delete(copy.metadata)

    async def _mirror(self, job: DispatchableJob, remote: dict[str, Packed]) -> None:
        statuses = {name: p.unpack()["status"] for name, p in remote.items() if not p.metadata.deletion_timestamp}
        await self._jobs.edit(job, lambda: job.mirror(statuses))

    async def _load(self, local: Workload) -> DispatchableJob | None:
        ref = self._jobs.job_of(local)
        job = await self._jobs.load(ref, look_further=False) if ref else None
        owner = local.metadata.controller
        if not isinstance(job, DispatchableJob) or (owner and owner.uid != job.meta.uid):
            return None
        job.attach(local)
        return job

    async def _retry(self, local: Workload, message: str) -> None:
        if (check := self._clusters.check_of(local)) and check.state == "Ready":
            await self._update(
                local, lambda update: update.decide(replace(check, state="Retry", message=message[:2048]))
            )

    async def _update(self, local: Workload, change: Callable[[StatusUpdate], None]) -> None:
        async with StatusUpdate.writing(self._workloads, local) as update:
            change(update)

    async def _is_ours(self, informer: Informer[Any], meta: Metadata, error: ApiError) -> bool:
        """After a failed create: whether the object is there all the same. Raises what is worth a retry."""
        if error.status == 409:
            found = await informer.fetch(meta.namespace, meta.name)
            return found is None or found.metadata.labels.get(names.ORIGIN) == self._settings.origin
        if error.refused or error.status == 404:
            return False
        raise error

    def _note_refusal(self, cluster: str, local: Workload, error: ApiError) -> None:
        self._refusals.setdefault(local.metadata.uid, {})[cluster] = (
            time.time() + _REFUSAL_SECONDS,
            f"refuses it: {error}",
        )
        self._notify(local.metadata.key)

    def _metadata(self, original: Metadata, local: Workload) -> Metadata:
        labels = {
            key: value for key, value in original.labels.items() if key not in (names.JOB_UID, names.PREBUILT_WORKLOAD)
        }
        annotations = {key: value for key, value in original.annotations.items() if key not in _NOT_COPIED}
        return Metadata(
            original.name,
            original.namespace,
            labels=labels | {names.ORIGIN: self._settings.origin},
            annotations=annotations | {names.MADE_FOR: local.stamp},
        )
