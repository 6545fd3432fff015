"""Deletes the pods that must go, and that no operator is going to delete."""

import time

from kuota.api.resources import PODS
from kuota.controller.admission.scheduler_loop import SchedulerLoop
from kuota.controller.cluster.events import Events
from kuota.controller.pods.pod_sync import PodSync
from kuota.controller.pods.queued_pod import QueuedPod
from kuota.controller.pods.usage import queue_of
from kuota.kube.client import Client
from kuota.kube.workqueue import Lane, WorkQueue, in_parallel
from kuota.scheduling.model.decisions import Decision, Preempt

# A pod that its operator deletes is not counted as a failure of the job, so the operator goes first.
_OPERATOR_SECONDS = 5


class Leftovers:
    def __init__(self, client: Client, pod_sync: PodSync, loop: SchedulerLoop, events: Events, work: WorkQueue) -> None:
        self._client, self._pod_sync, self._loop, self._events, self._work = client, pod_sync, loop, events, work
        self._idle_since: dict[str, float] = {}  # by the Workload's key
        loop.on_cycle.add(self._on_cycle)
        pod_sync.on_change.add(self._on_pods)

    async def clear_after_stop(self, key: str, operator_is_done: bool) -> bool:
        """For the Workload of a job that has been stopped. Returns whether any of its pods remain."""
        if not self._pod_sync.account.has_started(key):
            return False
        now = time.monotonic()
        if not operator_is_done:
            self._idle_since.pop(key, None)
        overdue = operator_is_done and now >= self._idle_since.setdefault(key, now) + _OPERATOR_SECONDS
        left = [pod for pod in self._running(key) if overdue or not pod.has_controller]
        await self._delete(left, "Its job has been stopped, and its operator has left it running")
        return True

    async def _evict(self, key: str) -> None:
        for excess in self._pod_sync.excess_of(key):
            if isinstance(preempt := self._loop.pending.eviction(excess.uid), Preempt):
                admitted = self._pod_sync.account[key].admitted
                admission, view = admitted.status.admission if admitted else None, self._loop.view
                pods = [p for p in self._running(key) if queue_of(p.demand, admission, view) == excess.cluster_queue]
                await self._delete(
                    pods, f"It outlived its job's admission, and is preempted {preempt.cause.explanation}"
                )

    def _running(self, key: str) -> list[QueuedPod]:
        pods = self._pod_sync.account.get(key)
        return [pod for pod in pods.pods.values() if pod.started and not pod.stopping] if pods else []

    async def _delete(self, pods: list[QueuedPod], message: str) -> None:
        async def delete(pod: QueuedPod) -> None:
            await self._client.delete(PODS, pod.metadata.namespace, pod.metadata.name, pod.metadata.uid)
            self._events.on_pod(pod.metadata, "Stopped", message)

        await in_parallel(map(delete, pods))

    def _on_cycle(self, decisions: list[Decision], _: float) -> None:
        for decision in decisions:
            if isinstance(decision, Preempt):
                self._on_pods(decision.info.name)

    def _on_pods(self, key: str) -> None:
        if not self._pod_sync.account.has_started(key):
            self._idle_since.pop(key, None)
        if any(self._loop.pending.eviction(excess.uid) for excess in self._pod_sync.excess_of(key)):
            self._work.add(self._evict, key, Lane.QUOTA)
