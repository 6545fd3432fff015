"""The line of Workloads that wait in one ClusterQueue."""

from bisect import bisect_left, insort
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter

from kuota.scheduling.entries import Entry
from kuota.scheduling.reasons import Reason
from kuota.scheduling.shapes import common_least

Demand = tuple[tuple[str, int], ...]
_ORDER = attrgetter("order")


@dataclass(eq=False)
class Batch:
    """Entries of one priority and the same shapes. If the first cannot start, none can."""

    lane: str
    entries: list[Entry] = field(default_factory=list)
    reason: Reason | None = None

    @property
    def order(self) -> tuple[int, float, int]:
        return self.entries[0].order

    @cached_property
    def least(self) -> dict[str, int]:
        return self.entries[0].shapes.least()


@dataclass(slots=True)
class _Lane:
    """Batches in order. A queue has one lane, or one for each LocalQueue when they take turns."""

    batches: list[Batch] = field(default_factory=list)
    awake: list[Batch] = field(default_factory=list)
    floors: dict[int | None, Demand] = field(default_factory=dict)  # by priority, and for all; until batches change


class Line:
    def __init__(self) -> None:
        self._lanes: dict[str, _Lane] = {}
        self._batches: dict[Hashable, Batch] = {}
        self._batch_of: dict[Entry, Batch] = {}

    def __len__(self) -> int:
        return len(self._batch_of)

    def __iter__(self) -> Iterator[Entry]:
        return iter(self._batch_of)

    def batch_of(self, entry: Entry) -> Batch | None:
        return self._batch_of.get(entry)

    def batches(self) -> Iterable[Batch]:
        return self._batches.values()

    def followers(self, head: Batch, same_priority: bool) -> list[Batch]:
        """The head of a lane, and the batches after it that are not parked."""
        awake = self._lanes[head.lane].awake
        return _with_priority_of(head, awake) if same_priority else awake.copy()

    def floor(self, head: Batch, same_priority: bool) -> Demand:
        """What each of those needs at the least."""
        lane, key = self._lanes[head.lane], head.order[0] if same_priority else None
        if key not in lane.floors:
            batches = _with_priority_of(head, lane.batches) if same_priority else lane.batches
            lane.floors[key] = tuple(common_least(batch.least for batch in batches).items())
        return lane.floors[key]

    def add(self, entry: Entry, lane_name: str) -> Batch:
        lane = self._lanes.setdefault(lane_name, _Lane())
        batch = self._batch_of[entry] = self._batches.setdefault(_likeness(entry, lane_name), Batch(lane_name))
        if batch.entries and batch.order < entry.order:
            insort(batch.entries, entry, key=_ORDER)
            return batch
        # An older entry may preempt where a newer one may not, so a new first one is always tried.
        if batch.entries:
            _discard(lane.batches, batch)
            _discard(lane.awake, batch)
        else:
            lane.floors.clear()
        batch.entries.insert(0, entry)
        insort(lane.batches, batch, key=_ORDER)
        insort(lane.awake, batch, key=_ORDER)
        return batch

    def remove(self, entry: Entry) -> None:
        batch = self._batch_of.pop(entry)
        if entry is not batch.entries[0]:
            del batch.entries[bisect_left(batch.entries, entry.order, key=_ORDER)]
            return
        lane = self._lanes[batch.lane]
        lists = [batches for batches in (lane.batches, lane.awake) if _discard(batches, batch)]
        del batch.entries[0]
        if batch.entries:
            for batches in lists:
                insort(batches, batch, key=_ORDER)
        else:
            del self._batches[_likeness(entry, batch.lane)]
            lane.floors.clear()
            if not lane.batches:
                del self._lanes[batch.lane]

    def head(self, lane_rank: Callable[[str], float]) -> Batch | None:
        """The first batch that is not parked."""
        heads = [lane.awake[0] for lane in self._lanes.values() if lane.awake]
        if len(heads) > 1:
            return min(heads, key=lambda batch: (lane_rank(batch.lane), batch.order))
        return heads[0] if heads else None

    def park(self, batch: Batch) -> None:
        """Pass over this batch until the next `wake`."""
        _discard(self._lanes[batch.lane].awake, batch)

    def park_followers(self, followers: list[Batch]) -> None:
        del self._lanes[followers[0].lane].awake[: len(followers)]

    def wake(self) -> None:
        for lane in self._lanes.values():
            lane.awake = lane.batches.copy()


def _likeness(entry: Entry, lane: str) -> Hashable:
    # Whether a smaller size is worth taking depends on the run time.
    run_time = entry.ticket.run_time if len(entry.ticket.shapes.listed) > 1 else None
    return (lane, entry.ticket.priority, entry.shapes, run_time, run_time and entry.ticket.grow_after)


def _with_priority_of(batch: Batch, batches: list[Batch]) -> list[Batch]:
    rank = batch.order[0]
    return batches[bisect_left(batches, (rank,), key=_ORDER) : bisect_left(batches, (rank + 1,), key=_ORDER)]


def _discard(batches: list[Batch], batch: Batch) -> bool:
    index = bisect_left(batches, batch.order, key=_ORDER)
    found = index < len(batches) and batches[index] is batch
    if found:
        del batches[index]
    return found
