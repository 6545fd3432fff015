"""A cohort tree and those that share its nodes, in a form that shares nothing changeable with their scheduler."""

from typing import NamedTuple

from kuota.api.config import Configuration
from kuota.scheduling.capacity.nodes import Nodes
from kuota.scheduling.model.nodes import NodeInfo, OtherPods
from kuota.scheduling.model.shapes import Shapes
from kuota.scheduling.model.workloads import Assignment, Entry, WorkloadInfo
from kuota.scheduling.state.queue_cache import QueueSnapshot
from kuota.scheduling.state.queues import CohortTree


class Running(NamedTuple):
    info: WorkloadInfo
    assignment: Assignment
    since: tuple[float, int]
    started: float

    @classmethod
    def of(cls, entry: Entry) -> "Running":
        """One that is being moved is taken to have arrived."""
        assignment = entry.planned if entry.moving else entry.reserved
        assert assignment
        info = entry.info if entry.moved_at is None else entry.info._replace(moved_at=entry.last_moved, moving_to=None)
        return cls(info, assignment, entry.since, entry.started)

    def as_victim(self) -> WorkloadInfo:
        """A running Workload's info need not say what it asked for. If it is evicted, it asks for what it had."""
        if self.info.shapes.listed[0]:
            return self.info
        return self.info._replace(shapes=Shapes((self.assignment.likely_shape(),)))


class TreeSnapshot(NamedTuple):
    """Workloads that are stopping are left out."""

    config: Configuration
    queues: QueueSnapshot
    closed: dict[str, float]  # until when, for want of budget; by a ClusterQueue's name or a LocalQueue's key
    running: list[Running]
    waiting: list[tuple[int, WorkloadInfo]]  # each with its number of arrival
    fair_share_losses: dict[str, int]  # by UID
    nodes: list[NodeInfo]
    other_pods: dict[str, OtherPods]  # by the node's name

    @classmethod
    def of(
        cls,
        trees: list[CohortTree],
        config: Configuration,
        queues: QueueSnapshot,
        closed: dict[str, float],
        nodes: Nodes,
    ) -> "TreeSnapshot":
        members = [queue for tree in trees for queue in tree.queues]
        reserved = [entry for queue in members for entry in queue.reserved]
        waiting: list[Entry] = [e for queue in members for local in queue.locals.values() for e in local.waiting]
        return cls(
            config,
            queues,
            closed,
            [Running.of(e) for e in reserved if e.planned],
            [(entry.arrival, entry.info) for entry in waiting],
            {e.info.uid: e.fair_share_losses for e in (*reserved, *waiting) if e.fair_share_losses},
            list(nodes.infos.values()) if any(queue.placed_flavors for queue in members) else [],
            {name: OtherPods(pods.staying) for name, pods in nodes.other_pods.items()},
        )
