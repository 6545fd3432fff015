"""Runs the watches of nodes for exactly as long as some flavor has a Topology."""

import asyncio

from kuota.api.queues import ResourceFlavor
from kuota.controller.topology.node_caches import NodeCaches
from kuota.controller.topology.node_sync import NodeSync
from kuota.kube.informer import Informer


class NodeWatches:
    def __init__(self, flavors: Informer[ResourceFlavor], caches: NodeCaches, sync: NodeSync) -> None:
        self._flavors, self._caches, self._sync = flavors, caches, sync
        self._edited = asyncio.Event()
        self.ready = asyncio.Event()  # set once the scheduler has what the flavors called for at the start
        flavors.listeners.append(lambda *_: self._edited.set())

    async def run(self) -> None:
        while True:
            await self._until(wanted=True)
            async with asyncio.TaskGroup() as tasks:
                watches = [tasks.create_task(informer.run()) for informer in self._caches.informers]
                for informer in self._caches.informers:
                    await informer.synced.wait()
                self._sync.start()
                await self._until(wanted=False)
                self._sync.stop()
                for watch in watches:
                    watch.cancel()
            for informer in self._caches.informers:
                informer.clear()
                informer.synced.clear()

    async def _until(self, wanted: bool) -> None:
        while any(flavor.spec.topology_name for flavor in self._flavors.items.values()) != wanted:
            self.ready.set()
            self._edited.clear()
            await self._edited.wait()
