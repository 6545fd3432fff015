"""Removes private runtimes whose TrainJob never came to be, as when a later check refused it."""

import time

from kuota.api.documents import dig
from kuota.api.meta import Object
from kuota.controller.cluster.discovery import Discovery
from kuota.controller.cluster.job_store import JobStore
from kuota.jobs.private_runtime import PRIVATE, TrainJob
from kuota.jobs.trainjob import RUNTIMES
from kuota.kube.client import Client
from kuota.kube.informer import Informer
from kuota.kube.workqueue import Lane, WorkQueue

_GRACE_SECONDS = 40  # The API server gives a create 34 s.


class PrivateRuntimes:
    def __init__(self, client: Client, discovery: Discovery, jobs: JobStore) -> None:
        self._jobs = jobs
        self._runtimes = Informer(client, RUNTIMES, Object, PRIVATE)
        discovery.follow(self._runtimes)

    def start(self, work: WorkQueue) -> None:
        def on_runtime(_: Object | None, runtime: Object | None) -> None:
            if runtime and not runtime.metadata.owner_references:
                work.add(self.reconcile, runtime.metadata.key, Lane.NOTICES)

        self._runtimes.subscribe(on_runtime)

    async def reconcile(self, key: str) -> float | None:
        runtime = self._runtimes.items.get(key)
        if runtime is None or runtime.metadata.owner_references:
            return None
        meta = runtime.metadata
        if (left := meta.created + _GRACE_SECONDS - time.time()) > 0:
            return left
        jobs = (self._jobs.cached(TrainJob.resource, *ref[1:]) for ref in self._jobs.refs(meta.namespace))
        if not any(job and dig(job.unpack(), "spec.runtimeRef.name") == meta.name for job in jobs):
            await self._runtimes.delete(meta)
        return None
