"""Watches a namespace for what must never happen."""

from collections import Counter

from kuota.api.meta import Packed
from kuota.api.resources import JOBS, WORKLOADS
from kuota.api.workload import Workload
from kuota.kube.informer import Informer
from tests.builders import GPU
from tests.harness import condition


class _Informer(Informer):
    """Halfway through a new list, the cache shows a state that never was."""

    consistent = True

    async def relist(self, may_lag=False):
        self.consistent = False
        await super().relist(may_lag)
        self.consistent = True
        for obj in self.items.values():
            self._notify(obj, obj)


class Witness:
    """Follows every version of one namespace's Jobs and Workloads, and notes what must never happen."""

    def __init__(self, space):
        self.space = space
        self.peak_running = self.peak_reserved = 0
        self.starts, self.evictions = Counter(), {}
        self._running, self._reserved = {}, {}

    async def follow(self):
        client = self.space.cluster.box.client
        self._jobs = jobs = _Informer(client, JOBS, Packed)
        self._workloads = workloads = _Informer(client, WORKLOADS, Workload)
        jobs.listeners.append(self._on_job)
        workloads.listeners.append(self._on_workload)
        self.tasks = [self.space.cluster.spawn(informer.run()) for informer in (jobs, workloads)]
        for informer in (jobs, workloads):
            await informer.synced.wait()

    def _on_job(self, _, packed):
        if packed and packed.metadata.namespace == self.space.name:
            name, obj = packed.metadata.name, packed.unpack()
            runs = not obj["spec"]["suspend"] and not condition(obj, "Complete")
            self.starts[name] += runs and not self._running.get(name)
            self._running[name] = runs * int(
                obj["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"][GPU]
            )
            if self._jobs.consistent:
                self.peak_running = max(self.peak_running, sum(self._running.values()))

    def _on_workload(self, _, workload):
        if workload and workload.metadata.namespace == self.space.name:
            name, held, stats = (
                workload.metadata.owner_references[0].name,
                workload.reservation,
                workload.status.scheduling_stats,
            )
            self._reserved[name] = int(held.pod_set_assignments[0].resource_usage[GPU]) if held else 0
            if self._workloads.consistent:
                self.peak_reserved = max(self.peak_reserved, sum(self._reserved.values()))
            self.evictions[name] = Counter({e.reason: e.count for e in stats.evictions} if stats else {})
