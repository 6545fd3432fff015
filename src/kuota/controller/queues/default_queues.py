"""Points the webhook for unlabelled jobs at just the namespaces that have a default LocalQueue."""

import asyncio
import time

from msgspec import json

from kuota.api import names
from kuota.api.config import Configuration
from kuota.api.documents import Json, clone, dig, reach
from kuota.api.errors import KuotaError
from kuota.api.meta import Metadata
from kuota.api.queues import LocalQueue
from kuota.api.resources import MUTATING_HOOKS, POD_TEMPLATES
from kuota.controller.cluster.caches import Caches
from kuota.install import hooks
from kuota.kube.client import ApiError, Client
from kuota.kube.dry_run import dry_run_until
from kuota.kube.workqueue import Lane, WorkQueue

_RECHECK_SECONDS = 30
_CREATE_SECONDS = 40  # The API server gives a create 34 s.
# On the registration, so that all replicas know: namespaces whose queue is being created, and until when.
_EXPECTED = "kuota.dev/expected-default-queues"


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

    def start(self, work: WorkQueue) -> None:
        def on_queue(old: LocalQueue | None, new: LocalQueue | None) -> None:
            if (queue := old if new is None else None if old else new) and queue.metadata.name == names.DEFAULT:
                work.add(self.reconcile, hooks.MUTATING_NAME, Lane.INTAKE)

        self._queues.listeners.append(on_queue)
        work.add(self.reconcile, hooks.MUTATING_NAME, Lane.INTAKE)

    async def expect(self, namespace: str) -> None:
        """Called before a default queue is stored, so that the very next job in a manifest is caught."""
        if self._config.manage_jobs_without_queue_name or not await self._register(namespace):
            return
        probe = POD_TEMPLATES.new("kuota-probe", namespace)
        probe["metadata"]["labels"] = {hooks.PROBE_HOOK: ""}
        if not await dry_run_until(self._client, POD_TEMPLATES, namespace, probe, lambda e: hooks.PROBE_HOOK in e):
            raise KuotaError(f"the API server does not yet show kuota the unlabelled jobs of {namespace}; try again")

    async def exists(self, namespace: str) -> bool:
        return bool(self._queues.get(namespace, names.DEFAULT) or await self._queues.fetch(namespace, names.DEFAULT))

    async def labels_for(self, job: Metadata) -> dict[str, str]:
        if names.QUEUE not in job.labels:
            await self.exists(job.namespace)  # This brings a queue that is newer than the cache into it.
        return default_labels(self._caches, job)

    async def reconcile(self, _: str) -> float:
        await self._register()
        return _RECHECK_SECONDS

    async def _register(self, expected: str | None = None) -> bool:
        """Add the `expected` namespace, or else bring the list in line. False if the hooks are not registered."""
        async with self._lock:
            while True:
                stored = await self._client.get_json(MUTATING_HOOKS, "", hooks.MUTATING_NAME)
                if stored is None or all(hook["name"] != hooks.PROBE_HOOK for hook in dig(stored, "webhooks", [])):
                    return False
                try:
                    if (wanted := self._updated(stored, expected)) != stored:
                        await self._client.request("PUT", MUTATING_HOOKS.path("", hooks.MUTATING_NAME), wanted)
                    return True
                except ApiError as error:
                    if error.status != 409:
                        raise

    def _updated(self, stored: Json, expected: str | None) -> Json:
        now, wanted = int(time.time()), clone(stored)
        annotations = reach(wanted, "metadata.annotations")
        recorded = json.decode(annotations.get(_EXPECTED, "{}"), type=dict[str, int])
        deadlines = {namespace: until for namespace, until in recorded.items() if until > now}
        if expected:  # Any replica may get here, even before its cache is filled, so it takes nothing out.
            deadlines[expected] = now + _CREATE_SECONDS
            present = hooks.default_queue_namespaces(stored)
        else:
            present = {q.metadata.namespace for q in self._queues.items.values() if q.metadata.name == names.DEFAULT}
        annotations[_EXPECTED] = json.encode(deadlines).decode()
        hooks.set_default_queue_namespaces(wanted, self._config, present | deadlines.keys())
        return wanted
