"""What starting a job adds to its pod templates, and how that is taken out again."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from kuota.api import quantity
from kuota.api.documents import Json, dig, put, reach, without_nulls
from kuota.api.errors import InvalidError
from kuota.api.names import TOPOLOGY_GATE
from kuota.api.pods import PodSize, pod_requests
from kuota.api.topology_request import UNRANKED, RankLabels, read_request
from kuota.api.workload import PodSet

PLACED_FIELDS = ("nodeSelector", "tolerations", "schedulingGates")
_MAPS = ("metadata.labels", "metadata.annotations", "spec.nodeSelector")
_LISTS = ("spec.tolerations", "spec.schedulingGates")


class Placement(NamedTuple):
    """How the pods of one pod set are to run."""

    name: str
    replicas: int
    labels: dict[str, str]
    annotations: dict[str, str]
    node_selector: dict[str, str]
    tolerations: list[Json]
    gates: tuple[str, ...] = ()


def place(template: Json, placement: Placement) -> None:
    """Raises InvalidError if the template selects other nodes than its flavor's."""
    for key, value in placement.node_selector.items():
        if (own := dig(template, "spec.nodeSelector", {}).get(key, value)) != value:
            raise InvalidError(f"pod set {placement.name} selects {key}={own}, but was admitted for {value}")
    for path, added in zip(_MAPS, (placement.labels, placement.annotations, placement.node_selector), strict=True):
        if added:
            reach(template, path).update(added)
    _tolerate(template, placement.tolerations)
    for name in placement.gates:
        add_gate(template, name)


def add_gate(template: Json, name: str) -> None:
    if not has_gate(template, name):
        put(template, "spec.schedulingGates", [*dig(template, "spec.schedulingGates", []), {"name": name}])


def has_gate(template: Json, name: str) -> bool:
    return {"name": name} in dig(template, "spec.schedulingGates", ())


def unplace(template: Json, original: Json) -> None:
    for path in (*_MAPS, *_LISTS):
        if dig(template, path) != (value := dig(original, path)):
            put(template, path, value or None)
    if not template.get("metadata") and "metadata" not in original:
        template.pop("metadata", None)


def keep_placement(template: Json, before: Json, ours: frozenset[str]) -> None:
    """Put back what an edit took from the template of a running job. `ours` are keys of metadata."""
    for path in _MAPS:
        kept = {k: v for k, v in dig(before, path, {}).items() if k in ours or path == "spec.nodeSelector"}
        if kept:
            reach(template, path).update(kept)
    _tolerate(template, dig(before, "spec.tolerations", []))
    if has_gate(before, TOPOLOGY_GATE):
        add_gate(template, TOPOLOGY_GATE)


def remove_gate(pod: Json, name: str) -> None:
    if {"name": name} in (gates := dig(pod, "spec.schedulingGates", [])):
        put(pod, "spec.schedulingGates", [gate for gate in gates if gate["name"] != name] or None)


def _tolerate(template: Json, tolerations: list[Json]) -> None:
    for toleration in tolerations:
        own = dig(template, "spec.tolerations", [])
        if _identity(toleration) not in map(_identity, own):
            put(template, "spec.tolerations", [*own, toleration])


def _identity(toleration: Json) -> tuple[str, ...]:
    """What a toleration matches, however its defaults are spelt."""
    return (toleration.get("operator") or "Equal", *(toleration.get(key) or "" for key in ("key", "value", "effect")))


def pod_set(
    name: str, count: int, template: Json, ranks: RankLabels = UNRANKED, min_count: int | None = None
) -> PodSet:
    encoded = msgspec.json.encode(template, order="sorted")
    if b"null" in encoded:  # A merge patch would drop them, and the Workload would never match.
        encoded = msgspec.json.encode(without_nulls(template), order="sorted")
    topology = read_request(dig(template, "metadata.annotations", {}), ranks)
    return PodSet(msgspec.Raw(encoded), name.lower(), count, min_count, topology)


class _Sized(msgspec.Struct):
    spec: PodSize = msgspec.field(default_factory=PodSize)


def same_size(left: PodSet, right: PodSet) -> bool:
    """Whether a pod of each would be charged the same."""
    if left.template == right.template:
        return True
    one, other = (msgspec.json.decode(pods.template, type=_Sized).spec for pods in (left, right))
    return one == other or (
        one.runtime_class_name == other.runtime_class_name and pod_requests(one) == pod_requests(other)
    )


def fits_in(pods: PodSet, charged: PodSet) -> bool:
    """Whether one of `pods` asks for no more of anything than one of `charged`."""
    if pods.template == charged.template:
        return True
    own, room = (pod_requests(msgspec.json.decode(p.template, type=_Sized).spec) for p in (pods, charged))
    return all(amount <= room.get(name, 0) for name, amount in own.items())


def same_sizes(left: Sequence[PodSet], right: Sequence[PodSet]) -> bool:
    return len(left) == len(right) and all(
        (one.name, one.count) == (other.name, other.count) and same_size(one, other)
        for one, other in zip(left, right, strict=True)
    )


def respell_fractions(value: Any) -> None:
    """Write `cpu: 0.5` as "500m" throughout. A CRD refuses the number, but Kueue's users never learn
    that, since its webhook respells it first.
    """
    if isinstance(value, list):
        for item in value:
            respell_fractions(item)
    elif isinstance(value, dict):
        for key, inner in value.items():
            if key in ("requests", "limits") and isinstance(inner, dict):
                for name, amount in inner.items():
                    if isinstance(amount, float):
                        inner[name] = quantity.render_millis(math.ceil(quantity.parse(amount) * 1000))
            else:
                respell_fractions(inner)
