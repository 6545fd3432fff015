"""The line of Workloads that wait in one ClusterQueue."""

from bisect import bisect_left, insort
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter

from kuota.scheduling.entries import Entry
from kuota.scheduling.reasons import Reason
from kuota.scheduling.shapes import common_least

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
    floor: dict[str, int] | None = None  # once it has been asked for, until a batch comes or goes


class Line:
    def __init__(self) -> None:
        self.vague: set[Batch] = set()  # those whose reason, if they have one, is not a lack of room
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

    def awake(self, lane: str) -> list[Batch]:
        """The batches that are not parked, in order."""
        return self._lanes[lane].awake

    def floor(self, lane_name: str) -> dict[str, int]:
        """What every batch of a lane needs at the least."""
        lane = self._lanes[lane_name]
        if lane.floor is None:
            lane.floor = common_least(batch.least for batch in lane.batches)
        return lane.floor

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
            lane.floor = None
            self.vague.add(batch)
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
            lane.floor = None
            self.vague.discard(batch)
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

    def park_needing(self, lane_name: str, resource: str, amount: int) -> list[Batch]:
        """Park the batches that need at least this much, and return them."""
        lane = self._lanes[lane_name]
        if amount <= self.floor(lane_name).get(resource, 0):
            parked, lane.awake = lane.awake, []
        else:
            parked = [batch for batch in lane.awake if batch.least.get(resource, 0) >= amount]
            lane.awake = [batch for batch in lane.awake if batch.least.get(resource, 0) < amount]
        return parked

    def wake(self) -> None:
        for lane in self._lanes.values():
            lane.awake = lane.batches.copy()


def _likeness(entry: Entry, lane: str) -> Hashable:
    # Whether a smaller size is worth taking depends on the run time.
    run_time = entry.ticket.run_time if len(entry.ticket.shapes.listed) > 1 else None
    return (lane, entry.ticket.priority, entry.shapes, run_time, run_time and entry.ticket.grow_after)


def _discard(batches: list[Batch], batch: Batch) -> bool:
    index = bisect_left(batches, batch.order, key=_ORDER)
    found = index < len(batches) and batches[index] is batch
    if found:
        del batches[index]
    return found
