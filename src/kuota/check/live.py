"""Gathers objects from a cluster. It only reads."""

from kuota.api import names, resources
from kuota.api.config import Configuration
from kuota.api.crds import KINDS
from kuota.api.documents import Json, dig
from kuota.api.meta import Resource
from kuota.check.configuration import CONFIG_MAP_NAMES, configuration_in
from kuota.check.findings import CLUSTER, Finding, Item
from kuota.jobs.registry import frameworks_of
from kuota.jobs.trainjob import CLUSTER_RUNTIMES, RUNTIMES
from kuota.kube.client import ApiError, Client
from kuota.kube.listing import list_objects

_SUPPORTING = (
    *(definition.resource for definition in KINDS.values() if definition.resource != resources.WORKLOADS),
    resources.NAMESPACES,
    resources.NODES,
    resources.LIMIT_RANGES,
    resources.RUNTIME_CLASSES,
    CLUSTER_RUNTIMES,
    RUNTIMES,
)


class Cluster:
    def __init__(self) -> None:
        self.items: list[Item] = []
        self.findings: list[Finding] = []
        self.unread: set[str] = set()  # kinds

    async def configuration(self, client: Client) -> Configuration | None:
        for name in CONFIG_MAP_NAMES:
            maps = await self._list(client, resources.CONFIG_MAPS, {"fieldSelector": f"metadata.name={name}"})
            if config := configuration_in([Item(obj, CLUSTER, live=True) for obj in maps], self.findings):
                return config
        self.findings.append(
            Finding(
                CLUSTER, None, "warning", "", "no Configuration was read, so the defaults are assumed; see --config"
            )
        )
        return None

    async def read(self, client: Client, config: Configuration) -> None:
        found = [obj for resource in _SUPPORTING for obj in await self._list(client, resource, {})]
        for kind in frameworks_of(config).known:
            jobs = await self._list(client, kind.resource, {"labelSelector": names.QUEUE})
            found += [job for job in jobs if not _has_controller(job)]
        self.items = [Item(obj, CLUSTER, live=True) for obj in found]

    async def _list(self, client: Client, resource: Resource, params: dict[str, str]) -> list[Json]:
        try:
            return await list_objects(client, resource, "", params)
        except ApiError as error:
            if error.status not in (403, 404) or resource == resources.CLUSTER_QUEUES:
                raise
            if error.status == 403:
                self.unread.add(resource.kind)
                message = f"you may not list {resource.plural}, so they are not checked"
                self.findings.append(Finding(CLUSTER, None, "warning", "", message))
            return []


def _has_controller(obj: Json) -> bool:
    return any(owner.get("controller") for owner in dig(obj, "metadata.ownerReferences", []))
