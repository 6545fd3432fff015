"""Tells the scheduler of each Workload.

Quota comes back only when a Workload's stored status says so or, if the Workload is deleted first, once its job has
stopped.
"""

from collections.abc import Iterable

from kuota.api.workload import ADMITTED, PODS_READY, QUOTA_RESERVED, Workload
from kuota.controller.admission.creation_order import CreationOrder
from kuota.controller.admission.job_workloads import JobWorkloads
from kuota.controller.admission.scheduler_loop import SchedulerLoop
from kuota.controller.admission.workload_info import WorkloadInfoBuilder, in_queue
from kuota.controller.cluster.job_store import JobRef, JobStore
from kuota.controller.listeners import Listeners
from kuota.kube.informer import Informer
from kuota.scheduling.reasons import Inadmissible, WaitCode
from kuota.scheduling.view import LocalQueueState


class WorkloadSync:
    def __init__(
        self, workloads: Informer[Workload], jobs: JobStore, loop: SchedulerLoop, infos: WorkloadInfoBuilder
    ) -> None:
        self._workloads, self._jobs, self._loop, self._infos = workloads, jobs, loop, infos
        self._pending = loop.pending
        self.by_job = JobWorkloads(workloads, jobs)
        self.creation_order = CreationOrder(self._let_in)
        # Once the scheduler knows. A Workload that is deleted while charged stays as it was until it is forgotten.
        self.on_change = Listeners[[Workload | None, Workload | None]]()
        self._with_plugins: set[str] = set()  # keys
        self._mismatched: dict[str, Inadmissible | None] = {}  # by UID: why it cannot catch up with its job

    async def load(self) -> None:
        """All that the cache holds, and from then on every change."""
        await self._workloads.subscribe_in_slices(self._on_workload, order=lambda workload: workload.metadata.age_rank)

    def charged(self, key: str) -> Workload | None:
        """The Workload of that key as the scheduler has it, which may be one that has been deleted."""
        return self.by_job.deleted(key) or self._workloads.items.get(key)

    def refresh(self, key: str) -> None:
        """Something else than the Workload has changed. An admission that is being written stands."""
        workload = self.charged(key)
        if workload and not self._pending.in_flight(workload.metadata.uid):
            self._sync(workload)

    def refresh_plugins(self, queues: Iterable[LocalQueueState] | None = None) -> None:
        """Ask the plugins again about their Workloads: all of them, or those in some queues."""
        keys = self._with_plugins
        if queues is not None:
            keys = keys & {entry.info.name for local in queues for entry in (*local.waiting, *local.reserved)}
        self._refresh_soon(keys)

    def refresh_waiting(self, prefix: str = "") -> None:
        waiting = (entry.info.name for entry in self._loop.view.entries.values() if not entry.reserved)
        self._refresh_soon({key for key in waiting if key.startswith(prefix)})

    def forget(self, deleted: Workload) -> None:
        """The job of a deleted Workload has stopped."""
        self.by_job.forget(deleted)
        self._remove(deleted.metadata.uid)
        self.on_change.notify(deleted, None)

    def set_aside(self, workload: Workload, refusal: str) -> None:
        """The API server has refused its admission outright, so others get the quota until `refresh`."""
        message = f"Its admission could not be written: {refusal}"
        self._submit_inadmissible(workload, Inadmissible(WaitCode.ADMISSION_REFUSED, message))

    def note_mismatch(self, workload: Workload) -> None:
        """Until `note_match` it stays out of the queue, where it would be admitted for what its job no longer asks.

        It stays charged for that moment, so that nobody overtakes it. A crash loses this note, and costs one eviction.
        """
        self._mismatched[workload.metadata.uid] = None

    def note_trouble(self, job: JobRef, problem: str) -> None:
        """A mismatched Workload cannot catch up for now, so others get its quota."""
        for workload in self.by_job.of(job):
            if workload.metadata.uid in self._mismatched:
                self._mismatched[workload.metadata.uid] = Inadmissible(WaitCode.MISCONFIGURED, problem)
                self.refresh(workload.metadata.key)

    def note_match(self, workload: Workload) -> None:
        if workload.metadata.uid in self._mismatched:
            del self._mismatched[workload.metadata.uid]
            self.refresh(workload.metadata.key)

    def _on_workload(self, old: Workload | None, new: Workload | None) -> None:
        self._workloads.tell(self._tell_scheduler, old, new)
        self.on_change.notify(old, old if old and not new and self.by_job.is_deleted(old) else new)

    def _tell_scheduler(self, old: Workload | None, new: Workload | None) -> None:
        if new and not new.finished and self._infos.plugins_of(new):
            self._with_plugins.add(new.metadata.key)
        elif old:
            self._with_plugins.discard(old.metadata.key)
        if new is not None:
            if not self._awaits_its_turn(new):
                self._sync(new)
        elif old and self.by_job.keep(old):
            self._sync(old)
        elif old:
            self._remove(old.metadata.uid)

    def _awaits_its_turn(self, workload: Workload) -> bool:
        is_new = not workload.reservation and workload.metadata.uid not in self._loop.view.entries
        return is_new and self._jobs.job_of(workload) in self.creation_order

    def _let_in(self, job: JobRef) -> None:
        for workload in self.by_job.of(job):
            if workload.metadata.uid not in self._loop.view.entries:
                self._infos.note_arrival(workload)
                self._workloads.tell(self._tell_scheduler, None, workload)

    def _refresh_soon(self, keys: set[str]) -> None:
        """There may be thousands, and edits come in runs. Only an admission that is yet to be written cannot wait."""
        for key in keys:
            self._loop.before_next_cycle(self.refresh, key)
        for key in [admit.info.name for admit in self._pending.admissions if admit.info.name in keys]:
            self.refresh(key)

    def _sync(self, workload: Workload) -> None:
        uid = workload.metadata.uid
        if workload.reservation:
            self._reserve(workload)
        elif workload.finished or not in_queue(workload):
            self._remove(uid)
        elif uid not in self._mismatched:
            self._submit(workload)
        elif inadmissible := self._mismatched[uid]:
            self._submit_inadmissible(workload, inadmissible)

    def _reserve(self, workload: Workload) -> None:
        status = workload.status
        self._pending.note_admitted(workload.metadata.uid)
        info, assignment = self._infos.reserved(workload)
        reserved, admitted = status.condition(QUOTA_RESERVED), status.true(ADMITTED)
        since, started = reserved.since if reserved else 0, admitted.since if admitted else 0
        leaving, ready = workload.evicted or self.by_job.is_deleted(workload), status.true(PODS_READY) is not None
        with self._loop.changing() as scheduler:
            scheduler.reserve(info, assignment, since, leaving=leaving, ready=ready, started=started)

    def _submit(self, workload: Workload) -> None:
        info, admit = self._infos.waiting(workload), self._pending.admission(workload.metadata.uid)
        if admit is None or admit.info != info:
            self._pending.drop(info.uid)
            with self._loop.changing() as scheduler:
                scheduler.submit(info)

    def _submit_inadmissible(self, workload: Workload, inadmissible: Inadmissible) -> None:
        info = self._infos.basic(workload)._replace(inadmissible=inadmissible)
        self._pending.drop(info.uid)
        with self._loop.changing() as scheduler:
            scheduler.submit(info)

    def _remove(self, uid: str) -> None:
        self._pending.drop(uid)
        self._mismatched.pop(uid, None)
        self._infos.forget(uid)
        with self._loop.changing() as scheduler:
            scheduler.remove(uid)
