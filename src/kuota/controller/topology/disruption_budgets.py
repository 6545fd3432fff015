"""PodDisruptionBudgets, and the labels of queued pods. Neither is watched unless some ClusterQueue defragments."""

import asyncio
from typing import Any

from msgspec import field, json

from kuota.api import names, resources, timing
from kuota.api.meta import Model, Object, object_key
from kuota.api.queues import ClusterQueue
from kuota.api.selectors import LabelSelector
from kuota.controller.listeners import Listeners
from kuota.controller.pods.queued_pod import SELECTOR, UNENDED, lean_metadata
from kuota.kube.client import Client
from kuota.kube.informer import Informer, watching
from kuota.scheduling.model.workloads import DisruptionBudget


class _Spec(Model):
    selector: LabelSelector | None = None  # None selects no pod


class _Status(Model):
    observed_generation: int = 0
    disruptions_allowed: int = 0


class PodDisruptionBudget(Object):
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)

    @property
    def allowed(self) -> int:
        """As for an eviction: none, until its controller has seen its last edit."""
        return self.status.disruptions_allowed if self.status.observed_generation >= self.metadata.generation else 0


class DisruptionBudgets:
    def __init__(self, client: Client, queues: Informer[ClusterQueue]) -> None:
        self._queues = queues
        self._budgets = Informer(client, resources.DISRUPTION_BUDGETS, PodDisruptionBudget)
        self._pods = Informer(client, resources.PODS, Object, SELECTOR, UNENDED, _read_pod)
        self._budgets_in = self._budgets.index(lambda budget: [budget.metadata.namespace])
        self._pods_of = self._pods.index(_workload_keys)
        self._budgets.listeners.append(self._on_budget)
        self._pods.listeners.append(self._on_pod)
        self._active = False
        self.ready = asyncio.Event()  # set once it has what the queues called for at the start
        self.on_workload = Listeners[[str]]()  # the key of one for which the answer may have changed
        self.on_all = Listeners[[]]()

    def covering(self, workload_key: str) -> tuple[DisruptionBudget, ...] | None:
        """None while they are not watched."""
        if not self._active:
            return None
        pods, found = self._pods_of.get(workload_key), []
        for budget in self._budgets_in.get(workload_key.partition("/")[0]):
            selector = budget.spec.selector
            if selector and (covered := sum(selector.matches(pod.metadata.labels) for pod in pods)):
                found.append(DisruptionBudget(budget.metadata.key, covered, budget.allowed))
        return tuple(sorted(found))

    async def run(self) -> None:
        edited = asyncio.Event()
        self._queues.listeners.append(lambda *_: edited.set())
        informers: list[Informer[Any]] = [self._budgets, self._pods]

        async def until(wanted: bool) -> None:
            while (
                any(timing.defragments(queue.metadata.annotations) for queue in self._queues.items.values()) != wanted
            ):
                self.ready.set()
                edited.clear()
                await edited.wait()

        while True:
            await until(wanted=True)
            async with watching(informers):
                self._set_active(True)
                await until(wanted=False)
                self._set_active(False)

    def _set_active(self, active: bool) -> None:
        self._active = active
        self.on_all.notify()

    def _on_budget(self, old: PodDisruptionBudget | None, new: PodDisruptionBudget | None) -> None:
        if self._active and (budget := new or old):
            for key in self._pods_of.keys():  # noqa: SIM118
                if key.startswith(f"{budget.metadata.namespace}/"):
                    self.on_workload.notify(key)

    def _on_pod(self, old: Object | None, new: Object | None) -> None:
        if not self._active or (old and new and old.metadata.labels == new.metadata.labels):
            return
        if (pod := new or old) and self._budgets_in.count(pod.metadata.namespace):
            for key in _workload_keys(pod):
                self.on_workload.notify(key)


def _read_pod(data: bytes) -> Object:
    meta = json.decode(data, type=Object).metadata
    lean = lean_metadata(meta)
    lean.labels, lean.annotations = meta.labels, {names.WORKLOAD: meta.annotations.get(names.WORKLOAD, "")}
    return Object(metadata=lean)


def _workload_keys(pod: Object) -> list[str]:
    name = pod.metadata.annotations[names.WORKLOAD]
    return [object_key(pod.metadata.namespace, name)] if name else []
