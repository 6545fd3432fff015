"""The scheduler as everyone outside it may see it. Reading changes nothing, and never creates a queue.

What it returns is live, and is only to be read. Edits to queues show in full after `Scheduler.refresh`.
"""

from collections.abc import Collection, Mapping

from kuota.api.config import Configuration
from kuota.scheduling.capacity.nodes import EVER
from kuota.scheduling.capacity.quota import PLANNED, RESERVED, QuotaPool
from kuota.scheduling.model.nodes import NodeInfo
from kuota.scheduling.model.run_times import RunTime, gpus_in
from kuota.scheduling.model.shapes import NodeRules, PodSetRequest
from kuota.scheduling.model.usage import Usage
from kuota.scheduling.model.workloads import Assignment, Entry
from kuota.scheduling.placement.filters import suits
from kuota.scheduling.placement.usage import DomainUsage, usage_of
from kuota.scheduling.policies.defragment import MoveOutlook
from kuota.scheduling.policies.registry import Policies
from kuota.scheduling.reasons import AWAITING_MOVES, VACATING, Inadmissible, NoPlace, Reason, Unsuitable
from kuota.scheduling.state.queues import ClusterQueueState, LocalQueueState
from kuota.scheduling.state.scheduler_state import SchedulerState
from kuota.scheduling.state.snapshot import TreeSnapshot

__all__ = ["RESERVED", "ClusterQueueState", "DomainUsage", "LocalQueueState", "QuotaPool", "SchedulerView"]


class SchedulerView:
    def __init__(self, config: Configuration, state: SchedulerState, policies: Policies) -> None:
        self._config, self._state, self._cache, self._budgets = config, state, state.cache, policies.budgets
        self._defragment = policies.defragment
        self.entries: Mapping[str, Entry] = state.entries  # by UID
        # These three also have the missing ones that something still refers to.
        self.cluster_queues: Mapping[str, ClusterQueueState] = state.cache.queues
        self.local_queues: Mapping[str, LocalQueueState] = state.cache.locals  # by namespace/name
        self.cohorts: Mapping[str, QuotaPool] = state.cache.cohorts

    def cluster_queue(self, name: str) -> ClusterQueueState:
        """An empty one, which does not `exist`, if the scheduler knows nothing of it."""
        return self.cluster_queues.get(name) or ClusterQueueState(name)

    def local_queue(self, key: str) -> LocalQueueState:
        """An empty one, with no `spec`, if the scheduler knows nothing of it."""
        return self.local_queues.get(key) or LocalQueueState(key)

    def queue_behind(self, local_queue: str) -> ClusterQueueState | None:
        """The ClusterQueue that a LocalQueue names, whether or not that `exists`."""
        return self._cache.queue_behind(self.local_queue(local_queue))

    def why_inadmissible(self, local_queue: str) -> Inadmissible | None:
        """What keeps the Workloads of a LocalQueue from being tried."""
        return self._state.why_inadmissible(self.local_queue(local_queue))

    def reason(self, uid: str) -> Reason | None:
        """Why a Workload waits, as of the last time that it was tried."""
        entry = self.entries.get(uid)
        if entry is None or entry.reserved:
            return None
        if entry.planned:
            return AWAITING_MOVES if entry.moving or entry.last_reason is AWAITING_MOVES else VACATING
        if (queue := self._state.pending_in.get(entry)) is None:
            return entry.inadmissible
        head, eq_class = queue.head(), queue.pending.class_of(entry)
        skipped = queue.queueing.skips_hopeless and eq_class and head and eq_class.order < head.order
        if queue.queueing.strict and head and head.entries[0] is not entry and not skipped:
            return queue.behind
        return (eq_class.reason if eq_class else None) or entry.last_reason

    def has_room(self, cluster_queue: str, usage: Usage) -> bool:
        """Whether so much quota is free, and is not set aside for a preemptor either."""
        queue, wanted = self.cluster_queue(cluster_queue), Assignment(cluster_queue, (), usage)
        return all(self._state.capacity.fits(queue, wanted, kind) for kind in (RESERVED, PLANNED))

    def run_time(self, entry: Entry) -> RunTime | None:
        """Of an entry that holds quota: as declared, or as learned from jobs like it."""
        assert entry.reserved
        return self._state.run_time(entry, gpus_in(entry.reserved.usage))

    def expected_end(self, entry: Entry) -> float | None:
        return self._state.expected_end(entry)

    def snapshot(self, cluster_queue: str) -> TreeSnapshot:
        """Of the tree that the queue is in, for `Scheduler.from_snapshot`."""
        trees = self._state.sharing_nodes(self.cluster_queues[cluster_queue].tree)
        closed = {name: until for tree in trees for name, until in self._budgets.closed_in(tree).items()}
        return TreeSnapshot.of(trees, self._config, self._cache.snapshot(trees), closed, self._state.capacity.nodes)

    @property
    def placed_flavors(self) -> list[str]:
        """Those whose Topology exists."""
        return sorted(self._state.placer.flavors)

    def topology(self, flavor: str) -> DomainUsage | None:
        """It takes a pass over the flavor's nodes."""
        found = self._state.placer.flavors.get(flavor)
        return usage_of(found.tree, found.tree.root) if found else None

    def node(self, hostname: str) -> NodeInfo | None:
        return self._state.capacity.nodes.info(hostname)

    def suits(self, hostname: str, rules: NodeRules) -> bool:
        """Whether kube-scheduler would let a new pod onto a node, resources aside."""
        return suits(self.node(hostname), rules)

    def is_overbooked(self, hostname: str, pods: PodSetRequest) -> bool:
        """Whether more is planned for a node than it has, of something that these pods need."""
        free = self._state.capacity.nodes.accounts[hostname].free[PLANNED]
        return any(free.get(resource, 0) < 0 for resource, _ in pods.footprint)

    def workloads_on(self, hostnames: Collection[str]) -> list[Entry]:
        """Those that hold room there, stopping or not. It takes a pass over all Workloads."""
        return [
            entry
            for entry in self.entries.values()
            if entry.reserved and any(host in hostnames for each in entry.reserved.placements for host, _ in each.nodes)
        ]

    def move_outlook(self, uid: str, now: float) -> MoveOutlook | None:
        """Who is in the way of a Workload that has quota but no place. It takes a few searches."""
        return self._defragment.outlook(self.entries[uid], now) if uid in self.entries else None

    def why_never_placed(self, flavor: str, pods: PodSetRequest) -> NoPlace | Unsuitable | None:
        """Why one of `placed_flavors` could not hold a pod set even with no Workload running."""
        demand = self._state.placer.demand(flavor, pods)
        if isinstance(demand, Unsuitable):
            return demand
        return None if demand.fits(EVER) else demand.why_not(EVER)
