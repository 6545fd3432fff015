"""Which jobs are in the way of one that has quota but no place, and whether moving them would help."""

from collections import Counter
from collections.abc import Callable, Iterator

from kuota.api import resizing, timing
from kuota.insight import words
from kuota.insight.view import ClusterView
from kuota.scheduling.model.workloads import WorkloadInfo
from kuota.scheduling.policies.movers import Obstacle
from kuota.scheduling.view import ClusterQueueState

_MOST_NAMED = 5


def in_the_way(
    view: ClusterView, info: WorkloadInfo, queue: ClusterQueueState, name_of: Callable[[WorkloadInfo], str]
) -> Iterator[str]:
    """`name_of` gives nothing for a job that may not be named."""
    if (outlook := view.scheduler.move_outlook(info.uid, view.now)) is None:
        return
    names = {entry: name_of(entry.info) for entry in outlook.in_the_way}
    named = [name for name in names.values() if name][:_MOST_NAMED]
    rest = len(names) - len(named)
    others = [words.count(rest, "other job" if named else "job") + ("" if named else " of other namespaces")]
    jobs, them = words.listing([*named, *(others if rest else [])]), "it" if len(names) == 1 else "them"
    if not outlook.would_help:
        yield f"In its way: {jobs}. Moving {them} would not help, since no other place was found for {them}"
        return
    yield f"In its way: {jobs}. Moving {them} to other nodes would make room"

    unnamed = Counter[Obstacle]()
    for entry, obstacle in outlook.in_the_way.items():
        if obstacle is Obstacle.NOT_OPTED_IN and entry in queue.reserved:
            continue  # That is said of the queue, below.
        if obstacle and names[entry] in named:
            hint = f' (if it can, annotate it {resizing.RESUMABLE}: "true")' * (obstacle is Obstacle.NOT_RESUMABLE)
            yield f"Nothing is moved while {names[entry]} {obstacle}{hint}"
        elif obstacle:
            unnamed[obstacle] += 1
    for obstacle in unnamed:
        yield f"Nothing is moved while one of those jobs {obstacle}"
    if not queue.timing.defragment:
        yield f'ClusterQueue {queue.name} moves no jobs; an admin can annotate it {timing.DEFRAGMENT}: "true"'
    elif outlook.room_at:
        yield f"Room is due in {words.span(outlook.room_at - view.now)}, which is sooner than a restart would take"
