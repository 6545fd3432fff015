"""Translates OpenShift's `Kueue` resource into a v1beta2 Configuration."""

from typing import Literal

import msgspec
from msgspec import field

from kuota.api.config import Section
from kuota.api.documents import Json, without_nulls
from kuota.api.errors import InvalidError
from kuota.api.meta import Count

API_VERSION, KIND = "kueue.openshift.io/v1", "Kueue"
OPT_IN = {"kueue.openshift.io/managed": "true"}

_FRAMEWORKS = {
    "BatchJob": "batch/job",
    **{
        kind: prefix + kind.lower()
        for prefix, kinds in {
            "": "Pod Deployment StatefulSet",
            "kubeflow.org/": "PyTorchJob TFJob XGBoostJob PaddleJob MPIJob JaxJob",
            "ray.io/": "RayJob RayCluster RayService",
            "trainer.kubeflow.org/": "TrainJob",
            "jobset.x-k8s.io/": "JobSet",
            "leaderworkerset.x-k8s.io/": "LeaderWorkerSet",
            "workload.codeflare.dev/": "AppWrapper",
            "sparkoperator.k8s.io/": "SparkApplication",
        }.items()
        for kind in kinds.split()
    },
}
_YEAR_SECONDS = 365 * 24 * 3600


class _External(Section):
    group: str
    resource: str
    version: str


class _LabelKey(Section):
    key: str


class _Integrations(Section):
    frameworks: list[str]
    external_frameworks: list[_External] = []
    label_keys_to_copy: list[_LabelKey] = []


class _Management(Section):
    label_policy: Literal["", "QueueName", "None"] = ""


class _Requeuing(Section):
    retry_limit: Count | None = None
    time_reference: Literal["", "Eviction", "Creation"] = ""
    backoff_base_seconds: Count | None = None
    backoff_max_seconds: Count | None = None


class _ByWorkload(Section):
    admission: Literal["", "Parallel", "Sequential"] = ""
    timeout_seconds: Count | None = None
    recovery_timeout_seconds: Count | None = None
    requeuing_strategy: _Requeuing = field(default_factory=_Requeuing)


class _Gangs(Section):
    policy: Literal["", "None", "ByWorkload", "ByWorkloadDefaults"] = ""
    by_workload: _ByWorkload = field(default_factory=_ByWorkload)


class _Preemption(Section):
    preemption_policy: Literal["", "Classical", "FairSharing"] = ""


class _Weight(Section):
    name: str
    weight: str


class _PastUsage(Section):
    usage_half_life_time_seconds: Count = 1800
    usage_sampling_interval_seconds: Count | None = None
    resource_weights: list[_Weight] = []


class _AdmissionFairSharing(Section):
    configuration: Literal["", "Default", "Custom"] = ""
    custom: _PastUsage = field(default_factory=_PastUsage)


class _Resources(Section):
    device_class_mappings: list[Json] = []


class _MultiKueue(Section):
    external_frameworks: list[Json] = []


class _Config(Section):
    integrations: _Integrations
    workload_management: _Management = field(default_factory=_Management)
    gang_scheduling: _Gangs = field(default_factory=_Gangs)
    preemption: _Preemption = field(default_factory=_Preemption)
    admission_fair_sharing: _AdmissionFairSharing = field(default_factory=_AdmissionFairSharing)
    resources: _Resources = field(default_factory=_Resources)
    multi_kueue: _MultiKueue = field(default_factory=_MultiKueue)


class _Spec(Section):
    config: _Config
    # These concern the operator itself.
    management_state: str = ""
    log_level: str = ""
    operator_log_level: str = ""
    observed_config: Json = {}
    unsupported_config_overrides: Json = {}


class _Kueue(Section):
    spec: _Spec
    metadata: Json = {}
    status: Json = {}


def translate(document: Json) -> Json:
    """Raises msgspec.ValidationError or InvalidError. A section that is turned off comes back as None."""
    spec = msgspec.convert(document, _Kueue).spec
    if spec.unsupported_config_overrides:
        raise InvalidError("spec.unsupportedConfigOverrides: put these in a second --config file")
    config, integrations = spec.config, spec.config.integrations
    for name in integrations.frameworks:
        if name not in _FRAMEWORKS:
            raise InvalidError(f"spec.config.integrations.frameworks: {name!r} is not one of {', '.join(_FRAMEWORKS)}")
    return {
        "managedJobsNamespaceSelector": {"matchLabels": dict(OPT_IN)},
        "manageJobsWithoutQueueName": config.workload_management.label_policy == "None",
        "metrics": {"enableClusterQueueResources": True},
        "integrations": {
            "frameworks": [_FRAMEWORKS[name] for name in integrations.frameworks],
            "externalFrameworks": [f"{e.resource}.{e.version}.{e.group}" for e in integrations.external_frameworks],
            "labelKeysToCopy": [label.key for label in integrations.label_keys_to_copy],
        },
        "waitForPodsReady": without_nulls(_wait_for_pods(config.gang_scheduling)),
        "fairSharing": {} if config.preemption.preemption_policy == "FairSharing" else None,
        "admissionFairSharing": without_nulls(_past_usage(config.admission_fair_sharing)),
        "resources": {"deviceClassMappings": config.resources.device_class_mappings},
        "multiKueue": {"externalFrameworks": config.multi_kueue.external_frameworks},
    }


def _wait_for_pods(gangs: _Gangs) -> Json:
    """To the operator a zero is the same as nothing, except that it turns the recovery timeout off."""
    if gangs.policy != "ByWorkload":
        return {"timeout": _seconds(_YEAR_SECONDS)} if gangs.policy == "None" else {}
    chosen, requeuing = gangs.by_workload, gangs.by_workload.requeuing_strategy
    timeout, recovery = chosen.timeout_seconds or 1800, chosen.recovery_timeout_seconds
    return {
        "timeout": _seconds(timeout),
        "recoveryTimeout": _seconds(timeout if recovery is None else recovery),
        "blockAdmission": chosen.admission == "Sequential",
        "requeuingStrategy": {
            "timestamp": requeuing.time_reference or None,
            "backoffLimitCount": requeuing.retry_limit or None,
            "backoffBaseSeconds": requeuing.backoff_base_seconds or None,
            "backoffMaxSeconds": requeuing.backoff_max_seconds or None,
        },
    }


def _past_usage(sharing: _AdmissionFairSharing) -> Json | None:
    if not sharing.configuration:
        return None
    usage = sharing.custom if sharing.configuration == "Custom" else _PastUsage()
    try:
        weights = {entry.name: float(entry.weight) for entry in usage.resource_weights}
    except ValueError:
        raise InvalidError(
            "spec.config.admissionFairSharing.custom.resourceWeights: a weight is not a number"
        ) from None
    return {
        "usageHalfLifeTime": _seconds(usage.usage_half_life_time_seconds),
        "usageSamplingInterval": _seconds(usage.usage_sampling_interval_seconds or None),
        "resourceWeights": weights,
    }


def _seconds(count: int | None) -> str | None:
    return None if count is None else f"{count}s"
