"""MultiKueue's objects, and the annotation that pins a job to clusters."""

from collections.abc import Mapping
from typing import Annotated, Literal

from msgspec import Meta, field

from kuota.api import names
from kuota.api.errors import InvalidError
from kuota.api.meta import Conditions, Model, Object, Opaque

MAX_CLUSTERS = 20


class KubeConfig(Model):
    """Where the worker's kubeconfig is."""

    location: Annotated[str, Meta(min_length=1, max_length=256)]
    """A Secret in kuota's namespace with the key `kubeconfig`, or a file under /etc/multikueue/kubeconfigs."""
    location_type: Literal["Secret", "Path"] = "Secret"
    """Which of the two it is."""


class ClusterSource(Model):
    """How to reach the worker."""

    kube_config: KubeConfig | None = None
    cluster_profile_ref: Opaque | None = None
    """Asks for a ClusterProfile, which kuota refuses."""


class WorkerSpec(Model):
    """The worker cluster."""

    cluster_source: ClusterSource = field(default_factory=ClusterSource)


class WorkerStatus(Model):
    """The connection's state."""

    conditions: Conditions = []
    """Active says whether the worker can be reached, and if not, why."""


class MultiKueueCluster(Object):
    """A worker cluster that jobs can be sent to."""

    spec: WorkerSpec = field(default_factory=WorkerSpec)
    status: WorkerStatus = field(default_factory=WorkerStatus)


class MultiKueueConfigSpec(Model):
    """The workers."""

    clusters: Annotated[list[str], Meta(min_length=1, max_length=MAX_CLUSTERS)]
    """The MultiKueueClusters that a queue with this check may use, in order of preference."""
    quota_management: Literal["Manual", "Automated"] | None = None
    """Automated asks for the manager's quota to follow the workers', which kuota refuses."""


class MultiKueueConfig(Object, kw_only=True):
    """The settings of an AdmissionCheck that sends jobs to worker clusters."""

    spec: MultiKueueConfigSpec


def pinned_clusters(annotations: Mapping[str, str]) -> list[str] | None:
    """The clusters that a job may run on; None for any."""
    if (text := annotations.get(names.CLUSTER_NAMES)) is None:
        return None
    clusters = list(dict.fromkeys(name.strip() for name in text.split(",")))
    if len(clusters) > 5 * MAX_CLUSTERS or not all(map(names.is_subdomain, clusters)):
        raise InvalidError(f'{text[:80]!r} is not a list of MultiKueueClusters, such as "west,east"')
    return clusters
