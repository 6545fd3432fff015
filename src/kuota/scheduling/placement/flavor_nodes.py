"""The nodes of one flavor, and the room on them for the kinds of pod that were asked about last."""

from functools import cached_property, lru_cache

from kuota.scheduling.capacity.nodes import Horizon, Nodes
from kuota.scheduling.placement.domains import DomainTree, Layout
from kuota.scheduling.placement.rooms import LeaderCosts, PodKind, Rooms

_REMEMBERED = 64  # Any other kind of pod costs one pass over the nodes.


class FlavorNodes:
    """It lasts until a node joins, leaves or moves. Nothing is worked out before it is asked for."""

    def __init__(self, name: str, layout: Layout, nodes: Nodes) -> None:
        self.name, self.layout, self._nodes = name, layout, nodes
        self._rooms: dict[tuple[PodKind, Horizon], Rooms] = {}  # the one that was asked for longest ago is first
        self._leader_costs = lru_cache(_REMEMBERED // 4)(LeaderCosts)

    @cached_property
    def tree(self) -> DomainTree:
        return DomainTree(self.layout, self._nodes)

    @property
    def remembered(self) -> list[Rooms]:
        return list(self._rooms.values())

    def rooms(self, kind: PodKind, horizon: Horizon) -> Rooms:
        known = self._rooms.pop((kind, horizon), None)
        rooms = self._rooms[kind, horizon] = known or Rooms(self.tree, kind, horizon)
        if len(self._rooms) > _REMEMBERED:
            del self._rooms[next(iter(self._rooms))]
        rooms.catch_up()
        return rooms

    def leader_costs(self, workers: Rooms, leader: PodKind) -> LeaderCosts:
        costs = self._leader_costs(workers, leader)
        costs.catch_up()
        return costs
