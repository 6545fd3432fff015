"""Keeps the scheduler in step with the cluster, and holds its decisions until they are written.

The rules that keep quota safe:
- A decision is charged before it is written. It is dropped only when a newer version of the Workload
  shows that the write, which names the version that it expects, can no longer land.
- Quota comes back only when a Workload's stored status says so. If the Workload itself is deleted
  first, it is remembered here until the job's pods are gone.
"""

import asyncio
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from kuota.api import names, resizing
from kuota.api.checks import AdmissionCheck
from kuota.api.config import Configuration
from kuota.api.errors import InvalidError
from kuota.api.meta import Object
from kuota.api.pods import LimitRange
from kuota.api.queues import ClusterQueue, Cohort, LocalQueue
from kuota.api.workload import ADMITTED, PODS_READY, QUOTA_RESERVED, Workload
from kuota.controller.admission.creation_order import CreationOrder
from kuota.controller.admission.workload_info import WorkloadInfoBuilder
from kuota.controller.checks.multicluster.worker_clusters import WorkerClusters
from kuota.controller.cluster.caches import Caches
from kuota.controller.cluster.job_store import JobRef, JobStore
from kuota.controller.resizing.sizing import Sizing
from kuota.controller.workloads.lifecycle import in_queue
from kuota.kube.workqueue import SLICE_SECONDS
from kuota.scheduling.model.decisions import Admit, Decision, Grow, Preempt
from kuota.scheduling.reasons import Inadmissible, WaitCode
from kuota.scheduling.scheduler import Scheduler


class SchedulerSync:
    def __init__(
        self, config: Configuration, caches: Caches, jobs: JobStore, sizing: Sizing, clusters: WorkerClusters
    ) -> None:
        self._caches, self._jobs = caches, jobs
        self.scheduler = Scheduler(config)
        self.infos = WorkloadInfoBuilder(config, sizing, clusters)
        self._clusters = clusters
        self._particular: set[str] = set()  # keys of those whose WorkloadInfos depend on queues, flavors or clusters
        self._outdated: set[str] = set()  # keys of those to feed again before anything more is decided
        # All by UID.
        self.admissions: dict[str, Admit] = {}
        self.attempted: set[str] = set()  # admissions whose write may have landed
        self.evictions: dict[str, Preempt | Grow] = {}
        self.deleted: set[str] = set()  # Workloads that are gone while their pods may not be
        self._mismatched: dict[str, Inadmissible | None] = {}  # unlike their jobs, and why they cannot catch up
        self.strays: dict[JobRef, str] = {}  # jobs that were found running without quota
        self.arrivals = CreationOrder(self._let_in)
        self.on_decision: Callable[[Decision], None] = lambda _: None
        self.on_cycle: Callable[[list[Decision], float], None] = lambda *_: None
        self.on_idle: Callable[[], None] = lambda: None
        self._by_job: dict[JobRef, dict[str, Workload]] = {}
        self._stirred = asyncio.Event()

    async def load(self) -> None:
        """Tell the scheduler all that the caches hold, and from then on every change."""
        caches = self._caches
        self._on_runtime_class(None, None)
        for informer, listener in (
            (caches.namespaces, self._on_namespace),
            (caches.limit_ranges, self._on_limit_range),
            (caches.flavors, self._on_queue_object),
            (caches.checks, self._on_queue_object),
            (caches.cohorts, self._on_queue_object),
            (caches.cluster_queues, self._on_queue_object),
            (caches.local_queues, self._on_queue_object),
        ):
            informer.subscribe(listener)  # type: ignore[arg-type]
        caches.runtime_classes.listeners.append(self._on_runtime_class)
        self.infos.sizing.on_answer = self.feed_again
        self._clusters.listeners.append(lambda: self._feed_soon(self._particular))
        await caches.workloads.subscribe_in_slices(self._on_workload, order=lambda workload: workload.metadata.age_rank)

    async def run(self) -> None:
        while True:
            self._stirred.clear()
            deadline = time.monotonic() + SLICE_SECONDS
            while self._outdated and time.monotonic() < deadline:
                self.feed_again(self._outdated.pop())
            while (
                not self._outdated and self.scheduler.has_work(time.time()) and (began := time.monotonic()) < deadline
            ):
                decisions = self.scheduler.step(time.time())
                self.on_cycle(decisions, time.monotonic() - began)
                for decision in decisions:
                    self._take(decision)
            self.on_idle()
            alarm = self.scheduler.next_alarm
            with suppress(TimeoutError):
                async with asyncio.timeout(alarm and alarm - time.time()):
                    await (asyncio.sleep(0) if self._outdated or self.scheduler.busy else self._stirred.wait())

    def stir(self) -> None:
        self._stirred.set()

    @property
    def jobs(self) -> Iterable[JobRef]:
        """Those that some Workload names as its owner."""
        return self._by_job.keys()

    def workloads_of(self, job: JobRef) -> list[Workload]:
        """Those that name the job as their owner, with deleted ones that are still charged."""
        return list(self._by_job.get(job, {}).values())

    def forget(self, job: JobRef, workload: Workload) -> None:
        """The pods of a deleted Workload are gone."""
        self.deleted.discard(workload.metadata.uid)
        self._unlink(job, workload)
        self._remove(workload.metadata.uid)

    def charge_stray(self, job: JobRef, stand_in: Workload) -> None:
        self.strays[job] = stand_in.metadata.uid
        with suppress(InvalidError):  # Kubernetes refuses such pods, so there is nothing to charge.
            self.scheduler.occupy(self.infos.holding(stand_in)._replace(shapes=self.infos.calculator.shapes(stand_in)))
        self.stir()

    def release_stray(self, job: JobRef) -> None:
        if job in self.strays:
            self._remove(self.strays.pop(job))

    def set_aside(self, workload: Workload, refusal: str) -> None:
        """The API server has refused its admission outright, so others get the quota until `feed`."""
        self._obstruct(
            workload, Inadmissible(WaitCode.ADMISSION_REFUSED, f"Its admission could not be written: {refusal}")
        )
        self.stir()

    def note_mismatch(self, workload: Workload) -> None:
        """Until `note_match`, it does not rejoin the line, where it would be admitted for what its job no longer asks.

        It stays charged for that moment, so that nobody overtakes it. A crash loses this note, and costs one eviction.
        """
        self._mismatched[workload.metadata.uid] = None

    def note_trouble(self, job: JobRef, problem: str) -> None:
        """A mismatched Workload cannot catch up for now, so others get its quota."""
        for workload in self.workloads_of(job):
            if workload.metadata.uid in self._mismatched:
                self._mismatched[workload.metadata.uid] = Inadmissible(WaitCode.MISCONFIGURED, problem)
                self.feed_again(workload.metadata.key)

    def note_match(self, workload: Workload) -> None:
        if workload.metadata.uid in self._mismatched:
            del self._mismatched[workload.metadata.uid]
            self.feed_again(workload.metadata.key)

    def feed(self, workload: Workload) -> None:
        uid, status = workload.metadata.uid, workload.status
        self.stir()
        if workload.reservation:
            self.admissions.pop(uid, None)
            self.attempted.discard(uid)
            reserved, admitted = status.condition(QUOTA_RESERVED), status.true(ADMITTED)
            self.scheduler.reserve(
                *self.infos.running(workload),
                reserved.since if reserved else 0,
                leaving=workload.evicted or uid in self.deleted,
                ready=status.true(PODS_READY) is not None,
                started=admitted.since if admitted else 0,
            )
        elif workload.finished or not in_queue(workload):
            self._remove(uid)
        elif uid in self._mismatched:
            if inadmissible := self._mismatched[uid]:
                self._obstruct(workload, inadmissible)
        else:
            info = self.infos.waiting(workload)
            if uid not in self.admissions or self.admissions[uid].info != info:
                self._drop_decisions(uid)
                self.scheduler.submit(info)

    def feed_again(self, key: str) -> None:
        """Something else than the Workload has changed. A decision that is being written stands."""
        workload = self._caches.workloads.items.get(key)
        if workload and workload.metadata.uid not in self.attempted:
            self.feed(workload)

    def _take(self, decision: Decision) -> None:
        uid = decision.info.uid
        if isinstance(decision, Admit):
            self.admissions[uid] = decision
        elif isinstance(decision, Preempt | Grow):
            if uid in self.admissions and uid not in self.attempted:  # Nobody knows that it was admitted.
                self.scheduler.submit(self.admissions.pop(uid).info)
            else:
                self.evictions[uid] = decision
        self.on_decision(decision)

    def _obstruct(self, workload: Workload, inadmissible: Inadmissible) -> None:
        self._drop_decisions(workload.metadata.uid)
        self.scheduler.submit(self.infos.holding(workload)._replace(inadmissible=inadmissible))

    def _remove(self, uid: str) -> None:
        self._drop_decisions(uid)
        self._mismatched.pop(uid, None)
        self.scheduler.remove(uid)
        self.infos.forget(uid)
        self.stir()

    def _drop_decisions(self, uid: str) -> None:
        self.admissions.pop(uid, None)
        self.evictions.pop(uid, None)
        self.attempted.discard(uid)

    def _on_workload(self, old: Workload | None, new: Workload | None) -> None:
        if (
            new
            and not new.finished
            and not new.metadata.annotations.keys().isdisjoint((resizing.LEEWAY, names.CLUSTER_NAMES))
        ):
            self._particular.add(new.metadata.key)
        elif old:
            self._particular.discard(old.metadata.key)
        if old and (job := self._jobs.job_of(old)):
            if new is None and old.reservation:
                self.deleted.add(old.metadata.uid)
                self._by_job.setdefault(job, {})[old.metadata.uid] = old
                self.feed(old)
                return
            self._unlink(job, old)
        if new:
            if job := self._jobs.job_of(new):
                self._by_job.setdefault(job, {})[new.metadata.uid] = new
            self._feed_in_turn(job, new)
        elif old:
            self._remove(old.metadata.uid)

    def _feed_in_turn(self, job: JobRef | None, workload: Workload) -> None:
        unseen = not workload.reservation and workload.metadata.uid not in self.scheduler.view.entries
        if not (unseen and job and job in self.arrivals):
            self.feed(workload)

    def _let_in(self, job: JobRef) -> None:
        for workload in self.workloads_of(job):
            if workload.metadata.uid not in self.scheduler.view.entries:
                self.infos.note_arrival(workload)
                self._caches.workloads.tell(self._on_workload, None, workload)

    def _unlink(self, job: JobRef, workload: Workload) -> None:
        linked = self._by_job.get(job, {})
        linked.pop(workload.metadata.uid, None)
        if not linked:
            self._by_job.pop(job, None)

    def _on_queue_object(self, old: Object | None, new: Object | None) -> None:
        if old and new and _settings(old) == _settings(new):
            return  # Only the status changed, and kuota wrote that itself.
        if obj := new or old:
            self.scheduler.apply(obj, present=new is not None)
            self._feed_soon(self._particular_to(obj))

    def _particular_to(self, edited: Object) -> set[str]:
        view, key = self.scheduler.view, edited.metadata.key
        match edited:
            case Cohort():
                return set()
            case LocalQueue():
                locals_ = [view.local_queue(key)]
            case ClusterQueue():
                locals_ = list(view.cluster_queue(key).locals.values())
            case _:
                return self._particular
        return self._particular & {entry.info.name for local in locals_ for entry in (*local.waiting, *local.reserved)}

    def _feed_soon(self, keys: set[str]) -> None:
        """There may be thousands, and edits come in runs. Only an admission that is yet to be written cannot wait."""
        self._outdated |= keys
        for key in [admit.info.name for admit in self.admissions.values() if admit.info.name in keys]:
            self.feed_again(key)
        self.stir()

    def _on_namespace(self, old: Object | None, new: Object | None) -> None:
        if (obj := new or old) and not (old and new and old.metadata.labels == new.metadata.labels):
            self.scheduler.set_namespace(obj.metadata.name, new.metadata.labels if new else None)
            self.stir()

    def _on_limit_range(self, old: LimitRange | None, new: LimitRange | None) -> None:
        changed = new or old
        assert changed
        namespace = changed.metadata.namespace
        ranges = sorted(key for key in self._caches.limit_ranges.items if key.startswith(f"{namespace}/"))
        limits = [limit for key in ranges for limit in self._caches.limit_ranges.items[key].spec.limits or ()]
        self.infos.calculator.set_limits(namespace, limits)
        self._measure_again(f"{namespace}/")

    def _on_runtime_class(self, *_: object) -> None:
        classes = self._caches.runtime_classes.items
        self.infos.calculator.set_overheads({name: obj.overhead.pod_fixed for name, obj in classes.items()})
        self._measure_again("")

    def _measure_again(self, prefix: str) -> None:
        waiting = (entry.info.name for entry in self.scheduler.view.entries.values() if not entry.reserved)
        self._feed_soon({name for name in waiting if name.startswith(prefix)})


def _settings(obj: Object) -> object:
    """What the scheduler and the sizers read of a flavor, queue, cohort or check."""
    return (obj.metadata.generation, obj.metadata.annotations, isinstance(obj, AdmissionCheck) and obj.active)
