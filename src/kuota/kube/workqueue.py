"""Runs reconcilers on keys: never twice at once, urgent lanes first, and again after a failure."""

import asyncio
import itertools
import logging
import time
from collections import OrderedDict
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Iterable
from enum import IntEnum
from functools import partial
from typing import Any, TypeVar

from kuota.kube.client import ApiError
from kuota.kube.retry import OUTAGE, RECONCILE, retry, worth_logging

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")
# A reconciler returns the seconds after which it wants to look again, if it does.
Reconciler = Callable[[K], Awaitable[float | None]]
_Item = tuple[Reconciler[Any], Hashable]
SLICE_SECONDS = 0.005  # the longest that a loop keeps the event loop to itself
_LASTING = 8  # failures in a row
_FAIRNESS = 32  # One turn in this many goes to the least urgent lane that has work.
_AT_ONCE = 16

log = logging.getLogger(__name__)


class Lane(IntEnum):
    QUOTA = 0  # releases, admissions, starts and stops
    INTAKE = 1  # new jobs
    WAITING = 2  # the status of waiting Workloads
    NOTICES = 3  # queue status and Events


class WorkQueue:
    def __init__(self, width: int) -> None:
        self._width = width
        self._lanes: list[OrderedDict[_Item, None]] = [OrderedDict() for _ in Lane]
        self._queued: dict[_Item, Lane] = {}  # in a lane, or to be put there when its current run ends
        self._running: dict[_Item, asyncio.Task[None]] = {}
        self._timers: dict[_Item, asyncio.TimerHandle] = {}
        self._failures: dict[_Item, int] = {}
        self._started: dict[_Item, float] = {}  # of those that run, oldest first
        self._turns = 0
        self.cut_short = False  # whether `close` had to cancel a run
        self._open = False

    def depth(self) -> int:
        return len(self._queued)

    def failing(self) -> int:
        """How many keys have failed too often in a row for it to be a conflict or a blip."""
        return sum(failures >= _LASTING for failures in self._failures.values())

    def longest_run(self) -> float:
        """For how many seconds the oldest run has been under way."""
        now = time.monotonic()
        return now - next(iter(self._started.values()), now)

    def open(self) -> None:
        self._open = True
        self._dispatch()

    async def close(self, grace: float = 5) -> None:
        """Start nothing more, and give what is under way a moment to end."""
        self._open = False
        if self._running:
            await asyncio.wait(self._running.values(), timeout=grace)
        self.cut_short = bool(self._running)
        for task in self._running.values():
            task.cancel()

    def add(self, reconciler: Reconciler[K], key: K, lane: Lane, after: float = 0) -> None:
        item = (reconciler, key)
        if after > 0:
            self._add_later(item, lane, after)
            return
        before = self._queued.get(item)
        if before is not None and before <= lane:
            return
        self._queued[item] = lane
        if item not in self._running:
            if before is not None:
                del self._lanes[before][item]
            self._lanes[lane][item] = None
            self._dispatch()

    def _add_later(self, item: _Item, lane: Lane, after: float) -> None:
        loop = asyncio.get_running_loop()
        if timer := self._timers.get(item):
            if timer.when() <= loop.time() + after:
                return
            timer.cancel()
        self._timers[item] = loop.call_later(after, self._on_timer, item, lane)

    def _on_timer(self, item: _Item, lane: Lane) -> None:
        del self._timers[item]
        self.add(*item, lane)

    def _dispatch(self) -> None:
        while self._open and len(self._running) < self._width:
            self._turns += 1
            lanes = self._lanes if self._turns % _FAIRNESS else reversed(self._lanes)
            if (lane := next(filter(None, lanes), None)) is None:
                return
            item, _ = lane.popitem(last=False)
            self._running[item] = asyncio.create_task(self._run(item, self._queued.pop(item)))

    async def _run(self, item: _Item, lane: Lane) -> None:
        reconciler, key = item
        self._started[item] = time.monotonic()
        try:
            again = await reconciler(key)
            self._failures.pop(item, None)
        except Exception as error:
            failures = self._failures[item] = self._failures.get(item, 0) + 1
            again = RECONCILE.pause(failures)
            _report(key, error, failures)
        del self._running[item], self._started[item]
        if item in self._queued:
            self._lanes[self._queued[item]][item] = None
        if again is not None:
            self._add_later(item, lane, max(again, 0.001))
        self._dispatch()


async def in_slices(items: Iterable[T]) -> AsyncIterator[T]:
    """For a long loop that has nothing to wait for. Webhooks and the Lease get their turns in between."""
    deadline = time.monotonic() + SLICE_SECONDS
    for item in items:
        yield item
        if time.monotonic() > deadline:
            await asyncio.sleep(0)
            deadline = time.monotonic() + SLICE_SECONDS


async def in_parallel(requests: Iterable[Awaitable[object]]) -> None:
    """Independent requests, a few at a time. One that is turned down holds up no other, and is raised last."""
    waiting, turned_down = iter(requests), None
    while batch := list(itertools.islice(waiting, _AT_ONCE)):
        for outcome in await asyncio.gather(*batch, return_exceptions=True):
            if isinstance(outcome, ApiError) and outcome.status:
                turned_down = turned_down or outcome
            elif isinstance(outcome, BaseException):
                raise outcome
    if turned_down:
        raise turned_down


async def persist(reconciler: Reconciler[K], key: K) -> None:
    """Run a step that scheduling cannot start without. It outlasts an outage, and raises any other failure."""
    try:
        await retry(partial(reconciler, key), OUTAGE, lambda error: not error.refused, on_retry=partial(_report, key))
    except ApiError as error:
        raise ApiError(error.status, f"cannot start scheduling: {error}") from None


def _report(key: Hashable, error: Exception, failures: int) -> None:
    """Conflicts and blips are routine, so only what lasts is logged, and ever more rarely."""
    if not worth_logging(failures):
        return
    if not isinstance(error, ApiError):
        log.error("reconciling failed", extra={"object": str(key)}, exc_info=error)
    elif failures >= _LASTING:
        log.warning("a request keeps failing", extra={"object": str(key), "error": str(error)})
