"""When a waiting Workload will fit, if those that hold quota end on time and nothing else starts."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from kuota.scheduling.books import Books
from kuota.scheduling.entries import Entry, Grant
from kuota.scheduling.planning import Fit, Plan
from kuota.scheduling.queues import Queue, Tree
from kuota.scheduling.quota import HELD, PLANNED, Usage


class Opening(NamedTuple):
    at: float
    grant: Grant
    freed: dict[Queue, tuple[Usage, Usage]]  # by then, in each book


def first_opening(books: Books, tree: Tree, plan: Callable[[], Plan], unknown: float) -> Opening | None:
    """A holder that is overdue, or whose run time nobody knows, is taken to end at `unknown`."""

    def end_of(entry: Entry) -> float:
        ends = books.expected_end(entry) if entry.held and entry.planned else None
        return tree.now if entry.planned is None else ends if ends and ends > tree.now else unknown

    endings = [(end_of(entry), entry, queue) for queue in tree.queues for entry in {**queue.holders, **queue.tenants}]
    endings.sort(key=lambda ending: ending[0])
    freed: dict[Queue, tuple[Usage, Usage]] = {}
    try:
        for index, (at, entry, queue) in enumerate(endings):
            if at == math.inf:
                break
            for book, grant in ((PLANNED, entry.planned), (HELD, entry.held)):
                if grant:
                    queue.charge(grant.usage, book, -1)
                    total = freed.setdefault(queue, ({}, {}))[book]
                    total.update({slot: total.get(slot, 0) + amount for slot, amount in grant.usage.items()})
            last_at_this_time = index + 1 == len(endings) or endings[index + 1][0] > at
            if last_at_this_time and (found := plan()).fit is Fit.NOW:
                return Opening(at, found.grant, freed)
        return None
    finally:
        _charge(freed, 1)


@contextmanager
def once_taken(opening: Opening, queue: Queue) -> Iterator[None]:
    """Puts the books as they will be when the opening has come, and the Workload has started."""
    _charge(opening.freed, -1)
    queue.charge(opening.grant.usage, PLANNED)
    try:
        yield
    finally:
        queue.charge(opening.grant.usage, PLANNED, -1)
        _charge(opening.freed, 1)


def _charge(usages: dict[Queue, tuple[Usage, Usage]], sign: int) -> None:
    for queue, by_book in usages.items():
        for book, usage in enumerate(by_book):
            queue.charge(usage, book, sign)
