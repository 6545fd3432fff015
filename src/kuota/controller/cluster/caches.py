"""The controller's view of the cluster, apart from jobs."""

import time
from typing import Any

from kuota.api import checks, multicluster, pods, queues, resources, topology
from kuota.api.meta import Object, with_condition
from kuota.api.times import render_time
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
        self.topologies = Informer(client, resources.TOPOLOGIES, topology.Topology)
        self.checks = Informer(client, resources.ADMISSION_CHECKS, checks.AdmissionCheck)
        self.cohorts = Informer(client, resources.COHORTS, queues.Cohort)
        self.cluster_queues = Informer(client, resources.CLUSTER_QUEUES, queues.ClusterQueue)
        self.local_queues = Informer(client, resources.LOCAL_QUEUES, queues.LocalQueue)
        self.workers = Informer(client, resources.MULTIKUEUE_CLUSTERS, multicluster.MultiKueueCluster)
        self.multikueue_configs = Informer(client, resources.MULTIKUEUE_CONFIGS, multicluster.MultiKueueConfig)
        self.workloads = Informer(client, resources.WORKLOADS, Workload)

    @property
    def informers(self) -> list[Informer[Any]]:
        return list(vars(self).values())

    @staticmethod
    async def report_active(
        informer: Informer[Any],
        obj: checks.AdmissionCheck | multicluster.MultiKueueCluster,
        holds: bool,
        reason: str,
        message: str,
    ) -> None:
        old, now = obj.status.conditions, render_time(time.time())
        if (new := with_condition(old, "Active", holds, reason, message, now, obj.metadata.generation)) != old:
            await informer.patch(obj.metadata, {"status": {"conditions": new}}, "status")
