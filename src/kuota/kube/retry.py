"""When to try a failed request again."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from math import inf
from typing import NamedTuple, TypeVar

from kuota.kube.client import ApiError

T = TypeVar("T")


class Backoff(NamedTuple):
    """A pause, in seconds, that doubles with each failure in a row."""

    first: float
    longest: float
    jitter: float = 0  # the most of a pause that is left out at random, so that clients do not return all at once

    def pause(self, failures: int) -> float:
        doubled = self.first * 2.0 ** min(failures - 1, 32)
        return min(doubled, self.longest) * random.uniform(1 - self.jitter, 1)


RECONCILE = Backoff(0.004, 10)  # Most failures are conflicts, which the next try gets past.
WATCH = Backoff(0.1, 3, jitter=0.5)
START = Backoff(0.2, 0.2)
OUTAGE = Backoff(1, 1)  # for what scheduling waits for
COMMAND = Backoff(0.5, 0.5)  # for what a person waits for


def worth_logging(failures: int) -> bool:
    """The 1st, 2nd, 4th, 8th failure in a row, and so on."""
    return failures.bit_count() == 1


async def retry(
    step: Callable[[], Awaitable[T]],
    backoff: Backoff,
    transient: Callable[[ApiError], bool],
    *,
    attempts: float = inf,
    seconds: float = inf,
    on_retry: Callable[[ApiError, int], None] | None = None,
) -> T:
    """Raises a failure that is not `transient` at once, and the last one when attempts or seconds run out."""
    deadline, failures = time.monotonic() + seconds, 0
    while True:
        try:
            return await step()
        except ApiError as error:
            failures += 1
            if not transient(error) or failures >= attempts or time.monotonic() > deadline:
                raise
            if on_retry:
                on_retry(error, failures)
        await asyncio.sleep(backoff.pause(failures))
