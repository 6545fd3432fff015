"""The manager's side of a dispatch. It reads the workers' caches, and writes only the local Workload.

The winner is written down before its job is created, and stays written down until that job is gone.
So however the manager dies, a job is only ever made on the one cluster that `status.clusterName` names.
"""

from msgspec.structs import replace

from kuota.api import names, resizing
from kuota.api.config import Configuration
from kuota.api.times import parse_duration, render_duration
from kuota.api.workload import ADMITTED, QUOTA_RESERVED, CheckState, EvictionReason, Workload
from kuota.controller.admission.job_workloads import JobWorkloads
from kuota.controller.checks.multicluster.full_clusters import is_turned_away
from kuota.controller.checks.multicluster.replicator import Replicator, is_current
from kuota.controller.checks.multicluster.worker import Worker
from kuota.controller.checks.multicluster.worker_clusters import WorkerClusters
from kuota.controller.cluster.caches import Caches
from kuota.controller.cluster.job_store import JobRef, JobStore
from kuota.controller.resizing.sizing import Sizing
from kuota.controller.workloads.status import StatusUpdate
from kuota.jobs.dispatchable import why_not_dispatchable
from kuota.jobs.templates import same_sizes
from kuota.kube.workqueue import Lane, WorkQueue
from kuota.scheduling.view import SchedulerView

_ROUND_SECONDS = 300  # of the incremental dispatcher
_STEP_DOWN_AFTER = "30s"
_LOOK_FOR_BLOCKED_SECONDS = 2
_OFFER_AGAIN_SECONDS = 30  # The manager does not see the end of a worker's own jobs.


class Dispatcher:
    def __init__(
        self,
        config: Configuration,
        caches: Caches,
        jobs: JobStore,
        job_workloads: JobWorkloads,
        sizing: Sizing,
        clusters: WorkerClusters,
        view: SchedulerView,
        work: WorkQueue,
    ) -> None:
        self._view = view
        self._settings, self._workloads = config.multi_kueue, caches.workloads
        self._jobs, self._job_workloads, self._sizing = jobs, job_workloads, sizing
        self._clusters, self._work = clusters, work
        self._replicator = Replicator(config, caches, jobs, clusters, self._enqueue)
        self._keys: set[str] = set()  # of the Workloads that are being dispatched
        self._missing_since: dict[str, float] = {}  # clusters whose MultiKueueCluster is gone

    def start(self) -> None:
        self._clusters.on_remote_change.add(self._on_remote_change)
        self._clusters.on_change.add(lambda: self._work.add(self._revisit_all, None, Lane.INTAKE))
        self._workloads.subscribe(self._on_workload)
        self._jobs.on_change.add(self._on_job)

    async def reconcile(self, key: str) -> float | None:
        if (workload := await self._workloads.current(key)) is None:
            return None
        meta, check = workload.metadata, self._clusters.check_of(workload)
        if (
            meta.deletion_timestamp
            and names.DISPATCHED in meta.finalizers
            and (workload.finished or not workload.status.cluster_name)
        ):
            await self._workloads.patch(
                meta, {"metadata": {"finalizers": [f for f in meta.finalizers if f != names.DISPATCHED]}}
            )
            return None
        due = None
        async with StatusUpdate.writing(self._workloads, workload) as update:
            if workload.reservation and workload.status.cluster_name:
                due = self._watch_over(update, check)
            elif workload.reservation and not workload.evicted and check and check.state == "Pending":
                patched = await self._prepare(update, check)
                due = None if patched or update.changed else self._dispatch(update, check)
        return due and due - update.now

    async def _prepare(self, update: StatusUpdate, check: CheckState) -> bool:
        """Returns whether the Workload itself was changed."""
        workload = update.workload
        meta, ref = workload.metadata, self._jobs.job_of(workload)
        if not workload.status.nominated_cluster_names:
            job = await self._jobs.load(ref, look_further=False) if ref else None
            problem = job and why_not_dispatchable(job) if ref else "it has no job of a kind that kuota knows"
            if problem:
                update.decide(replace(check, state="Rejected", message=f"It cannot be sent to a worker: {problem}"))
                return False
        if names.DISPATCHED not in meta.finalizers and not meta.deletion_timestamp:
            await self._workloads.patch(meta, {"metadata": {"finalizers": [*meta.finalizers, names.DISPATCHED]}})
        elif (next_shape := self._next_shape(update)) is not None:
            if meta.annotations.get(resizing.STEPPED_DOWN) == str(next_shape):
                update.evict(
                    EvictionReason.STEPPING_DOWN,
                    "No worker admitted it in time, so it is queued again at a smaller size",
                )
                return False
            await self._workloads.patch(meta, {"metadata": {"annotations": {resizing.STEPPED_DOWN: str(next_shape)}}})
        else:
            return False
        return True

    def _dispatch(self, update: StatusUpdate, check: CheckState) -> float | None:
        workload, status, clusters = update.workload, update.status, self._clusters
        if any(other.state != "Ready" for other in status.admission_checks if other is not check):
            return None
        if (
            not (allowed := clusters.allowed(workload, check.name))
            and names.CLUSTER_NAMES in workload.metadata.annotations
        ):
            update.evict(
                EvictionReason.JOB_CHANGED, "Queued again because none of the clusters that it is pinned to is allowed"
            )
            return None
        refusals = self._replicator.refusals(workload)
        usable = [name for name in allowed if not clusters.in_trouble(name) and name not in refusals]
        due = self._nominate(update, usable)
        candidates = [name for name in usable if name in status.nominated_cluster_names]
        if admitted := [
            (since, name) for name in candidates if (since := self._admitted_at(workload, name)) is not None
        ]:
            status.cluster_name, status.nominated_cluster_names = min(admitted, key=lambda pair: pair[0])[1], []
            update.decide(replace(check, state="Ready", message=f"Admitted on {status.cluster_name}"))
            update.admit_if_checked()
            return None
        troubles = [f"{name} {refusals.get(name, 'cannot be reached')}" for name in allowed if name not in usable]
        update.decide(replace(check, message="; ".join(troubles)[:4096]))
        deadlines = (
            due,
            self._step_down_at(workload),
            update.now + 30 if refusals else None,
            self._make_way(update, usable),
        )
        return min((at for at in deadlines if at and at > update.now), default=None)

    def _make_way(self, update: StatusUpdate, usable: list[str]) -> float | None:
        """The manager's quota includes the other workers', so a job that is pinned to full ones must not sit on it."""
        workload = update.workload
        stuck = (
            names.CLUSTER_NAMES in workload.metadata.annotations
            and usable
            and all(is_turned_away(self._copy(workload, name)) for name in usable)
            and (self._step_down_at(workload) or 0) <= update.now
        )
        if not stuck:
            return None
        if not self._blocks_another(workload, usable):
            return update.now + _LOOK_FOR_BLOCKED_SECONDS
        self._clusters.full.note(workload, usable)
        for name in usable:
            self._work.add(self._offer_again, name, Lane.INTAKE, after=_OFFER_AGAIN_SECONDS)
        update.evict(EvictionReason.CLUSTERS_FULL, f"Queued again because there is no room on {', '.join(usable)}")
        return None

    def _blocks_another(self, workload: Workload, full: list[str]) -> bool:
        """Whether a job that could go elsewhere waits for quota in its cohort."""
        assert workload.reservation
        for queue in self._view.cluster_queue(workload.reservation.cluster_queue).tree.queues:
            for entry in (entry for local in queue.locals.values() for entry in local.waiting):
                other = None if entry.inadmissible else self._workloads.items.get(entry.info.name)
                if other is None:
                    continue
                check = self._clusters.queue_check(other.metadata.namespace, other.spec.queue_name)
                if check is None or set(self._clusters.allowed(other, check.metadata.name)).difference(full):
                    return True
        return False

    async def _offer_again(self, cluster: str) -> None:
        self._clusters.full.forget(cluster)

    def _nominate(self, update: StatusUpdate, usable: list[str]) -> float | None:
        dispatcher = self._settings.dispatcher_name.removeprefix(f"{names.GROUP}/multikueue-dispatcher-")
        if dispatcher == "all-at-once":
            update.status.nominated_cluster_names = sorted(usable)
        elif dispatcher == "incremental":
            since = _reserved_at(update.workload)
            rounds = 1 + max(0, int((update.now - since) // _ROUND_SECONDS))
            update.status.nominated_cluster_names = usable[
                : rounds * self._settings.incremental_dispatcher_config.step_size
            ]
            return since + rounds * _ROUND_SECONDS
        return None

    def _admitted_at(self, workload: Workload, cluster: str) -> float | None:
        copy = self._copy(workload, cluster)
        admitted = copy.status.true(ADMITTED) if copy and copy.may_run else None
        return admitted.since if admitted else None

    def _copy(self, workload: Workload, cluster: str) -> Workload | None:
        connection = self._clusters.workers[cluster].connection
        copy = connection.workloads.items.get(workload.metadata.key) if connection else None
        return copy if copy and is_current(copy.metadata, workload) else None

    def _watch_over(self, update: StatusUpdate, check: CheckState | None) -> float | None:
        """A worker that can be reached is its replicator's business. This is for one that cannot."""
        name = update.status.cluster_name or ""
        if self._clusters.connected(name):
            return None
        worker = self._clusters.workers.get(name)
        since = worker.lost_since if worker else self._missing_since.setdefault(name, update.now)
        if update.now < (deadline := since + self._settings.worker_lost_timeout):
            return deadline
        lost = f"{name} has been out of reach for {render_duration(self._settings.worker_lost_timeout)}"
        if update.workload.evicted:
            update.status.cluster_name = None
        elif check:
            update.decide(replace(check, state="Retry", message=lost))
        else:
            update.evict(EvictionReason.JOB_CHANGED, f"Queued again because {lost}")
        return None

    def _step_down_at(self, workload: Workload) -> float | None:
        annotations = workload.metadata.annotations
        if resizing.RESIZE_LIMITS not in annotations:
            return None
        return _reserved_at(workload) + 1 + parse_duration(annotations.get(resizing.SHRINK_AFTER, _STEP_DOWN_AFTER))

    def _next_shape(self, update: StatusUpdate) -> int | None:
        """The manager's quota is the sum of the workers', so a shape that fits here may fit on none of them."""
        workload, due = update.workload, self._step_down_at(update.workload)
        asked = [name for name in workload.status.nominated_cluster_names if self._clusters.connected(name)]
        if due is None or update.now < due or not asked or any(self._admitted_at(workload, name) for name in asked):
            return None
        offers = self._sizing.offers(workload) or []
        matching = [index for index, offer in enumerate(offers) if same_sizes(offer.pod_sets, workload.spec.pod_sets)]
        return matching[-1] + 1 if matching and matching[-1] + 1 < len(offers) else None

    def _on_workload(self, old: Workload | None, new: Workload | None) -> None:
        key = (new or old or Workload()).metadata.key
        was_on, is_on = (w and w.reservation and w.status.cluster_name for w in (old, new))
        if was_on and not is_on:
            self._clusters.full.forget(was_on)
        concerned = new and (
            new.status.cluster_name or names.DISPATCHED in new.metadata.finalizers or self._clusters.check_of(new)
        )
        if concerned or key in self._keys:
            self._visit(key)
        if concerned:
            self._keys.add(key)
        else:
            self._keys.discard(key)

    def _on_job(self, ref: JobRef) -> None:
        for workload in self._job_workloads.of(ref):
            if workload.metadata.key in self._keys and workload.status.cluster_name:
                self._visit(workload.metadata.key)

    def _on_remote_change(self, worker: Worker, key: str) -> None:
        self._replicator.enqueue(worker, key)
        self._enqueue(key)

    async def _revisit_all(self, _: None) -> None:
        self._missing_since = {
            name: at for name, at in self._missing_since.items() if name not in self._clusters.workers
        }
        for key in self._keys.union(
            *(worker.connection.keys() for worker in self._clusters.workers.values() if worker.connection)
        ):
            self._visit(key)

    def _visit(self, key: str) -> None:
        self._enqueue(key)
        for worker in self._clusters.workers.values():
            self._replicator.enqueue(worker, key)

    def _enqueue(self, key: str) -> None:
        self._work.add(self.reconcile, key, Lane.QUOTA)


def _reserved_at(workload: Workload) -> float:
    reserved = workload.status.condition(QUOTA_RESERVED)
    return reserved.since if reserved else 0
