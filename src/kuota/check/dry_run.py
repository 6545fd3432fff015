"""Asks the real scheduler whether a job would start on an empty cluster."""

import dataclasses
from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace

from kuota.api.errors import InvalidError
from kuota.api.meta import Metadata
from kuota.api.nodes import Node
from kuota.api.queues import (
    ClusterQueue,
    ClusterQueueSpec,
    Cohort,
    FlavorQuotas,
    LocalQueue,
    LocalQueueSpec,
    ResourceFlavor,
    ResourceGroup,
    ResourceQuota,
)
from kuota.api.selectors import LabelSelector
from kuota.api.topology import Topology
from kuota.check.inventory import Inventory
from kuota.scheduling.model.decisions import Admit
from kuota.scheduling.model.nodes import NodeInfo
from kuota.scheduling.model.shapes import Shapes
from kuota.scheduling.model.workloads import WorkloadInfo
from kuota.scheduling.reasons import NoPlace, NoRoom, Reason
from kuota.scheduling.scheduler import Scheduler

_NAMESPACE = "dry-run"
_PLENTY = "1P"


class DryRun:
    """What is checked elsewhere, or is only for now, is taken to be in order: namespaces, missing flavors, stops."""

    def __init__(self, inventory: Inventory, generous: bool) -> None:
        """With `generous`, each cohort has members that are not in the inventory, and they lend without end."""
        self._scheduler = Scheduler(replace(inventory.config, wait_for_pods_ready=None))
        scheduler = self._scheduler
        scheduler.set_namespace(_NAMESPACE, {})
        for _, cohort in inventory.all(Cohort):
            scheduler.apply(cohort)
        flavors = {flavor.metadata.name: flavor for _, flavor in inventory.all(ResourceFlavor)}
        topologies = {topology.metadata.name: topology for _, topology in inventory.all(Topology)}
        # Where a flavor or a Topology is missing, nobody can say what a job may ask of the nodes.
        complete = {name for name, flavor in flavors.items() if flavor.spec.topology_name in (None, *topologies)}
        self._unsure = {q.metadata.name for _, q in inventory.all(ClusterQueue) if {*q.spec.flavor_names} - complete}
        self._has_nodes: set[str] = set()  # the queues whose nodes are here, and neither to come nor elsewhere
        for topology in topologies.values():
            scheduler.apply(topology)
        nodes = list(_nodes(inventory)) if topologies else []
        for node in nodes:
            scheduler.set_node(node)
        for _, queue in inventory.all(ClusterQueue):
            name, spec = queue.metadata.name, queue.spec
            for flavor in (flavors.get(each) or ResourceFlavor(Metadata(each)) for each in spec.flavor_names):
                known = flavor.metadata.name in complete
                scheduler.apply(flavor if known else replace(flavor, spec=replace(flavor.spec, topology_name=None)))
            if nodes and not spec.checks and name not in self._unsure:
                self._has_nodes.add(name)
            spec = replace(spec, namespace_selector=LabelSelector(), stop_policy="None", admission_checks_strategy=None)
            scheduler.apply(ClusterQueue(Metadata(name), spec))
            scheduler.apply(LocalQueue(Metadata(name, _NAMESPACE), LocalQueueSpec(name)))
            if generous and spec.cohort_name:
                scheduler.apply(ClusterQueue(Metadata(f"{name}/lender"), _lender(spec)))
        scheduler.refresh()

    def fault(self, queue: str) -> str | None:
        inactive = self._scheduler.view.cluster_queues[queue].inactive
        return inactive.message if inactive else None

    def why_not(self, queue: str, shapes: Shapes) -> Reason | None:
        scheduler = self._scheduler
        if queue in self._unsure:
            listed = tuple(tuple(pods._replace(topology=None) for pods in shape) for shape in shapes.listed)
            shapes = dataclasses.replace(shapes, listed=listed)
        scheduler.submit(WorkloadInfo("job", "job", f"{_NAMESPACE}/{queue}", 0, 0, shapes))
        decisions = []
        while scheduler.busy:
            decisions += scheduler.step(0)
        reason = None if any(isinstance(decision, Admit) for decision in decisions) else scheduler.view.reason("job")
        scheduler.remove("job")
        return None if lacks_nodes(reason) and queue not in self._has_nodes else reason


def lacks_nodes(reason: Reason | None) -> bool:
    """Whether there is quota for the job in some flavor, so that other nodes would let it start."""
    return isinstance(reason, NoRoom) and any(isinstance(lack, NoPlace) for lack in reason.lacks)


def _nodes(inventory: Inventory) -> Iterator[NodeInfo]:
    """As they are when healthy: one that is down or cordoned may come back."""
    for _, node in inventory.all(Node):
        with suppress(InvalidError):
            info = NodeInfo.of(node)
            lasting = tuple(taint for taint in info.taints if not taint.key.startswith("node.kubernetes.io/"))
            yield info._replace(taints=lasting, schedulable=True)


def _lender(borrower: ClusterQueueSpec) -> ClusterQueueSpec:
    groups = []
    for group in borrower.resource_groups:
        quotas = [ResourceQuota(name, _PLENTY) for name in group.covered_resources]
        groups.append(ResourceGroup(group.covered_resources, [FlavorQuotas(f.name, quotas) for f in group.flavors]))
    return ClusterQueueSpec(groups, borrower.cohort_name)
