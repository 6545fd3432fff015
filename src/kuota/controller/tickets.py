"""Reads a Workload into the scheduler's terms."""

from kuota.api import names, quantity
from kuota.api.config import Configuration
from kuota.api.errors import InvalidError
from kuota.api.validation import workload_problems
from kuota.api.workload import Workload
from kuota.controller.lifecycle import queued_at
from kuota.scheduling.demand import Meter
from kuota.scheduling.entries import Assignment, Grant, Ticket
from kuota.scheduling.reasons import Obstacle
from kuota.scheduling.shapes import Shapes

_NO_SHAPES = Shapes(((),))


class Tickets:
    def __init__(self, config: Configuration) -> None:
        self.meter = Meter(config.resources)
        self._pods_ready = config.wait_for_pods_ready

    def holding(self, workload: Workload) -> Ticket:
        meta, spec = workload.metadata, workload.spec
        local_queue = f"{meta.namespace}/{spec.queue_name}"
        return Ticket(
            meta.uid,
            meta.key,
            local_queue,
            spec.priority or 0,
            queued_at(workload, self._pods_ready),
            _NO_SHAPES,
        )

    def waiting(self, workload: Workload) -> Ticket:
        ticket = self.holding(workload)
        try:
            if problems := "; ".join(workload_problems(workload)):
                raise InvalidError(problems)
            ticket = ticket._replace(shapes=self.meter.shapes(workload))
        except InvalidError as error:
            return ticket._replace(obstacle=Obstacle("Misconfigured", str(error)))
        if gates := workload.metadata.annotations.get(names.ADMISSION_GATED_BY):
            return ticket._replace(obstacle=Obstacle("AdmissionGated", f"Admission is gated by {gates}"))
        return ticket


def charged_counts(workload: Workload) -> dict[str, int]:
    """How many pods of each pod set it still holds quota for."""
    done = {pods.name: pods.count for pods in workload.status.reclaimable_pods}
    return {
        pod_set.name: max(0, min(admitted, pod_set.count - done.get(pod_set.name, 0)))
        for pod_set, admitted in zip(workload.spec.pod_sets, workload.admitted_counts(), strict=True)
    }


def grant_of(workload: Workload) -> Grant:
    """What its admission records, less the pods that have ended for good."""
    admission = workload.status.admission
    assert admission
    admitted = dict(zip((pods.name for pods in workload.spec.pod_sets), workload.admitted_counts(), strict=True))
    charged = charged_counts(workload)
    assignments = []
    for pods in admission.pod_set_assignments:
        amounts = {name: quantity.units(name, pods.resource_usage.get(name, 0)) for name in pods.flavors}
        if charged.get(pods.name) != admitted.get(pods.name):
            amounts = {name: amount * charged[pods.name] // admitted[pods.name] for name, amount in amounts.items()}
        assignments.append(Assignment(pods.name, charged.get(pods.name, 0), pods.flavors, amounts))
    return Grant.of(admission.cluster_queue, assignments)
