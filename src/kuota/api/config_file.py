"""Reads a Configuration file of either version, and refuses what kuota would have to ignore."""

from collections.abc import Iterator

import msgspec

from kuota.api import names, quantity
from kuota.api.config import Configuration, Duration, split_address
from kuota.api.documents import Json, dig, put, without_nulls
from kuota.api.errors import InvalidError
from kuota.api.gates import DISABLE_WAIT_FOR_PODS_READY, gate_problems
from kuota.api.manifests import read_manifests
from kuota.api.times import parse_duration
from kuota.api.validation import selector_problems, unsupported

_VERSIONS = ("config.kueue.x-k8s.io/v1beta2", "config.kueue.x-k8s.io/v1beta1")
_UNSUPPORTED = {
    "integrations.podOptions": "podOptions; use managedJobsNamespaceSelector",
    "metrics.customLabels": "custom metric labels",
    "metrics.localQueueMetrics": "LocalQueue metrics",
    "multiKueue.clusterProfile": "ClusterProfiles",
    "multiKueue.externalFrameworks": "dispatch of other kinds than those that have an adapter",
    "pprofBindAddress": "Go's profiler",
    "queueVisibility": "the visibility API",
    "resources.deviceClassMappings": "dynamic resource allocation (DRA)",
    "tls.cipherSuites": "a choice of cipher suites",
    "tls.curvePreferences": "a choice of curves",
    "visibilityServer": "the visibility API",
}


def read_configuration(data: bytes, source: str) -> Configuration:
    documents = read_manifests(data, source)
    if len(documents) != 1:
        raise InvalidError(f"{source}: expected one Configuration, found {len(documents)} objects")
    try:
        return parse_configuration(documents[0])
    except InvalidError as error:
        raise InvalidError(f"{source}: {error}") from None


def parse_configuration(document: Json) -> Configuration:
    document = without_nulls(document)
    version, kind = document.pop("apiVersion", None), document.pop("kind", None)
    if version not in _VERSIONS or kind != "Configuration":
        raise InvalidError(f"expected apiVersion {_VERSIONS[0]} and kind Configuration, not {version} {kind}")
    if version != _VERSIONS[0]:
        _upgrade(document)
    for path, feature in _UNSUPPORTED.items():
        if dig(document, path):
            raise InvalidError(unsupported(path, feature))
        put(document, path, None)
    try:
        config = msgspec.convert(document, Configuration, dec_hook=_decode_duration)
    except msgspec.ValidationError as error:
        raise InvalidError(str(error).replace("`$.", "`")) from None
    if problems := list(_problems(config)):
        raise InvalidError("; ".join(problems))
    if config.feature_gates.get(DISABLE_WAIT_FOR_PODS_READY):
        config.wait_for_pods_ready = None
    return config


def _upgrade(document: Json) -> None:
    """In v1beta1 these sections do nothing without `enable`, and have other defaults."""
    for section, defaults in (
        ("fairSharing", {}),
        ("waitForPodsReady", {"timeout": "5m", "blockAdmission": True}),
    ):
        if isinstance(settings := document.get(section), dict):
            put(document, section, defaults | settings if settings.pop("enable", False) else None)


def _decode_duration(_: type, value: object) -> Duration:
    return Duration(parse_duration(str(value)))


def _problems(config: Configuration) -> Iterator[str]:
    yield from gate_problems(config.feature_gates)
    yield from selector_problems("managedJobsNamespaceSelector", config.managed_namespaces)
    for namespace in ("kube-system", config.namespace):
        selected = config.managed_namespaces.matches({"kubernetes.io/metadata.name": namespace})
        if selected and config.manage_jobs_without_queue_name:
            yield f"managedJobsNamespaceSelector: must leave out {namespace} under manageJobsWithoutQueueName"
    for field, address in (
        ("health.healthProbeBindAddress", config.health.health_probe_bind_address),
        ("metrics.bindAddress", config.metrics.bind_address),
    ):
        try:
            split_address(address)
        except ValueError:
            yield f"{field}: {address!r} is not an address, such as :8081"
    if config.fair_sharing and config.fair_sharing.preemption_strategies not in (
        ("LessThanOrEqualToFinalShare",),
        ("LessThanInitialShare",),
        ("LessThanOrEqualToFinalShare", "LessThanInitialShare"),
    ):
        yield "fairSharing.preemptionStrategies: name one, or LessThanOrEqualToFinalShare and then the other"
    if (past := config.admission_fair_sharing) and not (past.usage_half_life_time and past.usage_sampling_interval):
        yield "admissionFairSharing: usageHalfLifeTime and usageSamplingInterval must be above zero"
    if config.wait_for_pods_ready and not config.wait_for_pods_ready.timeout:
        yield "waitForPodsReady.timeout: must be above zero"
    if not (config.multi_kueue.origin and names.is_label_value(config.multi_kueue.origin)):
        yield "multiKueue.origin: must be a label value"
    lease = config.leader_election
    if not lease.lease_duration > lease.renew_deadline > lease.retry_period > 0:
        yield "leaderElection: leaseDuration must exceed renewDeadline, which must exceed retryPeriod"
    yield from _transformation_problems(config)


def _transformation_problems(config: Configuration) -> Iterator[str]:
    inputs = [rule.input for rule in config.resources.transformations]
    for index, rule in enumerate(config.resources.transformations):
        field = f"resources.transformations[{index}]"
        if inputs.index(rule.input) != index:
            yield f"{field}.input: {rule.input} is transformed twice"
        if config.resources.excludes(rule.input):
            yield f"{field}.input: {rule.input} is also in excludeResourcePrefixes"
        for name, factor in rule.outputs.items():
            try:
                quantity.parse(factor)
            except InvalidError as error:
                yield f"{field}.outputs[{name}]: {error}"
