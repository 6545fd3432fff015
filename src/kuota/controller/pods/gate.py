"""Lets a pod start only if there is quota for it. Any other waits behind a scheduling gate.

A pod that fits its Workload's reservation, as nearly all do, is let in as it is created and costs no write. The rest
are late pods, replacements of pods that are still stopping, and pods that another webhook has enlarged. Those take free
quota if there is some.
"""

import time

from kuota.api import names, quantity
from kuota.api.resources import PODS
from kuota.controller.admission.scheduler_sync import SchedulerSync
from kuota.controller.cluster.events import Events
from kuota.controller.pods.pod_sync import PodSync
from kuota.controller.pods.queued_pod import PodDemand, QueuedPod
from kuota.controller.pods.usage import queue_of
from kuota.kube.client import ApiError, Client
from kuota.kube.informer import Informer
from kuota.kube.workqueue import Lane, WorkQueue, in_parallel

_REQUEST_SECONDS = (
    35  # The API server gives up on a create after 34, so by then a pod that is not stored never will be.
)
_LATE_POD_SECONDS = 10  # A pod whose job is not running is about to be deleted, unless it is one that cleans up.
_RECHECK_SECONDS = 1


class QuotaGate:
    def __init__(self, client: Client, pods: Informer[QueuedPod], pod_sync: PodSync, sync: SchedulerSync) -> None:
        self._client, self._pods, self._pod_sync, self._sync = client, pods, pod_sync, sync
        self._account = pod_sync.account
        self._waiting: set[str] = set()  # keys of the Workloads that have gated pods
        self._told: dict[str, set[str]] = {}  # of those, the pods that have had their Event
        self._sent: dict[str, set[str]] = {}  # by Workload: the versions of its pods that have been ungated
        self._leading = False

    def start(self, work: WorkQueue, events: Events) -> None:
        self._work, self._events, self._leading = work, events, True
        self._pod_sync.on_change.add(self._on_pods)
        self._sync.workloads.on_change.add(self._offer_quota)
        for key in self._account:
            self._on_pods(key)

    def stop(self) -> None:
        self._leading = False

    def admit_new(self, pod: QueuedPod, dry_run: bool) -> bool:
        """Whether a pod that is being created may do without the gate. Only the leader can tell."""
        demand, name = pod.demand, pod.metadata.name
        pods = self._account.get(demand.workload)
        # If its name is taken, the create will most likely fail, and nothing would tell of that.
        taken = pod.metadata.key in self._pods.items or (pods is not None and name in pods.expected)
        if not self._leading or taken or not self._may_run(demand) or self._pod_sync.lacks(demand):
            return False
        if not dry_run:
            self._client.before_write()  # Letting it in is as good as a write, and needs the Lease as much.
            self._pod_sync.expect(name, demand)
            self._account[demand.workload].creating[name] = time.monotonic() + _REQUEST_SECONDS
            self._work.add(self._give_up_on_creates, demand.workload, Lane.QUOTA, after=_REQUEST_SECONDS)
        return True

    async def reconcile(self, key: str) -> float | None:
        self._let_in(key)
        await in_parallel(map(self._ungate, self._to_ungate(key)))
        self._explain(key)
        return _RECHECK_SECONDS if key in self._waiting else None

    def _may_run(self, demand: PodDemand) -> bool:
        workloads = self._sync.workloads
        workload = workloads.charged(demand.workload)
        if workload is None or not workload.may_run or workloads.by_job.is_deleted(workload):
            return False
        assert workload.reservation
        return queue_of(demand, workload.reservation, self._sync.loop.view) == workload.reservation.cluster_queue

    def _may_start_alone(self, pod: QueuedPod) -> bool:
        """Its labels are its creator's word, so it gets only what a job in its namespace could."""
        view, demand = self._sync.loop.view, pod.demand
        if time.time() < pod.metadata.created + _LATE_POD_SECONDS:
            return False
        workload, queue = self._sync.workloads.charged(demand.workload), view.queue_behind(demand.local_queue)
        if workload and workload.reservation and demand.cluster_queue in ("", workload.reservation.cluster_queue):
            return True
        open_to_it = queue is not None and demand.cluster_queue in ("", queue.name)
        return open_to_it and view.why_inadmissible(demand.local_queue) is None

    def _let_in(self, key: str) -> None:
        if key not in self._waiting:
            return
        full = set()
        for name, pod in list(self._account[key].awaiting_quota.items()):
            if pod.demand not in full and (self._may_run(pod.demand) or self._may_start_alone(pod)):
                if self._pod_sync.lacks(pod.demand):
                    full.add(pod.demand)
                else:
                    self._pod_sync.expect(name, pod.demand)
                    self._work.add(self.reconcile, key, Lane.QUOTA)

    def _to_ungate(self, key: str) -> list[QueuedPod]:
        pods, sent = self._account.get(key), self._sent.get(key, ())
        let_in = [pods.pods[name] for name in pods.expected if name in pods.pods] if pods else []
        return [pod for pod in let_in if pod.metadata.resource_version not in sent]

    async def _ungate(self, pod: QueuedPod) -> None:
        meta, others = pod.metadata, [{"name": gate} for gate in pod.gates if gate != names.QUOTA_GATE]
        patch = {"metadata": {"resourceVersion": meta.resource_version}, "spec": {"schedulingGates": others or None}}
        try:
            await self._client.patch(PODS, meta.namespace, meta.name, patch)
        except ApiError as error:
            if error.status not in (404, 409):  # The watch is about to tell of that change.
                raise
        if pod.demand.workload in self._account:
            self._sent.setdefault(pod.demand.workload, set()).add(meta.resource_version)

    def _explain(self, key: str) -> None:
        pods = self._account.get(key)
        if pods is None or not pods.awaiting_quota:
            return
        told = self._told.setdefault(key, set())
        told.intersection_update(pods.awaiting_quota)
        for name, pod in pods.awaiting_quota.items():
            if name not in told and self._may_run(pod.demand) and (lacking := self._pod_sync.lacks(pod.demand)):
                told.add(name)
                amounts = ", ".join(f"{quantity.render(r, n)} {r} of flavor {f}" for (f, r), n in lacking.items())
                message = f"Its job's pods take all that was admitted, and the queue does not have {amounts} free"
                self._events.on_pod(pod.metadata, "WaitingForQuota", message)

    async def _give_up_on_creates(self, key: str) -> float | None:
        if (pods := self._account.get(key)) is None:
            return None
        now = time.monotonic()
        if overdue := [name for name, deadline in pods.creating.items() if deadline <= now]:
            for name in overdue:
                pods.stop_expecting(name)
            self._pod_sync.update(key)
        return min(pods.creating.values()) - now if pods.creating else None

    def _on_pods(self, key: str) -> None:
        pods = self._account.get(key)
        if pods and pods.awaiting_quota:
            self._waiting.add(key)
        else:
            self._waiting.discard(key)
            self._told.pop(key, None)
        if not (pods and pods.expected):
            self._sent.pop(key, None)
        if key in self._waiting or self._to_ungate(key):
            self._work.add(self.reconcile, key, Lane.QUOTA)
        self._offer_quota()

    def _offer_quota(self, *_: object) -> None:
        """Whatever may have come free goes to the pods of jobs that have started, before the next job gets it."""
        for key in self._waiting:
            self._sync.loop.before_next_cycle(self._let_in, key)
