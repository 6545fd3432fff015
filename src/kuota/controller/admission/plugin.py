"""How a feature, such as resizing, has its say in what the scheduler is told about a Workload."""

from abc import ABC, abstractmethod

from kuota.api.documents import Json
from kuota.api.workload import Workload
from kuota.scheduling.model.decisions import Admit, Stop
from kuota.scheduling.model.workloads import Assignment, WorkloadInfo


class AdmissionPlugin(ABC):
    @abstractmethod
    def applies_to(self, workload: Workload) -> bool:
        """It is asked about these alone, and again after each edit to their queues and flavors."""

    @abstractmethod
    def while_waiting(self, workload: Workload, info: WorkloadInfo) -> WorkloadInfo:
        """May raise InvalidError."""

    def while_reserved(
        self, workload: Workload, info: WorkloadInfo, assignment: Assignment
    ) -> tuple[WorkloadInfo, Assignment]:
        return info, assignment

    def spec_patch(self, workload: Workload, admit: Admit | None) -> Json:
        """What a Workload without quota must be changed to first. `admit` is its admission, if that is to follow."""
        return {}

    def patch_before_stop(self, workload: Workload, stop: Stop) -> Json:
        """What a Workload must be changed to before that eviction is written."""
        return {}

    async def preview(self, workload: Workload, info: WorkloadInfo) -> WorkloadInfo:
        """`while_waiting`, for a Workload that is not stored. It must leave no trace."""
        return self.while_waiting(workload, info)

    def forget(self, uid: str) -> None:  # noqa: B027
        """The Workload has left the scheduler."""
