"""Keeps a job from starting on a placement that it did not ask for."""

from collections.abc import Iterator
from contextlib import suppress

from kuota.api import names, topology_request
from kuota.api.workload import PodSet, Workload
from kuota.controller.jobs.plugins.base import JobPlugin
from kuota.jobs.base import Job, UnqueueableError


class TopologyRequests(JobPlugin):
    def problems(self, job: Job) -> Iterator[str]:
        written = [key for key in topology_request.ANNOTATIONS if key in job.meta.annotations]
        if not written or job.resource.kind == "Pod":
            return
        with suppress(UnqueueableError):
            if not any(pods.topology_request and pods.topology_request.asks_for_topology for pods in job.pod_sets()):
                yield f"metadata.annotations[{written[0]}]: has no effect here; put it on the pod template"

    def mismatch(self, job: Job, workload: Workload) -> str | None:
        if job.running or job.meta.tag(names.PREBUILT_WORKLOAD):
            return None
        for own, recorded in zip(job.pod_sets(), workload.spec.pod_sets, strict=True):
            if _constraints(own) != _constraints(recorded):
                return f"the topology that pod set {own.name} asks for changed"
        return None


def _constraints(pods: PodSet) -> tuple[object, ...]:
    """Without `unconstrained`, which a start adds."""
    asked = pods.topology_request or topology_request.PodSetTopologyRequest()
    return (asked.required, asked.preferred, asked.layers, asked.pod_set_group_name)
