"""Checks how flavors, queues, cohorts and nodes go together."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from kuota.api import names, quantity, timing
from kuota.api.checks import MULTIKUEUE_CONTROLLER, PROVISIONING_CONTROLLER, AdmissionCheck
from kuota.api.documents import dig
from kuota.api.errors import InvalidError
from kuota.api.multicluster import MultiKueueConfig
from kuota.api.nodes import Node
from kuota.api.queues import ClusterQueue, Cohort, LocalQueue, ResourceFlavor
from kuota.api.resizing import is_gpu
from kuota.api.topology import HOSTNAME, Topology
from kuota.check.findings import Finding, Item
from kuota.check.inventory import Inventory


class Reference(NamedTuple):
    item: Item
    field: str
    kind: str
    name: str
    namespace: str = ""


def references(inventory: Inventory) -> Iterator[Reference]:
    for item, owner in _quota_owners(inventory):
        for g, group in enumerate(owner.spec.resource_groups):
            for f, flavor in enumerate(group.flavors):
                yield Reference(item, f"spec.resourceGroups[{g}].flavors[{f}].name", "ResourceFlavor", flavor.name)
    for item, queue in inventory.all(ClusterQueue):
        in_old_field = dig(item.obj, "spec.admissionChecks")
        field = "spec.admissionChecks" if in_old_field else "spec.admissionChecksStrategy.admissionChecks"
        for index, rule in enumerate(queue.spec.checks):
            yield Reference(item, f"{field}[{index}]", "AdmissionCheck", rule.name)
    for item, placed in inventory.all(ResourceFlavor):
        if placed.spec.topology_name:
            yield Reference(item, "spec.topologyName", "Topology", placed.spec.topology_name)
    for item, local in inventory.all(LocalQueue):
        if local.spec.cluster_queue:
            yield Reference(item, "spec.clusterQueue", "ClusterQueue", local.spec.cluster_queue)
    for item, check in inventory.all(AdmissionCheck):
        if check.spec.controller_name in (MULTIKUEUE_CONTROLLER, PROVISIONING_CONTROLLER) and check.spec.parameters:
            yield Reference(item, "spec.parameters.name", check.spec.parameters.kind, check.spec.parameters.name)
    for item, config in inventory.all(MultiKueueConfig):
        for index, name in enumerate(config.spec.clusters):
            yield Reference(item, f"spec.clusters[{index}]", "MultiKueueCluster", name)


def queue_findings(inventory: Inventory) -> Iterator[Finding]:
    for item, queue in inventory.all(ClusterQueue):
        if queue.spec.namespace_selector is None:
            yield item.warning("spec.namespaceSelector: is unset, which lets no namespace in; {} lets in all")
        if problem := _why_nothing_moves(inventory, queue):
            yield item.warning(f"metadata.annotations[{timing.DEFRAGMENT}]: has no effect, since {problem}")
    for item, local in inventory.all(LocalQueue):
        if not local.spec.cluster_queue:
            yield item.error("spec.clusterQueue: is unset, so its jobs can never start")
        # An unused LocalQueue harms nobody yet. Each of its jobs gets an error.
        for finding in (*not_opted_in(inventory, item), *shut_out(inventory, item, local)):
            yield finding._replace(severity="warning")
    yield from _capacity_findings(inventory)
    yield from _unlabelled_nodes(inventory)


def not_opted_in(inventory: Inventory, item: Item) -> Iterator[Finding]:
    namespace, selector = item.key.namespace, inventory.config.managed_namespaces
    labels, known = inventory.namespace_labels(namespace)
    if not namespace or selector.matches(labels):
        return
    lacking = ", ".join(f"{key}={value}" for key, value in selector.match_labels.items() if labels.get(key) != value)
    tested = {*selector.match_labels, *(test.key for test in selector.match_expressions)}
    if known or tested <= labels.keys():
        cause = f"it lacks the label {lacking}" if lacking else "managedJobsNamespaceSelector leaves it out"
        message = f"namespace {namespace} is not opted in, so jobs there run outside quota: {cause}"
        yield item.error(message, "metadata.namespace")
    else:
        need = f"has the label {lacking}" if lacking else "matches managedJobsNamespaceSelector"
        message = f"Namespace {namespace} was not read. Its jobs run outside quota unless it {need}"
        yield item.warning(message, "metadata.namespace")


def shut_out(inventory: Inventory, item: Item, local: LocalQueue) -> Iterator[Finding]:
    if (queue := inventory.get(ClusterQueue, local.spec.cluster_queue or "")) is None:
        return
    namespace, selector = item.key.namespace or local.metadata.namespace, queue.spec.namespace_selector
    labels, known = inventory.namespace_labels(namespace)
    if selector is None or (known and not selector.matches(labels)):
        whom = f"namespace {namespace}" if selector else "any namespace"
        message = f"the namespaceSelector of ClusterQueue {queue.metadata.name} does not select {whom}"
        yield item.error(message, "spec.clusterQueue" if item.key.group == names.GROUP else "metadata.namespace")


def _why_nothing_moves(inventory: Inventory, queue: ClusterQueue) -> str | None:
    """A flavor or Topology that was not read might do."""
    if not timing.defragments(queue.metadata.annotations):
        return None
    for name in queue.spec.flavor_names:
        if (flavor := inventory.get(ResourceFlavor, name)) is None:
            return None
        topology = inventory.get(Topology, flavor.spec.topology_name or "")
        if flavor.spec.topology_name and (topology is None or topology.levels[-1:] == (HOSTNAME,)):
            return None
    return f"none of its flavors has a Topology that ends with {HOSTNAME}"


def _quota_owners(inventory: Inventory) -> list[tuple[Item, ClusterQueue | Cohort]]:
    return [*inventory.all(ClusterQueue), *inventory.all(Cohort)]


def _capacity_findings(inventory: Inventory) -> Iterator[Finding]:
    """Only a warning: an autoscaler may add nodes, and some admins promise more than they have."""
    if not (nodes := [node for _, node in inventory.all(Node)]):
        return
    totals: Counter[tuple[str, str]] = Counter()
    places: dict[tuple[str, str], tuple[Item, str]] = {}
    for item, owner in _quota_owners(inventory):
        if isinstance(owner, ClusterQueue) and owner.spec.checks:  # Its nodes may be yet to come, or elsewhere.
            continue
        for g, group in enumerate(owner.spec.resource_groups):
            for f, listed in enumerate(group.flavors):
                for r, quota in enumerate(listed.resources):
                    slot = (listed.name, quota.name)
                    totals[slot] += quantity.units(quota.name, quota.nominal_quota)
                    places[slot] = (item, f"spec.resourceGroups[{g}].flavors[{f}].resources[{r}].nominalQuota")
    for (name, resource), total in totals.items():
        if (flavor := inventory.get(ResourceFlavor, name)) and (resource in ("cpu", "memory") or is_gpu(resource)):
            own = [node for node in nodes if flavor.spec.node_labels.items() <= node.metadata.labels.items()]
            if total > (capacity := sum(_allocatable(node, resource) for node in own)):
                item, field = places[name, resource]
                yield item.warning(
                    f"the quota of {resource} in flavor {name} comes to {quantity.render(resource, total)} over all"
                    f" queues, above the capacity of its nodes, {quantity.render(resource, capacity)}",
                    field,
                )


def _unlabelled_nodes(inventory: Inventory) -> Iterator[Finding]:
    for item, flavor in inventory.all(ResourceFlavor):
        topology, wanted = inventory.get(Topology, flavor.spec.topology_name or ""), flavor.spec.node_labels.items()
        own = [node.metadata for _, node in inventory.all(Node) if wanted <= node.metadata.labels.items()]
        for level in topology.levels if topology else ():
            if lacking := sorted(node.name for node in own if level not in node.labels):
                which = f"{len(lacking)} of its {len(own)} nodes, such as {lacking[0]}"
                yield item.warning(f"nothing is placed on {which}, for lack of the label {level}", "spec.topologyName")


def _allocatable(node: Node, resource: str) -> int:
    try:
        return quantity.units(resource, node.status.allocatable.get(resource, 0))
    except InvalidError:
        return 0
