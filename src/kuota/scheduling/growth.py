"""Restarts shrunk jobs at a larger size, from quota that no waiting job can use."""

from kuota.scheduling.entries import Entry, Grant
from kuota.scheduling.planning import Fit, Planner
from kuota.scheduling.queues import Queue
from kuota.scheduling.quota import HELD, PLANNED
from kuota.scheduling.shapes import Shape


def better_shapes(entry: Entry) -> tuple[Shape, ...]:
    """Those that it would rather have than the one that it runs at."""
    if entry.ticket.grow_after is None or entry.held is None:
        return ()
    size = [pods[:3] for pods in entry.held.shape]
    listed = entry.ticket.shapes.listed
    return listed[: next((i for i, shape in enumerate(listed) if [pods[:3] for pods in shape] == size), 0)]


def larger_grant(entry: Entry, queue: Queue, planner: Planner) -> Grant | None:
    """Never from borrowed quota, which would make the whole job a victim when the lender wants it back."""
    assert entry.held
    if queue.inactive or (queue.strict and queue.line):  # A blocked head is saving up what is free.
        return None
    for book in (PLANNED, HELD):
        queue.charge(entry.held.usage, book, -1)
    plans = (planner.plan_shape(shape) for shape in better_shapes(entry))
    grant = next((plan.grant for plan in plans if plan.fit is Fit.NOW), None)
    for book in (PLANNED, HELD):
        queue.charge(entry.held.usage, book)
    return grant
