"""Decisions that await their write, and what a failure does to the loop."""

import pytest

from kuota.api.config import Configuration
from kuota.controller.admission.pending_writes import PendingWrites
from kuota.controller.admission.scheduler_loop import SchedulerLoop
from kuota.scheduling.model.decisions import Admit, Preempt
from kuota.scheduling.model.workloads import WorkloadInfo
from kuota.scheduling.reasons import Preemption
from tests.controller.workloads.states import ONE_GPU

INFO = WorkloadInfo("it", "a/it", "a/main", 0, 0, None)
ADMIT, PREEMPT = Admit(INFO, ONE_GPU), Preempt(INFO, Preemption("InClusterQueue"), INFO, "team")


@pytest.mark.parametrize(
    ("history", "taken_back"),
    [
        ("", True),
        ("attempt", False),
        ("attempt rejection", True),
        ("attempt attempt rejection", False),  # The first timed out, and may yet land.
        ("attempt admitted", False),
    ],
)
def test_a_victim_is_evicted_unless_its_admission_cannot_have_landed(history, taken_back):
    pending = PendingWrites()
    pending.admit(ADMIT)
    for event in history.split():
        getattr(pending, f"note_{event}")("it")
    assert (pending.evict(PREEMPT), pending.eviction("it")) == ((ADMIT, None) if taken_back else (None, PREEMPT))


def test_nothing_is_decided_after_a_change_has_failed_half_way():
    loop = SchedulerLoop(Configuration())
    with pytest.raises(KeyError), loop.changing():  # A watch would log this, and carry on.
        raise KeyError("half-way")
    with pytest.raises(RuntimeError, match="failed half-way") as failure:
        loop.settle()
    assert isinstance(failure.value.__cause__, KeyError)
