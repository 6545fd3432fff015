"""What pods use, in the terms of quota: a ClusterQueue, a flavor and a resource. No I/O."""

from collections.abc import Mapping

from kuota.api.workload import Admission
from kuota.controller.pods.queued_pod import PodDemand
from kuota.scheduling.model.usage import Usage
from kuota.scheduling.view import ClusterQueueState, SchedulerView


def usage_of(pods: Mapping[PodDemand, int], admission: Admission | None, view: SchedulerView) -> dict[str, Usage]:
    """By ClusterQueue. `admission` is the last that their Workload is known to have had."""
    by_queue: dict[str, Usage] = {}
    for demand, count in pods.items():
        if not (name := queue_of(demand, admission, view)):
            continue
        queue, usage = view.cluster_queue(name), by_queue.setdefault(name, {})
        assigned = admission.pod_set_assignments if admission and admission.cluster_queue == name else []
        admitted = next((pod_set.flavors for pod_set in assigned if pod_set.name == demand.pod_set), {})
        for resource, amount in (*demand.requests, ("pods", 1)):
            for flavor in _flavors(demand, resource, queue, admitted.get(resource)):
                usage[flavor, resource] = usage.get((flavor, resource), 0) + amount * count
    return by_queue


def queue_of(demand: PodDemand, admission: Admission | None, view: SchedulerView) -> str:
    """Only pods from older releases, and of queues with very long names, do not say."""
    if demand.cluster_queue:
        return demand.cluster_queue
    if admission:
        return admission.cluster_queue
    queue = view.queue_behind(demand.local_queue)
    return queue.name if queue else ""


def beyond(usage: Usage, covered: Usage) -> Usage:
    return {key: amount - covered.get(key, 0) for key, amount in usage.items() if amount > covered.get(key, 0)}


def at_least(usage: Usage, floor: Usage) -> Usage:
    return floor | {key: amount for key, amount in usage.items() if amount > floor.get(key, 0)}


def _flavors(demand: PodDemand, resource: str, queue: ClusterQueueState, admitted: str | None) -> list[str]:
    """A start puts the flavor's node labels into the pod's selector. Where that leaves a doubt, each is charged."""
    listed = queue.flavors[queue.group_of[resource]] if resource in queue.group_of else []
    labels = {flavor.name: flavor.spec.node_labels for flavor in listed}
    selected = [name for name in labels if demand.selects(labels[name])]
    most = max((len(labels[name]) for name in selected), default=0)
    # A pod from an earlier admission selects another flavor. One whose flavor has been relabelled selects none.
    if admitted and (admitted in selected or admitted not in labels or not most):
        return [admitted]
    return [name for name in selected if len(labels[name]) == most] or list(labels)
