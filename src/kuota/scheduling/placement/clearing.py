"""Finds the place for a demand that costs the least to clear. It changes nothing, and knows no preemption policy.

To choose the cheapest set exactly is a covering problem. This takes, again and again, the step with the lowest cost for
each pod that it makes room for. It finds a set whenever there is one.
"""

from bisect import bisect_right
from collections.abc import Collection, Iterable, Sequence
from heapq import heapify, heappop, heappush

from kuota.scheduling.capacity.nodes import SOON
from kuota.scheduling.capacity.quota import PLANNED
from kuota.scheduling.model.run_times import gpus_of_pod
from kuota.scheduling.model.workloads import Assignment
from kuota.scheduling.placement.demand import Demand
from kuota.scheduling.placement.domains import Domain

_NO_GPUS = 0.01  # what a holder without GPUs costs
_DISCOUNT = 1e-4  # what a GPU costs, against one in the next higher rank
_MOST_DISCOUNTS = 50  # which floats can hold


class Clearing:
    """Holders go by their position in the list. Of equally cheap places, the one with the earliest holder wins."""

    def __init__(self, demand: Demand, holders: Sequence[Assignment]) -> None:
        self._demand, self._holders = demand, holders
        self._rooms, self._free_gpus = demand.rooms(SOON), demand.free_gpus(SOON)
        self._gpus_each = demand.gpu[1] if demand.gpu else 0
        # A smaller leader may or may not take a worker's room. That is left to the search for victims.
        self._wanted = demand.padded + bool(demand.leader and demand.leader.displaces(demand))
        self._on: dict[Domain, list[int]] = {}  # by node
        self._earliest: dict[Domain, int] = {}  # for each domain that has a holder
        self._freed: dict[int, dict[Domain, list[int]]] = {}  # by holder and node: each resource of the footprint
        self._costs: dict[int, float] = {}
        self._gone: set[int] = set()
        self._ends: Sequence[int] = ()
        self._limit, self._lowest_price = 0, 1.0
        leaves = self._rooms.tree.leaves
        for holder, assignment in enumerate(holders):
            for placement in assignment.placements:
                for hostname, _ in placement.nodes:
                    if (node := leaves.get(hostname)) in self._rooms.suitable:
                        self._note(node, holder)

    def possible(self, limit: int) -> bool:
        """Whether it fits once the first `limit` holders have gone."""
        gone = range(limit)
        return any(self._room(domain, gone) >= self._wanted for domain in self._places())

    def cheapest(self, ends: Sequence[int]) -> set[int] | None:
        """`ends` has the position after each rank of holders that may go, from the one that should go first."""
        self._ends, self._limit, self._costs = ends, ends[-1], {}
        self._lowest_price = self._price(0)
        best, lowest = None, float("inf")
        for bound, _, _, domain in sorted(self._lead(place, self._wanted, 1) for place in self._places()):
            if bound >= lowest:
                break
            if (found := self._clear(domain, self._wanted)) is not None and (cost := self._cost(found)) < lowest:
                best, lowest = found, cost
        return best

    def _note(self, node: Domain | None, holder: int) -> None:
        assert node
        if holder not in (on := self._on.setdefault(node, []))[-1:]:
            on.append(holder)
        while node and node not in self._earliest:
            self._earliest[node], node = holder, node.parent

    def _places(self) -> list[Domain]:
        return self._rooms.tree.root.below(self._demand.required_depth)

    def _lead(self, domain: Domain, wanted: int, gain: int) -> tuple[float, int, int, Domain]:
        """For a heap. It begins with the least that room for `wanted` can cost, for each pod that is gained."""
        missing = wanted * self._gpus_each - self._free_gpus.usable[domain.index] if self._free_gpus else 0
        bound = max(0, missing) * self._lowest_price / gain
        return bound, self._earliest.get(domain, -1), domain.index, domain

    def _clear(self, domain: Domain, wanted: int) -> set[int] | None:
        """Who must go, beside those that are gone, for the domain to have room for `wanted`."""
        if not domain.children:
            return self._clear_node(domain, wanted)
        layers = (depth for depth, _ in self._demand.kind.slices if depth > domain.depth)
        depth = next(layers, self._rooms.tree.node_depth)
        step, gone, taken = self._rooms.size_at[depth], self._gone, set[int]()
        room = {part: self._room(part, gone) for part in domain.below(depth)}
        missing = wanted - sum(room.values())
        heap = [self._lead(part, pods + step, step) for part, pods in room.items() if part in self._earliest]
        heapify(heap)
        while missing > 0 and heap:
            _, earliest, index, part = heappop(heap)
            if not (move := self._clear(part, room[part] + step)):
                continue
            gone |= move
            touched = {node.above(depth) for holder in move for node in self._freed_by(holder)}
            after = {other: self._room(other, gone) for other in touched if other in room and other in self._earliest}
            gain = sum(pods - room[other] for other, pods in after.items())
            lead = (self._cost(move) / min(gain, missing), earliest, index, part)
            if heap and lead[:2] > heap[0][:2]:  # Another may be cheaper.
                gone -= move
                heappush(heap, lead)
                continue
            taken |= move
            room |= after
            missing -= gain
            for other in after:
                heappush(heap, (0, self._earliest[other], other.index, other))
        gone -= taken
        return taken if missing <= 0 else None

    def _clear_node(self, node: Domain, wanted: int) -> set[int] | None:
        """The cheapest holders until there is room, less those that are then not needed; or else a single one."""
        here = self._on.get(node, [])
        gone = [holder for holder in here if holder in self._gone]
        left = sorted((each for each in here if each < self._limit and each not in self._gone), key=self._cost_of)
        if (lack := self._lack(node, wanted, gone)) is None:
            return None
        taken: list[int] = []
        short = lack
        for holder in left:
            if max(short) <= 0:
                break
            taken.append(holder)
            short = self._less(short, holder, node)
        if max(short) > 0:
            return None
        for holder in taken[-2::-1]:
            if max(without := self._less(short, holder, node, -1)) <= 0:
                taken.remove(holder)
                short = without
        if len(taken) > 1:
            single = next((holder for holder in left if max(self._less(lack, holder, node)) <= 0), None)
            if single is not None and self._cost_of(single) <= self._cost(taken):
                return {single}
        return set(taken)

    def _lack(self, node: Domain, wanted: int, gone: Iterable[int]) -> list[int] | None:
        if node not in self._rooms.suitable:
            return None
        free = self._rooms.tree.node(node).free[PLANNED]
        lack = [wanted * each - free.get(name, 0) for name, each in self._demand.kind.footprint]
        for holder in gone:
            lack = self._less(lack, holder, node)
        return lack

    def _less(self, lack: list[int], holder: int, node: Domain, sign: int = 1) -> list[int]:
        return [amount - sign * freed for amount, freed in zip(lack, self._freed_by(holder)[node], strict=True)]

    def _room(self, domain: Domain, gone: Collection[int]) -> int:
        if not gone or domain not in self._earliest:
            return self._rooms.usable[domain.index]
        if domain.children:
            pods = sum([self._room(child, gone) for child in domain.children])
        else:
            lack = self._lack(domain, 0, [holder for holder in self._on[domain] if holder in gone]) or ()
            sizes = zip(lack, self._demand.kind.footprint, strict=True)
            pods = max(0, min([-amount // each for amount, (_, each) in sizes]))
        return pods - pods % self._rooms.size_at[domain.depth]

    def _freed_by(self, holder: int) -> dict[Domain, list[int]]:
        if holder not in self._freed:
            freed = self._freed[holder] = {}
            for placement in self._holders[holder].placements:
                taken = dict(placement.pods.footprint)
                each = [taken.get(name, 0) for name, _ in self._demand.kind.footprint]
                for hostname, pods in placement.nodes:
                    if node := self._rooms.tree.leaves.get(hostname):
                        before = freed.get(node) or [0] * len(each)
                        freed[node] = [amount + pods * more for amount, more in zip(before, each, strict=True)]
        return self._freed[holder]

    def _cost(self, holders: Iterable[int]) -> float:
        return sum(map(self._cost_of, holders))

    def _cost_of(self, holder: int) -> float:
        if holder not in self._costs:
            placements = self._holders[holder].placements
            gpus = sum(gpus_of_pod(each.pods.footprint) * pods for each in placements for _, pods in each.nodes)
            self._costs[holder] = (gpus or _NO_GPUS) * self._price(holder)
        return self._costs[holder]

    def _price(self, holder: int) -> float:
        """Of one of its GPUs."""
        ranks_above = len(self._ends) - 1 - bisect_right(self._ends, holder)
        return _DISCOUNT ** min(ranks_above, _MOST_DISCOUNTS)
