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


class Move(NamedTuple):
    """Stop the job. It keeps its quota, and gets the other nodes of `assignment` as soon as it is submitted again."""

    info: WorkloadInfo
    assignment: Assignment
    by: WorkloadInfo  # the Workload that it makes room for
    by_queue: str


class Wait(NamedTuple):
    """The Workload waits, for another kind of reason than before."""

    info: WorkloadInfo
    reason: Reason


Stop = Preempt | Grow | Move
Decision = Admit | Stop | Wait
