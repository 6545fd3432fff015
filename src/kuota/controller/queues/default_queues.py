"""Points the webhook for unlabelled jobs at just the namespaces that have a default LocalQueue."""

import asyncio

from kuota.api import names
from kuota.api.config import Configuration
from kuota.api.meta import Metadata
from kuota.api.queues import LocalQueue
from kuota.api.resources import MUTATING_HOOKS
from kuota.controller.cluster.caches import Caches
from kuota.install.hooks import CONFIGURATION_NAME, UNLABELLED_HOOK, unlabelled_namespaces
from kuota.kube.client import Client
from kuota.kube.workqueue import Lane, WorkQueue

_RECHECK_SECONDS = 30  # `kuota install` resets the registration.
_SETTLE_SECONDS = 0.25  # API servers learn of a new registration through a watch of their own.


def default_labels(caches: Caches, job: Metadata) -> dict[str, str]:
    """Those that a new job lacks, and gets because a LocalQueue or a priority class is named `default`."""
    found = {
        names.QUEUE: caches.local_queues.get(job.namespace, names.DEFAULT),
        names.PRIORITY_CLASS: caches.workload_priorities.get("", names.DEFAULT),
    }
    return {key: names.DEFAULT for key, exists in found.items() if exists and key not in job.labels}


class DefaultQueues:
    def __init__(self, client: Client, config: Configuration, caches: Caches) -> None:
        self._client, self._config, self._caches, self._queues = client, config, caches, caches.local_queues
        self._lock = asyncio.Lock()
        self._promised: dict[str, float] = {}  # namespaces whose queue is being created, and until when

    def start(self, work: WorkQueue) -> None:
        def on_queue(old: LocalQueue | None, new: LocalQueue | None) -> None:
            if (queue := old if new is None else None if old else new) and queue.metadata.name == names.DEFAULT:
                work.add(self.reconcile, CONFIGURATION_NAME, Lane.INTAKE)

        self._queues.listeners.append(on_queue)
        work.add(self.reconcile, CONFIGURATION_NAME, Lane.INTAKE)

    async def expect(self, namespace: str) -> None:
        """Called before a default queue is stored, so that the very next job in a manifest is caught."""
        self._promised[namespace] = asyncio.get_running_loop().time() + 10
        await self.reconcile(CONFIGURATION_NAME)
        await asyncio.sleep(_SETTLE_SECONDS)

    async def exists(self, namespace: str) -> bool:
        return bool(self._queues.get(namespace, names.DEFAULT) or await self._queues.fetch(namespace, names.DEFAULT))

    async def labels_for(self, job: Metadata) -> dict[str, str]:
        if names.QUEUE not in job.labels:
            await self.exists(job.namespace)  # This brings a queue that is newer than the cache into it.
        return default_labels(self._caches, job)

    async def reconcile(self, name: str) -> float:
        async with self._lock:
            now = asyncio.get_running_loop().time()
            self._promised = {namespace: until for namespace, until in self._promised.items() if until > now}
            present = {q.metadata.namespace for q in self._queues.items.values() if q.metadata.name == names.DEFAULT}
            wanted = unlabelled_namespaces(self._config, present | self._promised.keys())
            registration = await self._client.get_json(MUTATING_HOOKS, "", name) or {"webhooks": []}
            for hook in registration["webhooks"]:
                if hook["name"] == UNLABELLED_HOOK and hook["namespaceSelector"] != wanted:
                    hook["namespaceSelector"] = wanted
                    await self._client.request("PUT", MUTATING_HOOKS.path("", name), registration)
        return _RECHECK_SECONDS
