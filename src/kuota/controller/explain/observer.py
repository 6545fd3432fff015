"""Runs the scheduler in the client, read-only, for a cluster where kuota's controller does not answer."""

import asyncio
import time
from contextlib import AsyncExitStack, suppress
from typing import Any, NamedTuple

from kuota.api import resizing
from kuota.api.config import Configuration
from kuota.api.config_file import read_settings
from kuota.api.documents import Json, dig
from kuota.api.errors import InvalidError, KuotaError
from kuota.api.resources import CONFIG_MAPS, PODS
from kuota.api.workload import Workload
from kuota.controller.admission.scheduler_loop import SchedulerLoop
from kuota.controller.admission.scheduler_sync import SchedulerSync
from kuota.controller.budgets.billing import Billing
from kuota.controller.checks.multicluster.pins import PinPlugin
from kuota.controller.checks.multicluster.worker_clusters import WorkerClusters
from kuota.controller.cluster.caches import Caches
from kuota.controller.cluster.discovery import Discovery
from kuota.controller.cluster.job_store import JobStore
from kuota.controller.cluster.scope import Scope
from kuota.controller.explain.explainer import Explainer
from kuota.controller.pods.account import PodAccount
from kuota.controller.pods.queued_pod import SELECTOR, UNENDED, PodReader, QueuedPod
from kuota.controller.resizing.admission import ResizingPlugin
from kuota.controller.resizing.sizing import Sizing
from kuota.controller.topology.admission import PlacementPlugin
from kuota.controller.topology.disruption_budgets import DisruptionBudgets
from kuota.controller.topology.moves import MovePlugin
from kuota.controller.topology.node_caches import NodeCaches
from kuota.controller.topology.node_sync import NodeSync
from kuota.controller.topology.placed_pods import PlacedPods
from kuota.install.objects import CONFIG_MAP
from kuota.jobs.registry import frameworks_of
from kuota.kube.client import ApiError, Client
from kuota.kube.informer import Informer
from kuota.kube.workqueue import WorkQueue
from kuota.scheduling.model.requests import RequestCalculator
from kuota.scheduling.reasons import Inadmissible, WaitCode

_CONFIG_MAPS = (CONFIG_MAP, "kueue-manager-config")
_STALE_SECONDS = 30  # Time alone changes some answers.


class _UnseenClusters(WorkerClusters):
    """The client has no credentials for workers, so it takes them to be reachable."""

    def why_inadmissible(self, workload: Workload) -> Inadmissible | None:
        inadmissible = super().why_inadmissible(workload)
        return None if inadmissible and inadmissible.code is WaitCode.SUSPENDED else inadmissible


class _OnNodes(NamedTuple):
    caches: NodeCaches
    queued_pods: Informer[QueuedPod]

    @classmethod
    def of(cls, client: Client, config: Configuration) -> "_OnNodes":
        reader = PodReader(RequestCalculator(config.resources))
        return cls(NodeCaches(client), Informer(client, PODS, QueuedPod, SELECTOR, UNENDED, reader.read))

    @property
    def informers(self) -> list[Informer[Any]]:
        return [*self.caches.informers, self.queued_pods]


class Observer:
    def __init__(self, client: Client, config: Configuration | None, stack: AsyncExitStack) -> None:
        self._client, self._given, self._stack = client, config, stack
        self._caches = Caches(client)
        self._insight: Explainer | None = None
        self._built_at = 0.0
        self._building = asyncio.Lock()
        self.note = "Worked out in the client, read-only, because no kuota controller answers."
        self._on_nodes: _OnNodes | None = None
        self.nodes_refused: ApiError | None = None
        client.before_write = _refuse_to_write

    async def start(self, follow: bool) -> None:
        """Raises ApiError if the caller may not list what the scheduler needs."""
        self._config = self._given or await self._cluster_configuration()
        self._follow = follow
        await self._fill(self._caches.informers)

    async def _fill(self, informers: list[Informer[Any]]) -> None:
        listed = await asyncio.gather(*map(self._list, informers), return_exceptions=True)
        for failure in (outcome for outcome in listed if isinstance(outcome, BaseException)):
            raise failure
        for informer, served in zip(informers, listed, strict=True):
            if served and self._follow:
                self._stack.callback(asyncio.create_task(informer.run()).cancel)

    async def _watch_nodes(self) -> None:
        """Only once a flavor has a Topology, since it takes more rights and a list of all pods."""
        flavors = self._caches.flavors.items.values()
        if self._on_nodes or self.nodes_refused or not any(flavor.spec.topology_name for flavor in flavors):
            return
        on_nodes = _OnNodes.of(self._client, self._config)
        try:
            await self._fill(on_nodes.informers)
        except ApiError as error:
            if error.status != 403:
                raise
            self.nodes_refused = ApiError(403, f"no kuota controller answers, and {error}")
            self.note += " You may not list nodes, pods and volumes, so queues with a Topology show as inactive."
        else:
            self._on_nodes = on_nodes

    async def insight(self) -> Explainer:
        """Built anew after each change, since the real controller may have decided otherwise than this one did."""
        async with self._building:
            if self._insight is None or time.monotonic() > self._built_at + _STALE_SECONDS:
                self._built_at = time.monotonic()
                return await self._build()
            return self._insight

    async def _build(self) -> Explainer:
        client, config, frameworks = self._client, self._config, frameworks_of(self._config)
        await self._watch_nodes()
        frozen, nodes, account = Caches(client), _OnNodes.of(client, config), PodAccount()
        for copy, live in zip(frozen.informers, self._caches.informers, strict=True):
            copy.items, live.listeners = dict(live.items), [self._on_change]
        if self._on_nodes:  # They change too often to build anew each time, so they may be half a minute old.
            for copy, live in zip(nodes.informers, self._on_nodes.informers, strict=True):
                copy.items = dict(live.items)
        for pod in nodes.queued_pods.items.values():
            account.open(pod.demand.workload).put(pod)
        jobs = JobStore(client, config, frameworks, Discovery(client, asyncio.create_task))
        sizing, calculator = Sizing(frozen), RequestCalculator(config.resources)
        plugins = [ResizingPlugin(frozen, sizing, calculator), PinPlugin(_UnseenClusters(client, config, frozen, []))]
        placements = PlacementPlugin(calculator, nodes.caches, PlacedPods(account, nodes.caches))
        unread = DisruptionBudgets(client, frozen.cluster_queues)  # so that this scheduler moves no job
        moves = MovePlugin(jobs, placements, unread)
        sync = SchedulerSync(config, SchedulerLoop(config), frozen, jobs, calculator, [*plugins, placements, moves])
        await sync.load()
        if self._on_nodes:
            NodeSync(nodes.caches, frozen.topologies, nodes.queued_pods, placements, sync).start()
        await sizing.close()
        never_opened = WorkQueue(1)  # The accounts teach run times and spent budgets, and save nothing.
        with suppress(ApiError):
            await Billing(client, config, frozen, sync, never_opened).start()
        await never_opened.close()
        sync.loop.settle()
        self._insight = Explainer(
            config, frameworks, frozen, jobs, Scope(client, config, frameworks, frozen, jobs), sync, patience=None
        )
        return self._insight

    def _on_change(self, *_: object) -> None:
        self._built_at = -_STALE_SECONDS

    async def _list(self, informer: Informer[Any]) -> bool:
        """Whether the kind is served. Some installations leave out the CRDs that they do not use."""
        try:
            await informer.relist()
        except ApiError as error:
            if error.status != 404:
                raise
            return False
        return True

    async def _cluster_configuration(self) -> Configuration:
        default = Configuration()
        problem = f"namespace {default.namespace} has no ConfigMap {' or '.join(_CONFIG_MAPS)}"
        for name in _CONFIG_MAPS:
            source = f"ConfigMap {default.namespace}/{name}"
            try:
                found = await self._client.get_json(CONFIG_MAPS, default.namespace, name) or {}
                if files := [(text.encode(), source) for _, text in sorted(found.get("data", {}).items())]:
                    frameworks_of(config := read_settings(files).config)
                    return config
            except (ApiError, InvalidError) as error:
                problem = f"{source} cannot be read" if isinstance(error, ApiError) else str(error)
        self.note += f" It assumes the default Configuration ({problem}); see --config."
        return default


def without_resizing(manifest: Json) -> Json:
    """Only kuota's controller honours these annotations."""
    annotations = dig(manifest, "metadata.annotations")
    if not isinstance(annotations, dict):
        return manifest
    kept = {key: value for key, value in annotations.items() if key not in resizing.SETTINGS}
    return manifest | {"metadata": manifest["metadata"] | {"annotations": kept}}


def _refuse_to_write() -> None:
    raise KuotaError("this needs a write to the cluster, and without kuota's controller the client only reads")
