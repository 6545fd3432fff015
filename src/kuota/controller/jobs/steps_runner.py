"""Carries out the job reconciler's plans."""

from enum import Enum, auto
from typing import NamedTuple

from kuota.api.errors import InvalidError
from kuota.api.workload import EvictionReason, Workload
from kuota.controller.admission.workload_sync import WorkloadSync
from kuota.controller.cluster.caches import Caches
from kuota.controller.cluster.events import Events
from kuota.controller.cluster.job_store import JobRef, JobStore
from kuota.controller.jobs import steps
from kuota.controller.jobs.placement import placements
from kuota.controller.jobs.workload_writer import WorkloadWriter
from kuota.controller.pods.leftovers import Leftovers
from kuota.controller.pods.unadmitted_jobs import UnadmittedJobs, workload_key
from kuota.controller.workloads.status import StatusUpdate
from kuota.jobs.base import Job, Progress, UnqueueableError
from kuota.kube.client import ApiError
from kuota.scheduling.model.requests import RequestCalculator


class Next(Enum):
    GO_ON = auto()
    END = auto()  # A watch brings the job up again.
    LOOK_AGAIN = auto()  # None will.


class Subject(NamedTuple):
    """What a plan is for. It has a job, a Workload or both."""

    ref: JobRef
    known_job: Job | None
    known_workload: Workload | None
    progress: Progress = Progress()

    @property
    def job(self) -> Job:
        assert self.known_job
        return self.known_job

    @property
    def workload(self) -> Workload:
        assert self.known_workload
        return self.known_workload


class StepsRunner:
    def __init__(
        self,
        caches: Caches,
        jobs: JobStore,
        writer: WorkloadWriter,
        sync: WorkloadSync,
        unadmitted: UnadmittedJobs,
        leftovers: Leftovers,
        events: Events,
        calculator: RequestCalculator,
    ) -> None:
        self._leftovers, self._calculator = leftovers, calculator
        self._caches, self._jobs, self._writer = caches, jobs, writer
        self._sync, self._unadmitted, self._events = sync, unadmitted, events

    async def run(self, plan: steps.Plan, subject: Subject) -> bool:
        """Returns whether to look again soon."""
        for step in plan:
            if (then := await self._take(step, subject)) is not Next.GO_ON:
                return then is Next.LOOK_AGAIN
        return False

    async def _take(self, step: steps.Step, subject: Subject) -> Next:
        match step:
            case steps.Tidy(ended):
                await self._jobs.edit(subject.job, lambda: subject.job.tidy(ended))
            case steps.Edit(change, repeat=True):
                await self._jobs.apply(subject.job, change)
            case steps.Edit(change):
                await self._jobs.edit(subject.job, change)
            case steps.Start():
                return await self._start(subject)
            case steps.Stop(event):
                if await self._jobs.apply(subject.job, subject.job.stop) and event:
                    self._events.on_job(subject.job, "Stopped", event)
            case steps.Prepare():
                return await self._prepare(step, subject)
            case steps.Restore():
                return await self._restore(step, subject.job)
            case steps.AwaitPods():
                return Next.LOOK_AGAIN if await self._pods_remain(subject) else Next.GO_ON
            case steps.Forget():
                self._sync.forget(subject.workload)
            case steps.NoteMatch(True):
                self._sync.note_match(subject.workload)
            case steps.NoteMatch(False):
                self._sync.note_mismatch(subject.workload)
            case steps.ChargeUnadmitted(True):
                self._unadmitted.charge(subject.ref, subject.job)
            case steps.ChargeUnadmitted(False):
                self._unadmitted.release(subject.ref)
            case steps.LookAgain():
                return Next.LOOK_AGAIN
            case steps.Halt():
                return Next.END
            case _:
                return Next.END if await self._write_workload(step, subject) else Next.GO_ON
        return Next.GO_ON

    async def _write_workload(self, step: steps.Step, subject: Subject) -> bool:
        """Returns whether there was anything to write."""
        match step:
            case steps.Create():
                await self._writer.create(subject.job)
            case steps.Delete():
                await self._caches.workloads.delete(subject.workload.metadata)
            case steps.Adopt(prebuilt):
                return await self._writer.adopt(subject.job, prebuilt)
            case steps.Follow():
                return await self._writer.follow(subject.job, subject.workload)
            case steps.LowerCharge():
                namespace = subject.ref.namespace
                async with StatusUpdate.writing(self._caches.workloads, subject.workload) as update:
                    update.lower_charge(tuple(self._calculator.pods(namespace, p) for p in subject.progress.shrunk_to))
                return update.changed
            case _:
                async with StatusUpdate.writing(self._caches.workloads, subject.workload) as update:
                    _change_status(step, update, subject.progress)
                return update.changed
        return True

    async def _start(self, subject: Subject) -> Next:
        job, workload = subject.job, subject.workload
        first = not job.running

        def start() -> None:
            if job.startable and self._may_still_run(workload):
                job.start(placed)

        try:
            placed = placements(workload, job.meta.uid, self._caches.flavors.items)
            await self._jobs.apply(job, start)
        except InvalidError as error:
            return await self._take(steps.Deactivate(f"it cannot be started: {error}"), subject)
        except ApiError as error:
            if error.refused:
                raise UnqueueableError(f"It cannot be started: {error}") from None
            raise
        if first and job.running and (admission := workload.status.admission):
            flavors = ", ".join(sorted(admission.flavors)) or "any node"
            self._events.on_job(job, "Started", f"Admitted by ClusterQueue {admission.cluster_queue} on {flavors}")
        return Next.GO_ON

    def _may_still_run(self, workload: Workload) -> bool:
        latest = self._caches.workloads.items.get(workload.metadata.key)
        return latest is not None and latest.metadata.uid == workload.metadata.uid and latest.may_run

    async def _prepare(self, step: steps.Prepare, subject: Subject) -> Next:
        try:
            await self._jobs.edit(subject.job, step.change)
        except ApiError as error:
            if not error.refused:
                raise
            if subject.job.settling:
                return Next.LOOK_AGAIN
            return await self._take(steps.Deactivate(f"{step.problem}: {error}"), subject)
        return Next.GO_ON

    async def _restore(self, step: steps.Restore, job: Job) -> Next:
        try:
            for change in step.changes:
                await self._jobs.apply(job, change)
        except ApiError as error:
            if not error.refused:
                raise
            if job.settling:
                return Next.LOOK_AGAIN
            self._events.on_job(job, "NotRestored", f"It keeps its flavor's selectors: {error}", warning=True)
        return Next.GO_ON

    async def _pods_remain(self, subject: Subject) -> bool:
        """Quota follows pods either way. This keeps a job from starting again beside its old ones."""
        if (job := subject.known_job) is None:
            # The account may not yet have seen a Pod whose gate was lifted a moment ago.
            owner = subject.workload.metadata.controller
            return owner is not None and self._jobs.has_gated_pods(subject.ref, owner.uid)
        active = job.progress().active
        if job.gates_pods:
            return active
        key = subject.known_workload.metadata.key if subject.known_workload else workload_key(job)
        return await self._leftovers.clear_after_stop(key, operator_is_done=not active) or active


def _change_status(step: steps.Step, update: StatusUpdate, progress: Progress) -> None:
    match step:
        case steps.ReportProgress(readiness):
            update.report_remaining(progress.remaining)
            update.report_replacements(progress.needs_replacements)
            if readiness:
                update.report_readiness(progress.ready, progress.stage)
        case steps.Evict(message):
            update.evict(EvictionReason.JOB_CHANGED, message)
        case steps.Release():
            update.release()
        case steps.Deactivate(problem):
            update.deactivate("FailedToStart", problem)
        case steps.Finish(reason, message):
            update.finish(reason, message)
        case _:
            raise AssertionError(step)
