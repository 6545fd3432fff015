"""The connection to one worker cluster. Each has its own client and work queue, so a slow one delays no other."""

import asyncio
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any

from msgspec import convert

from kuota.api import names
from kuota.api.config import Configuration
from kuota.api.documents import dig
from kuota.api.errors import InvalidError
from kuota.api.meta import Packed, Resource, object_key
from kuota.api.multicluster import ClusterSource
from kuota.api.resources import SECRETS, WORKLOADS
from kuota.api.workload import Workload
from kuota.controller.listeners import Listeners
from kuota.kube.client import ApiError, Client
from kuota.kube.credentials import Credentials
from kuota.kube.foreign_kubeconfig import InsecureKubeconfigError, foreign_credentials
from kuota.kube.index import Index
from kuota.kube.informer import Informer
from kuota.kube.workqueue import WorkQueue

_KUBECONFIG_FOLDER = Path("/etc/multikueue/kubeconfigs")
_HEARTBEAT_SECONDS = 2
_PATIENCE_SECONDS = 5


class Connection:
    """What this manager has put on a worker."""

    def __init__(self, client: Client, origin: str, on_change: Callable[[str], None]) -> None:
        self.client, self._on_change = client, on_change
        self._selector = f"{names.ORIGIN}={origin}"
        self.work = WorkQueue(16)
        self.workloads = Informer(client, WORKLOADS, Workload, self._selector)
        self.workloads.listeners.append(lambda old, new: on_change((new or old or Workload()).metadata.key))
        self._informers: dict[Resource, Informer[Packed]] = {}
        self._jobs: dict[Informer[Packed], Index[str, Packed]] = {}  # by their Workload's key
        self._tasks = [asyncio.create_task(self.workloads.run())]

    def informer(self, resource: Resource) -> Informer[Packed]:
        if resource not in self._informers:
            informer = self._informers[resource] = Informer(self.client, resource, Packed, self._selector)
            self._jobs[informer] = informer.index(lambda job: [_workload_key(job)])
            informer.listeners.append(self._on_job)
            self._tasks.append(asyncio.create_task(informer.run()))
        return self._informers[resource]

    def jobs_of(self, key: str) -> list[tuple[Informer[Packed], Packed]]:
        """Without the children that an operator made for them, which inherit their labels."""
        found = ((informer, job) for informer, index in self._jobs.items() for job in index.get(key))
        return [(informer, job) for informer, job in found if not job.metadata.controller]

    def keys(self) -> set[str]:
        return set(self.workloads.items).union(*(index.keys() for index in self._jobs.values()))

    async def close(self) -> None:
        await self.work.close(grace=0)
        for task in self._tasks:
            task.cancel()

    def _on_job(self, old: Packed | None, new: Packed | None) -> None:
        for job in filter(None, (old, new)):
            self._on_change(_workload_key(job))


def _workload_key(job: Packed) -> str:
    return object_key(job.metadata.namespace, job.metadata.tag(names.PREBUILT_WORKLOAD))


class Worker:
    def __init__(
        self, name: str, source: ClusterSource, local: Client, config: Configuration, kinds: list[Resource]
    ) -> None:
        self.name, self.source = name, source
        self._local, self._config, self._kinds = local, config, kinds
        self.connection: Connection | None = None  # while it can be reached
        self.trouble: tuple[str, str] | None = None  # why it cannot: the reason and message of its condition
        self.lost_since = time.time()
        self.on_state = Listeners[[]]()  # when it is reached or lost
        self.on_change = Listeners[[str]]()  # the key of a Workload that has changed there, or whose job has

    async def run(self) -> None:
        while True:
            try:
                await self._stay_connected(await self._kubeconfig())
                continue
            except InsecureKubeconfigError as error:
                trouble = ("InsecureKubeConfig", f"Its kubeconfig is refused: {error}")
            except InvalidError as error:
                trouble = ("BadKubeConfig", f"Its kubeconfig cannot be used: {error}")
            except (ApiError, TimeoutError) as error:
                trouble = ("ClientConnectionFailed", str(error)[:500] or "It does not answer in time")
            if trouble != self.trouble:
                self.trouble = trouble
                self.on_state.notify()
            await asyncio.sleep(_HEARTBEAT_SECONDS)

    async def _stay_connected(self, kubeconfig: bytes) -> None:
        """Returns when the kubeconfig has changed."""
        credentials, limits = foreign_credentials(kubeconfig), self._config.client_connection

        async def load() -> Credentials:
            return credentials

        async with AsyncExitStack() as stack:
            client = await stack.enter_async_context(Client(load, limits.qps, limits.burst))
            client.before_write = self._local.before_write
            await _ping(client, WORKLOADS)
            connection = Connection(client, self._config.multi_kueue.origin, self.on_change.notify)
            stack.push_async_callback(connection.close)
            await self._await_caches(connection)
            self.connection, self.trouble = connection, None
            stack.callback(self._lose)
            connection.work.open()
            self.on_state.notify()
            while True:
                await asyncio.sleep(_HEARTBEAT_SECONDS)
                with suppress(ApiError):  # Trouble at home is not the worker's.
                    if await self._kubeconfig() != kubeconfig:
                        return
                await _ping(client, WORKLOADS)

    async def _await_caches(self, connection: Connection) -> None:
        informers: list[Informer[Any]] = [connection.workloads]
        for resource in self._kinds:
            try:
                await _ping(connection.client, resource)
                informers.append(connection.informer(resource))
            except ApiError as error:
                if error.status not in (403, 404):  # A worker need not have every operator.
                    raise
        async with asyncio.timeout(self._config.controller.cache_sync_timeout):
            for informer in informers:
                await informer.synced.wait()

    def _lose(self) -> None:
        self.connection, self.lost_since = None, time.time()

    async def _kubeconfig(self) -> bytes:
        if (where := self.source.kube_config) is None:
            raise InvalidError("spec.clusterSource.kubeConfig is not set")
        if where.location_type == "Path":
            path = Path(where.location).resolve()
            if not (Path(where.location).is_absolute() and path.is_relative_to(_KUBECONFIG_FOLDER.resolve())):
                raise InsecureKubeconfigError(f"a file must lie under {_KUBECONFIG_FOLDER}")
            try:
                return path.read_bytes()
            except OSError as error:
                raise InvalidError(f"cannot read {where.location}: {error.strerror}") from None
        namespace = self._config.namespace
        secret = (
            await self._local.get_json(SECRETS, namespace, where.location)
            if names.is_subdomain(where.location)
            else None
        )
        if not (encoded := dig(secret, "data.kubeconfig")):
            raise InvalidError(f"there is no Secret {namespace}/{where.location} with the key kubeconfig")
        return convert(encoded, bytes)


async def _ping(client: Client, resource: Resource) -> None:
    """A list that matches nothing shows that the worker answers, and that it takes our credentials."""
    async with asyncio.timeout(_PATIENCE_SECONDS):
        await client.request(
            "GET", resource.path(), params={"fieldSelector": "metadata.name=-", "resourceVersion": "0"}
        )
