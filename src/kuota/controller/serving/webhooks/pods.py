"""Gates each pod of a queued job for which there is no quota, and keeps every such pod within the account."""

import secrets

from msgspec import json

from kuota.api import names
from kuota.api.documents import Json, dig
from kuota.api.pods import PodTemplate, pod_requests
from kuota.controller.pods.gate import QuotaGate
from kuota.controller.pods.queued_pod import PodReader
from kuota.controller.serving.webhooks.review import Request, Verdict

_NAME_LETTERS = "bcdfghjklmnpqrstvwxz2456789"  # as the API server generates them
_LONGEST_PREFIX, _SUFFIX = 58, 5


class PodHook:
    def __init__(self, reader: PodReader, gate: QuotaGate) -> None:
        self._reader, self._gate = reader, gate

    async def judge(self, request: Request) -> Verdict:
        pod, patch = self._reader.read(bytes(request.object)), list[Json]()
        if not (pod.demand.workload and pod.started):
            return Verdict()
        if not pod.metadata.name and (prefix := dig(json.decode(request.object), "metadata.generateName")):
            # The name is how the watch will know the pod, and the API server would choose it only later.
            pod.metadata.name = prefix[:_LONGEST_PREFIX] + "".join(
                secrets.choice(_NAME_LETTERS) for _ in range(_SUFFIX)
            )
            patch.append({"op": "add", "path": "/metadata/name", "value": pod.metadata.name})
        if self._gate.admit_new(pod, request.dry_run):
            return Verdict(patch=patch)
        if pod.node:
            return Verdict(["spec.nodeName: there is no quota for this pod now, and one that is bound cannot wait"])
        gates = [{"name": name} for name in (*pod.gates, names.QUOTA_GATE)]
        return Verdict(patch=[*patch, {"op": "add", "path": "/spec/schedulingGates", "value": gates}])


async def judge_running_pod(request: Request) -> Verdict:
    """A pod that runs on quota may not grow, leave the account, or let itself in."""
    if request.sub_resource == "resize":
        old, new = (
            pod_requests(json.decode(raw, type=PodTemplate).spec) for raw in (request.old_object, request.object)
        )
        grown = [name for name, amount in new.items() if amount > old.get(name, 0)]
        return Verdict([f"spec.containers: {name} cannot grow past what the Pod was admitted with" for name in grown])
    before, after = (_guarded(json.decode(raw)) for raw in (request.old_object, request.object))
    return Verdict([f"{field}: only kuota can change this" for field in before if before[field] != after[field]])


def _guarded(pod: Json) -> Json:
    fields = {
        f"metadata.{part}[{key}]": dig(pod, f"metadata.{part}", {}).get(key)
        for part, keys in names.POD_ACCOUNT_KEYS.items()
        for key in keys
    }
    gated = {"name": names.QUOTA_GATE} in dig(pod, "spec.schedulingGates", [])
    return fields | {f"spec.schedulingGates[{names.QUOTA_GATE}]": gated}
