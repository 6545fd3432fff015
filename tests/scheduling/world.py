"""Drives the pure scheduler as the controller would, with no cluster."""

from collections import Counter

import msgspec

from kuota.api import queues
from kuota.api.config_file import parse_configuration
from kuota.api.topology import Topology
from kuota.api.workload import Workload
from kuota.scheduling.invariants import check_invariants
from kuota.scheduling.model.decisions import Admit, Grow, Move, Preempt
from kuota.scheduling.model.requests import RequestCalculator
from kuota.scheduling.model.workloads import WorkloadInfo
from kuota.scheduling.scheduler import Scheduler
from tests.builders import kueue, template


def configuration(**settings):
    return parse_configuration({"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration", **settings})


class World:
    def __init__(self, *objects, **settings):
        config = configuration(**settings)
        self.scheduler, self.calculator = Scheduler(config), RequestCalculator(config.resources)
        self.scheduler.set_namespace("ns", {})
        self.now = 0
        self.infos, self.running, self.stopping = {}, {}, {}
        self.evictions, self.causes = Counter(), {}
        self.slow = False  # whether victims stop only when told to
        self.apply(kueue("ResourceFlavor", "plain"), *objects)

    def apply(self, *objects, present=True, with_local_queue=True):
        for obj in objects:
            name = obj["metadata"]["name"]
            if obj["kind"] == "LocalQueue":
                obj = {**obj, "metadata": {"name": name, "namespace": "ns"}}
            kind = Topology if obj["kind"] == "Topology" else getattr(queues, obj["kind"])
            self.scheduler.apply(msgspec.convert(obj, kind), present)
            if obj["kind"] == "ClusterQueue" and with_local_queue and present:
                self.apply(kueue("LocalQueue", name, spec={"clusterQueue": name}))

    def info(self, name, queue, priority=0, pods=1, least=None, pod=None, **limits):
        pod_set = {"count": pods, "minCount": least, "template": pod or template(**limits)}
        workload = msgspec.json.decode(msgspec.json.encode({"spec": {"podSets": [pod_set]}}), type=Workload)
        self.infos[name] = WorkloadInfo(name, name, f"ns/{queue}", priority, self.now, self.calculator.shapes(workload))
        return self.infos[name]

    def submit(self, *arguments, **options):
        self.scheduler.submit(self.info(*arguments, **options))
        self.settle()

    def end(self, name):
        for table in (self.infos, self.running, self.stopping):
            table.pop(name, None)
        self.scheduler.remove(name)
        self.settle()

    def stopped(self, name):
        del self.stopping[name]
        self.scheduler.submit(self.infos[name])
        self.settle()

    def wait_until(self, moment):
        self.now = moment - 1
        self.settle()

    def settle(self):
        self.now += 1
        for _ in range(10_000):
            if not self.scheduler.has_work(self.now):
                if self.slow or not self.stopping:
                    check_invariants(self.scheduler)
                    return
                for name in list(self.stopping):
                    del self.stopping[name]
                    self.scheduler.submit(self.infos[name])
            for decision in self.scheduler.step(self.now):
                self.decided(decision)
        raise AssertionError(f"never settled: {self.evictions}")

    def decided(self, decision):
        name = decision.info.uid
        if isinstance(decision, Admit):
            assert name not in self.running and name not in self.stopping
            self.running[name] = decision.assignment
        elif isinstance(decision, Grow | Move):
            self.stopping[name] = self.running.pop(name)
        elif isinstance(decision, Preempt) and name not in self.stopping:
            self.stopping[name] = self.running.pop(name)
            self.evictions[name] += 1
            self.causes[name] = decision.cause

    def flavor(self, name):
        return set(self.running[name].pod_sets[0].flavors.values())

    def pods(self, name):
        return self.running[name].pod_sets[0].replicas

    def reason(self, name):
        return self.scheduler.view.reason(name)
