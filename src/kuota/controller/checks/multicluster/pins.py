"""Keeps a Workload that is pinned to clusters from taking quota while it could run on none of them."""

from kuota.api import names
from kuota.api.workload import Workload
from kuota.controller.admission.plugin import AdmissionPlugin
from kuota.controller.checks.multicluster.worker_clusters import WorkerClusters
from kuota.scheduling.model.workloads import WorkloadInfo


class PinPlugin(AdmissionPlugin):
    def __init__(self, clusters: WorkerClusters) -> None:
        self._clusters = clusters

    def applies_to(self, workload: Workload) -> bool:
        return names.CLUSTER_NAMES in workload.metadata.annotations

    def while_waiting(self, workload: Workload, info: WorkloadInfo) -> WorkloadInfo:
        return info._replace(inadmissible=self._clusters.why_inadmissible(workload) or info.inadmissible)
