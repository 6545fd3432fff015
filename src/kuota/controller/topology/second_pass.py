"""Finds places for a Workload that holds its quota already: after provisioning, and when it has lost nodes."""

from collections.abc import Mapping

from kuota.api.gates import EVICT_WITHOUT_REPLACEMENT
from kuota.api.topology_assignment import TopologyAssignment
from kuota.api.workload import ADMITTED, EvictionReason, UnhealthyNode, Workload
from kuota.controller.admission.scheduler_sync import SchedulerSync
from kuota.controller.cluster.events import Events
from kuota.controller.topology.admission import PlacementPlugin
from kuota.controller.topology.node_sync import NodeSync
from kuota.controller.topology.places import Places
from kuota.controller.workloads.status import AWAITS_PLACEMENT, StatusUpdate
from kuota.scheduling.model.workloads import Assignment

_FLAP_SECONDS = 1  # A node that is back this soon is not replaced, and nodes that fail together are replaced together.
# How long a job may then lack a place before it is evicted. A node is often empty because its pods have just succeeded.
_FAILED_NODE_SECONDS = 1
_CROWDED_OUT_SECONDS = 30  # kube-scheduler may yet preempt the pod that is in the way.
_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 1, 30
_MOST_NAMED = 8


class SecondPass:
    """Each method edits a status, and returns the seconds after which to try again, if it must."""

    def __init__(
        self, sync: SchedulerSync, nodes: NodeSync, plugin: PlacementPlugin, events: Events, gates: Mapping[str, bool]
    ) -> None:
        self._sync, self._nodes, self._plugin, self._events = sync, nodes, plugin, events
        self._fails_fast = gates.get(EVICT_WITHOUT_REPLACEMENT, True)
        self._failed_since: dict[str, float] = {}  # by key: those that have a failed node
        self.waiting_since: dict[str, float] = {}  # by key: those that lack a place
        self._stuck_since: dict[str, float] = {}  # by key: those whose pods suffer for it

    def forget(self, key: str) -> None:
        for since in (self._failed_since, self.waiting_since, self._stuck_since):
            since.pop(key, None)

    def place_delayed(self, update: StatusUpdate, held: Assignment) -> float | None:
        workload = update.workload
        if any(check.state != "Ready" for check in workload.status.admission_checks) or workload.status.cluster_name:
            return None
        self._nodes.settle()
        shape = tuple(self._plugin.requests(workload, held).values())
        with self._sync.loop.changing() as scheduler:
            found = scheduler.place(workload.metadata.uid, shape)
        if isinstance(found, Assignment):
            self._keep(update, held, found)
            return None
        if found:
            update.set(ADMITTED, False, AWAITS_PLACEMENT, message := f"Its pods cannot be placed yet: {found}"[:4096])
            if update.changed:
                self._events.on_workload(workload, "SecondPassFailed", message, warning=True)
        return self._retry(update)

    def replace_lost(self, update: StatusUpdate, held: Assignment, places: Mapping[str, Places]) -> float | None:
        workload, key, all_places = update.workload, update.workload.metadata.key, places.values()
        of_pods = any(owner.kind == "Pod" for owner in workload.metadata.owner_references)
        if _is_lone_pod(workload) and any(each.pods.located for each in all_places):
            update.status.unhealthy_nodes = []
            self.forget(key)
            return None  # Nobody makes another, so a new place would stand empty.
        named = [each for each in all_places if each.placement.names_nodes]
        failed = {hostname for each in named for hostname in each.failed_nodes}
        update.status.unhealthy_nodes = [UnhealthyNode(hostname) for hostname in sorted(failed)]
        if not failed:
            self._failed_since.pop(key, None)
        elif (left := self._failed_since.setdefault(key, update.now) + _FLAP_SECONDS - update.now) > 0:
            return left
        lost, why = failed.union(*(each.taken_nodes for each in named)), ""
        if lost:
            with self._sync.loop.changing() as scheduler:
                found = scheduler.replace_nodes(workload.metadata.uid, lost)
            if isinstance(found, Assignment):
                self._keep(update, held, found)
                return None
            why = f": {found}" if found else ""
        if failed and self._fails_fast and _misses(failed, places):
            listed = ", ".join(sorted(failed)[:_MOST_NAMED])
            return self._evict_after(update, _FAILED_NODE_SECONDS, f"no node can take the place of {listed}{why}")
        if not of_pods and any(each.is_crowded_out for each in all_places):  # An eviction would delete bare Pods.
            return self._evict_after(update, _CROWDED_OUT_SECONDS, f"the room that it was given is gone{why}")
        self._stuck_since.pop(key, None)
        if lost:
            return self._retry(update)
        self.forget(key)
        return None

    def write_places(self, update: StatusUpdate) -> bool:
        """Those that are charged and not yet on the Workload. Returns whether there are any."""
        if unwritten := self._plugin.unwritten(update.workload):
            update.place(unwritten)
            update.status.unhealthy_nodes = []
            if not update.status.true(ADMITTED):
                update.admit_if_checked()
        return bool(unwritten)

    def _keep(self, update: StatusUpdate, before: Assignment, after: Assignment) -> None:
        old = {each.pods.name: each.domains for each in before.placements}
        new = [each for each in after.placements if each.domains != old.get(each.pods.name)]
        self._plugin.note_unwritten(
            update.workload, {each.pods.name: TopologyAssignment.of(each.levels, each.domains) for each in new}
        )
        self.forget(update.workload.metadata.key)
        self.write_places(update)

    def _retry(self, update: StatusUpdate) -> float:
        waited = update.now - self.waiting_since.setdefault(update.workload.metadata.key, update.now)
        return min(max(waited, _FIRST_RETRY_SECONDS), _LAST_RETRY_SECONDS)

    def _evict_after(self, update: StatusUpdate, seconds: float, cause: str) -> float | None:
        left = self._stuck_since.setdefault(update.workload.metadata.key, update.now) + seconds - update.now
        if left > 0:
            return min(left, self._retry(update))
        update.evict(EvictionReason.NODE_FAILURES, f"Evicted because {cause}"[:4096])
        return None


def _is_lone_pod(workload: Workload) -> bool:
    return (owner := workload.metadata.controller) is not None and owner.kind == "Pod"


def _misses(failed: set[str], places: Mapping[str, Places]) -> bool:
    """Not if the pods there have ended, none has come to replace them, and the others run on."""
    located = [pod for each in places.values() for pod in each.pods.located]
    gated = any(each.pods.gated for each in places.values())
    return gated or not located or any(pod.hostname in failed for pod in located)
