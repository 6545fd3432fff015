"""Watches Trainer's runtimes: waiting TrainJobs follow their edits, and a private one is deleted after its job."""

import time

from kuota.api.documents import Json, dig
from kuota.api.meta import Metadata, Packed
from kuota.controller.cluster.discovery import Discovery
from kuota.controller.cluster.job_store import JobRef, JobStore
from kuota.jobs.job_object import Reference
from kuota.jobs.private_runtime import PRIVATE, USED_BY, TrainJob
from kuota.jobs.trainjob import CLUSTER_RUNTIMES, RUNTIMES
from kuota.kube.client import Client
from kuota.kube.informer import Informer
from kuota.kube.workqueue import Lane, WorkQueue

_GRACE_SECONDS = 40  # The API server gives a create 34 s.
_UNWATCHED_SECONDS = 600  # between looks at a TrainJob that has left its queue


class TrainingRuntimes:
    def __init__(self, client: Client, discovery: Discovery, jobs: JobStore) -> None:
        self._client, self._jobs = client, jobs
        self._informers = {resource: Informer(client, resource, Packed) for resource in (RUNTIMES, CLUSTER_RUNTIMES)}
        self._private = self._informers[RUNTIMES].index(_users_of)
        for informer in self._informers.values():
            discovery.follow(informer)

    def cached(self, namespace: str, reference: Reference) -> Json | None:
        resource, name = reference
        runtime = self._informers[resource].get(namespace if resource.namespaced else "", name)
        return runtime.unpack() if runtime else None

    def start(self, work: WorkQueue) -> None:
        def on_runtime(old: Packed | None, new: Packed | None) -> None:
            if new and PRIVATE in new.metadata.labels:
                work.add(self._delete_if_unused, new.metadata.key, Lane.NOTICES)

        def on_job(ref: JobRef) -> None:
            for runtime in self._private.get(ref):
                work.add(self._delete_if_unused, runtime.metadata.key, Lane.NOTICES)

        self._informers[RUNTIMES].subscribe(on_runtime)
        self._jobs.on_change.add(on_job)
        for informer in self._informers.values():
            informer.listeners.append(self._on_edit)

    def _on_edit(self, old: Packed | None, new: Packed | None) -> None:
        """A job whose runtime is missing is looked at again anyway."""
        if old and not (new and old.metadata.generation == new.metadata.generation):
            for ref in self._jobs_naming(old.metadata):
                self._jobs.notify(ref)

    def _jobs_naming(self, runtime: Metadata) -> list[JobRef]:
        named = (
            job.metadata
            for job in self._jobs.all_cached(TrainJob.resource)
            if runtime.namespace in ("", job.metadata.namespace)
            and runtime.name.encode() in bytes(job.spec)  # Most are ruled out without being decoded.
            and _refers_to(job.unpack(), runtime)
        )
        return [JobRef(TrainJob, meta.namespace, meta.name) for meta in named]

    async def _delete_if_unused(self, key: str) -> float | None:
        """Its job has gone, or never came to be, as when a later check refused it."""
        runtimes = self._informers[RUNTIMES]
        runtime = runtimes.items.get(key)
        if runtime is None or PRIVATE not in runtime.metadata.labels or runtime.metadata.owner_references:
            return None
        meta = runtime.metadata
        if name := meta.annotations.get(USED_BY):
            if (cached := self._jobs.cached(TrainJob.resource, meta.namespace, name)) and _refers_to(
                cached.unpack(), meta
            ):
                return None
            if _refers_to(await self._client.get_json(TrainJob.resource, meta.namespace, name), meta):
                return _UNWATCHED_SECONDS
        elif (left := meta.created + _GRACE_SECONDS - time.time()) > 0:
            return left
        elif self._jobs_naming(meta):
            return _GRACE_SECONDS
        await runtimes.delete(meta)
        return None


def _users_of(runtime: Packed) -> list[JobRef]:
    """The job that a private runtime names."""
    meta = runtime.metadata
    return [JobRef(TrainJob, meta.namespace, meta.annotations.get(USED_BY, ""))] if PRIVATE in meta.labels else []


def _refers_to(job: Json | None, runtime: Metadata) -> bool:
    return bool(dig(job, "spec.runtimeRef.name") == runtime.name)
