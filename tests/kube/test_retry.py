"""When a failed step is tried again."""

import asyncio

import pytest

from kuota.kube.client import ApiError
from kuota.kube.retry import Backoff, retry, worth_logging


def test_pauses_double_up_to_the_longest():
    assert [Backoff(1, 5).pause(failures) for failures in (1, 2, 3, 4, 10**6)] == [1, 2, 4, 5, 5]
    assert all(2 <= Backoff(1, 5, jitter=0.5).pause(3) <= 4 for _ in range(100))
    assert list(filter(worth_logging, range(1, 20))) == [1, 2, 4, 8, 16]


@pytest.mark.parametrize(
    ("statuses", "limits", "outcome", "untried"),
    [
        ([503, 503], {}, "done", []),
        ([503, 403, 503], {}, 403, [503]),
        ([503, 500, 503], {"attempts": 2}, 500, [503]),
        ([500, 503], {"seconds": -1}, 500, [503]),
    ],
)
def test_only_transient_failures_are_retried_and_only_within_the_limits(statuses, limits, outcome, untried):
    async def step():
        if statuses:
            raise ApiError(statuses.pop(0), "no")
        return "done"

    try:
        got = asyncio.run(retry(step, Backoff(0, 0), lambda error: error.status >= 500, **limits))
    except ApiError as error:
        got = error.status
    assert (got, statuses) == (outcome, untried)
