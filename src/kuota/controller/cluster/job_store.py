"""Watches jobs, hands them out wrapped in their adapters, and writes back what an adapter changed."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from msgspec import convert, json

from kuota.api import names, resizing
from kuota.api.config import Configuration
from kuota.api.documents import Json, merge_patch
from kuota.api.meta import Metadata, Packed, Resource, object_key
from kuota.api.resources import PODS
from kuota.api.workload import Workload
from kuota.controller.cluster.discovery import Discovery
from kuota.controller.cluster.job_probe import JobProbe
from kuota.controller.listeners import Listeners
from kuota.jobs.base import Job, UnqueueableError
from kuota.jobs.batch import BatchJob
from kuota.jobs.pod_groups import PodGroup
from kuota.jobs.pods import GatedPods, Pod
from kuota.jobs.registry import Frameworks
from kuota.kube.client import Client
from kuota.kube.dry_run import dry_run_until
from kuota.kube.index import Index
from kuota.kube.informer import Informer
from kuota.kube.workqueue import in_parallel

_MOST_STEPS = 5
_LARGE_GROUP, _PAUSE_FOR_EACH_POD = 32, 0.001


class JobRef(NamedTuple):
    kind: type[Job]
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind.__name__} {self.namespace}/{self.name}"


class JobStore:
    def __init__(self, client: Client, config: Configuration, frameworks: Frameworks, discovery: Discovery) -> None:
        self._client, self._frameworks, self._discovery = client, frameworks, discovery
        self._probe = JobProbe(client, config.namespace)
        self.on_change = Listeners[[JobRef]]()
        self._informers: dict[Resource, Informer[Packed]] = {}
        self._kinds = [kind for kind in frameworks.enabled if kind.has_workload]
        self._untold: set[JobRef] = set()
        self.built_in: list[Informer[Any]] = []
        for kind in self._kinds:
            everything = config.manage_jobs_without_queue_name and kind in frameworks.unlabelled
            selector = f"{names.MANAGED}=true" if kind is Pod else "" if everything else names.QUEUE
            informer = self._informers[kind.resource] = Informer(client, kind.resource, Packed, selector)
            informer.listeners.append(partial(self._on_object, kind))
            if kind.resource.built_in:
                self.built_in.append(informer)
            else:
                discovery.follow(informer)
        pods = self._informers.get(PODS)
        self._members = pods.index(self._parents_of) if pods else Index[JobRef, Packed](self._parents_of)

    def refs(self, namespace: str = "") -> list[JobRef]:
        """Every job, or every one in a namespace, oldest first."""
        found = [(obj.metadata, kind) for kind in self._kinds for obj in self._cache(kind).items.values()]
        found = [(meta, kind) for meta, kind in found if namespace in ("", meta.namespace)]
        found.sort(key=lambda pair: pair[0].age_rank)
        return list(dict.fromkeys(self._ref_of(kind, meta) for meta, kind in found))

    def job_of(self, workload: Workload) -> JobRef | None:
        found = self._frameworks.job_of_workload(workload.metadata)
        return found and JobRef(found[0], workload.metadata.namespace, found[1])

    def watches(self, ref: JobRef) -> bool:
        """A job that has lost its label is no longer watched."""
        return ref.kind.is_group or self.cached(ref.kind.resource, ref.namespace, ref.name) is not None

    def cached(self, resource: Resource, namespace: str, name: str) -> Packed | None:
        return self._informers[resource].get(namespace, name) if resource in self._informers else None

    def all_cached(self, resource: Resource) -> list[Packed]:
        return list(self._informers[resource].items.values()) if resource in self._informers else []

    def follow_pods(self, listener: Callable[[JobRef, Metadata, Metadata], None]) -> None:
        """Hear of each edit to a Pod that kuota gates: its job, and its metadata before and after."""

        def on_pod(old: Packed | None, new: Packed | None) -> None:
            if old and new:
                listener(self._ref_of(Pod, new.metadata), old.metadata, new.metadata)

        if PODS in self._informers:
            self._informers[PODS].listeners.append(on_pod)

    async def load(self, ref: JobRef, look_further: bool) -> Job | None:
        """A job that has lost its label leaves the cache as if deleted; `look_further` tells the two apart."""
        pods = await self._pods_of(ref)
        if ref.kind is PodGroup:
            return await self.wrap(PodGroup, PodGroup.metadata(ref.name, pods[0].metadata), {}, pods) if pods else None
        informer = self._cache(ref.kind)
        packed = await informer.current(object_key(ref.namespace, ref.name))
        if packed is None and look_further:
            packed = await informer.fetch(ref.namespace, ref.name)
        return await self.wrap(ref.kind, packed.metadata, packed.unpack(), pods) if packed else None

    async def wrap(self, kind: type[Job], meta: Metadata, obj: Json, pods: list[Packed] | None = None) -> Job:
        job = kind(meta, obj)
        job.now = time.time()
        job.spec_fields = self._discovery.spec_fields.get(kind.resource, frozenset())
        if kind is BatchJob and resizing.opted_in(meta.annotations):
            job.mutable_job_resources = await self._probe.mutable_resources()
        if isinstance(job, GatedPods):
            pods = await self._pods_of(JobRef(kind, meta.namespace, meta.name)) if pods is None else pods
            job.pods += [pod.unpack() for pod in pods]
        for reference in job.references():
            if reference.name and (
                found := await self._client.get_json(reference.resource, meta.namespace, reference.name)
            ):
                job.related[reference] = found
        return job

    async def edit(self, job: Job, change: Callable[[], None]) -> bool:
        """Let the adapter make a change, and write it. Returns whether there was anything to write."""
        documents = job.documents()
        before = [json.encode(obj) for _, obj in documents]
        change()
        doomed, job.doomed = {id(obj) for obj in job.doomed}, []
        writes = [
            (resource, json.decode(old), obj, id(obj) in doomed)
            for (resource, obj), old in zip(documents, before, strict=True)
            if id(obj) in doomed or json.encode(obj) != old
        ]
        # A group's pods are independent of each other. Anything else is written in order.
        if job.gates_pods:
            await in_parallel(self._write(*write) for write in writes)
        else:
            for write in writes:
                await self._write(*write)
        return bool(writes)

    async def apply(self, job: Job, step: Callable[[], None]) -> bool:
        """Repeat an adapter's step until it has nothing more to write."""
        for steps in range(_MOST_STEPS):
            if not await self.edit(job, step):
                return steps > 0
            if job.gates_pods:  # A deleted pod looks alive until the watch says otherwise.
                return True
        raise UnqueueableError("Something keeps undoing kuota's changes to it")

    async def create_companions(self, job: Job) -> None:
        for reference, obj in job.companions.items():
            await self._client.create(reference.resource, job.meta.namespace, obj)
        if job.companions:
            # The operator's own webhook is next, and looks for them in its cache. If they never show, it says so.
            missing = [f'"{reference.name}" not found' for reference in job.companions]
            await dry_run_until(
                self._client, job.resource, job.meta.namespace, job.obj, lambda e: not any(m in e for m in missing)
            )

    def has_gated_pods(self, ref: JobRef, job_uid: str) -> bool:
        """Whether any Pod that kuota gates still has that job as its controller."""
        return any((owner := pod.metadata.controller) and owner.uid == job_uid for pod in self._members.get(ref))

    async def _write(self, resource: Resource, old: Json, new: Json, doomed: bool) -> None:
        meta = convert(old["metadata"], Metadata)
        informer = self._informers.get(resource) or Informer(self._client, resource, Packed)
        patch = merge_patch(old, new)
        status = patch.pop("status", None)
        for part, subresource in (({"status": status} if status else {}, "status"), (patch, "")):
            if part:
                stored = await informer.patch(meta, part, subresource)
                meta = stored.metadata
                new.update(stored.unpack())
        if doomed:
            await informer.delete(meta)

    def _cache(self, kind: type[Job]) -> Informer[Packed]:
        return self._informers[kind.resource]

    async def _pods_of(self, ref: JobRef) -> list[Packed]:
        pods = [await self._informers[PODS].current(pod.metadata.key) for pod in self._members.get(ref)]
        return sorted(filter(None, pods), key=lambda pod: (pod.metadata.creation_timestamp, pod.metadata.name))

    def _ref_of(self, kind: type[Job], meta: Metadata) -> JobRef:
        kind, name = self._frameworks.job_of_pod(meta) if kind is Pod else (kind, meta.name)
        return JobRef(kind, meta.namespace, name)

    def _parents_of(self, pod: Packed) -> list[JobRef]:
        ref = self._ref_of(Pod, pod.metadata)
        return [] if ref.kind is Pod else [ref]

    def _on_object(self, kind: type[Job], old: Packed | None, new: Packed | None) -> None:
        for ref in {self._ref_of(kind, obj.metadata) for obj in (old, new) if obj}:
            self._note_change(ref)

    def _note_change(self, ref: JobRef) -> None:
        """Each look at a group reads all of its pods, so the larger it is, the more changes share one."""
        if (size := self._members.count(ref)) < _LARGE_GROUP:
            self.notify(ref)
        elif ref not in self._untold:
            self._untold.add(ref)
            asyncio.get_running_loop().call_later(size * _PAUSE_FOR_EACH_POD, self.notify, ref)

    def notify(self, ref: JobRef) -> None:
        """Tell the listeners that the job, or an object that it refers to, has changed."""
        self._untold.discard(ref)
        self.on_change.notify(ref)
