"""What is kept on a Workload of its last move to other nodes."""

from msgspec import DecodeError, json

from kuota.api import resizing
from kuota.api.meta import Model, Timestamp
from kuota.api.workload import EVICTED, Admission, EvictionReason, Workload


class MoveRecord(Model):
    """It is written before the eviction, and means nothing until that is."""

    number: int  # of the Workload's moves
    time: Timestamp
    to: Admission
    for_uid: str  # the Workload that it makes room for


def moves_made(workload: Workload) -> int:
    past = workload.status.scheduling_stats.evictions if workload.status.scheduling_stats else []
    return sum(entry.count for entry in past if entry.reason == EvictionReason.MOVING)


def recorded_move(workload: Workload) -> MoveRecord | None:
    text = workload.metadata.annotations.get(resizing.MOVE)
    try:
        return json.decode(text, type=MoveRecord) if text else None
    except DecodeError:  # It was edited while no webhook guarded it.
        return None


def is_moving(workload: Workload) -> bool:
    """From its eviction until it has its new place."""
    eviction = workload.status.true(EVICTED)
    return eviction is not None and eviction.reason == EvictionReason.MOVING
