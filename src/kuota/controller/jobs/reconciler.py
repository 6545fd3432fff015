"""The one reconciler for jobs of every kind: a job runs exactly while its Workload may."""

from contextlib import nullcontext

from kuota.api import names, resizing
from kuota.api.config import Configuration
from kuota.api.errors import InvalidError
from kuota.api.meta import Object
from kuota.api.workload import ADMITTED, DEACTIVATION_TARGET, EVICTED, Workload
from kuota.controller.admission.scheduler_sync import SchedulerSync
from kuota.controller.admission.unadmitted_jobs import UnadmittedJobs
from kuota.controller.cluster.caches import Caches
from kuota.controller.cluster.events import Events
from kuota.controller.cluster.job_store import JobRef, JobStore
from kuota.controller.cluster.scope import Scope
from kuota.controller.jobs.placement import placements
from kuota.controller.jobs.workload_builder import mismatch
from kuota.controller.jobs.workload_writer import WorkloadWriter
from kuota.controller.workloads.status import BY_EDIT, StatusUpdate
from kuota.jobs.base import Job, Progress, UnqueueableError
from kuota.jobs.pod_groups import PodGroup
from kuota.jobs.resizable import ResizableJob
from kuota.kube.client import ApiError
from kuota.kube.workqueue import Lane, WorkQueue, in_slices


class _NotYetError(Exception):
    """Something must happen first that no watch reports, such as the end of a pod. Look again soon."""


def _progress(job: Job) -> Progress:
    """A dispatched job starts from the beginning on each worker, so it gives no quota back early."""
    return job.progress()._replace(remaining={}) if job.dispatched else job.progress()


class JobReconciler:
    def __init__(
        self,
        config: Configuration,
        caches: Caches,
        jobs: JobStore,
        scope: Scope,
        sync: SchedulerSync,
        strays: UnadmittedJobs,
        events: Events,
        work: WorkQueue,
    ) -> None:
        self._caches, self._jobs, self._scope = caches, jobs, scope
        self._sync, self._events, self._work = sync, events, work
        self._workloads = caches.workloads
        self._writer, self._strays = WorkloadWriter(config, caches), strays
        self._reports_readiness = config.wait_for_pods_ready is not None
        self._polls: dict[JobRef, int] = {}
        self._complaints: dict[JobRef, str] = {}

    async def start(self) -> None:
        self._jobs.listeners.append(self._enqueue)
        self._workloads.listeners.append(self._on_workload)
        self._caches.namespaces.listeners.append(self._on_namespace)
        async for ref in in_slices(dict.fromkeys((*self._jobs.refs(), *self._sync.jobs))):
            self._enqueue(ref)

    async def reconcile(self, ref: JobRef) -> float | None:
        try:
            with nullcontext() if self._sync.workloads_of(ref) else self._sync.arrivals.keep_place(ref):
                await self._reconcile(ref)
        except UnqueueableError as error:
            self._sync.note_trouble(ref, str(error))
            await self._complain(ref, str(error))
        except ApiError as error:
            if error.refused:
                self._sync.note_trouble(ref, f"It cannot follow the edit of its job: {error}")
            raise
        except _NotYetError:
            pass
        else:
            self._polls.pop(ref, None)
            self._complaints.pop(ref, None)
            return None
        polls = self._polls[ref] = self._polls.get(ref, 0) + 1
        return min(0.05 * 1.3 ** min(polls, 20), 5 if ref in self._complaints else 1)

    async def _reconcile(self, ref: JobRef) -> None:
        for known in self._sync.workloads_of(ref):
            await self._workloads.current(known.metadata.key)
        linked = self._sync.workloads_of(ref)
        job = await self._jobs.load(ref, look_further=any(not workload.finished for workload in linked))
        workload = self._own_workload(job, linked)
        lingering = [await self._retire(ref, other) for other in linked if other is not workload]
        if job is None:
            self._sync.release_stray(ref)
        else:
            if workload:
                job.attach(workload)
            await self._steer(ref, job, workload)
        if any(lingering):
            raise _NotYetError

    async def _steer(self, ref: JobRef, job: Job, workload: Workload | None) -> None:
        progress = _progress(job)
        if progress.outcome:
            await self._finish(ref, job, workload, progress)
            return
        charged = workload if workload and workload.reservation else None
        if charged is None and not await self._scope.queues(job):
            self._sync.release_stray(ref)
            if workload and not workload.finished:
                await self._workloads.delete(workload.metadata)
            return
        # A namespace that is being deleted waits for its pods before it deletes their Workload.
        namespace = self._caches.namespaces.get("", ref.namespace)
        await self._jobs.edit(job, lambda: job.tidy(ended=bool(namespace and namespace.metadata.deletion_timestamp)))
        if ref in self._sync.strays or (job.running and charged is None):
            await self._stop_stray(ref, job)
        if charged is None:
            await self._queue(job, workload)
        elif charged.evicted or charged.metadata.uid in self._sync.deleted:
            await self._stop(ref, job, charged)
        elif job.gates_pods and job.dispatched and job.meta.deletion_timestamp:
            await self._recall(charged)
        else:
            await self._run(ref, job, charged, progress)

    def _own_workload(self, job: Job | None, linked: list[Workload]) -> Workload | None:
        """Of several, the one that is charged. The others belong to an earlier job of the same name."""
        if job is None:
            return None
        own = [w for w in linked if (owner := w.metadata.controller) is None or owner.uid == job.meta.uid]
        return min(own, key=lambda w: (not w.reservation, w.finished, w.metadata.created), default=None)

    async def _queue(self, job: Job, workload: Workload | None) -> None:
        """Give a job that is not running a Workload, and keep that in step with it."""
        await self._revert_size(job)
        if job.meta.deletion_timestamp:
            if workload and not workload.finished:
                await self._writer.update(
                    workload, lambda update: update.finish("OwnerNotFound", "Its job is being deleted")
                )
        elif prebuilt := job.meta.tag(names.PREBUILT_WORKLOAD):
            await self._writer.adopt(job, prebuilt)
        elif workload is None:
            await self._writer.create(job)
        elif not workload.finished and not await self._writer.follow(job, workload):
            reported = await self._writer.report_remaining(workload, _progress(job))
            if not reported and resizing.REQUESTED not in workload.metadata.annotations:
                self._sync.note_match(workload)

    async def _run(self, ref: JobRef, job: Job, workload: Workload, progress: Progress) -> None:
        """The Workload holds quota and is not evicted."""
        doomed = workload.metadata.uid in self._sync.evictions or workload.status.true(DEACTIVATION_TARGET)
        if doomed or not workload.spec.active:
            return  # The eviction is about to be written.
        if isinstance(job, ResizableJob) and job.skip_while_updating():
            if workload.may_run:
                await self._resize(job, workload)
            return
        try:
            difference = mismatch(job, workload, progress)
        except UnqueueableError as error:
            difference = None if job.running else str(error)
        if difference:
            await self._writer.update(
                workload, lambda update: update.evict(BY_EDIT, f"Queued again because {difference}")
            )
        elif not workload.may_run:
            await self._jobs.apply(job, job.stop)
        elif job.startable and not job.meta.deletion_timestamp:
            await self._start(job, workload)
        elif not await self._writer.report_remaining(workload, progress, readiness=self._reports_readiness):
            await self._writer.follow_while_running(job, workload)
            unwatched = ref.kind is not PodGroup and not self._jobs.cached(job.resource, ref.namespace, ref.name)
            if unwatched or (job.gates_pods and any("deletionTimestamp" in pod["metadata"] for pod in job.pods)):
                raise _NotYetError

    async def _resize(self, job: ResizableJob, workload: Workload) -> None:
        try:
            await self._jobs.edit(job, job.update_size)
        except ApiError as error:
            if not error.refused:
                raise
            if job.settling:
                raise _NotYetError from None
            problem = f"it cannot be resized: {error}"
            await self._writer.update(workload, lambda update: update.deactivate("FailedToStart", problem))
        raise _NotYetError  # The size may be in another object, which is not watched.

    async def _revert_size(self, job: Job) -> None:
        if isinstance(job, ResizableJob):
            await self._jobs.apply(job, job.revert_size)

    async def _start(self, job: Job, workload: Workload) -> None:
        assert workload.status.admission
        try:
            if job.dispatched and not workload.status.cluster_name:
                raise InvalidError(f"{job.managed_by_path} asks for MultiKueue, and its queue has no such check")
            placed = placements(workload, job.meta.uid, self._caches.flavors.items)
            first = not job.running
            await self._jobs.apply(
                job, lambda: job.start(placed) if job.startable and self._may_start(workload) else None
            )
        except InvalidError as error:
            problem = f"it cannot be started: {error}"
            await self._writer.update(workload, lambda update: update.deactivate("FailedToStart", problem))
        except ApiError as error:
            if error.refused:
                raise UnqueueableError(f"It cannot be started: {error}") from None
            raise
        else:
            if first and job.running:
                flavors = {f for pods in workload.status.admission.pod_set_assignments for f in pods.flavors.values()}
                where = f"ClusterQueue {workload.status.admission.cluster_queue}"
                self._events.on_job(
                    job, "Started", f"Admitted by {where} on {', '.join(sorted(flavors)) or 'any node'}"
                )

    def _may_start(self, workload: Workload) -> bool:
        latest = self._workloads.items.get(workload.metadata.key)
        return latest is not None and latest.metadata.uid == workload.metadata.uid and latest.may_run

    async def _stop(self, ref: JobRef, job: Job, workload: Workload) -> None:
        """Stop, wait for the pods to go, restore, and only then give the quota back."""
        deleted = workload.metadata.uid in self._sync.deleted
        eviction = workload.status.true(EVICTED)
        if await self._jobs.apply(job, job.stop):
            self._events.on_job(job, "Stopped", eviction.message if eviction else "Its Workload was deleted")
        if workload.status.cluster_name and not deleted:
            return  # The dispatcher clears that once the job is gone from its worker.
        if workload.status.true(ADMITTED):
            if job.dispatched or (job.gates_pods and names.DISPATCHED in workload.metadata.finalizers):
                await self._jobs.edit(job, job.forget_worker)  # Only once, as its CRD may put defaults back.
            await self._await_pods(job)
            try:
                await self._jobs.apply(job, lambda: job.restore(workload.spec.pod_sets))
                await self._revert_size(job)
            except ApiError as error:
                if not error.refused:
                    raise
                if isinstance(job, ResizableJob) and job.settling:
                    raise _NotYetError from None
                self._events.on_job(job, "NotRestored", f"It keeps its flavor's selectors: {error}", warning=True)
        if deleted:
            self._sync.forget(ref, workload)
            self._enqueue(ref)
        elif not (eviction and eviction.reason == BY_EDIT):
            await self._writer.update(workload, StatusUpdate.release)
        elif job.meta.tag(names.PREBUILT_WORKLOAD):
            await self._writer.update(workload, lambda update: update.finish("OutOfSync", eviction.message))
        else:
            self._sync.note_mismatch(workload)
            await self._writer.update(workload, StatusUpdate.release)

    async def _stop_stray(self, ref: JobRef, job: Job) -> None:
        if ref not in self._sync.strays:
            self._strays.charge(ref, job)
        if await self._jobs.apply(job, job.stop):
            self._events.on_job(job, "Stopped", "It was running without quota")
        await self._await_pods(job)
        self._sync.release_stray(ref)

    async def _await_pods(self, job: Job) -> None:
        if job.progress().active or (
            not job.gates_pods and await self._jobs.pods_remain(job.meta.namespace, job.meta.uid)
        ):
            raise _NotYetError

    async def _finish(self, ref: JobRef, job: Job, workload: Workload | None, progress: Progress) -> None:
        outcome = progress.outcome
        assert outcome
        self._sync.release_stray(ref)
        if workload and workload.metadata.uid in self._sync.deleted:
            self._sync.forget(ref, workload)
        elif workload and not workload.finished:
            reason = "Succeeded" if outcome.succeeded else "Failed"
            await self._writer.update(
                workload, lambda update: update.finish(reason, outcome.message or f"The job {reason.lower()}")
            )
        await self._jobs.edit(job, lambda: job.tidy(ended=True))

    async def _retire(self, ref: JobRef, workload: Workload) -> bool:
        """End a Workload whose job is gone. Returns whether its pods still hold it up."""
        owner = workload.metadata.controller
        if owner and workload.reservation and await self._jobs.pods_remain(ref.namespace, owner.uid):
            return True
        if workload.metadata.uid in self._sync.deleted:
            self._sync.forget(ref, workload)
        elif workload.reservation and workload.status.cluster_name:
            await self._recall(workload)
        elif not workload.finished:
            await self._writer.update(workload, lambda update: update.finish("OwnerNotFound", "Its job was deleted"))
        return False

    async def _recall(self, workload: Workload) -> None:
        """A deleted job is charged until its worker has stopped it, when the dispatcher clears the cluster's name."""
        if not workload.evicted:
            await self._writer.update(workload, lambda update: update.evict(BY_EDIT, "Its job was deleted"))

    async def _complain(self, ref: JobRef, message: str) -> None:
        if self._complaints.get(ref) != message and (job := await self._jobs.load(ref, look_further=False)):
            self._events.on_job(job, "NotQueued", message, warning=True)
        self._complaints[ref] = message

    def _enqueue(self, ref: JobRef) -> None:
        charged = ref in self._sync.strays or any(w.reservation for w in self._sync.workloads_of(ref))
        self._work.add(self.reconcile, ref, Lane.QUOTA if charged else Lane.INTAKE)

    def _on_workload(self, old: Workload | None, new: Workload | None) -> None:
        for ref in {self._jobs.job_of(workload) for workload in (old, new) if workload}:
            if ref:
                self._enqueue(ref)

    def _on_namespace(self, old: Object | None, new: Object | None) -> None:
        if old and new and (old.metadata.labels != new.metadata.labels or new.metadata.deletion_timestamp):
            for ref in self._jobs.refs(new.metadata.name):
                self._enqueue(ref)
