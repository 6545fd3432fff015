"""Remembers which pinned jobs a worker has no room for, so that they hold none of the manager's quota meanwhile."""

from collections.abc import Callable, Hashable, Iterable

from msgspec import json

from kuota.api import resizing
from kuota.api.pods import PodTemplate
from kuota.api.workload import QUOTA_RESERVED, Workload
from kuota.scheduling.reasons import WaitCode

_UNDECIDED = (WaitCode.PENDING_EVALUATION, WaitCode.WAITING_FOR_PREEMPTED)


def is_turned_away(copy: Workload | None) -> bool:
    """Whether a worker has tried its copy of a Workload, and is not making room for it."""
    verdict = copy.status.condition(QUOTA_RESERVED) if copy else None
    if verdict is None or verdict.status == "True":
        return False
    return verdict.reason not in _UNDECIDED and "Pending the preemption" not in verdict.message  # Kueue's words


class FullClusters:
    def __init__(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self._turned_away: dict[str, set[Hashable]] = {}  # by cluster

    def note(self, workload: Workload, clusters: Iterable[str]) -> None:
        for name in clusters:
            self._turned_away.setdefault(name, set()).add(_request(workload))
        self._on_change()

    def forget(self, cluster: str) -> None:
        """It may have room again."""
        if self._turned_away.pop(cluster, None):
            self._on_change()

    def has_no_room(self, cluster: str, workload: Workload) -> bool:
        return cluster in self._turned_away and _request(workload) in self._turned_away[cluster]


def _request(workload: Workload) -> Hashable:
    """A worker would say the same of every job that has these in common."""
    sizes = tuple(
        (pods.count, json.encode(json.decode(pods.template, type=PodTemplate)))
        for pods in resizing.requested_pod_sets(workload)
    )
    return workload.metadata.namespace, workload.spec.queue_name, workload.spec.priority, sizes
