"""For how many pods of one size each domain has room. The sums are kept, and follow the nodes that have changed."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from kuota.scheduling.capacity.nodes import Horizon, Node
from kuota.scheduling.model.nodes import NodeInfo
from kuota.scheduling.model.shapes import Footprint, NodeRules
from kuota.scheduling.placement.domains import Domain, DomainTree
from kuota.scheduling.placement.filters import suits

NO_ROOM = 1 << 60  # the cost of a leader that does not fit


class PodKind(NamedTuple):
    """Pods that are alike as far as nodes go."""

    footprint: Footprint
    rules: NodeRules
    slices: tuple[tuple[int, int], ...] = ()  # the depth and size of each layer


class Rooms:
    """The lists are by a domain's index. Call `catch_up` before reading them."""

    def __init__(self, tree: DomainTree, kind: PodKind, horizon: Horizon) -> None:
        self.tree, self.kind, self.horizon = tree, kind, horizon
        self.slice_depth, self.slice_size = kind.slices[0] if kind.slices else (len(tree.layout.levels), 1)
        self.size_at = [dict(kind.slices).get(depth, 1) for depth in range(tree.node_depth + 1)]
        self.usable = [0] * len(tree.domains)  # in whole slices
        self.pods = self.usable.copy()  # with what is left over beside those, which breaks ties
        self.suitable: dict[Domain, NodeInfo | None] = {}  # the nodes that take such pods, as they were when checked
        self._usable_below, self._pods_below = self.usable.copy(), self.usable.copy()
        # For each depth, the domains that have room: by their usable and pods, then by their parent.
        self._ranked: list[dict[tuple[int, int], dict[int, set[int]]]] = [{} for _ in self.size_at]
        self._version = 0

    def catch_up(self) -> None:
        if self._version == self.tree.nodes.version:
            return
        changed: dict[Domain, None] = {}
        for leaf, node in self.tree.changed_since(self._version):
            self._usable_below[leaf.index] = self._room_on(leaf, node)
            changed[leaf] = None
        while changed:
            changed = {domain.parent: None for domain in changed if self._recount(domain) and domain.parent}
        self._version = self.tree.nodes.version

    def most(self, depth: int) -> int:
        return max(self._ranked[depth], default=(0, 0))[0]

    def tightest_first(self, depth: int, least: int = 1, by_parent: bool = False) -> Iterator[Domain]:
        """Those with room for `least`. Equals go by path; or with `by_parent`, those in the fullest parent first."""
        ranked = self._ranked[depth]
        for rank in sorted([rank for rank in ranked if rank[0] >= least]):
            yield from self._equals(ranked[rank], by_parent)

    def enough_of_each_size(self, depth: int, count: int) -> list[Domain]:
        """Best fit takes equals in the order of their paths, so it would never reach the others."""
        ranked = self._ranked[depth].items()
        return [domain for rank, equals in ranked for domain in islice(self._equals(equals), count // rank[0] + 1)]

    def _equals(self, by_parent: dict[int, set[int]], fullest_first: bool = False) -> Iterator[Domain]:
        parents = sorted(by_parent)
        if fullest_first:
            parents.sort(key=self.usable.__getitem__)
        for parent in parents:
            yield from map(self.tree.domains.__getitem__, sorted(by_parent[parent]))

    def _room_on(self, leaf: Domain, node: Node) -> int:
        if self.suitable.get(leaf) is not node.info:
            if not suits(node.info, self.kind.rules):
                self.suitable.pop(leaf, None)
                return 0
            self.suitable[leaf] = node.info
        return node.room(self.kind.footprint, self.horizon)

    def _recount(self, domain: Domain) -> bool:
        """Returns whether anything changed."""
        index, depth = domain.index, domain.depth
        below = self._usable_below[index]
        old = (self.usable[index], self.pods[index])
        new = (below - below % self.size_at[depth], below if depth >= self.slice_depth else self._pods_below[index])
        if new == old:
            return False
        self.usable[index], self.pods[index] = new
        parent, ranked = domain.parent.index if domain.parent else -1, self._ranked[depth]
        if domain.parent:
            self._usable_below[parent] += new[0] - old[0]
            self._pods_below[parent] += new[1] - old[1]
        if old[0]:
            equals = ranked[old]
            equals[parent].remove(index)
            if not equals[parent]:
                del equals[parent]
            if not equals:
                del ranked[old]
        if new[0]:
            ranked.setdefault(new, {}).setdefault(parent, set()).add(index)
        return True


class LeaderCosts:
    """How many workers a domain loses by taking their leader too, on the node where that is the fewest."""

    def __init__(self, workers: Rooms, leader: PodKind) -> None:
        self._workers, self._leader = workers, leader
        self.cost = [NO_ROOM] * len(workers.usable)
        self._version = 0

    def catch_up(self) -> None:
        """Call it after the workers' own."""
        tree, changed = self._workers.tree, {}
        for leaf, node in tree.changed_since(self._version):
            changed[leaf] = self._cost_on(leaf, node)
        while changed:
            for domain, cost in changed.items():
                self.cost[domain.index] = cost
            changed = {parent: self._cost_above(parent) for parent in {each.parent for each in changed} if parent}
        self._version = tree.nodes.version

    def room_beside(self, domain: Domain) -> int:
        """For workers. It is negative if the leader does not fit."""
        return self._workers.usable[domain.index] - self.cost[domain.index]

    def _cost_on(self, leaf: Domain, node: Node) -> int:
        workers, leader = self._workers, self._leader
        if not (node.room(leader.footprint, workers.horizon) and suits(node.info, leader.rules)):
            return NO_ROOM
        taken = dict(leader.footprint)
        left = min(
            (node.free[kind].get(name, 0) - taken.get(name, 0)) // each
            for kind in workers.horizon
            for name, each in workers.kind.footprint
        )
        return self._loss(leaf, max(0, left))

    def _cost_above(self, domain: Domain) -> int:
        if (least := min(self.cost[child.index] for child in domain.children)) == NO_ROOM:
            return NO_ROOM
        return self._loss(domain, sum(self._workers.usable[child.index] for child in domain.children) - least)

    def _loss(self, domain: Domain, room_left: int) -> int:
        """In whole slices. A leader that fits in the room beside them costs nothing."""
        usable = room_left - room_left % self._workers.size_at[domain.depth]
        return max(0, self._workers.usable[domain.index] - usable)
