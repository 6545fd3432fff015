"""Tells the scheduler of whatever pods use beyond the reservation of their Workload.

While the Workload holds quota, its charge is raised by that much. Otherwise the pods are charged by themselves, and can
be preempted like a Workload. Both happen in the same turn of the event loop as the change that calls for them, so quota
that a Workload gives back is never free while a pod still uses it.
"""

from typing import NamedTuple

from kuota.api.meta import Object
from kuota.api.queues import ClusterQueue, ResourceFlavor
from kuota.api.workload import FINISHED, QUOTA_RESERVED, Workload
from kuota.controller.admission.plugin import AdmissionPlugin
from kuota.controller.admission.scheduler_loop import SchedulerLoop
from kuota.controller.admission.scheduler_sync import SchedulerSync
from kuota.controller.admission.workload_info import assignment_of
from kuota.controller.listeners import Listeners
from kuota.controller.pods.account import PodAccount, WorkloadPods
from kuota.controller.pods.queued_pod import PodDemand, QueuedPod
from kuota.controller.pods.usage import at_least, beyond, usage_of
from kuota.kube.informer import Informer
from kuota.scheduling.model.shapes import Shapes
from kuota.scheduling.model.usage import Usage
from kuota.scheduling.model.workloads import Assignment, WorkloadInfo


class Excess(NamedTuple):
    """What the pods of one Workload use in one ClusterQueue, beyond its reservation there."""

    workload: str  # namespace/name
    cluster_queue: str
    local_queue: str  # namespace/name
    usage: Usage
    alone: bool  # whether there is no such reservation
    leaving: bool

    @property
    def uid(self) -> str:
        return f"pods/{self.workload}/{self.cluster_queue}"


class PodsPlugin(AdmissionPlugin):
    """Raises the charge of a Workload to what its pods use."""

    def __init__(self, account: PodAccount, loop: SchedulerLoop) -> None:
        self._account, self._view = account, loop.view

    def applies_to(self, workload: Workload) -> bool:
        return workload.metadata.key in self._account

    def while_waiting(self, workload: Workload, info: WorkloadInfo) -> WorkloadInfo:
        return info

    def while_reserved(
        self, workload: Workload, info: WorkloadInfo, assignment: Assignment
    ) -> tuple[WorkloadInfo, Assignment]:
        used = usage_of(self._account[workload.metadata.key].started, workload.reservation, self._view)
        return info, assignment._replace(usage=at_least(used.get(assignment.queue, {}), assignment.usage))


class PodSync:
    def __init__(self, pods: Informer[QueuedPod], account: PodAccount, sync: SchedulerSync) -> None:
        self._pods, self.account, self._sync, self._loop = pods, account, sync, sync.loop
        self.on_change = Listeners[[str]]()  # the key of a Workload whose pods may have changed
        self.on_excess = Listeners[[Excess | None, Excess | None]]()
        self._excess: dict[str, dict[str, Excess]] = {}  # by the Workload's key, and by ClusterQueue

    async def load(self) -> None:
        """Call once the scheduler has the Workloads."""
        self._sync.workloads.on_change.add(self._on_workload)
        self._sync.queues.on_edit.add(self._on_queue)
        await self._pods.subscribe_in_slices(self._on_pod, order=lambda pod: pod.demand.workload)

    @property
    def excesses(self) -> list[Excess]:
        return [excess for by_queue in self._excess.values() for excess in by_queue.values()]

    def excess_of(self, key: str) -> list[Excess]:
        return list(self._excess.get(key, {}).values())

    def known_since(self, excess: Excess) -> float:
        """For one that is found at a start: the latest moment at which it can have begun."""
        pods = self.account[excess.workload]
        finished = pods.admitted.status.true(FINISHED) if pods.admitted else None
        return max([finished.since if finished else 0, *(pod.metadata.created for pod in pods.pods.values())])

    def lacks(self, demand: PodDemand) -> Usage:
        """What one more such pod needs beyond all that its Workload is charged, if that is not free."""
        pods, workload = self.account.get(demand.workload), self._sync.workloads.charged(demand.workload)
        admitted = workload if workload and workload.status.admission else pods and pods.admitted
        admission, view = admitted.status.admission if admitted else None, self._loop.view
        self._loop.refresh()
        before = usage_of(pods.started, admission, view) if pods else {}
        for queue, more in usage_of({demand: 1}, admission, view).items():
            used = before.get(queue, {})
            after = {key: used.get(key, 0) + amount for key, amount in more.items()}
            needed = beyond(after, at_least(used, _reserved(workload, queue) or {}))
            if needed and not view.has_room(queue, needed):
                return needed
        return {}

    def expect(self, name: str, demand: PodDemand) -> None:
        """Charge a pod that is being let in."""
        self.account.open(demand.workload).expect(name, demand)
        self.update(demand.workload)

    def update(self, key: str) -> None:
        pods, workload = self.account.open(key), self._sync.workloads.charged(key)
        if workload and workload.status.admission:
            pods.admitted = workload
        old, new = self._excess.pop(key, {}), self._excess_now(key, pods, workload)
        if new:
            self._excess[key] = new
        if not pods:
            del self.account[key]
        for queue in old.keys() | new.keys():
            if old.get(queue) != new.get(queue):
                self._charge(old.get(queue), new.get(queue), pods)
        self.on_change.notify(key)

    def _excess_now(self, key: str, pods: WorkloadPods, workload: Workload | None) -> dict[str, Excess]:
        self._loop.refresh()
        admission, found = pods.admitted.status.admission if pods.admitted else None, {}
        for queue, used in usage_of(pods.started, admission, self._loop.view).items():
            reserved = _reserved(workload, queue)
            if usage := beyond(used, reserved or {}):
                local_queue = next(iter(pods.started)).local_queue
                found[queue] = Excess(key, queue, local_queue, usage, reserved is None, pods.all_stopping)
        return found

    def _charge(self, old: Excess | None, new: Excess | None, pods: WorkloadPods) -> None:
        # The scheduler takes it for good that an entry is leaving, so one that no longer is must be made anew.
        if old and old.alone and not (new and new.alone and new.leaving >= old.leaving):
            self._loop.pending.drop(old.uid)
            with self._loop.changing() as scheduler:
                scheduler.remove(old.uid)
        if new and new.alone:
            info, assignment = _info(new, pods), Assignment(new.cluster_queue, (), new.usage)
            with self._loop.changing() as scheduler:
                scheduler.reserve(info, assignment, info.queued_at, leaving=new.leaving)
        for excess in (old, new):
            if excess and not excess.alone:
                self._sync.workloads.refresh(excess.workload)  # See PodsPlugin.
        self.on_excess.notify(old, new)

    def _on_pod(self, old: QueuedPod | None, new: QueuedPod | None) -> None:
        before, after = (pod.demand.workload if pod else "" for pod in (old, new))
        if old and before and before != after:
            self.account.open(before).remove(old.metadata.name)
            self.update(before)
        if new and after:
            self.account.open(after).put(new)
            self.update(after)

    def _on_workload(self, old: Workload | None, new: Workload | None) -> None:
        if (workload := new or old) and workload.metadata.key in self.account:
            self.update(workload.metadata.key)

    def _on_queue(self, old: Object | None, new: Object | None) -> None:
        if isinstance(new, ClusterQueue | ResourceFlavor):  # It may cover other resources now, or other nodes.
            for key in self.account:
                self._loop.before_next_cycle(self.update, key)


def _reserved(workload: Workload | None, queue: str) -> Usage | None:
    reservation = workload and workload.reservation
    return assignment_of(workload).usage if workload and reservation and reservation.cluster_queue == queue else None


def _info(excess: Excess, pods: WorkloadPods) -> WorkloadInfo:
    """They keep the priority and the age that their Workload had, if that is still known."""
    reserved = pods.admitted.status.condition(QUOTA_RESERVED) if pods.admitted else None
    since = reserved.since if reserved else min((pod.metadata.created for pod in pods.pods.values()), default=0)
    priority = pods.admitted.spec.priority if pods.admitted else None
    return WorkloadInfo(excess.uid, excess.workload, excess.local_queue, priority or 0, since, Shapes(((),)))
