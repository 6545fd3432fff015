"""The controller's view of the cluster, apart from jobs."""

from typing import Any

from kuota.api import checks, pods, queues, resources
from kuota.api.meta import Object
from kuota.api.workload import Workload
from kuota.kube.client import Client
from kuota.kube.informer import Informer


class Caches:
    def __init__(self, client: Client) -> None:
        self.namespaces = Informer(client, resources.NAMESPACES, Object)
        self.limit_ranges = Informer(client, resources.LIMIT_RANGES, pods.LimitRange)
        self.runtime_classes = Informer(client, resources.RUNTIME_CLASSES, pods.RuntimeClass)
        self.pod_priorities = Informer(client, resources.PRIORITY_CLASSES, queues.PriorityClass)
        self.workload_priorities = Informer(client, resources.WORKLOAD_PRIORITIES, queues.WorkloadPriorityClass)
        self.flavors = Informer(client, resources.FLAVORS, queues.ResourceFlavor)
        self.checks = Informer(client, resources.ADMISSION_CHECKS, checks.AdmissionCheck)
        self.cohorts = Informer(client, resources.COHORTS, queues.Cohort)
        self.cluster_queues = Informer(client, resources.CLUSTER_QUEUES, queues.ClusterQueue)
        self.local_queues = Informer(client, resources.LOCAL_QUEUES, queues.LocalQueue)
        self.workloads = Informer(client, resources.WORKLOADS, Workload)

    @property
    def informers(self) -> list[Informer[Any]]:
        return list(vars(self).values())
