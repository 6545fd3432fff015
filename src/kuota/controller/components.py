"""The parts that every replica has, whether or not it leads."""

import asyncio
from collections.abc import Callable
from typing import Any

from kuota.api.config import Configuration
from kuota.api.resources import PODS
from kuota.controller.admission.scheduler_loop import SchedulerLoop
from kuota.controller.admission.scheduler_sync import SchedulerSync
from kuota.controller.checks.multicluster.pins import PinPlugin
from kuota.controller.checks.multicluster.worker_clusters import WorkerClusters
from kuota.controller.checks.provisioning.reconciler import Provisioning
from kuota.controller.cluster.caches import Caches
from kuota.controller.cluster.discovery import Discovery
from kuota.controller.cluster.job_store import JobStore
from kuota.controller.cluster.scope import Scope
from kuota.controller.pods.account import PodAccount
from kuota.controller.pods.gate import QuotaGate
from kuota.controller.pods.pod_sync import PodsPlugin, PodSync
from kuota.controller.pods.queued_pod import SELECTOR, UNENDED, PodReader, QueuedPod
from kuota.controller.queues.default_queues import DefaultQueues
from kuota.controller.resizing.admission import ResizingPlugin
from kuota.controller.resizing.sizing import Sizing
from kuota.controller.resizing.training_runtimes import TrainingRuntimes
from kuota.controller.resizing.trials import Trials
from kuota.controller.telemetry.metrics import Metrics
from kuota.controller.topology.admission import PlacementPlugin
from kuota.controller.topology.disruption_budgets import DisruptionBudgets
from kuota.controller.topology.moves import MovePlugin
from kuota.controller.topology.node_caches import NodeCaches
from kuota.controller.topology.placed_pods import PlacedPods
from kuota.jobs.dispatchable import DispatchableJob
from kuota.jobs.registry import frameworks_of
from kuota.kube.client import Client
from kuota.kube.informer import Informer
from kuota.kube.workqueue import WorkQueue
from kuota.scheduling.model.requests import RequestCalculator

_WORKERS = 32


class Components:
    def __init__(self, client: Client, config: Configuration, spawn: Callable[[Any], "asyncio.Task[None]"]) -> None:
        self.client, self.config, self.spawn = client, config, spawn
        self.frameworks = frameworks = frameworks_of(config)
        self.caches = caches = Caches(client)
        self.discovery = Discovery(client, spawn)
        self.jobs = jobs = JobStore(client, config, frameworks, self.discovery)
        self.scope = Scope(client, config, frameworks, caches, jobs)
        self.runtimes = TrainingRuntimes(client, self.discovery, jobs)
        self.sizing = Sizing(caches, Trials(jobs, self.runtimes))
        self.provisioning = Provisioning(client, config, caches, self.discovery)
        dispatchable = [kind.resource for kind in frameworks.enabled if issubclass(kind, DispatchableJob)]
        self.clusters = WorkerClusters(client, config, caches, dispatchable)
        calculator = RequestCalculator(config.resources)
        loop, account = SchedulerLoop(config), PodAccount()
        self.node_caches = NodeCaches(client)
        self.placed_pods = PlacedPods(account, self.node_caches)
        self.placements = PlacementPlugin(calculator, self.node_caches, self.placed_pods)
        self.disruption_budgets = DisruptionBudgets(client, caches.cluster_queues)
        plugins = [
            ResizingPlugin(caches, self.sizing, calculator),
            PinPlugin(self.clusters),
            self.placements,
            MovePlugin(jobs, self.placements, self.disruption_budgets),
            PodsPlugin(account, loop),
        ]
        self.sync = SchedulerSync(config, loop, caches, jobs, calculator, plugins)
        self.pod_reader = PodReader(calculator)
        self.pods = Informer(client, PODS, QueuedPod, SELECTOR, UNENDED, self.pod_reader.read)
        self.pod_sync = PodSync(self.pods, account, self.sync)
        self.quota_gate = QuotaGate(client, self.pods, self.pod_sync, self.sync)
        self.metrics = Metrics(config, caches, jobs, self.sync)
        self.default_queues = DefaultQueues(client, config, caches)
        self.work = WorkQueue(max(_WORKERS, sum(config.controller.group_kind_concurrency.values())))

    @property
    def informers(self) -> list[Informer[Any]]:
        return [
            *self.caches.informers,
            self.pods,
            *self.jobs.built_in,
            *self.provisioning.informers,
            *self.discovery.served,
        ]
