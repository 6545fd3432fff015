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
from kuota.check.inventory import Inventory
from kuota.scheduling.model.decisions import Admit
from kuota.scheduling.model.shapes import Shapes
from kuota.scheduling.model.workloads import WorkloadInfo
from kuota.scheduling.reasons import Reason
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
        for _, queue in inventory.all(ClusterQueue):
            name, spec = queue.metadata.name, queue.spec
            for flavor in spec.flavor_names:
                scheduler.apply(inventory.get(ResourceFlavor, flavor) or ResourceFlavor(Metadata(flavor)))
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
        scheduler.submit(WorkloadInfo("job", "job", f"{_NAMESPACE}/{queue}", 0, 0, shapes))
        decisions = []
        while scheduler.busy:
            decisions += scheduler.step(0)
        reason = None if any(isinstance(decision, Admit) for decision in decisions) else scheduler.view.reason("job")
        scheduler.remove("job")
        return reason


def _lender(borrower: ClusterQueueSpec) -> ClusterQueueSpec:
    groups = []
    for group in borrower.resource_groups:
        quotas = [ResourceQuota(name, _PLENTY) for name in group.covered_resources]
        groups.append(ResourceGroup(group.covered_resources, [FlavorQuotas(f.name, quotas) for f in group.flavors]))
    return ClusterQueueSpec(groups, borrower.cohort_name)
