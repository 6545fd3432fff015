"""The PersistentVolumeClaims that a Workload's pods name."""

from msgspec import ValidationError, field, json

from kuota.api.meta import Model, object_key
from kuota.api.workload import PodSet, Workload


class _ClaimSource(Model):
    claim_name: str = ""


class _Volume(Model):
    persistent_volume_claim: _ClaimSource | None = None


class _Volumes(Model):
    volumes: list[_Volume] | None = None


class _Template(Model):
    spec: _Volumes = field(default_factory=_Volumes)


_TEMPLATES = json.Decoder(_Template)


def claims_of(pod_set: PodSet) -> list[str]:
    try:
        volumes = _TEMPLATES.decode(pod_set.template).spec.volumes or []
    except ValidationError:  # Such a template can make no pods.
        return []
    return [volume.persistent_volume_claim.claim_name for volume in volumes if volume.persistent_volume_claim]


def claim_keys(workload: Workload) -> list[str]:
    pod_sets = [] if workload.finished else workload.spec.pod_sets
    return [object_key(workload.metadata.namespace, claim) for pods in pod_sets for claim in claims_of(pods)]
