"""What an answer is made from."""

from collections.abc import Mapping
from typing import NamedTuple

from kuota.api.config import Configuration
from kuota.api.queues import ClusterQueue, Cohort, LocalQueue, WorkloadPriorityClass
from kuota.api.workload import Workload
from kuota.insight import words
from kuota.scheduling.model.workloads import Entry, WorkloadInfo
from kuota.scheduling.view import ClusterQueueState, SchedulerView


class ClusterView(NamedTuple):
    """A scheduler, and by key the objects that it was fed. Answers never change either."""

    config: Configuration
    scheduler: SchedulerView
    now: float
    workloads: Mapping[str, Workload]
    cohorts: Mapping[str, Cohort]
    cluster_queues: Mapping[str, ClusterQueue]
    local_queues: Mapping[str, LocalQueue]
    priority_classes: Mapping[str, WorkloadPriorityClass]

    def queue_of(self, info: WorkloadInfo) -> ClusterQueueState | None:
        queue = self.scheduler.queue_behind(info.local_queue)
        return queue if queue and queue.exists else None

    def reserved(self, queue: ClusterQueueState) -> list[Entry]:
        """Less those whose admission is decided but not written, which on Kueue's cluster it never is."""
        stored = ((entry, self.workloads.get(entry.info.name)) for entry in queue.reserved)
        return [entry for entry, workload in stored if workload is None or workload.status.admission]

    def job_name(self, info: WorkloadInfo) -> str:
        workload = self.workloads.get(info.name)
        return words.job_name(workload) if workload else f"workload/{info.name.partition('/')[2]}"


def namespace_of(info: WorkloadInfo) -> str:
    return info.name.partition("/")[0]


def in_order(queue: ClusterQueueState) -> list[Entry]:
    """All that wait, in the order in which they would be served if there were room."""
    waiting = (entry for local in queue.locals.values() for entry in local.waiting)
    return sorted(waiting, key=lambda entry: (queue.rank_of(entry.info.local_queue), entry.order))
