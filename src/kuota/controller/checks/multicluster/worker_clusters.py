"""Which worker clusters there are, which can be reached, and which a Workload may use."""

import asyncio
from functools import partial

from kuota.api import names
from kuota.api.checks import MULTIKUEUE_CONTROLLER, AdmissionCheck
from kuota.api.config import Configuration
from kuota.api.errors import InvalidError
from kuota.api.meta import Resource
from kuota.api.multicluster import MultiKueueCluster, pinned_clusters
from kuota.api.resources import MULTIKUEUE_CONFIGS
from kuota.api.workload import CheckState, Workload
from kuota.controller.checks.multicluster.full_clusters import FullClusters
from kuota.controller.checks.multicluster.worker import Worker
from kuota.controller.cluster.caches import Caches
from kuota.controller.listeners import Listeners
from kuota.kube.client import Client
from kuota.kube.workqueue import Lane, WorkQueue
from kuota.scheduling.reasons import Inadmissible, WaitCode


class WorkerClusters:
    def __init__(self, client: Client, config: Configuration, caches: Caches, kinds: list[Resource]) -> None:
        self._client, self._config, self._caches, self._kinds = client, config, caches, kinds
        self.workers: dict[str, Worker] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self.on_change = Listeners[[]]()  # to any of the answers below
        self.on_remote_change = Listeners[[Worker, str]]()  # to the Workload of that key, or its job
        self.full = FullClusters(self.on_change.notify)

    def start(self, work: WorkQueue) -> None:
        self._work, caches = work, self._caches
        caches.workers.subscribe(self._on_worker)
        caches.multikueue_configs.listeners.append(self._changed)
        caches.checks.subscribe(self._changed)

    async def close(self) -> None:
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    def check_of(self, workload: Workload) -> CheckState | None:
        return next((state for state in workload.status.admission_checks if self._ours(state.name)), None)

    def queue_check(self, namespace: str, local_queue: str) -> AdmissionCheck | None:
        """The MultiKueue check of the ClusterQueue behind a LocalQueue."""
        local = self._caches.local_queues.get(namespace, local_queue)
        queue = self._caches.cluster_queues.get("", local.spec.cluster_queue or "") if local else None
        if queue is None:
            return None
        return next(filter(None, (self._ours(rule.name) for rule in queue.spec.checks)), None)

    def allowed(self, workload: Workload, check: str) -> list[str]:
        """In the admin's order. A pin narrows what the check authorises, and never widens it."""
        try:
            pinned = pinned_clusters(workload.metadata.annotations)
        except InvalidError:
            return []
        return [name for name in self._authorised(self._ours(check)) or () if pinned is None or name in pinned]

    def connected(self, name: str) -> bool:
        return name in self.workers and self.workers[name].connection is not None

    def in_trouble(self, name: str) -> bool:
        """One that is still being dialled, as after a restart, is not."""
        return name not in self.workers or self.workers[name].trouble is not None

    def why_inadmissible(self, workload: Workload) -> Inadmissible | None:
        """Why a pinned Workload must wait without quota."""
        meta = workload.metadata
        if names.ORIGIN in meta.labels or (pinned := pinned_clusters(meta.annotations)) is None:
            return None
        asked = f"It is pinned to {', '.join(pinned)}"
        if self._caches.local_queues.get(meta.namespace, workload.spec.queue_name) is None:
            return None  # That is the first thing to tell its owner.
        if (check := self.queue_check(meta.namespace, workload.spec.queue_name)) is None:
            return Inadmissible(
                WaitCode.MISCONFIGURED, f"{asked}, but its ClusterQueue has no MultiKueue check, and allows no cluster"
            )
        if not (allowed := self.allowed(workload, check.metadata.name)):
            return Inadmissible(
                WaitCode.MISCONFIGURED,
                f"{asked}, but its ClusterQueue allows only {', '.join(self._authorised(check) or ['none'])}",
            )
        if all(map(self.in_trouble, allowed)):
            return Inadmissible(
                WaitCode.SUSPENDED, f"{asked}, and waits because {', '.join(allowed)} cannot be reached"
            )
        if all(self.in_trouble(name) or self.full.has_no_room(name, workload) for name in allowed):
            return Inadmissible(WaitCode.SUSPENDED, f"{asked}, and waits for room there")
        return None

    async def report_worker(self, name: str) -> None:
        obj, worker = await self._caches.workers.current(name), self.workers.get(name)
        if obj and worker and (worker.connection or worker.trouble):
            reason, message = worker.trouble or ("Active", "Connected")
            await self._caches.report_active(self._caches.workers, obj, worker.trouble is None, reason, message)

    async def report_check(self, name: str) -> None:
        await self._caches.checks.current(name)
        if (check := self._ours(name)) is None:
            return
        clusters = self._authorised(check)
        down = list(filter(self.in_trouble, clusters or ()))
        if clusters and len(down) < len(clusters) and not any(map(self.connected, clusters)):
            return  # The first attempts are under way.
        if clusters is None:
            verdict = (False, "BadConfig", "spec.parameters names no MultiKueueConfig that exists")
        elif not down:
            verdict = (True, "Active", "Every cluster can be reached")
        else:
            some = len(down) < len(clusters)
            verdict = (some, "SomeActiveClusters" if some else "NoUsableClusters", f"Cannot reach {', '.join(down)}")
        await self._caches.report_active(self._caches.checks, check, *verdict)

    def _ours(self, name: str) -> AdmissionCheck | None:
        check = self._caches.checks.get("", name)
        return check if check and check.spec.controller_name == MULTIKUEUE_CONTROLLER else None

    def _authorised(self, check: AdmissionCheck | None) -> list[str] | None:
        config = (
            self._caches.multikueue_configs.get("", check.parameters_of_kind(MULTIKUEUE_CONFIGS.kind))
            if check
            else None
        )
        return config.spec.clusters if config else None

    def _on_worker(self, old: MultiKueueCluster | None, new: MultiKueueCluster | None) -> None:
        if old and new and old.spec == new.spec:
            return
        if old:
            self._tasks.pop(old.metadata.name).cancel()
            del self.workers[old.metadata.name]
        if new:
            name = new.metadata.name
            worker = Worker(name, new.spec.cluster_source, self._client, self._config, self._kinds)
            worker.on_state.add(self._changed)
            worker.on_change.add(partial(self.on_remote_change.notify, worker))
            self.workers[name] = worker
            self._tasks[name] = asyncio.create_task(worker.run())
        self._changed()

    def _changed(self, *_: object) -> None:
        for name in self.workers:
            self._work.add(self.report_worker, name, Lane.INTAKE)
        for name in filter(self._ours, self._caches.checks.items):
            self._work.add(self.report_check, name, Lane.INTAKE)
        self.on_change.notify()
