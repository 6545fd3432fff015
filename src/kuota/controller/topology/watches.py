"""Runs the watches of nodes only while some flavor has a Topology, or a Workload is placed by one that had."""

import asyncio

from kuota.api.workload import Workload
from kuota.controller.cluster.caches import Caches
from kuota.controller.topology.node_caches import NodeCaches
from kuota.controller.topology.node_sync import NodeSync
from kuota.kube.informer import watching


class NodeWatches:
    def __init__(self, caches: Caches, node_caches: NodeCaches, sync: NodeSync) -> None:
        self._flavors, self._workloads = caches.flavors, caches.workloads
        self._caches, self._sync = node_caches, sync
        self._edited = asyncio.Event()
        self.ready = asyncio.Event()  # set once the scheduler has what the flavors called for at the start
        self._flavors.listeners.append(lambda *_: self._edited.set())
        self._workloads.listeners.append(self._on_workload)

    async def run(self) -> None:
        while True:
            await self._until(wanted=True)
            async with watching(self._caches.informers):
                self._sync.start()
                await self._until(wanted=False)
                self._sync.stop()

    async def _until(self, wanted: bool) -> None:
        while self._wanted() != wanted:
            self.ready.set()
            self._edited.clear()
            await self._edited.wait()

    def _wanted(self) -> bool:
        flavors, workloads = self._flavors.items.values(), self._workloads.items.values()
        return any(flavor.spec.topology_name for flavor in flavors) or any(map(_is_placed, workloads))

    def _on_workload(self, old: Workload | None, new: Workload | None) -> None:
        if _is_placed(old) and not _is_placed(new):
            self._edited.set()


def _is_placed(workload: Workload | None) -> bool:
    return bool(workload and workload.reservation and workload.reservation.is_placed)
