"""The one reconciler for a placed Workload: it mends the placement, and then sends the pods to their places.

A pod is sent only to a place that the stored Workload records, so a restart finds every node charged for its pods.
"""

import time

from kuota.api.workload import Workload
from kuota.controller.admission.scheduler_sync import SchedulerSync
from kuota.controller.cluster.caches import Caches
from kuota.controller.pods.queued_pod import QueuedPod
from kuota.controller.topology.node_caches import NodeCaches
from kuota.controller.topology.node_sync import NodeSync
from kuota.controller.topology.placed_pods import PlacedPods, PodSetPods
from kuota.controller.topology.places import Places
from kuota.controller.topology.second_pass import SecondPass
from kuota.controller.topology.ungater import Ungater
from kuota.controller.workloads.status import StatusUpdate
from kuota.kube.informer import Informer
from kuota.kube.workqueue import Lane, WorkQueue
from kuota.scheduling.model.nodes import NodeInfo
from kuota.scheduling.model.workloads import Assignment

_LATE_POD_SECONDS = 10  # A pod whose job is not running is about to be deleted, unless it is one that cleans up.
_BATCH_SECONDS = 0.1  # Nodes fail by the rack, and a large job's pods change by the hundred.


class PlacementReconciler:
    def __init__(
        self,
        caches: Caches,
        node_caches: NodeCaches,
        sync: SchedulerSync,
        nodes: NodeSync,
        pods: PlacedPods,
        second_pass: SecondPass,
        ungater: Ungater,
        work: WorkQueue,
    ) -> None:
        self._caches, self._node_caches, self._sync, self._nodes, self._pods = caches, node_caches, sync, nodes, pods
        self._second_pass, self._ungater, self._work, self._view = second_pass, ungater, work, sync.loop.view
        self._changed_nodes: set[str] = set()

    def start(self, pods: Informer[QueuedPod]) -> None:
        self._sync.workloads.on_change.add(self._on_workload)
        self._nodes.on_node.add(self._on_node)
        pods.subscribe(self._on_pod)
        for workload in self._caches.workloads.items.values():
            self._on_workload(None, workload)

    async def reconcile(self, key: str) -> float | None:
        workload = await self._caches.workloads.current(key)
        self._nodes.settle()
        self._sync.loop.refresh()
        pods, held = self._pods.of(key), self._held(workload)
        if workload is None or held is None:
            self._second_pass.forget(key)
            return (
                None
                if (charged := self._sync.workloads.charged(key)) and charged.reservation
                else await self._late(pods)
            )
        assert workload.reservation
        if not self._node_caches.active and (held.placements or workload.reservation.awaits_placement):
            return 1  # With no nodes known, every one would look lost.
        places = self._places(workload, held, pods)
        async with StatusUpdate.writing(self._caches.workloads, workload) as update:
            again = self._mend(update, held, places)
        if update.changed:
            return again  # That write brings the Workload up again.
        if workload.may_run:
            self._ungater.choose(workload, pods, places)
            await self._ungater.send(pods)
            if not workload.status.unhealthy_nodes:  # Otherwise an eviction may follow, which fails no pod.
                await self._ungater.fail([pod for each in places.values() for pod in each.stranded])
        return again

    def _held(self, workload: Workload | None) -> Assignment | None:
        """What the scheduler charges a Workload that holds quota, and is not about to give it back."""
        if workload is None or workload.reservation is None or workload.evicted or not workload.spec.active:
            return None
        entry = self._view.entries.get(workload.metadata.uid)
        return entry.reserved if entry and entry.planned is entry.reserved else None

    def _places(self, workload: Workload, held: Assignment, pods: dict[str, PodSetPods]) -> dict[str, Places]:
        places, unhealthy = {}, [node.name for node in workload.status.unhealthy_nodes]
        for assigned in held.pod_sets:
            if assigned.placement:
                flavors = [self._caches.flavors.items.get(flavor) for flavor in {*assigned.flavors.values()}]
                specs = [flavor.spec for flavor in flavors if flavor]
                places[assigned.name] = Places(assigned.placement, pods[assigned.name], specs, unhealthy, self._view)
        return places

    def _mend(self, update: StatusUpdate, held: Assignment, places: dict[str, Places]) -> float | None:
        if self._second_pass.write_places(update):
            return None
        if any(pods.delayed for pods in held.pod_sets):
            return self._second_pass.place_delayed(update, held)
        return self._second_pass.replace_lost(update, held, places)

    async def _late(self, pods: dict[str, PodSetPods]) -> float | None:
        """Pods that have been given quota by themselves, after their Workload ended."""
        gated = [pod for each in pods.values() for pod in each.gated]
        self._ungater.release([pod for pod in gated if time.time() >= pod.metadata.created + _LATE_POD_SECONDS])
        await self._ungater.send(pods)
        return 1 if gated else None

    async def _find_affected(self, _: None) -> None:
        hostnames, self._changed_nodes = self._changed_nodes, set()
        for key in {
            *(entry.info.name for entry in self._view.workloads_on(hostnames)),
            *self._second_pass.waiting_since,
        }:
            self._work.add(self.reconcile, key, Lane.QUOTA)

    def _on_node(self, old: NodeInfo | None, new: NodeInfo | None) -> None:
        self._changed_nodes.update(node.hostname for node in (old, new) if node)
        self._work.add(self._find_affected, None, Lane.QUOTA, after=_BATCH_SECONDS)

    def _on_workload(self, old: Workload | None, new: Workload | None) -> None:
        for workload in filter(None, (new, old)):
            if (admission := workload.reservation) and (admission.is_placed or admission.awaits_placement):
                self._work.add(self.reconcile, workload.metadata.key, Lane.QUOTA)
        if self._second_pass.waiting_since and old and old.reservation and not (new and new.reservation):
            self._work.add(self._find_affected, None, Lane.QUOTA, after=_BATCH_SECONDS)  # They may have room now.

    def _on_pod(self, old: QueuedPod | None, new: QueuedPod | None) -> None:
        if old:
            self._pods.ungatings.pop(old.metadata.key, None)
        if (pod := new or old) is None or not (key := pod.demand.workload):
            return
        if new and new.awaits_place:
            self._work.add(self.reconcile, key, Lane.QUOTA)
        elif (
            (workload := self._caches.workloads.items.get(key))
            and workload.reservation
            and workload.reservation.is_placed
        ):
            settled = new and new.node and not new.stopping
            if not settled:
                self._work.add(self.reconcile, key, Lane.QUOTA, after=_BATCH_SECONDS)
