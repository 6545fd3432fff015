"""The real SchedulerSync and Explainer, fed from manifests instead of a cluster."""

import asyncio
import time

from msgspec import json
from msgspec.structs import replace

from kuota.api.resources import PODS
from kuota.api.times import render_time
from kuota.api.workload import Workload
from kuota.controller.admission.scheduler_loop import SchedulerLoop
from kuota.controller.admission.scheduler_sync import SchedulerSync
from kuota.controller.checks.multicluster.pins import PinPlugin
from kuota.controller.checks.multicluster.worker_clusters import WorkerClusters
from kuota.controller.cluster.caches import Caches
from kuota.controller.cluster.discovery import Discovery
from kuota.controller.cluster.job_store import JobStore
from kuota.controller.cluster.scope import Scope
from kuota.controller.explain.explainer import Explainer
from kuota.controller.pods.account import PodAccount
from kuota.controller.pods.queued_pod import QueuedPod
from kuota.controller.resizing.admission import ResizingPlugin
from kuota.controller.resizing.sizing import Sizing
from kuota.controller.topology.admission import PlacementPlugin
from kuota.controller.topology.node_caches import NodeCaches
from kuota.controller.topology.node_sync import NodeSync
from kuota.controller.topology.placed_pods import PlacedPods
from kuota.controller.workloads.status import StatusUpdate
from kuota.jobs.registry import frameworks_of
from kuota.kube.informer import Informer
from kuota.scheduling.model.decisions import Admit, Preempt
from kuota.scheduling.model.requests import RequestCalculator
from tests.builders import kueue, workload
from tests.scheduling.world import configuration


class World:
    """Every ClusterQueue gets a LocalQueue of its name in the namespace of its name."""

    def __init__(self, *objects, **settings):
        self._config, self._loop = configuration(**settings), asyncio.new_event_loop()
        frameworks, self.caches = frameworks_of(self._config), Caches(None)
        jobs = JobStore(None, self._config, frameworks, Discovery(None, None))
        self.sizing, calculator = Sizing(self.caches), RequestCalculator(self._config.resources)
        pins = PinPlugin(WorkerClusters(None, self._config, self.caches, []))
        self._nodes = nodes = NodeCaches(None)
        placements = PlacementPlugin(calculator, nodes, PlacedPods(PodAccount(), nodes))
        plugins = [ResizingPlugin(self.caches, self.sizing, calculator), pins, placements]
        self.sync = SchedulerSync(self._config, SchedulerLoop(self._config), self.caches, jobs, calculator, plugins)
        self.sync.loop.on_cycle.add(self._on_cycle)
        scope = Scope(None, self._config, frameworks, self.caches, jobs)
        self.insight = Explainer(self._config, frameworks, self.caches, jobs, scope, self.sync, patience=None)
        self._loop.run_until_complete(self.sync.load())
        NodeSync(nodes, self.caches.topologies, Informer(None, PODS, QueuedPod), placements, self.sync).start()
        self._version = 0
        self.slow = False  # whether victims never stop
        self.apply(kueue("ResourceFlavor", "plain"))
        for name, value in (("low", 1), ("high", 100)):
            self.apply(kueue("WorkloadPriorityClass", name, value=value))
        for obj in objects:
            self.apply(obj)
            if obj["kind"] == "ClusterQueue":
                name = obj["metadata"]["name"]
                self.apply({"kind": "Namespace", "metadata": {"name": name}})
                self.apply(kueue("LocalQueue", name, spec={"clusterQueue": name}), name)

    def __del__(self):
        self._loop.close()

    def apply(self, obj, namespace=""):
        informer = next(i for i in (*self.caches.informers, self._nodes.nodes) if i.resource.kind == obj["kind"])
        self._version += 1
        meta = {"namespace": namespace, "uid": obj["metadata"]["name"], "creationTimestamp": render_time(time.time())}
        old = informer.get(namespace, obj["metadata"]["name"])
        meta |= {"creationTimestamp": old.metadata.creation_timestamp} if old else {}
        meta |= obj["metadata"] | {"resourceVersion": str(self._version), "generation": self._version}
        informer._store(informer.decode(json.encode(obj | {"metadata": meta})))
        self._settle()

    def submit(self, namespace, name, priority=0, annotations=None, status=None, spec=None, **options):
        made = workload(name, **{"queue": namespace, **options})
        made["spec"] |= {"priority": priority, **(spec or {})}
        made["metadata"]["annotations"] = annotations or {}
        self.apply(made | {"status": status or {}}, namespace)

    def runs(self, namespace, name):
        return self.caches.workloads.get(namespace, name).reservation is not None

    def explain(self, namespace, name, see_all=False):
        return self._loop.run_until_complete(self.insight.explain(namespace, name, see_all))

    def text(self, *arguments, **options):
        answer = self.explain(*arguments, **options)
        return " ".join([answer.headline, *answer.details, *(advice.text for advice in answer.advice)])

    def preview(self, namespace, manifest):
        return self._loop.run_until_complete(self.insight.preview(namespace, manifest, False))

    def overview(self, namespace="", search="", limit=100):
        return self._loop.run_until_complete(self.insight.overview(namespace, search, limit))

    def _settle(self):
        self.sync.loop.settle()

    def _on_cycle(self, decisions, _):
        for decision in decisions:
            if isinstance(decision, Admit | Preempt):
                self._record(decision)

    def _record(self, decision):
        old = self.caches.workloads.items[decision.info.name]
        update = StatusUpdate(old, time.time())
        if isinstance(decision, Admit):
            self.sync.loop.pending.note_attempt(decision.info.uid)
            update.reserve(decision.assignment)
            update.admit_if_checked()
        else:
            update.evict("Preempted", "Preempted for another")
            if not self.slow:
                update.release()
        self._version += 1
        meta = replace(old.metadata, resource_version=str(self._version))
        self.caches.workloads._store(Workload(meta, old.spec, update.status))
