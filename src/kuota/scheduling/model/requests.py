"""Turns a Workload's pod templates into what quota counts."""

from collections.abc import Mapping, Sequence
from fractions import Fraction

from msgspec import Raw, ValidationError, json

from kuota.api import quantity
from kuota.api.config import ResourceRules
from kuota.api.errors import InvalidError
from kuota.api.pods import Amounts, Limit, PodSize, PodSpec, PodTemplate, ResourceList, pod_requests
from kuota.api.resizing import requested_pod_sets
from kuota.api.workload import PodSet, Workload
from kuota.scheduling.model.shapes import NodeRules, PodSetRequest, Shapes, Slice, TopologyRequest

_TEMPLATES = json.Decoder(PodTemplate)
_CACHE_SIZE = 4096


def _topology(pod_set: PodSet) -> TopologyRequest | None:
    if (asked := pod_set.topology_request) is None or not asked.asks_for_topology:
        return None
    slices = tuple(Slice(layer.topology, layer.size) for layer in asked.layers)
    return TopologyRequest(asked.required, asked.preferred, slices, asked.pod_set_group_name)


class RequestCalculator:
    """Measures pods. Like pods get the very same answer, which saves both time and memory."""

    def __init__(self, rules: ResourceRules) -> None:
        self._rules = rules
        self._limits: dict[str, Sequence[Limit]] = {}
        self._overheads: dict[str, ResourceList] = {}
        self._measured: dict[tuple[str, bytes], PodSetRequest] = {}
        self._of_pods: dict[bytes, tuple[tuple[str, int], ...]] = {}

    def set_limits(self, namespace: str, limits: Sequence[Limit]) -> None:
        self._limits.pop(namespace, None)
        if limits:
            self._limits[namespace] = limits
        self._measured.clear()

    def set_overheads(self, by_runtime_class: Mapping[str, ResourceList]) -> None:
        self._overheads = dict(by_runtime_class)
        self._measured.clear()

    def shapes(
        self, workload: Workload, offers: Sequence[tuple[list[PodSet], frozenset[str] | None, float | None]] = ()
    ) -> Shapes:
        """`offers` are a sizer's: pod sets, the flavors that they suit, and a run time.

        Raises InvalidError if Kubernetes would refuse the pods.
        """
        requested = requested_pod_sets(workload)
        done = {pods.name: pods.count for pods in workload.status.reclaimable_pods}
        left = {pods.name: max(0, pods.count - done[pods.name]) for pods in requested if pods.name in done}
        listed = tuple(
            tuple(
                self.pods(workload.metadata.namespace, pods)._replace(
                    replicas=min(pods.count, left.get(pods.name, pods.count)), flavors=flavors
                )
                for pods in pod_sets
            )
            for pod_sets, flavors, _ in offers or [(requested, None, None)]
        )
        tails = ((i, pods.min_count) for i, pods in enumerate(requested) if pods.min_count is not None)
        return Shapes(listed, next((tail for tail in tails if tail[1] < listed[-1][tail[0]].replicas), None))

    def pods(self, namespace: str, pod_set: PodSet) -> PodSetRequest:
        try:
            measured = self._measure(namespace, pod_set.template)
            return measured._replace(name=pod_set.name, replicas=pod_set.count, topology=_topology(pod_set))
        except (InvalidError, ValidationError) as error:
            raise InvalidError(f"Pod set {pod_set.name}: {error}") from None

    def of_pod(self, spec: PodSize) -> tuple[tuple[str, int], ...]:
        """Of a real pod, which has its defaults and its overhead already."""
        key = json.encode([spec.containers, spec.init_containers, spec.resources, spec.overhead])
        if key not in self._of_pods:
            if len(self._of_pods) >= _CACHE_SIZE:
                self._of_pods.clear()
            self._of_pods[key] = self._in_units(pod_requests(spec))
        return self._of_pods[key]

    def _measure(self, namespace: str, template: Raw) -> PodSetRequest:
        spec = _TEMPLATES.decode(template).spec
        key = (namespace if namespace in self._limits else "", json.encode(spec))
        if key not in self._measured:
            if len(self._measured) >= _CACHE_SIZE:
                self._measured.clear()
            selector = tuple(sorted((spec.node_selector or {}).items()))
            rules = NodeRules(selector, spec.required_terms, spec.tolerations or ())
            requests = self._requested(namespace, spec)
            charged, real = self._in_units(requests), _units(requests)
            self._measured[key] = PodSetRequest(
                "", 0, charged, rules, node_requests=None if real == charged else real, preferences=spec.preferred_terms
            )
        return self._measured[key]

    def _requested(self, namespace: str, spec: PodSpec) -> Amounts:
        if spec.runtime_class_name and spec.runtime_class_name not in self._overheads:
            raise InvalidError(f"RuntimeClass {spec.runtime_class_name} does not exist")
        overhead = self._overheads.get(spec.runtime_class_name or "")
        return pod_requests(spec, self._limits.get(namespace, ()), overhead)

    def _in_units(self, requests: Amounts) -> tuple[tuple[str, int], ...]:
        return _units(self._transformed(requests))

    def _transformed(self, requests: Amounts) -> Amounts:
        kept = {name: amount for name, amount in requests.items() if not self._rules.excludes(name)}
        made: Amounts = {}
        for rule in self._rules.transformations:
            if rule.input in requests:
                # The multiplier counts even when it is excluded itself.
                amount = requests[rule.input] * requests.get(rule.multiply_by, 1)
                for name, factor in rule.outputs.items():
                    made[name] = made.get(name, 0) + amount * quantity.parse(factor)
                if rule.strategy == "Replace":
                    del kept[rule.input]
        return kept | {name: kept.get(name, 0) + max(amount, Fraction(0)) for name, amount in made.items()}


def _units(amounts: Amounts) -> tuple[tuple[str, int], ...]:
    return tuple((name, quantity.to_units(name, amount)) for name, amount in sorted(amounts.items()))
