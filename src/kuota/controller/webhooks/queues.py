"""Refuses flavors, queues, cohorts and checks that could not work."""

from typing import TypeVar

from msgspec import Raw, convert, json

from kuota.api import names, validation
from kuota.api.checks import AdmissionCheck
from kuota.api.conversion import to_stored
from kuota.api.documents import dig
from kuota.api.meta import Object
from kuota.api.multicluster import MultiKueueCluster, MultiKueueConfig
from kuota.api.queues import ClusterQueue, Cohort, LocalQueue, ResourceFlavor
from kuota.controller.default_queues import DefaultQueues
from kuota.controller.webhooks.review import Request, Verdict

T = TypeVar("T", bound=Object)


class QueueHook:
    def __init__(self, default_queues: DefaultQueues) -> None:
        self._default_queues = default_queues

    async def judge(self, request: Request) -> Verdict:
        match request.kind.kind:
            case "ResourceFlavor":
                problems = list(validation.flavor_problems(_read(request.object, ResourceFlavor)))
            case "Cohort":
                problems = list(validation.cohort_problems(_read(request.object, Cohort)))
            case "ClusterQueue":
                problems = list(validation.cluster_queue_problems(_read(request.object, ClusterQueue)))
                written = json.decode(request.object)
                if dig(written, "spec.admissionChecks") and dig(written, "spec.admissionChecksStrategy"):
                    problems.append("spec.admissionChecks: cannot be combined with admissionChecksStrategy")
            case "MultiKueueConfig":
                problems = list(validation.fleet_problems(_read(request.object, MultiKueueConfig)))
            case "MultiKueueCluster":
                problems = list(validation.worker_problems(_read(request.object, MultiKueueCluster)))
            case "AdmissionCheck":
                problems = list(validation.check_problems(*_both(request, AdmissionCheck)))
            case _:
                queue, old = _both(request, LocalQueue)
                problems = list(validation.local_queue_problems(queue, old))
                if queue.metadata.name == names.DEFAULT and not (old or problems or request.dry_run):
                    await self._default_queues.expect(request.namespace)
        return Verdict(problems)


def _read(raw: Raw, model: type[T]) -> T:
    return convert(to_stored(json.decode(raw)), model)


def _both(request: Request, model: type[T]) -> tuple[T, T | None]:
    return _read(request.object, model), None if request.creating else _read(request.old_object, model)
