"""The status of a queue, from the scheduler's state. No I/O."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from kuota.api import quantity
from kuota.api.meta import with_condition
from kuota.api.queues import (
    ClusterQueue,
    FlavorUsage,
    LocalQueue,
    PastUsage,
    QueueStatus,
    ResourceUsage,
    ShareStatus,
)
from kuota.api.times import render_time
from kuota.api.workload import ADMITTED, Workload
from kuota.scheduling.model.usage import FlavorResource
from kuota.scheduling.model.workloads import Entry
from kuota.scheduling.view import ClusterQueueState, LocalQueueState, QuotaPool

_INFINITE_SHARE = 2**63 - 1


class Tally(NamedTuple):
    reserving: int
    admitted: int
    reserved: Counter[FlavorResource]
    used: Counter[FlavorResource]


def tally(holders: Iterable[Entry], workloads: Mapping[str, Workload]) -> Tally:
    reserving = admitted = 0
    reserved, used = Counter[FlavorResource](), Counter[FlavorResource]()
    for entry in holders:
        assert entry.reserved
        reserving += 1
        reserved.update(entry.reserved.usage)
        workload = workloads.get(entry.info.name)
        # One that is charged with no Workload to show for it has pods that are still stopping.
        if workload is None or workload.metadata.uid != entry.info.uid or workload.status.true(ADMITTED):
            admitted += 1
            used.update(entry.reserved.usage)
    return Tally(reserving, admitted, reserved, used)


def pending(queue: ClusterQueueState) -> int:
    return sum(len(local.waiting) for local in queue.locals.values())


def weighted_share(pool: QuotaPool) -> int:
    weightless, value = pool.share()
    return _INFINITE_SHARE if weightless else min(math.ceil(value), _INFINITE_SHARE)


def cluster_queue_status(
    obj: ClusterQueue, queue: ClusterQueueState, held: Tally, fair: bool, now: float
) -> QueueStatus:
    reason, message = ("Ready", "It admits Workloads")
    if queue.inactive:
        reason, message = queue.inactive.code, f"It admits nothing: {queue.inactive.message}"
    status = _status(obj, reason, message, pending(queue), held, now)
    status.flavors_reservation, status.flavors_usage = (_usage(queue, n, True) for n in (held.reserved, held.used))
    status.fair_sharing = ShareStatus(weighted_share(queue)) if fair else None
    return status


def local_queue_status(
    obj: LocalQueue, local: LocalQueueState, queue: ClusterQueueState | None, held: Tally, now: float
) -> QueueStatus:
    name = obj.spec.cluster_queue
    if obj.spec.stop_policy != "None":
        reason, message = "Stopped", f"Its stopPolicy is {obj.spec.stop_policy}"
    elif queue is None or not queue.exists:
        reason, message = "ClusterQueueDoesNotExist", f"ClusterQueue {name} does not exist"
    elif queue.inactive:
        reason, message = (
            "ClusterQueueIsInactive",
            f"ClusterQueue {name} is inactive: {queue.inactive.message}",
        )
    else:
        reason, message = "Ready", "It takes Workloads"
    status = _status(obj, reason, message, len(local.waiting), held, now)
    if queue:
        status.flavors_reservation, status.flavors_usage = (_usage(queue, n, False) for n in (held.reserved, held.used))
    if queue and queue.admission_fair_sharing and local.recent_usage:
        consumed: dict[str, quantity.Quantity] = {
            name: quantity.render_millis(round(amount * 1000))
            for name, amount in sorted(local.recent_usage.consumed.items())
        }
        status.fair_sharing = ShareStatus(0, PastUsage(consumed, render_time(local.recent_usage.sampled_at)))
    return status


def _status(
    obj: ClusterQueue | LocalQueue, reason: str, message: str, waiting: int, held: Tally, now: float
) -> QueueStatus:
    conditions = with_condition(
        obj.status.conditions,
        "Active",
        reason == "Ready",
        reason,
        message,
        render_time(now),
        obj.metadata.generation,
    )
    return QueueStatus(conditions, waiting, held.reserving, held.admitted)


def _usage(queue: ClusterQueueState, amounts: Counter[FlavorResource], with_borrowing: bool) -> list[FlavorUsage]:
    """Every flavor resource of the queue, and any that it has lost while Workloads still hold quota in it."""
    flavors: dict[str, list[ResourceUsage]] = {}
    for fr in {**queue.nominal, **amounts}:
        flavor, resource = fr
        borrowed = max(0, amounts[fr] - queue.nominal.get(fr, 0)) if queue.parent else 0
        total, extra = (quantity.render(resource, n) for n in (amounts[fr], borrowed))
        flavors.setdefault(flavor, []).append(ResourceUsage(resource, total, extra if with_borrowing else None))
    return [FlavorUsage(name, sorted(usage, key=lambda r: r.name)) for name, usage in flavors.items()]
