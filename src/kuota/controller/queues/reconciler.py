"""Keeps the status and finalizers of queues, cohorts, flavors, Topologies and checks, at a bounded rate."""

import asyncio
import time
from typing import Any, NamedTuple

from kuota.api import names
from kuota.api.checks import AdmissionCheck
from kuota.api.config import Configuration
from kuota.api.documents import merge_patch, to_json
from kuota.api.meta import Object
from kuota.api.queues import (
    ClusterQueue,
    Cohort,
    CohortStatus,
    LocalQueue,
    QueueStatus,
    ResourceFlavor,
    ShareStatus,
)
from kuota.api.topology import Topology
from kuota.api.workload import ADMITTED, Workload
from kuota.controller.admission.scheduler_loop import SchedulerLoop
from kuota.controller.cluster.caches import Caches
from kuota.controller.queues import queue_status
from kuota.kube.informer import Informer
from kuota.kube.workqueue import Lane, WorkQueue
from kuota.scheduling.view import ClusterQueueState

_WRITES_A_SECOND = 10
_BURST = 100
_TICK = 0.1


class _Target(NamedTuple):
    informer: Informer[Any]
    key: str

    def __str__(self) -> str:
        return f"{self.informer.resource.kind} {self.key}"


class QueueReconciler:
    def __init__(self, config: Configuration, caches: Caches, loop: SchedulerLoop, work: WorkQueue) -> None:
        self._config, self._caches, self._loop, self._work = config, caches, loop, work
        self._view = loop.view
        self._stale: dict[_Target, None] = {}
        self._news = asyncio.Event()
        self._allowance = float(_BURST)

    async def run(self) -> None:
        caches = self._caches
        for informer in (
            caches.flavors,
            caches.topologies,
            caches.checks,
            caches.cohorts,
            caches.cluster_queues,
            caches.local_queues,
        ):
            self._follow(informer)
        caches.workloads.listeners.append(self._on_workload)
        self._loop.on_pause.add(self._news.set)
        topped_up = time.monotonic()
        while True:
            await self._news.wait()
            await asyncio.sleep(_TICK)  # Changes come in runs, and one write can tell of them all.
            self._collect_changes()
            elapsed, topped_up = time.monotonic() - topped_up, time.monotonic()
            self._allowance = min(self._allowance + elapsed * _WRITES_A_SECOND, _BURST)
            while self._stale and self._allowance >= 1:
                del self._stale[target := next(iter(self._stale))]
                self._allowance -= 1
                self._work.add(self.reconcile, target, Lane.NOTICES)
            if not self._stale:
                self._news.clear()

    async def sample_usage(self) -> None:
        while settings := self._config.admission_fair_sharing:
            await asyncio.sleep(settings.usage_sampling_interval)
            with self._loop.changing() as scheduler:
                scheduler.sample_usage(time.time())

    async def reconcile(self, target: _Target) -> None:
        informer, key = target
        obj = await informer.current(key)
        self._loop.refresh()
        wrote = False
        if obj and (finalizers := self._finalizers(obj)) != obj.metadata.finalizers:
            await informer.patch(obj.metadata, {"metadata": {"finalizers": finalizers}})
            obj, wrote = informer.items.get(key) if finalizers else None, True
        if obj and (status := self._status(obj)) and status != obj.status:
            await informer.patch(obj.metadata, {"status": merge_patch(to_json(obj.status), to_json(status))}, "status")
        elif not wrote:
            self._allowance += 1

    def _finalizers(self, obj: Object) -> tuple[str, ...]:
        """What is in use stays until it no longer is. Deleting it sooner would strand running jobs."""
        meta = obj.metadata
        others = tuple(name for name in meta.finalizers if name != names.IN_USE)
        if not isinstance(obj, ClusterQueue | ResourceFlavor | Topology | AdmissionCheck):
            return meta.finalizers
        if not meta.deletion_timestamp:
            return meta.finalizers if names.IN_USE in meta.finalizers else (*others, names.IN_USE)
        if isinstance(obj, ClusterQueue):
            in_use = bool(self._view.cluster_queue(meta.name).reserved)
        elif isinstance(obj, Topology):
            in_use = any(flavor.spec.topology_name == meta.name for flavor in self._caches.flavors.items.values())
        else:
            specs = [queue.spec for queue in self._view.cluster_queues.values()]
            named = (s.flavor_names if isinstance(obj, ResourceFlavor) else [r.name for r in s.checks] for s in specs)
            in_use = any(meta.name in listed for listed in named)
        return meta.finalizers if in_use else others

    def _status(self, obj: Object) -> QueueStatus | CohortStatus | None:
        fair, workloads, now = (
            self._config.fair_sharing is not None,
            self._caches.workloads.items,
            time.time(),
        )
        match obj:
            case ClusterQueue():
                queue = self._view.cluster_queue(obj.metadata.name)
                return queue_status.cluster_queue_status(
                    obj, queue, queue_status.tally(queue.reserved, workloads), fair, now
                )
            case LocalQueue():
                local = self._view.local_queue(obj.metadata.key)
                held = queue_status.tally(local.reserved, workloads)
                return queue_status.local_queue_status(obj, local, self._view.queue_behind(local.key), held, now)
            case Cohort() if fair:
                return CohortStatus(ShareStatus(queue_status.weighted_share(self._view.cohorts[obj.metadata.name])))
        return None

    def _collect_changes(self) -> None:
        caches = self._caches
        for changed in self._loop.take_changed():
            if not isinstance(changed, ClusterQueueState):
                self._mark(caches.local_queues, changed.key)
                continue
            self._mark(caches.cluster_queues, changed.name)
            if self._config.fair_sharing and changed.parent:
                for cohort in changed.parent.path_to_root():
                    self._mark(caches.cohorts, cohort.name)

    def _follow(self, informer: Informer[Any]) -> None:
        def on_change(old: Object | None, new: Object | None) -> None:
            if new and (old is None or old.metadata.generation != new.metadata.generation):
                self._mark(informer, new.metadata.key)
            if isinstance(old, ClusterQueue) and (new is None or old.metadata.generation != new.metadata.generation):
                for name in old.spec.flavor_names:
                    self._mark(self._caches.flavors, name)
                for rule in old.spec.checks:
                    self._mark(self._caches.checks, rule.name)
            if isinstance(old, ResourceFlavor) and new is None and old.spec.topology_name:
                self._mark(self._caches.topologies, old.spec.topology_name)

        informer.subscribe(on_change)

    def _on_workload(self, old: Workload | None, new: Workload | None) -> None:
        if new and new.reservation and new.status.true(ADMITTED) and not (old and old.status.true(ADMITTED)):
            self._mark(self._caches.cluster_queues, new.reservation.cluster_queue)
            self._mark(self._caches.local_queues, f"{new.metadata.namespace}/{new.spec.queue_name}")

    def _mark(self, informer: Informer[Any], key: str) -> None:
        if key in informer.items:
            self._stale[_Target(informer, key)] = None
            self._news.set()
