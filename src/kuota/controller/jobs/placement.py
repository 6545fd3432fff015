"""What an admission adds to a job's pods: labels, its flavors' selectors, and its checks' updates."""

from collections.abc import Mapping

from kuota.api import names
from kuota.api.documents import to_json
from kuota.api.errors import InvalidError
from kuota.api.queues import ResourceFlavor
from kuota.api.topology_request import UNCONSTRAINED
from kuota.api.workload import Workload
from kuota.jobs.templates import Placement


def placements(workload: Workload, job_uid: str, flavors: Mapping[str, ResourceFlavor]) -> list[Placement]:
    """Raises InvalidError if flavors and admission checks contradict each other."""
    admission = workload.status.admission
    assert admission
    counts = zip(workload.spec.pod_sets, workload.admitted_counts(), strict=True)
    if workload.status.cluster_name:  # The worker places the pods.
        return [Placement(pod_set.name, count, {}, {}, {}, []) for pod_set, count in counts]
    assigned = {pods.name: pods for pods in admission.pod_set_assignments}
    queues = {names.LOCAL_QUEUE: workload.spec.queue_name, names.CLUSTER_QUEUE: admission.cluster_queue}
    labels = {
        names.POD_OF: job_uid,
        **{key: name for key, name in queues.items() if names.is_label_value(name)},
    }
    annotations = {key: name for key, name in queues.items() if key not in labels}
    annotations[names.WORKLOAD] = workload.metadata.name
    if names.ORIGIN in workload.metadata.labels:
        labels[names.WORKER_POD] = "true"
    placements = []
    for pod_set, count in counts:
        name = pod_set.name
        placement = Placement(name, count, {**labels, names.POD_SET: name}, dict(annotations), {}, [])
        for flavor_name in sorted({*assigned[name].flavors.values()}):
            if (flavor := flavors.get(flavor_name)) is None:
                raise InvalidError(f"ResourceFlavor {flavor_name} no longer exists")
            _merge(placement.node_selector, flavor.spec.node_labels)
            placement.tolerations.extend(map(to_json, flavor.spec.tolerations))
        for update in (
            u for check in workload.status.admission_checks for u in check.pod_set_updates if u.name == name
        ):
            _merge(placement.labels, update.labels)
            _merge(placement.annotations, update.annotations)
            _merge(placement.node_selector, update.node_selector)
            placement.tolerations.extend(map(to_json, update.tolerations))
        if assigned[name].topology_assignment:
            placement = placement._replace(gates=(names.TOPOLOGY_GATE,))
            if not (pod_set.topology_request and pod_set.topology_request.names_mode):
                placement.annotations[UNCONSTRAINED] = "true"  # By this, Kueue too can tell that a pod was placed.
        placements.append(placement)
    return placements


def _merge(into: dict[str, str], added: dict[str, str]) -> None:
    for key, value in added.items():
        if into.setdefault(key, value) != value:
            raise InvalidError(f"its flavors and admission checks ask for both {key}={into[key]} and {key}={value}")
