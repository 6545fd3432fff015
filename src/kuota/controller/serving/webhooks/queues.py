"""Refuses flavors, queues, cohorts and checks that could not work."""

from collections.abc import Mapping
from contextlib import suppress

from msgspec import Raw, ValidationError, convert, json

from kuota.api import names, validation
from kuota.api.conversion import to_stored
from kuota.api.crds import KINDS
from kuota.api.gates import TOPOLOGY_AWARE_SCHEDULING, places_pods
from kuota.api.meta import Object
from kuota.api.queues import LocalQueue, ResourceFlavor
from kuota.controller.cluster.scope import Scope
from kuota.controller.queues.default_queues import DefaultQueues
from kuota.controller.serving.webhooks.review import Request, Verdict

_NOT_MANAGED = (
    "managedJobsNamespaceSelector leaves this namespace out, so its jobs run outside quota, whatever their label"
)


class QueueHook:
    def __init__(self, default_queues: DefaultQueues, scope: Scope, gates: Mapping[str, bool]) -> None:
        self._places_pods = places_pods(gates)
        self._default_queues, self._scope = default_queues, scope

    async def judge(self, request: Request) -> Verdict:
        model = KINDS[request.kind.kind].model
        obj, old = _read(request.object, model), None
        with suppress(ValidationError):  # An object that was stored unreadable can be put right.
            old = None if request.creating else _read(request.old_object, model)
        problems = [
            *validation.object_problems(obj, old),
            *validation.old_version_problems(json.decode(request.object)),
        ]
        if isinstance(obj, ResourceFlavor) and obj.spec.topology_name and not self._places_pods:
            problems.append(f"spec.topologyName: the Configuration turns {TOPOLOGY_AWARE_SCHEDULING} off")
        if (
            model is LocalQueue
            and obj.metadata.name == names.DEFAULT
            and request.creating
            and not (problems or request.dry_run)
        ):
            await self._default_queues.expect(request.namespace)
        useless = model is LocalQueue and not await self._scope.namespace_is_managed(request.namespace)
        return Verdict(problems, warnings=[_NOT_MANAGED] if useless else [])


async def judge_probe(_: Request) -> Verdict:
    return Verdict(["this label is kuota's own, to learn whether its webhooks are in effect"])


def _read(raw: Raw, model: type[Object]) -> Object:
    return convert(to_stored(json.decode(raw)), model)
