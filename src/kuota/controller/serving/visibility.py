"""Kueue's visibility API: who waits in a queue, and in what order."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice

from kuota.api.documents import Json
from kuota.api.errors import InvalidError
from kuota.api.meta import Resource, object_key
from kuota.controller.admission.scheduler_loop import SchedulerLoop
from kuota.controller.cluster.caches import Caches
from kuota.controller.serving.aggregated import Call, Route
from kuota.insight.view import in_order
from kuota.install.aggregation import VISIBILITY_GROUP, VISIBILITY_VERSIONS
from kuota.kube.client import ApiError
from kuota.scheduling.model.workloads import Entry
from kuota.scheduling.view import ClusterQueueState

_DEFAULT_LIMIT = 1000
_LONGEST_NUMBER = 18  # digits


class Visibility:
    def __init__(self, caches: Caches, scheduler: SchedulerLoop) -> None:
        self._caches, self._scheduler = caches, scheduler

    def routes(self) -> list[Route]:
        return [
            Route(
                Resource(VISIBILITY_GROUP, version, "PendingWorkloadsSummary", plural, namespaced),
                "get",
                answer,
                "pendingworkloads",
            )
            for version in VISIBILITY_VERSIONS
            for plural, namespaced, answer in (
                ("clusterqueues", False, self._of_cluster_queue),
                ("localqueues", True, self._of_local_queue),
            )
        ]

    async def _of_cluster_queue(self, call: Call) -> Json:
        return self._summary(call, call.name)

    async def _of_local_queue(self, call: Call) -> Json:
        key = object_key(call.namespace, call.name)
        if (local := self._caches.local_queues.items.get(key)) is None:
            raise ApiError(404, f"LocalQueue {key} does not exist")
        return self._summary(call, local.spec.cluster_queue or "", key)

    def _summary(self, call: Call, cluster_queue: str, only: str = "") -> Json:
        offset, limit = _number(call, "offset"), _number(call, "limit") or _DEFAULT_LIMIT
        self._scheduler.refresh()
        queue = self._scheduler.view.cluster_queues.get(cluster_queue)
        if queue is None or not queue.exists:
            raise ApiError(404, f"ClusterQueue {cluster_queue} does not exist")
        return {"items": [self._item(*place) for place in islice(_places(queue, only), offset, offset + limit)]}

    def _item(self, entry: Entry, in_cluster_queue: int, in_local_queue: int) -> Json:
        namespace, _, name = entry.info.name.partition("/")
        metadata: Json = {"name": name, "namespace": namespace}
        if workload := self._caches.workloads.items.get(entry.info.name):
            metadata["creationTimestamp"] = workload.metadata.creation_timestamp
            metadata["ownerReferences"] = workload.metadata.owner_references
        return {
            "metadata": metadata,
            "priority": entry.info.priority,
            "localQueueName": entry.info.local_queue.partition("/")[2],
            "positionInClusterQueue": in_cluster_queue,
            "positionInLocalQueue": in_local_queue,
        }


def _places(queue: ClusterQueueState, only: str) -> Iterator[tuple[Entry, int, int]]:
    ahead = Counter[str]()
    for position, entry in enumerate(in_order(queue)):
        local_queue = entry.info.local_queue
        if only in ("", local_queue):
            yield entry, position, ahead[local_queue]
        ahead[local_queue] += 1


def _number(call: Call, name: str) -> int:
    text = call.query.get(name) or "0"
    if not (text.isascii() and text.isdigit() and len(text) <= _LONGEST_NUMBER):
        raise InvalidError(f"{name} must be a whole number, 0 or more")
    return int(text)
