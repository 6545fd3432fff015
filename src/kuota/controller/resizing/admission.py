"""Offers the scheduler the shapes of a resizable Workload, and gives the Workload the one that it chose."""

import asyncio
from contextlib import suppress

from kuota.api import resizing
from kuota.api.documents import Json
from kuota.api.errors import InvalidError
from kuota.api.times import parse_duration
from kuota.api.workload import ADMITTED, EVICTED, UNSCHEDULABLE, EvictionReason, Workload
from kuota.controller.admission.plugin import AdmissionPlugin
from kuota.controller.cluster.caches import Caches
from kuota.controller.resizing.sizing import Sizing
from kuota.jobs.templates import same_sizes
from kuota.scheduling.model.decisions import Admit
from kuota.scheduling.model.requests import RequestCalculator
from kuota.scheduling.model.run_times import Basis, RunTime
from kuota.scheduling.model.workloads import Assignment, WorkloadInfo
from kuota.scheduling.reasons import Inadmissible, WaitCode
from kuota.sizing.offers import Offer

_PREVIEW_SECONDS = 10
_RETRY_LARGER_SECONDS = 2 * 3600
_THINKING = Inadmissible(WaitCode.PENDING_EVALUATION, "Its sizer is working out its shapes")


class ResizingPlugin(AdmissionPlugin):
    def __init__(self, caches: Caches, sizing: Sizing, calculator: RequestCalculator) -> None:
        self._caches, self._sizing, self._calculator = caches, sizing, calculator

    def applies_to(self, workload: Workload) -> bool:
        return resizing.RESIZE_LIMITS in workload.metadata.annotations

    def while_waiting(self, workload: Workload, info: WorkloadInfo) -> WorkloadInfo:
        if (offers := self._offers(workload)) is None:
            return _timed(workload, info, [])._replace(inadmissible=_THINKING)
        shapes = self._calculator.shapes(workload, offers)
        shrink_at = 0 if self._first_offer(workload) else _shrink_at(workload)
        return _timed(workload, info, offers)._replace(shapes=shapes, shrink_at=shrink_at)

    def while_reserved(
        self, workload: Workload, info: WorkloadInfo, assignment: Assignment
    ) -> tuple[WorkloadInfo, Assignment]:
        """Its shapes matter only if it may grow."""
        meta, status = workload.metadata, workload.status
        with suppress(InvalidError):
            offers = self._sizing.offers(workload) if resizing.SIZER in meta.annotations else None
            info = _timed(workload, info, offers or [])
            if resizing.RESUMABLE in meta.annotations:
                shape = tuple(self._calculator.pods(meta.namespace, pods) for pods in workload.spec.pod_sets)
                assignment = assignment._replace(shape=shape)
                # One that has not started, or is partly done, gains nothing by a restart.
                # Nor does one on a worker, where the manager cannot set quota aside.
                if status.true(ADMITTED) and not (status.reclaimable_pods or status.cluster_name):
                    info = self.while_waiting(workload, info)._replace(grow_after=_grow_after(workload))
        return info, assignment

    def spec_patch(self, workload: Workload, admit: Admit | None) -> Json:
        """Before its quota is reserved, a Workload gets the shape that was chosen. Otherwise it shows its request."""
        resized = resizing.REQUESTED in workload.metadata.annotations
        if not (resized or admit):
            return {}
        wanted = requested = resizing.requested_pod_sets(workload)
        if admit and (offers := self._offers(workload)):
            wanted = offers[admit.info.shapes.listed.index(admit.assignment.shape)].pod_sets
        record = None if same_sizes(wanted, requested) else resizing.record_request(requested)
        if resized == bool(record) and same_sizes(wanted, workload.spec.pod_sets):
            return {}
        return {"metadata": {"annotations": {resizing.REQUESTED: record}}, "spec": {"podSets": wanted}}

    async def preview(self, workload: Workload, info: WorkloadInfo) -> WorkloadInfo:
        sizing = Sizing(self._caches, self._sizing.trials)  # The controller's own would send Events.
        answered = asyncio.Event()
        sizing.on_answer.add(lambda _: answered.set())
        try:
            with suppress(TimeoutError):
                if sizing.offers(workload) is None:
                    await asyncio.wait_for(answered.wait(), _PREVIEW_SECONDS)
            return ResizingPlugin(self._caches, sizing, self._calculator).while_waiting(workload, info)
        finally:
            await sizing.close()

    def forget(self, uid: str) -> None:
        self._sizing.forget(uid)

    def _offers(self, workload: Workload) -> list[Offer] | None:
        offers = self._sizing.offers(workload)
        if offers and (first := self._first_offer(workload)):
            return offers[first:] or offers[-1:]
        return offers

    def _first_offer(self, workload: Workload) -> int:
        """A step down lasts from the eviction that it explains until the next admission."""
        eviction = workload.status.true(EVICTED)
        reason = eviction.reason if eviction else None
        found_no_nodes = reason == EvictionReason.PODS_READY_TIMEOUT and workload.status.true(UNSCHEDULABLE)
        if reason == EvictionReason.STEPPING_DOWN or (found_no_nodes and not self._knows_nodes(workload)):
            return int(workload.metadata.annotations.get(resizing.STEPPED_DOWN, 0))
        return 0

    def _knows_nodes(self, workload: Workload) -> bool:
        """Whether all flavors of its queue have a Topology, so that the scheduler itself finds the size that fits."""
        caches = self._caches
        local = caches.local_queues.get(workload.metadata.namespace, workload.spec.queue_name)
        queue = caches.cluster_queues.get("", local.spec.cluster_queue or "") if local else None
        flavors = (caches.flavors.get("", name) for name in (queue.spec.flavor_names if queue else ()))
        return all(flavor and flavor.spec.topology_name for flavor in flavors)


def _shrink_at(workload: Workload) -> float:
    patience = parse_duration(workload.metadata.annotations.get(resizing.SHRINK_AFTER, "0"))
    if not patience:
        return 0
    eviction = workload.status.true(EVICTED)
    return patience + (eviction.since if eviction else workload.metadata.created)


def _timed(workload: Workload, info: WorkloadInfo, offers: list[Offer]) -> WorkloadInfo:
    """A declared run time is for the requested size. Without one, the sizer may know."""
    if info.run_time and info.run_time.basis is Basis.DECLARED:
        gpus = resizing.total_gpus(resizing.requested_pod_sets(workload))
        return info._replace(run_time=RunTime(info.run_time.seconds, Basis.DECLARED, gpus))
    times = [
        (resizing.total_gpus(offer.pod_sets), offer.expected_seconds) for offer in offers if offer.expected_seconds
    ]
    if not times:
        return info
    slowest = tuple(dict(sorted(times)).items())  # Flavors differ, and the one that it gets is not known yet.
    return info._replace(run_time=RunTime(times[0][1], Basis.SIZER, times[0][0], slowest))


def _grow_after(workload: Workload) -> float | None:
    """To grow into a size that found no nodes costs a whole timeout, so each try comes twice as late as the last."""
    annotations, stats = workload.metadata.annotations, workload.status.scheduling_stats
    evictions = stats.evictions if stats and resizing.STEPPED_DOWN in annotations else []
    timeouts = sum(entry.count for entry in evictions if entry.reason == EvictionReason.PODS_READY_TIMEOUT)
    pause = _RETRY_LARGER_SECONDS << min(timeouts - 1, 10) if timeouts else 0
    return None if (usual := resizing.grow_after(annotations)) is None else max(usual, pause)
