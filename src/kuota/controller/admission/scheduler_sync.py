"""The scheduler, and the parts that keep it in step with the cluster.

    queues, flavors ──► QueueSync ────┐
    Workloads ────────► WorkloadSync ─┴─► SchedulerLoop ──► PendingWrites ──► the Workload reconciler

Whoever reads the scheduler when an object changes listens to these parts, not to the object's informer, and so always
hears after the scheduler has.
"""

from collections.abc import Sequence

from kuota.api.config import Configuration
from kuota.controller.admission.plugin import AdmissionPlugin
from kuota.controller.admission.queue_sync import QueueSync
from kuota.controller.admission.scheduler_loop import SchedulerLoop
from kuota.controller.admission.workload_info import WorkloadInfoBuilder
from kuota.controller.admission.workload_sync import WorkloadSync
from kuota.controller.cluster.caches import Caches
from kuota.controller.cluster.job_store import JobStore
from kuota.scheduling.model.requests import RequestCalculator


class SchedulerSync:
    def __init__(
        self,
        config: Configuration,
        loop: SchedulerLoop,
        caches: Caches,
        jobs: JobStore,
        calculator: RequestCalculator,
        plugins: Sequence[AdmissionPlugin],
    ) -> None:
        self.loop, self.calculator = loop, calculator
        self.infos = WorkloadInfoBuilder(config, calculator, plugins)
        self.workloads = WorkloadSync(caches.workloads, jobs, self.loop, self.infos)
        self.queues = QueueSync(caches, self.loop, self.workloads, calculator)

    async def load(self) -> None:
        """Tell the scheduler all that the caches hold, and from then on every change."""
        self.queues.load()
        await self.workloads.load()
