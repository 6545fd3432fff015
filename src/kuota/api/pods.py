"""What a pod requests once Kubernetes has filled in its defaults."""

from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction

from msgspec import field

from kuota.api import quantity
from kuota.api.errors import InvalidError
from kuota.api.meta import Model, Object, Opaque, Value
from kuota.api.selectors import Requirement, Toleration

ResourceList = dict[str, str | int | float]
Amounts = dict[str, Fraction]


class Resources(Model):
    requests: ResourceList | None = None
    limits: ResourceList | None = None


class Container(Model):
    resources: Resources | None = None
    restart_policy: str | None = None


class NodeTerm(Value, frozen=True):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()


class _NodeSelector(Model):
    node_selector_terms: tuple[NodeTerm, ...] = ()


class VolumeAffinity(Model):
    required: _NodeSelector | None = None


class _WeightedTerm(Model):
    weight: int = 0
    preference: NodeTerm = NodeTerm()


class _NodeAffinity(Model):
    required: _NodeSelector | None = field(default=None, name="requiredDuringSchedulingIgnoredDuringExecution")
    preferred: list[_WeightedTerm] | None = field(default=None, name="preferredDuringSchedulingIgnoredDuringExecution")


class _Affinity(Model):
    node_affinity: _NodeAffinity | None = None


class PodSize(Model):
    """The fields of a pod's spec that decide what it is charged."""

    containers: list[Container] = []
    init_containers: list[Container] = []
    resources: Resources | None = None
    overhead: ResourceList | None = None
    runtime_class_name: str | None = None


class PodSpec(PodSize):
    """Those, and the ones that decide where it may run."""

    node_selector: dict[str, str] | None = None
    affinity: _Affinity | None = None
    tolerations: tuple[Toleration, ...] | None = None
    resource_claims: list[Opaque] | None = None

    @property
    def required_terms(self) -> tuple[NodeTerm, ...]:
        nodes = self.affinity.node_affinity if self.affinity else None
        return nodes.required.node_selector_terms if nodes and nodes.required else ()

    @property
    def preferred_terms(self) -> tuple[NodeTerm, ...]:
        """The heaviest first."""
        nodes = self.affinity.node_affinity if self.affinity else None
        weighted = nodes.preferred or [] if nodes else []
        return tuple(term.preference for term in sorted(weighted, key=lambda term: -term.weight))


class PodTemplate(Model):
    spec: PodSpec = field(default_factory=PodSpec)


class Limit(Model):
    type: str
    min: ResourceList = {}
    max: ResourceList = {}
    default: ResourceList = {}
    default_request: ResourceList = {}


class _LimitRangeSpec(Model):
    limits: list[Limit] | None = None


class LimitRange(Object):
    spec: _LimitRangeSpec = field(default_factory=_LimitRangeSpec)


class _Overhead(Model):
    pod_fixed: ResourceList = {}


class RuntimeClass(Object):
    overhead: _Overhead = field(default_factory=_Overhead)


def pod_requests(spec: PodSize, limits: Sequence[Limit] = (), overhead: ResourceList | None = None) -> Amounts:
    """A pod's requests, given its namespace's LimitRanges and its RuntimeClass's overhead.

    Raises InvalidError where the API server would refuse the pod.
    """
    requests = _combine(spec, [_defaulted(container, limits) for container in _all(spec)])
    if spec.resources:
        # The API server fills these in before any LimitRange has its turn.
        written = _combine(spec, [_defaulted(container, ()) for container in _all(spec)])
        ceiling = _amounts(spec.resources.limits)
        whole_pod = {name: written.get(name, limit) for name, limit in ceiling.items()}
        whole_pod |= _amounts(spec.resources.requests)
        _check_at_most(whole_pod, ceiling, "the pod-level limit")
        # A cluster refuses a pod-level request below the containers', or else it ignores the field.
        requests |= {name: max(n, requests.get(name, n)) for name, n in whole_pod.items() if _is_pod_level(name)}
    _check_range(requests, limits, "Pod")
    return _add(requests, _amounts(spec.overhead or overhead))


def _is_pod_level(resource: str) -> bool:
    return resource in ("cpu", "memory") or resource.startswith("hugepages-")


def _all(spec: PodSize) -> list[Container]:
    return [*spec.init_containers, *spec.containers]


def _defaulted(container: Container, limits: Sequence[Limit]) -> Amounts:
    resources = container.resources or Resources()
    ceiling = _amounts(resources.limits)
    requests = ceiling | _amounts(resources.requests)
    for limit in limits:
        if limit.type == "Container":
            requests = _amounts(limit.default_request) | requests
            ceiling = _amounts(limit.default) | ceiling
    _check_range(requests, limits, "Container")
    _check_range(ceiling, limits, "Container")
    _check_at_most(requests, ceiling, "its container's limit")
    return requests


def _combine(spec: PodSize, requests: list[Amounts]) -> Amounts:
    """The peak over a pod's life: each init container runs beside the sidecars before it."""
    lasting: Amounts = {}
    peaks = []
    for index, own in enumerate(requests):
        if index < len(spec.init_containers) and spec.init_containers[index].restart_policy != "Always":
            peaks.append(_add(lasting, own))
        else:
            lasting = _add(lasting, own)
    for peak in peaks:
        lasting |= {name: max(amount, lasting.get(name, amount)) for name, amount in peak.items()}
    return lasting


def _add(left: Amounts, right: Amounts) -> Amounts:
    return left | {name: left[name] + amount if name in left else amount for name, amount in right.items()}


def _amounts(resources: ResourceList | None) -> Amounts:
    amounts = {name: quantity.parse(value) for name, value in (resources or {}).items()}
    for name, amount in amounts.items():
        if amount < 0:
            raise InvalidError(f"{name} must not be negative")
    return amounts


def _check_range(amounts: Amounts, limits: Iterable[Limit], kind: str) -> None:
    for limit in limits:
        if limit.type == kind:
            _check_at_most(amounts, _amounts(limit.max), f"the LimitRange's maximum for a {kind}")
            for name, least in _amounts(limit.min).items():
                if amounts.get(name, least) < least:
                    raise InvalidError(f"{name} is below the LimitRange's minimum for a {kind}, {limit.min[name]}")


def _check_at_most(amounts: Amounts, ceiling: Mapping[str, Fraction], what: str) -> None:
    for name, most in ceiling.items():
        if amounts.get(name, most) > most:
            asked, allowed = (quantity.render(name, quantity.to_units(name, v)) for v in (amounts[name], most))
            raise InvalidError(f"{name} {asked} is above {what}, {allowed}")
