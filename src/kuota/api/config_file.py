"""Reads Configuration files of either version, and refuses what kuota would have to ignore."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import msgspec

from kuota.api import config_openshift, names, quantity
from kuota.api.config import Configuration, Duration, split_address
from kuota.api.documents import Json, dig, put, without_nulls
from kuota.api.errors import InvalidError
from kuota.api.gates import DISABLE_WAIT_FOR_PODS_READY, gate_problems
from kuota.api.manifests import read_manifests
from kuota.api.times import LONGEST, parse_duration
from kuota.api.validation import selector_problems, unsupported

_V1BETA1, _V1BETA2 = "config.kueue.x-k8s.io/v1beta1", "config.kueue.x-k8s.io/v1beta2"
_UNSUPPORTED = {
    "integrations.podOptions": "podOptions; use managedJobsNamespaceSelector",
    "metrics.customLabels": "custom metric labels",
    "multiKueue.clusterProfile": "ClusterProfiles",
    "multiKueue.externalFrameworks": "dispatch of other kinds than those that have an adapter",
    "pprofBindAddress": "Go's profiler",
    "queueVisibility": "pending Workloads in a queue's status; use the visibility API",
    "resources.deviceClassMappings": "dynamic resource allocation (DRA)",
    "tls.cipherSuites": "a choice of cipher suites",
    "tls.curvePreferences": "a choice of curves",
}


class Settings(NamedTuple):
    config: Configuration
    document: Json  # one v1beta2 Configuration that says the same


def read_settings(files: Sequence[tuple[bytes, str]]) -> Settings:
    """Each file is its contents and its name. Later ones go over earlier ones."""
    merged: Json = {}
    for data, source in files:
        documents = read_manifests(data, source)
        if len(documents) != 1:
            raise InvalidError(f"{source}: expected one Configuration, found {len(documents)} objects")
        with _blaming(f"{source}: "):
            merged = _with_file(merged, documents[0])
            _convert(merged)  # Now, so that a typo is blamed on the file that has it.
    document = {"apiVersion": _V1BETA2, "kind": "Configuration", **_as_v1beta2(merged)}
    with _blaming(f"{', '.join(source for _, source in files)}: "):
        return Settings(parse_configuration(document), document)


def parse_configuration(document: Json) -> Configuration:
    with _blaming(""):
        config = _convert(_with_file({}, document))
    if problems := list(_problems(config)):
        raise InvalidError("; ".join(problems))
    if config.feature_gates.get(DISABLE_WAIT_FOR_PODS_READY):
        config.wait_for_pods_ready = None
    return config


@contextmanager
def _blaming(prefix: str) -> Iterator[None]:
    try:
        yield
    except (InvalidError, msgspec.ValidationError) as error:
        raise InvalidError(prefix + str(error).replace("`$.", "`")) from None


def _with_file(merged: Json, document: Json) -> Json:
    """A version's own defaults go below what any file says."""
    defaults = {"waitForPodsReady": None} if document.get("apiVersion") == _V1BETA1 else {}
    return _overlay(defaults | merged, _normalised(document))


def _normalised(document: Json) -> Json:
    """In v1beta2's words, with None for a section that it turns off."""
    document = without_nulls(document)
    version, kind = document.pop("apiVersion", None), document.pop("kind", None)
    if (version, kind) == (config_openshift.API_VERSION, config_openshift.KIND):
        document = config_openshift.translate(document)
    elif version not in (_V1BETA1, _V1BETA2) or kind != "Configuration":
        raise InvalidError(f"expected apiVersion {_V1BETA2} and kind Configuration, not {version} {kind}")
    elif version == _V1BETA1:
        _upgrade(document)
    for path, feature in _UNSUPPORTED.items():
        if dig(document, path):
            raise InvalidError(unsupported(path, feature))
        if isinstance(dig(document, path.partition(".")[0]), dict) or "." not in path:
            put(document, path, None)
    return document


def _overlay(below: Json, above: Json) -> Json:
    """Sections merge key by key. Lists do not, nor does the selector, whose parts would narrow each other."""
    merged = dict(below)
    for key, value in above.items():
        merges = isinstance(value, dict) and isinstance(below.get(key), dict) and key != "managedJobsNamespaceSelector"
        merged[key] = _overlay(below[key], value) if merges else value
    return merged


def _as_v1beta2(merged: Json) -> Json:
    """There a section is turned off by leaving it out, except for the one that takes a gate."""
    document: Json = without_nulls(merged)
    if merged.get("waitForPodsReady", {}) is None and isinstance(gates := document.get("featureGates", {}), dict):
        document["featureGates"] = gates | {DISABLE_WAIT_FOR_PODS_READY: True}
    return document


def _convert(merged: Json) -> Configuration:
    return msgspec.convert(_as_v1beta2(merged), Configuration, dec_hook=_decode_duration)


def _upgrade(document: Json) -> None:
    """In v1beta1 these sections do nothing without `enable`, and have other defaults."""
    for section, defaults in (
        ("fairSharing", {}),
        ("waitForPodsReady", {"timeout": "5m", "blockAdmission": True}),
    ):
        if isinstance(settings := document.get(section), dict):
            if not isinstance(enabled := settings.pop("enable", False), bool):
                raise InvalidError(f"{section}.enable: must be true or false, without quotes")
            if settings.get("preemptionStrategies") == []:
                del settings["preemptionStrategies"]
            document[section] = defaults | settings if enabled else None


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
    if config.visibility_server.bind_port == config.webhook.port:
        yield "visibilityServer.bindPort: must differ from webhook.port"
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
    if config.wait_for_pods_ready and config.wait_for_pods_ready.requeuing_strategy.backoff_max_seconds > LONGEST:
        yield f"waitForPodsReady.requeuingStrategy.backoffMaxSeconds: must be at most {LONGEST}"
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
