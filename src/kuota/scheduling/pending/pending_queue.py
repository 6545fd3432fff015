"""The Workloads that wait in one ClusterQueue, in order."""

from bisect import bisect_left, insort
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter

from kuota.scheduling.model.shapes import common_least
from kuota.scheduling.model.workloads import Entry
from kuota.scheduling.reasons import Reason

_ORDER = attrgetter("order")


@dataclass(eq=False)
class EquivalenceClass:
    """Entries of one priority and the same shapes. If the first cannot start, none can."""

    subqueue: str
    entries: list[Entry] = field(default_factory=list)
    reason: Reason | None = None

    @property
    def order(self) -> tuple[int, float, int]:
        return self.entries[0].order

    @cached_property
    def least(self) -> dict[str, int]:
        return self.entries[0].shapes.least()


@dataclass(slots=True)
class _Subqueue:
    """Classes in order. A queue has one subqueue or, under admission fair sharing, one for each LocalQueue."""

    classes: list[EquivalenceClass] = field(default_factory=list)
    awake: list[EquivalenceClass] = field(default_factory=list)
    floor: dict[str, int] | None = None  # once it has been asked for, until a class comes or goes


class PendingQueue:
    def __init__(self) -> None:
        self.needs_reason: set[EquivalenceClass] = set()  # those whose reason, if they have one, is not a lack of room
        self._subqueues: dict[str, _Subqueue] = {}
        self._classes: dict[Hashable, EquivalenceClass] = {}
        self._class_of: dict[Entry, EquivalenceClass] = {}

    def __len__(self) -> int:
        return len(self._class_of)

    def __iter__(self) -> Iterator[Entry]:
        return iter(self._class_of)

    @property
    def first_order(self) -> tuple[int, float, int]:
        """Of the first entry, parked or not. There must be one."""
        return min(subqueue.classes[0].order for subqueue in self._subqueues.values())

    def class_of(self, entry: Entry) -> EquivalenceClass | None:
        return self._class_of.get(entry)

    def classes(self) -> Iterable[EquivalenceClass]:
        return self._classes.values()

    def awake(self, subqueue: str) -> list[EquivalenceClass]:
        """The classes that are not parked, in order."""
        return self._subqueues[subqueue].awake

    def floor(self, subqueue_name: str) -> dict[str, int]:
        """What every class of a subqueue needs at the least."""
        subqueue = self._subqueues[subqueue_name]
        if subqueue.floor is None:
            subqueue.floor = common_least(eq_class.least for eq_class in subqueue.classes)
        return subqueue.floor

    def add(self, entry: Entry, subqueue_name: str) -> EquivalenceClass:
        subqueue = self._subqueues.setdefault(subqueue_name, _Subqueue())
        eq_class = self._class_of[entry] = self._classes.setdefault(
            _equivalence_key(entry, subqueue_name), EquivalenceClass(subqueue_name)
        )
        if eq_class.entries and eq_class.order < entry.order:
            insort(eq_class.entries, entry, key=_ORDER)
            return eq_class
        # An older entry may preempt where a newer one may not, so a new first one is always tried.
        if eq_class.entries:
            _discard(subqueue.classes, eq_class)
            _discard(subqueue.awake, eq_class)
        else:
            subqueue.floor = None
            self.needs_reason.add(eq_class)
        eq_class.entries.insert(0, entry)
        insort(subqueue.classes, eq_class, key=_ORDER)
        insort(subqueue.awake, eq_class, key=_ORDER)
        return eq_class

    def remove(self, entry: Entry) -> None:
        eq_class = self._class_of.pop(entry)
        if entry is not eq_class.entries[0]:
            del eq_class.entries[bisect_left(eq_class.entries, entry.order, key=_ORDER)]
            return
        subqueue = self._subqueues[eq_class.subqueue]
        lists = [classes for classes in (subqueue.classes, subqueue.awake) if _discard(classes, eq_class)]
        del eq_class.entries[0]
        if eq_class.entries:
            for classes in lists:
                insort(classes, eq_class, key=_ORDER)
        else:
            del self._classes[_equivalence_key(entry, eq_class.subqueue)]
            subqueue.floor = None
            self.needs_reason.discard(eq_class)
            if not subqueue.classes:
                del self._subqueues[eq_class.subqueue]

    def head(self, subqueue_rank: Callable[[str], float]) -> EquivalenceClass | None:
        """The first class that is not parked."""
        heads = [subqueue.awake[0] for subqueue in self._subqueues.values() if subqueue.awake]
        if len(heads) > 1:
            return min(heads, key=lambda eq_class: (subqueue_rank(eq_class.subqueue), eq_class.order))
        return heads[0] if heads else None

    def park(self, eq_class: EquivalenceClass) -> None:
        """Pass over this class until the next `wake`."""
        _discard(self._subqueues[eq_class.subqueue].awake, eq_class)

    def park_needing(self, subqueue_name: str, resource: str, amount: int) -> list[EquivalenceClass]:
        """Park the classes that need at least this much, and return them."""
        subqueue = self._subqueues[subqueue_name]
        if amount <= self.floor(subqueue_name).get(resource, 0):
            parked, subqueue.awake = subqueue.awake, []
        else:
            parked = [eq_class for eq_class in subqueue.awake if eq_class.least.get(resource, 0) >= amount]
            subqueue.awake = [eq_class for eq_class in subqueue.awake if eq_class.least.get(resource, 0) < amount]
        return parked

    def wake(self) -> None:
        for subqueue in self._subqueues.values():
            subqueue.awake = subqueue.classes.copy()


def _equivalence_key(entry: Entry, subqueue: str) -> Hashable:
    # Whether a smaller size is worth taking depends on the run time.
    run_time = entry.info.run_time if len(entry.info.shapes.listed) > 1 else None
    return (subqueue, entry.info.priority, entry.shapes, run_time, run_time and entry.info.grow_after)


def _discard(classes: list[EquivalenceClass], eq_class: EquivalenceClass) -> bool:
    index = bisect_left(classes, eq_class.order, key=_ORDER)
    found = index < len(classes) and classes[index] is eq_class
    if found:
        del classes[index]
    return found
