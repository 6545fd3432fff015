"""The ProvisioningRequest, and its PodTemplates, that a Workload needs for one check. No I/O."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec import json

from kuota.api import names
from kuota.api.checks import ProvisioningSpec
from kuota.api.config import ResourceRules
from kuota.api.documents import Json, dig, put
from kuota.api.meta import Metadata, OwnerReference, Resource
from kuota.api.names import MADE_FOR
from kuota.api.resources import WORKLOADS
from kuota.api.workload import CheckState, Workload
from kuota.jobs.templates import Placement, place

FOR_REQUEST = "kuota.dev/request"
_LONGEST_NAME = 247
_SCHEDULING_FIELDS = ("resources", "nodeSelector", "tolerations", "affinity", "resourceClaims")


class Part(NamedTuple):
    """Pod sets that are requested as one."""

    template_name: str
    template: Json
    replicas: int
    pod_sets: list[str]


class Wanted:
    def __init__(self, workload: Workload, check: CheckState, spec: ProvisioningSpec) -> None:
        self.workload, self.check, self.spec = workload, check, spec
        self.attempt = (check.retry_count or 0) + 1
        self.name = _limited(f"{workload.metadata.name}-{check.name}-{self.attempt}")
        asked = workload.metadata.annotations.items()
        prefix = names.PROVISIONING_PREFIX
        self.parameters = spec.parameters | {k.removeprefix(prefix): v for k, v in asked if k.startswith(prefix)}

    def new(self, resource: Resource, name: str, **fields: Json) -> Json:
        meta = self.workload.metadata
        obj = resource.new(name, meta.namespace, **fields)
        obj["metadata"] |= {
            "labels": {names.MANAGED: "true"},
            "annotations": {MADE_FOR: self.stamp, FOR_REQUEST: self.name, names.WORKLOAD: meta.name},
            "ownerReferences": [OwnerReference(WORKLOADS.api_version, WORKLOADS.kind, meta.name, meta.uid, True)],
        }
        return obj

    def matches(self, meta: Metadata) -> bool:
        """Whether an object of the right name is current. One that Kueue made has no stamp, and is.

        Contents are never compared, so neither a policy engine nor a new exclusion makes one look stale.
        """
        made_for = meta.annotations.get(MADE_FOR, self.stamp)
        # Once the nodes are there, new settings are no reason to give them up.
        same_reservation = made_for.rpartition("/")[0] == self.stamp.rpartition("/")[0]
        return made_for == self.stamp or (same_reservation and self.check.state == "Ready")

    @property
    def stamp(self) -> str:
        settings = json.encode([self.spec.provisioning_class_name, self.parameters], order="sorted")
        return f"{self.workload.stamp}/{names.short_hash(settings.decode())}"

    def covered(self) -> list[str]:
        """The pod sets that need nodes."""
        managed = set(self.spec.managed_resources)
        return [
            pods.name
            for pods, count in zip(self.workload.spec.pod_sets, self.workload.admitted_counts(), strict=True)
            if count and (not managed or managed & resource_names(pods.unpack()))
        ]

    def parts(self, placements: list[Placement], rules: ResourceRules) -> list[Part]:
        """Raises InvalidError if a pod set contradicts its flavor."""
        parts: dict[bytes, Part] = {}
        covered = self.covered()
        for pods, placement in zip(self.workload.spec.pod_sets, placements, strict=True):
            if pods.name in covered:
                place(template := pods.unpack(), placement._replace(labels={}, annotations={}, gates=()))
                _settle_resources(template, rules)
                likeness = json.encode(self._likeness(pods.name, template), order="sorted")
                part = parts.get(likeness) or Part(_limited(f"ppt-{self.name}-{pods.name}"), template, 0, [])
                parts[likeness] = part._replace(
                    replicas=part.replicas + placement.replicas, pod_sets=[*part.pod_sets, pods.name]
                )
        return list(parts.values())

    def request_spec(self, parts: list[Part]) -> Json:
        return {
            "provisioningClassName": self.spec.provisioning_class_name,
            "parameters": self.parameters,
            "podSets": [{"podTemplateRef": {"name": part.template_name}, "count": part.replicas} for part in parts],
        }

    def _likeness(self, pod_set: str, template: Json) -> object:
        if self.spec.pod_set_merge_policy is None:
            return pod_set
        if self.spec.pod_set_merge_policy == "IdenticalPodTemplates":
            return template
        requests = [
            [dig(c, "resources.requests") for c in dig(template, f"spec.{key}", [])]
            for key in ("containers", "initContainers")
        ]
        return [requests, [dig(template, f"spec.{key}") for key in _SCHEDULING_FIELDS]]


def resource_names(template: Json) -> set[str]:
    return {
        name
        for holder in _holders(template)
        for part in ("requests", "limits")
        for name in dig(holder, f"resources.{part}", {})
    }


def _holders(template: Json) -> Iterator[Json]:
    """Whatever has `resources`: the pod itself first, then its containers."""
    spec = dig(template, "spec", {})
    yield from (spec, *dig(spec, "initContainers", []), *dig(spec, "containers", []))


def _settle_resources(template: Json, rules: ResourceRules) -> None:
    """Spell out the requests, and leave out what is excluded. A limit left behind would become a request again."""
    for index, holder in enumerate(_holders(template)):
        limits, requests = (dig(holder, f"resources.{part}", {}) for part in ("limits", "requests"))
        for part, amounts in (("limits", limits), ("requests", limits | requests if index else requests)):
            put(
                holder,
                f"resources.{part}",
                {name: n for name, n in amounts.items() if not rules.excludes(name)} or None,
            )


def _limited(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"{name[:_LONGEST_NAME]}-{names.short_hash(name)}"
