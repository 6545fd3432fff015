"""Says on a Workload that kube-scheduler finds no node for its pods, which quota alone cannot foresee."""

import time

from kuota.api import resizing
from kuota.api.workload import Workload
from kuota.controller.cluster.caches import Caches
from kuota.controller.pods.pod_sync import PodSync
from kuota.controller.resizing.sizing import Sizing
from kuota.controller.workloads.status import StatusUpdate
from kuota.insight.unschedulable import cannot_be_scheduled
from kuota.kube.workqueue import Lane, WorkQueue

# kube-scheduler may hear of a pod's end later than kuota does, and turn down its successor for that moment.
_PATIENCE = 2.0
_BETWEEN_UPDATES = 30.0  # Its message counts nodes, so in a busy cluster it changes all the time.


class UnschedulablePods:
    def __init__(self, caches: Caches, pods: PodSync, sizing: Sizing, work: WorkQueue) -> None:
        self._caches, self._workloads = caches, caches.workloads
        self._pods, self._sizing, self._work = pods, sizing, work
        self._due: dict[str, float] = {}  # by the key of a Workload with such pods: when it may next be written

    def start(self) -> None:
        self._pods.on_change.add(self._on_pods)
        for key in self._workloads.items:
            self._on_pods(key)

    def _on_pods(self, key: str) -> None:
        if (pods := self._pods.account.get(key)) and pods.unschedulable:
            due = self._due.setdefault(key, time.monotonic() + _PATIENCE)
            self._work.add(self.reconcile, key, Lane.WAITING, after=due - time.monotonic())
            return
        self._due.pop(key, None)
        if (workload := self._workloads.items.get(key)) and workload.unschedulable:
            self._work.add(self.reconcile, key, Lane.WAITING)

    async def reconcile(self, key: str) -> float | None:
        workload = await self._workloads.current(key)
        if workload is None or not workload.may_run:
            return None
        if (left := self._due.get(key, 0) - time.monotonic()) > 0:
            return left
        if message := self._message(workload):
            if (offer := self._next_offer(workload)) is None:
                return _PATIENCE
            if offer and offer != workload.metadata.annotations.get(resizing.STEPPED_DOWN):
                patch = {"metadata": {"annotations": {resizing.STEPPED_DOWN: offer}}}
                workload = await self._workloads.patch(workload.metadata, patch)
        async with StatusUpdate.writing(self._workloads, workload) as update:
            update.report_unschedulable(message)
        if update.changed and key in self._due:
            self._due[key] = time.monotonic() + _BETWEEN_UPDATES
        return None

    def _message(self, workload: Workload) -> str:
        pods, admission = self._pods.account.get(workload.metadata.key), workload.status.admission
        if not (pods and pods.unschedulable and admission):
            return ""
        queue = self._caches.cluster_queues.get("", admission.cluster_queue)
        reason = pods.unschedulable[min(pods.unschedulable)].unschedulable
        return cannot_be_scheduled(len(pods.unschedulable), reason, queue, self._caches.flavors.items)

    def _next_offer(self, workload: Workload) -> str | None:
        """The size to come back at if it times out. Empty if it has just one, and None while its sizer thinks."""
        if resizing.RESIZE_LIMITS not in workload.metadata.annotations:
            return ""
        if (offers := self._sizing.offers(workload)) is None:
            return None
        gpus = resizing.total_gpus(workload.spec.pod_sets)
        smaller = (index for index, offer in enumerate(offers) if resizing.total_gpus(offer.pod_sets) < gpus)
        return str(next(smaller, len(offers) - 1)) if len(offers) > 1 else ""
