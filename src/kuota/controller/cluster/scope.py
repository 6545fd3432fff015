"""Which jobs kuota queues. The webhook and the reconciler both ask here."""

from collections.abc import Mapping

from msgspec import json

from kuota.api import names
from kuota.api.config import Configuration
from kuota.api.meta import Metadata, Object, OwnerReference, Resource
from kuota.api.resources import PODS
from kuota.controller.cluster.caches import Caches
from kuota.controller.cluster.job_store import JobStore
from kuota.jobs.base import Job
from kuota.jobs.registry import Frameworks
from kuota.kube.client import ApiError, Client

_MOST_ANCESTORS = 10


class Scope:
    def __init__(
        self, client: Client, config: Configuration, frameworks: Frameworks, caches: Caches, jobs: JobStore
    ) -> None:
        self._client, self._frameworks, self._caches, self._jobs = client, frameworks, caches, jobs
        self._selector = config.managed_namespaces
        self._everything = config.manage_jobs_without_queue_name
        self._external: dict[tuple[str, str], Resource] = {}

    async def queues(self, job: Job) -> bool:
        """Whether this job gets a Workload of its own."""
        if job.gates_pods and job.meta.labels.get(names.MANAGED) == "true":
            return not job.exempt  # The webhook has decided, and the pod is gated for good.
        return (
            self.selects(type(job), job.meta.labels)
            and not job.exempt
            and await self.namespace_is_managed(job.meta.namespace)
            and not await self.queued_ancestor(job.meta)
        )

    def selects(self, kind: type[Job], labels: Mapping[str, str]) -> bool:
        return names.QUEUE in labels or (self._everything and kind in self._frameworks.unlabelled)

    async def queued_ancestor(self, meta: Metadata) -> Resource | None:
        """If some ancestor is charged for this object, the kind of its direct parent."""
        parent = None
        for _ in range(_MOST_ANCESTORS):
            owner = meta.controller
            # Only a Pod's own containers are paid for, not what they create, such as a Spark driver's executors.
            if owner is None or (resource := await self._resource_of(owner)) is None or resource == PODS:
                return None
            found = await self._read(resource, meta.namespace, owner)
            if found is None:
                return None
            parent, meta = parent or resource, found
            kind = self._frameworks.known_adapter(owner.group, owner.kind)
            if kind and kind in self._frameworks.enabled and self.selects(kind, meta.labels):
                return parent
            if kind is None and (self._everything or names.QUEUE in meta.labels):  # an external framework
                return parent
        return None

    async def namespace_is_managed(self, name: str) -> bool:
        namespaces = self._caches.namespaces
        namespace = namespaces.get("", name) or await namespaces.fetch("", name)
        return namespace is not None and self._selector.matches(namespace.metadata.labels)

    async def _read(self, resource: Resource, namespace: str, owner: OwnerReference) -> Metadata | None:
        found: Object | None = self._jobs.cached(resource, namespace, owner.name)
        if found is None or found.metadata.uid != owner.uid:
            data = await self._client.get(resource, namespace, owner.name)
            found = json.decode(data, type=Object) if data else None
        return found.metadata if found and found.metadata.uid == owner.uid else None

    async def _resource_of(self, owner: OwnerReference) -> Resource | None:
        key = (owner.group, owner.kind)
        if adapter := self._frameworks.known_adapter(*key):
            return adapter.resource
        for name, version, group in self._frameworks.external:
            if group == owner.group and key not in self._external:
                await self._discover(name, version, group)
        return self._external.get(key)

    async def _discover(self, name: str, version: str, group: str) -> None:
        try:
            listing = json.decode(await self._client.request("GET", f"/apis/{group}/{version}"))
        except ApiError as error:
            if error.status != 404:
                raise
            return
        for entry in listing["resources"]:
            if name in (entry["kind"], entry["name"]) and "/" not in entry["name"]:
                self._external[group, entry["kind"]] = Resource(group, version, entry["kind"], entry["name"])
