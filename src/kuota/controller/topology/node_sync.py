"""Tells the scheduler of Topologies, of nodes, and of the pods on them that no placement covers.

It learns of a Topology only once it knows all the rest, so nothing is ever placed on a part of the truth.
"""

from collections.abc import Callable, Collection, Hashable
from typing import Any

from kuota.api.topology import Topology
from kuota.api.workload import Workload
from kuota.controller.admission.scheduler_sync import SchedulerSync
from kuota.controller.listeners import Listeners
from kuota.controller.pods.queued_pod import QueuedPod
from kuota.controller.topology.admission import PlacementPlugin
from kuota.controller.topology.claims import claim_keys
from kuota.controller.topology.node_account import Charge, NodeAccount, beyond_placements
from kuota.controller.topology.node_caches import Claim, Node, NodeCaches, UnqueuedPod, Volume
from kuota.kube.index import Index
from kuota.kube.informer import Informer
from kuota.scheduling.model.nodes import NodeInfo, Placement


class NodeSync:
    def __init__(
        self,
        caches: NodeCaches,
        topologies: Informer[Topology],
        pods: Informer[QueuedPod],
        plugin: PlacementPlugin,
        sync: SchedulerSync,
    ) -> None:
        self._caches, self._plugin = caches, plugin
        self._workloads, self._loop = sync.workloads, sync.loop
        self.on_node = Listeners[[NodeInfo | None, NodeInfo | None]]()  # once the scheduler knows
        self._account = NodeAccount()
        self._bound: dict[str, dict[str, QueuedPod]] = {}  # by the key of the Workload, and by their own
        self._charged_on: dict[str, Collection[str]] = {}  # nodes, by the key of the Workload
        self._stale: set[str] = set()  # keys of Workloads
        self._claimants = Index(claim_keys)
        self._followed: list[tuple[Informer[Any], Callable[[Any, Any], None]]] = [
            (caches.nodes, self._on_node),
            (caches.unqueued_pods, self._on_unqueued_pod),
            (pods, self._on_queued_pod),
            (topologies, self._on_topology),
        ]
        self._workloads.on_change.add(self._on_workload)
        caches.claims.listeners.append(self._on_claim)
        caches.volumes.listeners.append(self._on_volume)

    def start(self) -> None:
        """Call once the caches are filled, and the scheduler has the Workloads."""
        for informer, listener in self._followed:
            informer.subscribe(listener)
        self._caches.active = True
        for entry in self._loop.view.entries.values():
            workload = self._workloads.charged(entry.info.name)
            self._claimants.update(workload, workload)
        for key in self._claimants.keys():  # noqa: SIM118
            self._refresh_claimants(key)
        self._workloads.refresh_plugins()
        self.settle()

    def stop(self) -> None:
        self._caches.active, self._claimants = False, Index(claim_keys)
        for informer, listener in reversed(self._followed):
            informer.listeners.remove(listener)
            for obj in informer.items.values():
                listener(obj, None)
        self.settle()

    def settle(self) -> None:
        """This is done before each cycle. Call it before anything is placed between cycles."""
        for key in list(self._stale):
            self._recount(key)

    def _recount(self, key: str) -> None:
        if key not in self._stale:
            return
        self._stale.remove(key)
        workload = self._workloads.charged(key)
        if any(_follows_pods(placement) for placement in self._plugin.held(workload).values()):
            self._workloads.refresh(key)
        held, evicted = (
            self._plugin.held(workload).values(),
            bool(workload and workload.reservation and workload.evicted),
        )
        charges = beyond_placements(self._bound.get(key, {}).values(), held, evicted, self._caches)
        for node in {*self._charged_on.pop(key, ()), *charges}:
            self._charge(node, (Workload, key), charges.get(node))
        if charges:
            self._charged_on[key] = tuple(charges)

    def _recount_soon(self, key: str) -> None:
        """A job's pods come and go by the hundred, and one count will do for all."""
        self._stale.add(key)
        self._loop.before_next_cycle(self._recount, key)

    def _charge(self, node: str, owner: Hashable, charge: Charge | None) -> None:
        if self._account.set(node, owner, charge):
            staying, leaving = self._account.totals(node)
            with self._loop.changing() as scheduler:
                scheduler.set_other_pods(node, staying, leaving)

    def _on_topology(self, old: Topology | None, new: Topology | None) -> None:
        if topology := new or old:
            with self._loop.changing() as scheduler:
                scheduler.apply(topology, present=new is not None)

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        before, after = old.info if old else None, new.info if new else None
        if before == after:
            return
        with self._loop.changing() as scheduler:
            if after:
                scheduler.set_node(after)
            elif before:
                scheduler.remove_node(before.name)
        if self._caches.active:
            if after and (before is None or before.labels != after.labels):  # Its pods may be in another place now.
                for key, pods in self._bound.items():
                    if any(pod.node == after.name for pod in pods.values()):
                        self._recount_soon(key)
            self.on_node.notify(before, after)

    def _on_unqueued_pod(self, old: UnqueuedPod | None, new: UnqueuedPod | None) -> None:
        if new:
            charge = Charge(leaving=new.footprint) if new.metadata.deletion_timestamp else Charge(new.footprint)
            self._charge(new.node, new.metadata.uid, charge)
        elif old:
            self._charge(old.node, old.metadata.uid, None)

    def _on_queued_pod(self, old: QueuedPod | None, new: QueuedPod | None) -> None:
        if old and old.node:
            del self._bound[old.demand.workload][old.metadata.key]
            if not self._bound[old.demand.workload]:
                del self._bound[old.demand.workload]
        if new and new.node:
            self._bound.setdefault(new.demand.workload, {})[new.metadata.key] = new
        if not (old and new and _standing(old) == _standing(new)):
            for pod in (old, new):
                if pod and (pod.node or pod.pinned_to):
                    self._recount_soon(pod.demand.workload)

    def _on_workload(self, old: Workload | None, new: Workload | None) -> None:
        if self._caches.active:
            self._claimants.update(old or new, new)
        if (workload := new or old) and workload.metadata.key in self._bound:
            self._recount_soon(workload.metadata.key)

    def _on_claim(self, old: Claim | None, new: Claim | None) -> None:
        if (claim := new or old) and (old.volume if old else "") != (new.volume if new else ""):
            self._refresh_claimants(claim.metadata.key)

    def _on_volume(self, old: Volume | None, new: Volume | None) -> None:
        if (volume := new or old) and (old.node_terms if old else ()) != (new.node_terms if new else ()):
            for key in self._claimants.keys():  # noqa: SIM118
                if (claim := self._caches.claims.items.get(key)) and claim.volume == volume.metadata.name:
                    self._refresh_claimants(key)

    def _refresh_claimants(self, claim_key: str) -> None:
        for workload in self._claimants.get(claim_key):
            self._loop.before_next_cycle(self._workloads.refresh, workload.metadata.key)


def _standing(pod: QueuedPod) -> tuple[object, ...]:
    return (pod.demand, pod.node, pod.pinned_to, pod.stopping)


def _follows_pods(placement: Placement) -> bool:
    """Whether what it holds depends on where the pods are."""
    return not placement.names_nodes or placement.pods.replicas < sum(count for _, count in placement.domains)
