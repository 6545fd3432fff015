"""What the scheduler decides about a Workload."""

from typing import NamedTuple

from kuota.scheduling.model.workloads import Assignment, WorkloadInfo
from kuota.scheduling.reasons import Preemption, Reason


class Admit(NamedTuple):
    """The quota is charged already. Record it, then start the job."""

    info: WorkloadInfo
    assignment: Assignment


class Preempt(NamedTuple):
    """Stop the job. Its quota stays charged until it is submitted again or removed."""

    info: WorkloadInfo
    cause: Preemption
    by: WorkloadInfo
    by_queue: str


class Grow(NamedTuple):
    """Stop the job. A larger assignment is set aside, and it gets that as soon as it is submitted again."""

    info: WorkloadInfo
    assignment: Assignment


class Wait(NamedTuple):
    """The Workload waits, for another kind of reason than before."""

    info: WorkloadInfo
    reason: Reason


Decision = Admit | Preempt | Grow | Wait
