"""What an answer is made from."""

from collections.abc import Mapping
from typing import NamedTuple

from kuota.api.config import Configuration
from kuota.api.queues import ClusterQueue, Cohort, LocalQueue, WorkloadPriorityClass
from kuota.api.workload import Workload
from kuota.insight import words
from kuota.scheduling.entries import Entry, Ticket
from kuota.scheduling.queues import Queue
from kuota.scheduling.scheduler import Scheduler


class Scene(NamedTuple):
    """A scheduler, and by key the objects that it was fed. Answers never change either."""

    config: Configuration
    scheduler: Scheduler
    now: float
    workloads: Mapping[str, Workload]
    cohorts: Mapping[str, Cohort]
    cluster_queues: Mapping[str, ClusterQueue]
    local_queues: Mapping[str, LocalQueue]
    priority_classes: Mapping[str, WorkloadPriorityClass]

    def queue_of(self, ticket: Ticket) -> Queue | None:
        catalog = self.scheduler.catalog
        local = catalog.locals.get(ticket.local_queue)
        queue = catalog.queue_behind(local) if local else None
        return queue if queue and queue.exists else None

    def holders(self, queue: Queue) -> list[Entry]:
        """Less those whose admission is decided but not written, which on Kueue's cluster it never is."""
        stored = ((entry, self.workloads.get(entry.ticket.name)) for entry in queue.holders)
        return [entry for entry, workload in stored if workload is None or workload.status.admission]

    def job_name(self, ticket: Ticket) -> str:
        workload = self.workloads.get(ticket.name)
        return words.job_name(workload) if workload else f"workload/{ticket.name.partition('/')[2]}"


def namespace_of(ticket: Ticket) -> str:
    return ticket.name.partition("/")[0]


def in_order(queue: Queue) -> list[Entry]:
    """All that wait, in the order in which they would be served if there were room."""
    waiting = (entry for local in queue.locals.values() for entry in local.waiting)
    return sorted(waiting, key=lambda entry: (queue.rank_of(entry.ticket.local_queue), entry.order))
