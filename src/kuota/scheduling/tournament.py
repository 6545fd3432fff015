"""Finds the first among the queues of a tree, where sides are compared level by level."""

from collections.abc import Callable, Iterable
from typing import Any

from kuota.scheduling.queues import Queue
from kuota.scheduling.quota import Node

# Of a node, given the queue that won below it. The lowest wins, and None takes the node out.
Standing = Callable[[Node, Queue], Any]


class Tournament:
    """After a change to one queue, only the matches on its way to the root are played again."""

    def __init__(self, queues: Iterable[Queue], standing: Standing) -> None:
        self._standing = standing
        self._below: dict[Node | None, dict[Node, None]] = {}
        self._results: dict[Node, tuple[Any, Queue] | None] = {}
        for queue in queues:
            for node in queue.lineage():
                self._below.setdefault(node.parent, {})[node] = None

    def winner(self, under: Node | None = None) -> Queue | None:
        if isinstance(under, Queue):
            return under
        results = filter(None, map(self._result, self._below.get(under, ())))
        return min(results, key=lambda result: result[0], default=(None, None))[1]

    def withdraw(self, queue: Queue) -> None:
        for node in queue.lineage():
            self._results.pop(node, None)
        del self._below[queue.parent][queue]

    def _result(self, node: Node) -> tuple[Any, Queue] | None:
        if node not in self._results:
            queue = self.winner(node)
            standing = self._standing(node, queue) if queue else None
            self._results[node] = (standing, queue) if queue and standing is not None else None
        return self._results[node]
