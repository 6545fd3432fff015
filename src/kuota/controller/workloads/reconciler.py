"""Writes the scheduler's decisions, and whatever else falls due, to each Workload."""

import time

from kuota.api import names
from kuota.api.config import Configuration
from kuota.api.documents import Json
from kuota.api.meta import Object
from kuota.api.queues import ClusterQueue, LocalQueue, WorkloadPriorityClass
from kuota.api.workload import DEACTIVATION_TARGET, EVICTED, FINISHED, PODS_READY, EvictionReason, Workload
from kuota.controller.admission.scheduler_sync import SchedulerSync
from kuota.controller.cluster.caches import Caches
from kuota.controller.cluster.job_store import JobStore
from kuota.controller.workloads.lifecycle import Situation, advance
from kuota.controller.workloads.status import StatusUpdate
from kuota.kube.client import ApiError, Client
from kuota.kube.workqueue import Lane, WorkQueue
from kuota.scheduling.model.decisions import Decision, Wait
from kuota.scheduling.reasons import WaitCode

# A wait that is over this soon is not worth a write.
_PATIENCE = 0.25
_RETRY_REFUSED = 10.0


class WorkloadReconciler:
    def __init__(
        self,
        client: Client,
        config: Configuration,
        caches: Caches,
        jobs: JobStore,
        sync: SchedulerSync,
        work: WorkQueue,
    ) -> None:
        self._client, self._config, self._caches = client, config, caches
        self._jobs, self._sync, self._work = jobs, sync, work
        self._view, self._pending = sync.loop.view, sync.loop.pending
        self._workloads = caches.workloads
        self._repriced: set[str] = set()  # keys of those that are yet to follow an edit of their priority class

    async def start(self) -> None:
        self._sync.loop.on_cycle.add(self._on_cycle)
        self._sync.queues.on_edit.add(self._on_queue)
        self._caches.workload_priorities.listeners.append(self._on_priority_class)
        await self._workloads.subscribe_in_slices(self._on_workload, order=lambda workload: not workload.reservation)

    async def reconcile(self, key: str) -> float | None:
        workload = await self._workloads.current(key)
        if workload is None:
            self._repriced.discard(key)
            return None
        now = time.time()
        if await self._edit_object(workload):
            return None
        if (expiry := self._expiry(workload)) is not None and expiry <= now:
            await self._expire(workload)
            return None
        due = None if workload.finished else await self._advance(workload)
        due = min(filter(None, (due, expiry)), default=None)
        return due and due - time.time()

    async def _edit_object(self, workload: Workload) -> bool:
        meta = workload.metadata
        if names.IN_USE in meta.finalizers and (workload.finished or meta.deletion_timestamp):  # Kueue left it.
            await self._workloads.patch(
                meta, {"metadata": {"finalizers": [f for f in meta.finalizers if f != names.IN_USE]}}
            )
        elif workload.spec.active and workload.status.true(DEACTIVATION_TARGET):
            await self._workloads.patch(meta, {"spec": {"active": False}})
        elif (priority := self._new_priority(workload)) is not None:
            await self._workloads.patch(meta, {"spec": {"priority": priority}})
        elif not workload.finished and (patch := self._plugins_patch(workload)):
            await self._workloads.patch(meta, patch)
        else:
            return False
        self._work.add(self.reconcile, meta.key, Lane.QUOTA)
        return True

    def _new_priority(self, workload: Workload) -> int | None:
        """A Workload stays marked until it is seen to have the value that its class has now."""
        key, ref = workload.metadata.key, workload.spec.priority_class_ref
        if key in self._repriced and ref and ref.of_workloads and not workload.finished:
            found = self._caches.workload_priorities.get("", ref.name)
            if found and found.value != workload.spec.priority:
                return found.value
        self._repriced.discard(key)
        return None

    def _plugins_patch(self, workload: Workload) -> Json:
        uid, infos = workload.metadata.uid, self._sync.infos
        if workload.status.admission is None:
            return infos.spec_patch(workload, self._pending.admission(uid))
        stop = self._pending.eviction(uid)
        return infos.patch_before_stop(workload, stop) if stop and not workload.evicted else {}

    async def _advance(self, workload: Workload) -> float | None:
        meta, situation = workload.metadata, self._situation(workload)
        was_refused = situation.reason is not None and situation.reason.code is WaitCode.ADMISSION_REFUSED
        try:
            async with StatusUpdate.writing(self._workloads, workload) as update:
                due = self._change_status(update, situation)
                if update.changed and situation.admit:
                    self._pending.note_attempt(meta.uid)
        except ApiError as error:
            if situation.admit and (error.refused or error.status == 409):
                settled = self._pending.note_rejection(meta.uid)
                if settled and error.refused and self._workloads.items.get(meta.key) is workload:
                    self._sync.workloads.set_aside(workload, str(error))
            if not (error.refused and was_refused):
                raise
        else:
            if update.changed or not was_refused:
                return due
        self._work.add(self._offer_again, meta.key, Lane.WAITING, after=_RETRY_REFUSED)
        return None

    def _change_status(self, update: StatusUpdate, situation: Situation) -> float | None:
        meta, job, due = update.workload.metadata, self._jobs.job_of(update.workload), None
        if not meta.owner_references and names.JOB_UID in meta.labels:
            update.finish("OwnerNotFound", "Its job was deleted")
        else:
            due = advance(update, situation)
        if not meta.owner_references and update.status.admission and update.status.true(EVICTED):
            update.release()  # There are no pods to wait for.
        if job and update.changed and situation.pods_ready and not update.status.condition(PODS_READY):
            update.report_readiness(False)  # This spares the job reconciler a write.
        return due

    async def _offer_again(self, key: str) -> None:
        self._sync.workloads.refresh(key)

    def _situation(self, workload: Workload) -> Situation:
        uid = workload.metadata.uid
        admit, admission = self._pending.admission(uid), workload.status.admission
        local = self._caches.local_queues.get(workload.metadata.namespace, workload.spec.queue_name)
        name = (
            admission.cluster_queue
            if admission
            else admit.assignment.queue
            if admit
            else local and local.spec.cluster_queue
        )
        queue = self._caches.cluster_queues.get("", name or "")
        entry = self._view.entries.get(uid)
        return Situation(
            admit,
            self._pending.eviction(uid),
            self._view.reason(uid),
            entry.info.shapes.listed[0] if entry else (),
            queue.spec.checks if queue else [],
            {type(obj).__name__: obj.spec.stop_policy for obj in (local, queue) if obj},
            self._config.wait_for_pods_ready,
        )

    def _expiry(self, workload: Workload) -> float | None:
        retention = self._config.object_retention_policies.workloads
        if finished := workload.status.true(FINISHED):
            return None if retention.after_finished is None else finished.since + retention.after_finished
        eviction, keep = workload.status.true(EVICTED), retention.after_deactivated_by_kueue
        ours = (
            eviction and eviction.reason.startswith(f"{EvictionReason.DEACTIVATED}DueTo") and not workload.spec.active
        )
        return eviction.since + keep if eviction and ours and keep is not None and not workload.reservation else None

    async def _expire(self, workload: Workload) -> None:
        """A deactivated job goes too, or it would get a new Workload and run again."""
        meta = workload.metadata
        if workload.finished or not meta.owner_references:
            await self._workloads.delete(meta)
        elif job := self._jobs.job_of(workload):
            for owner in meta.owner_references:
                await self._client.delete(job.kind.resource, meta.namespace, owner.name, owner.uid)
            if not meta.controller:  # A group's pods keep their finalizers for as long as it exists.
                await self._workloads.delete(meta)

    def _on_cycle(self, decisions: list[Decision], _: float) -> None:
        for decision in decisions:
            self._enqueue(decision.info.name, urgent=not isinstance(decision, Wait))

    def _on_workload(self, old: Workload | None, workload: Workload | None) -> None:
        if workload:
            # Its class may have been edited while it was being created. Nobody has set another priority on it yet.
            as_created = old is None and workload.metadata.generation == 1
            if as_created and self._jobs.job_of(workload) and names.ORIGIN not in workload.metadata.labels:
                self._repriced.add(workload.metadata.key)
            self._enqueue(workload.metadata.key, urgent=workload.reservation is not None)

    def _enqueue(self, key: str, urgent: bool) -> None:
        if urgent:
            self._work.add(self.reconcile, key, Lane.QUOTA)
        else:
            self._work.add(self.reconcile, key, Lane.WAITING, after=_PATIENCE)

    def _on_queue(self, old: Object | None, new: Object | None) -> None:
        if old and isinstance(new, ClusterQueue | LocalQueue) and old.metadata.generation != new.metadata.generation:
            view, key = self._view, new.metadata.key
            queue = view.cluster_queue(key) if isinstance(new, ClusterQueue) else view.local_queue(key)
            for entry in queue.reserved:
                self._enqueue(entry.info.name, urgent=True)

    def _on_priority_class(self, old: WorkloadPriorityClass | None, new: WorkloadPriorityClass | None) -> None:
        if old and new and old.value != new.value:
            for key, workload in self._workloads.items.items():
                ref = workload.spec.priority_class_ref
                if ref and ref.of_workloads and ref.name == new.metadata.name and not workload.finished:
                    self._repriced.add(key)
                    self._work.add(self.reconcile, key, Lane.INTAKE)
