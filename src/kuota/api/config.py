"""Kueue's Configuration, as far as kuota implements it. Durations are held in seconds."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from kuota.api.meta import Count
from kuota.api.pods import ResourceList
from kuota.api.selectors import LabelSelector, Requirement

Port = Annotated[int, Meta(ge=1, le=65535)]
Strategy = Literal["LessThanOrEqualToFinalShare", "LessThanInitialShare"]


class Duration(float):
    """Written as Go does, such as 1h30m."""


class Section(Struct, rename="camel", forbid_unknown_fields=True, kw_only=True):
    pass


class Webhook(Section):
    host: str = ""
    port: Port = 9443
    cert_dir: str = "/tmp/k8s-webhook-server/serving-certs"


class VisibilityServer(Section):
    """The aggregated API. It asks for a client certificate and webhooks must not, so they cannot share a port."""

    bind_address: str = ""  # webhook.host by default
    bind_port: Port = 8082


class Health(Section):
    health_probe_bind_address: str = ":8081"
    readiness_endpoint_name: str = "readyz"
    liveness_endpoint_name: str = "healthz"


class LocalQueueMetrics(Section):
    enable: bool = True
    local_queue_selector: LabelSelector | None = None


class Metrics(Section):
    bind_address: str = ":8443"
    enable_cluster_queue_resources: bool = False
    local_queue_metrics: LocalQueueMetrics = field(default_factory=LocalQueueMetrics)


class Tls(Section):
    min_version: Literal["VersionTLS12", "VersionTLS13"] = "VersionTLS12"


class Certificates(Section):
    enable: bool = True
    # Not Kueue's names, so that deleting Kueue's manifests leaves these alone.
    webhook_service_name: str = "kuota"
    webhook_secret_name: str = "kuota-certificate"


class LeaderElection(Section):
    leader_elect: bool = True
    resource_name: str = "c1f6bfd2.kueue.x-k8s.io"
    resource_namespace: str = ""
    resource_lock: Literal["leases"] = "leases"
    lease_duration: Duration = Duration(15)
    renew_deadline: Duration = Duration(10)
    retry_period: Duration = Duration(2)


class ClientConnection(Section):
    qps: float = 300
    burst: Annotated[int, Meta(ge=1)] = 500


class Controller(Section):
    group_kind_concurrency: dict[str, Count] = {}
    cache_sync_timeout: Duration = Duration(120)


class RequeuingStrategy(Section):
    timestamp: Literal["Eviction", "Creation"] = "Eviction"
    backoff_limit_count: Count | None = None
    backoff_base_seconds: Count = 60
    backoff_max_seconds: Count = 3600


class WaitForPodsReady(Section):
    timeout: Duration = Duration(1800)
    block_admission: bool = False
    recovery_timeout: Duration | None = None
    requeuing_strategy: RequeuingStrategy = field(default_factory=RequeuingStrategy)


class Integrations(Section):
    frameworks: list[str] | None = None  # None turns on every kind
    external_frameworks: list[str] = []
    label_keys_to_copy: list[str] = []


class FairSharing(Section):
    preemption_strategies: tuple[Strategy, ...] = ("LessThanOrEqualToFinalShare", "LessThanInitialShare")


class AdmissionFairSharing(Section):
    usage_half_life_time: Duration
    usage_sampling_interval: Duration = Duration(300)
    resource_weights: dict[str, Annotated[float, Meta(ge=0)]] = {}


class Transformation(Section):
    input: str
    strategy: Literal["Retain", "Replace"] = "Retain"
    multiply_by: str = ""
    outputs: ResourceList = {}


class ResourceRules(Section):
    exclude_resource_prefixes: tuple[str, ...] = ()
    transformations: list[Transformation] = []
    quota_check_strategy: Literal["BlockUndeclared", "IgnoreUndeclared"] = "BlockUndeclared"

    def excludes(self, resource: str) -> bool:
        return resource.startswith(self.exclude_resource_prefixes)


class WorkloadRetention(Section):
    after_finished: Duration | None = None
    after_deactivated_by_kueue: Duration | None = None


class Retention(Section):
    workloads: WorkloadRetention = field(default_factory=WorkloadRetention)


class IncrementalDispatcher(Section):
    step_size: Annotated[int, Meta(ge=1)] = 3


class MultiKueue(Section):
    gc_interval: Duration = Duration(60)
    origin: str = "multikueue"
    worker_lost_timeout: Duration = Duration(900)
    dispatcher_name: str = "kueue.x-k8s.io/multikueue-dispatcher-all-at-once"
    incremental_dispatcher_config: IncrementalDispatcher = field(default_factory=IncrementalDispatcher)


class Configuration(Section):
    namespace: str = "kueue-system"
    manage_jobs_without_queue_name: bool = False
    managed_jobs_namespace_selector: LabelSelector | None = None
    feature_gates: dict[str, bool] = {}
    webhook: Webhook = field(default_factory=Webhook)
    visibility_server: VisibilityServer = field(default_factory=VisibilityServer)
    health: Health = field(default_factory=Health)
    metrics: Metrics = field(default_factory=Metrics)
    tls: Tls = field(default_factory=Tls)
    internal_cert_management: Certificates = field(default_factory=Certificates)
    leader_election: LeaderElection = field(default_factory=LeaderElection)
    client_connection: ClientConnection = field(default_factory=ClientConnection)
    controller: Controller = field(default_factory=Controller)
    wait_for_pods_ready: WaitForPodsReady | None = field(default_factory=WaitForPodsReady)
    integrations: Integrations = field(default_factory=Integrations)
    multi_kueue: MultiKueue = field(default_factory=MultiKueue)
    fair_sharing: FairSharing | None = None
    admission_fair_sharing: AdmissionFairSharing | None = None
    resources: ResourceRules = field(default_factory=ResourceRules)
    object_retention_policies: Retention = field(default_factory=Retention)

    @property
    def visibility_address(self) -> tuple[str, int]:
        return self.visibility_server.bind_address or self.webhook.host, self.visibility_server.bind_port

    @property
    def managed_namespaces(self) -> LabelSelector:
        """The namespaces whose jobs are queued: the one rule for webhooks and controller."""
        if self.managed_jobs_namespace_selector is not None:
            return self.managed_jobs_namespace_selector
        others = Requirement("kubernetes.io/metadata.name", "NotIn", ("kube-system", self.namespace))
        return LabelSelector(match_expressions=[others])


def split_address(address: str) -> tuple[str, int] | None:
    """The host and port of a bind address. None means that the listener is turned off."""
    if address in ("", "0"):
        return None
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)
