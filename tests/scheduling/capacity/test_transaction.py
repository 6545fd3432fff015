"""What is tried is undone, and what is decided stays."""

import pytest

from kuota.scheduling.capacity.quota import PLANNED, QuotaPool
from kuota.scheduling.capacity.transaction import Capacity
from kuota.scheduling.model.workloads import Assignment

GPUS = ("plain", "nvidia.com/gpu")


def test_a_trial_that_fails_leaves_only_what_was_reserved_for_good():
    capacity, queue = Capacity(), QuotaPool("q")
    queue.quota = {GPUS: 8}
    two, three, five = (Assignment("q", (), {GPUS: n}) for n in (2, 3, 5))
    with pytest.raises(RuntimeError), capacity.trial() as trial:
        trial.reserve(queue, three)
        capacity.reserve(queue, two, PLANNED)
        with capacity.trial() as inner:
            inner.release(queue, three)
            assert capacity.fits(queue, five)
        assert not capacity.fits(queue, five)
        raise RuntimeError
    assert queue.used[PLANNED] == {GPUS: 2}
