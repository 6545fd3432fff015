"""The one reconciler for jobs of every kind. It observes here, decides in `decision`, and applies in `steps_runner`."""

from contextlib import nullcontext

from kuota.api.config import Configuration
from kuota.api.meta import Object
from kuota.api.workload import Workload
from kuota.controller.admission.scheduler_sync import SchedulerSync
from kuota.controller.cluster.caches import Caches
from kuota.controller.cluster.events import Events
from kuota.controller.cluster.job_store import JobRef, JobStore
from kuota.controller.cluster.scope import Scope
from kuota.controller.jobs.decision import Observed, current_workload, decide, decide_without_job, progress_of
from kuota.controller.jobs.steps_runner import StepsRunner, Subject
from kuota.controller.jobs.workload_writer import WorkloadWriter
from kuota.controller.pods.leftovers import Leftovers
from kuota.controller.pods.pod_sync import PodSync
from kuota.controller.pods.unadmitted_jobs import UnadmittedJobs
from kuota.jobs.base import Job, UnqueueableError
from kuota.kube.client import ApiError, Client
from kuota.kube.workqueue import Lane, WorkQueue, in_slices


class JobReconciler:
    def __init__(
        self,
        client: Client,
        config: Configuration,
        caches: Caches,
        jobs: JobStore,
        scope: Scope,
        sync: SchedulerSync,
        unadmitted: UnadmittedJobs,
        pods: PodSync,
        events: Events,
        work: WorkQueue,
    ) -> None:
        self._caches, self._jobs, self._scope, self._events, self._work = caches, jobs, scope, events, work
        self._sync, self._pending, self._unadmitted = sync.workloads, sync.loop.pending, unadmitted
        self._workloads = sync.workloads.by_job
        self._pods = pods
        writer, leftovers = WorkloadWriter(config, caches), Leftovers(client, pods, sync.loop, events, work)
        self._runner = StepsRunner(caches, jobs, writer, sync.workloads, unadmitted, leftovers, events, sync.calculator)
        self._reports_readiness = config.wait_for_pods_ready is not None
        self._polls: dict[JobRef, int] = {}
        self._complaints: dict[JobRef, str] = {}

    async def start(self) -> None:
        self._jobs.on_change.add(self._enqueue)
        self._sync.on_change.add(self._on_workload)
        self._pods.on_change.add(self._on_pods)
        self._caches.namespaces.listeners.append(self._on_namespace)
        async for ref in in_slices(dict.fromkeys((*self._jobs.refs(), *self._workloads.jobs))):
            self._enqueue(ref)

    async def reconcile(self, ref: JobRef) -> float | None:
        try:
            with nullcontext() if self._workloads.of(ref) else self._sync.creation_order.keep_place(ref):
                look_again = await self._reconcile(ref)
        except UnqueueableError as error:
            self._sync.note_trouble(ref, str(error))
            await self._complain(ref, str(error))
            look_again = True
        except ApiError as error:
            if error.refused:
                self._sync.note_trouble(ref, f"It cannot follow the edit of its job: {error}")
            raise
        if not look_again:
            self._polls.pop(ref, None)
            self._complaints.pop(ref, None)
            return None
        polls = self._polls[ref] = self._polls.get(ref, 0) + 1
        return min(0.05 * 1.3 ** min(polls, 20), 5 if ref in self._complaints else 1)

    async def _reconcile(self, ref: JobRef) -> bool:
        """Returns whether to look again soon."""
        for known in self._workloads.of(ref):
            await self._caches.workloads.current(known.metadata.key)
        owned = self._workloads.of(ref)
        job = await self._jobs.load(ref, look_further=any(not workload.finished for workload in owned))
        current = current_workload(job, owned) if job else None
        look_again = False
        for other in owned:
            if other is not current:
                plan = decide_without_job(other, self._workloads.is_deleted(other))
                look_again |= await self._runner.run(plan, Subject(ref, None, other))
        if job is None:
            self._unadmitted.release(ref)
            return look_again
        seen = await self._observe(ref, job, current)
        return await self._runner.run(decide(seen), Subject(ref, job, current, seen.progress)) or look_again

    async def _observe(self, ref: JobRef, job: Job, workload: Workload | None) -> Observed:
        if workload:
            job.attach(workload)
        progress = progress_of(job)
        queued = bool(progress.outcome or (workload and workload.reservation)) or await self._scope.queues(job)
        namespace = self._caches.namespaces.get("", ref.namespace)
        return Observed(
            job,
            progress,
            workload,
            workload_deleted=workload is not None and self._workloads.is_deleted(workload),
            eviction_decided=workload is not None and self._pending.eviction(workload.metadata.uid) is not None,
            queued=queued,
            charged_unadmitted=ref in self._unadmitted,
            fully_watched=self._jobs.watches(ref) and not job.changes_with_time,
            namespace_deleted=bool(namespace and namespace.metadata.deletion_timestamp),
            reports_readiness=self._reports_readiness,
        )

    async def _complain(self, ref: JobRef, message: str) -> None:
        if self._complaints.get(ref) != message and (job := await self._jobs.load(ref, look_further=False)):
            self._events.on_job(job, "NotQueued", message, warning=True)
        self._complaints[ref] = message

    def _enqueue(self, ref: JobRef) -> None:
        charged = ref in self._unadmitted or any(workload.reservation for workload in self._workloads.of(ref))
        self._work.add(self.reconcile, ref, Lane.QUOTA if charged else Lane.INTAKE)

    def _on_workload(self, old: Workload | None, new: Workload | None) -> None:
        for ref in {self._jobs.job_of(workload) for workload in (old, new) if workload}:
            if ref:
                self._enqueue(ref)

    def _on_pods(self, key: str) -> None:
        workload = None if self._pods.account.has_started(key) else self._sync.charged(key)
        if workload and workload.reservation and (workload.evicted or self._workloads.is_deleted(workload)):
            self._on_workload(None, workload)

    def _on_namespace(self, old: Object | None, new: Object | None) -> None:
        if old and new and (old.metadata.labels != new.metadata.labels or new.metadata.deletion_timestamp):
            for ref in self._jobs.refs(new.metadata.name):
                self._enqueue(ref)
