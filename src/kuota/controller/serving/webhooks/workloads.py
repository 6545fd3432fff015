"""Guards Workloads, which are the record of who holds quota, against everyone but the controller."""

from collections.abc import Iterator

from msgspec import json

from kuota.api import names, resizing
from kuota.api.validation import workload_problems
from kuota.api.workload import ADMITTED, EVICTED, FINISHED, QUOTA_RESERVED, Workload
from kuota.controller.cluster.job_store import JobStore
from kuota.controller.serving.webhooks.review import Request, Verdict


class WorkloadHook:
    def __init__(self, jobs: JobStore) -> None:
        self._jobs = jobs

    async def judge(self, request: Request) -> Verdict:
        new = json.decode(request.object, type=Workload)
        if request.creating:
            return Verdict([*workload_problems(new), *_records(Workload(), new)])
        old = json.decode(request.old_object, type=Workload)
        known = set(workload_problems(old))
        problems = [problem for problem in workload_problems(new) if problem not in known]
        return Verdict([*problems, *_frozen(old, new), *_records(old, new), *self._forged(old, new)])

    def _forged(self, old: Workload, new: Workload) -> Iterator[str]:
        """Another framework's controller ends its own Workloads and hands back their quota. Nobody takes any."""
        ours = self._jobs.job_of(old) is not None
        if new.status.admission != old.status.admission and (ours or new.status.admission):
            yield "status.admission: only kuota can change this"
        if new.status.cluster_name != old.status.cluster_name:
            yield "status.clusterName: only kuota can change this"
        if new.status.unhealthy_nodes != old.status.unhealthy_nodes and (ours or new.status.unhealthy_nodes):
            yield "status.unhealthyNodes: only kuota can change this"
        for kind in (QUOTA_RESERVED, ADMITTED, EVICTED, FINISHED):
            was, now = (workload.status.true(kind) is not None for workload in (old, new))
            gains = now if kind in (QUOTA_RESERVED, ADMITTED) else was
            if was != now and (ours or gains):
                yield f"status.conditions[{kind}]: only kuota can change this"
        before, after = ({pods.name: pods.count for pods in w.status.reclaimable_pods} for w in (old, new))
        if before != after and (ours or (old.reservation and any(after.get(n, 0) < c for n, c in before.items()))):
            yield "status.reclaimablePods: only kuota can change this"


def _records(old: Workload, new: Workload) -> Iterator[str]:
    # Kueue, as a manager, passes on whatever it finds. Without resize limits the settings have no effect.
    for key in (*resizing.RECORDS, *(() if names.ORIGIN in new.metadata.labels else resizing.SETTINGS)):
        if old.metadata.annotations.get(key) != new.metadata.annotations.get(key):
            yield f"metadata.annotations[{key}]: only kuota sets this on a Workload, from its job"


def _frozen(old: Workload, new: Workload) -> Iterator[str]:
    pins = {workload.metadata.annotations.get(names.CLUSTER_NAMES) for workload in (old, new)}
    if len(pins) > 1 and old.reservation and (old.status.cluster_name or old.status.true(ADMITTED)):
        yield f"metadata.annotations[{names.CLUSTER_NAMES}]: cannot be changed while the job runs"
    if old.reservation or resizing.REQUESTED in old.metadata.annotations:
        for field, was, now in (
            ("podSets", old.spec.pod_sets, new.spec.pod_sets),
            ("queueName", old.spec.queue_name, new.spec.queue_name),
            (
                "maximumExecutionTimeSeconds",
                old.spec.maximum_execution_time_seconds,
                new.spec.maximum_execution_time_seconds,
            ),
        ):
            if was != now:
                yield f"spec.{field}: cannot be changed while the Workload holds quota"
