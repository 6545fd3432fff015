"""Admission checks, and the settings of the one that asks an autoscaler for nodes."""

from typing import Annotated, Literal

from msgspec import Meta, field

from kuota.api.meta import REFERENCE, Conditions, Count, Model, Object, find_condition
from kuota.api.names import GROUP

PROVISIONING_CONTROLLER = f"{GROUP}/provisioning-request"
MULTIKUEUE_CONTROLLER = f"{GROUP}/multikueue"


class CheckParameters(Model):
    """The object that holds the check's settings."""

    api_group: str
    """Its API group."""
    kind: str
    """Its kind."""
    name: str
    """Its name."""


class CheckSpec(Model):
    """Who runs the check."""

    controller_name: Annotated[str, Meta(min_length=1, max_length=253)]
    """The controller that decides. It cannot be changed."""
    parameters: CheckParameters | None = None


class CheckStatus(Model):
    """The check's state."""

    conditions: Conditions = []
    """Active is set by the check's controller. Until it is True, queues that use the check admit nothing."""


class AdmissionCheck(Object, kw_only=True):
    """A condition, decided by some controller, that a Workload with quota must meet before it starts."""

    spec: CheckSpec
    status: CheckStatus = field(default_factory=CheckStatus)

    def parameters_of_kind(self, kind: str) -> str:
        """The name of its settings, or nothing if they are of another kind."""
        ref = self.spec.parameters
        return ref.name if ref and (ref.api_group, ref.kind) == (GROUP, kind) else ""

    @property
    def active(self) -> bool:
        condition = find_condition(self.status.conditions, "Active")
        return condition is not None and condition.status == "True"


class RetryStrategy(Model):
    """How a failed request is tried again. Each wait is twice the one before."""

    backoff_limit_count: Count = 3
    """How many retries there are before the Workload is deactivated."""
    backoff_base_seconds: Count = 60
    """The first wait."""
    backoff_max_seconds: Count = 1800
    """The longest wait."""


class SelectorFromDetail(Model):
    """A node selector whose value the autoscaler supplies."""

    key: str
    """The node label."""
    value_from_provisioning_class_detail: str
    """The key, in the request's status.provisioningClassDetails, that holds the value."""


class ProvisionedUpdates(Model):
    """What is added to the pods once their nodes are provisioned."""

    node_selector: Annotated[list[SelectorFromDetail], Meta(max_length=8)] = []
    """Node selectors."""


class ProvisioningSpec(Model):
    """What to ask the autoscaler for."""

    provisioning_class_name: Annotated[str, REFERENCE]
    """The autoscaler's class of request."""
    parameters: Annotated[dict[str, Annotated[str, Meta(max_length=255)]], Meta(max_length=100)] = {}
    """Passed to the autoscaler. A job overrides one with the annotation provreq.kueue.x-k8s.io/NAME."""
    managed_resources: Annotated[list[str], Meta(max_length=100)] = []
    """Only pod sets that use one of these resources are provisioned. Empty means all."""
    retry_strategy: RetryStrategy = field(default_factory=RetryStrategy)
    pod_set_updates: ProvisionedUpdates | None = None
    pod_set_merge_policy: Literal["IdenticalPodTemplates", "IdenticalWorkloadSchedulingRequirements"] | None = None
    """Which pod sets are alike enough to be requested as one."""


class ProvisioningRequestConfig(Object, kw_only=True):
    """The settings of an AdmissionCheck that asks a cluster autoscaler for nodes."""

    spec: ProvisioningSpec
