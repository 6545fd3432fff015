"""Asks the real scheduler whether a job would start on an empty cluster."""

from msgspec.structs import replace

from kuota.api.meta import Metadata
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
from kuota.cli.check.inventory import Inventory
from kuota.scheduling.entries import Admit, Ticket
from kuota.scheduling.reasons import Reason
from kuota.scheduling.scheduler import Scheduler
from kuota.scheduling.shapes import Shapes

_NAMESPACE = "trial"
_PLENTY = "1P"


class Trial:
    """What is checked elsewhere, or is only for now, is taken to be in order: namespaces, missing flavors, stops."""

    def __init__(self, inventory: Inventory, generous: bool) -> None:
        """With `generous`, each cohort has members that are not in the inventory, and they lend without end."""
        self._scheduler = Scheduler(replace(inventory.config, wait_for_pods_ready=None))
        catalog = self._scheduler.catalog
        catalog.set_namespace(_NAMESPACE, {})
        for _, cohort in inventory.all(Cohort):
            catalog.apply(cohort)
        for _, queue in inventory.all(ClusterQueue):
            name, spec = queue.metadata.name, queue.spec
            for flavor in spec.flavor_names:
                catalog.apply(inventory.get(ResourceFlavor, flavor) or ResourceFlavor(Metadata(flavor)))
            spec = replace(spec, namespace_selector=LabelSelector(), stop_policy="None", admission_checks_strategy=None)
            catalog.apply(ClusterQueue(Metadata(name), spec))
            catalog.apply(LocalQueue(Metadata(name, _NAMESPACE), LocalQueueSpec(name)))
            if generous and spec.cohort_name:
                catalog.apply(ClusterQueue(Metadata(f"{name}/lender"), _lender(spec)))
        self._scheduler.refresh()

    def fault(self, queue: str) -> str | None:
        inactive = self._scheduler.catalog.queues[queue].inactive
        return inactive.message if inactive else None

    def why_not(self, queue: str, shapes: Shapes) -> Reason | None:
        scheduler = self._scheduler
        scheduler.submit(Ticket("job", "job", f"{_NAMESPACE}/{queue}", 0, 0, shapes))
        decisions = []
        while scheduler.busy:
            decisions += scheduler.step(0)
        reason = None if any(isinstance(decision, Admit) for decision in decisions) else scheduler.reason("job")
        scheduler.remove("job")
        return reason


def _lender(borrower: ClusterQueueSpec) -> ClusterQueueSpec:
    groups = []
    for group in borrower.resource_groups:
        quotas = [ResourceQuota(name, _PLENTY) for name in group.covered_resources]
        groups.append(ResourceGroup(group.covered_resources, [FlavorQuotas(f.name, quotas) for f in group.flavors]))
    return ClusterQueueSpec(groups, borrower.cohort_name)
