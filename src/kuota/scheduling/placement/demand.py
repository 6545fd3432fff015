"""What is placed in one search: a pod set, or workers with their leader."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from kuota.api.resizing import is_gpu
from kuota.api.topology import HOSTNAME
from kuota.scheduling.capacity.nodes import EVER, Horizon
from kuota.scheduling.model.nodes import Path, Placement
from kuota.scheduling.model.shapes import PodSetRequest, TopologyRequest
from kuota.scheduling.placement.balanced import balanced
from kuota.scheduling.placement.choice import Chooser
from kuota.scheduling.placement.domains import Domain, Layout
from kuota.scheduling.placement.filters import suits
from kuota.scheduling.placement.flavor_nodes import FlavorNodes
from kuota.scheduling.placement.rooms import LeaderCosts, PodKind, Rooms
from kuota.scheduling.reasons import NoPlace, level_name

_UNCONSTRAINED = TopologyRequest()
_MOST_PREFERENCES = 8  # Each may cost a pass over the nodes.


class Demand(NamedTuple):
    flavor: FlavorNodes
    pods: PodSetRequest
    kind: PodKind
    leader: "Demand | None" = None

    @property
    def request(self) -> TopologyRequest:
        return self.pods.topology or _UNCONSTRAINED

    @property
    def members(self) -> list["Demand"]:
        """Each of its pod sets, alone."""
        return [self._replace(leader=None), self.leader] if self.leader else [self]

    @property
    def padding(self) -> int:
        """A last slice that is short gets the room of a whole one, since the path alone decides which is last."""
        return -self.pods.replicas % self.kind.slices[0][1] if self.kind.slices else 0

    @property
    def padded(self) -> int:
        return self.pods.replicas + self.padding

    @property
    def required_depth(self) -> int:
        return self.flavor.layout.depth(self.request.required) if self.request.required else 0

    @property
    def gpu(self) -> tuple[str, int] | None:
        """The resource, and how many each pod takes."""
        return next((request for request in self.kind.footprint if is_gpu(request[0])), None)

    def displaces(self, other: "Demand") -> bool:
        """Whether each of its pods takes the room of one of the other's, wherever it goes."""
        ours = dict(self.kind.footprint)
        alike = self.flavor is other.flavor and self.kind.rules == other.kind.rules and not other.kind.slices
        return alike and all(ours.get(name, 0) >= each for name, each in other.kind.footprint)

    def rooms(self, horizon: Horizon) -> Rooms:
        return self.flavor.rooms(self.kind, horizon)

    def free_gpus(self, horizon: Horizon) -> Rooms | None:
        """On the nodes that suit its pods."""
        return self.flavor.rooms(PodKind(((gpu[0], 1),), self.kind.rules), horizon) if (gpu := self.gpu) else None

    def fits(self, horizon: Horizon) -> bool:
        return Chooser(*self._room_for_both(horizon), self.request).fits(self.padded)

    def on_preferred_nodes(self, horizon: Horizon) -> "Demand":
        """With each of its preferences made a requirement in turn, unless it would then not fit."""
        demand = self
        for term in self.pods.preferences[:_MOST_PREFERENCES]:
            rules = demand.kind.rules._replace(granted=(*demand.kind.rules.granted, term))
            if (narrower := demand._replace(kind=demand.kind._replace(rules=rules))).fits(horizon):
                demand = narrower
        return demand

    def place(self, horizon: Horizon, balance: bool = False) -> dict[str, Placement]:
        """By the name of the pod set. Empty if it does not fit."""
        rooms, leader = self._room_for_both(horizon)
        chooser, portions = Chooser(rooms, leader, self.request), []
        if balance and self.request.preferred:
            depth = self.flavor.layout.depth(self.request.preferred)
            portions = chooser.down_to_nodes(balanced(rooms, leader, depth, self.padded))
        if not (portions := portions or chooser.choose(self.padded, rooms.tree.root)):
            return {}
        placements = {self.pods.name: self.placement({node.path: pods for node, pods, _ in portions})}
        if self.leader:
            leads = {portion.domain.path: 1 for portion in portions if portion.leader}
            placements[self.leader.pods.name] = self.leader.placement(leads)
        return placements

    def placement(self, padded: Mapping[Path, int]) -> Placement:
        """From the pods for each node, with the padding."""
        nodes, left = [], self.pods.replicas
        for path in sorted(padded):
            if pods := min(left, padded[path]):
                nodes.append((path, pods))
                left -= pods
        layout, domains = self.flavor.layout, dict[Path, int]()
        for path, pods in nodes:
            values = path[-1:] if layout.names_nodes else path[:-1]
            domains[values] = domains.get(values, 0) + pods
        levels = (HOSTNAME,) if layout.names_nodes else layout.levels
        return Placement(self.pods, levels, tuple(domains.items()), nodes=tuple((path[-1], n) for path, n in nodes))

    def accepts(self, placement: Placement) -> bool:
        """Whether its nodes suit the pods, and are where they must be."""
        tree = self.flavor.tree
        leaves = [tree.leaves[hostname] for hostname, _ in placement.nodes if hostname in tree.leaves]
        return (
            len(leaves) == len(placement.nodes)
            and all(suits(tree.node(leaf).info, self.kind.rules) for leaf in leaves)
            and len({leaf.above(self.required_depth) for leaf in leaves}) == 1
        )

    def why_not(self, horizon: Horizon, within: Domain | None = None) -> NoPlace:
        rooms, request, depth = self.rooms(horizon), self.request, self.required_depth
        room = rooms.usable[within.index] if within else rooms.most(depth)
        best = within or next(rooms.tightest_first(depth, room), rooms.tree.root)
        facts = (self.pods.replicas, room, request.required, best.path, len(rooms.suitable), request.slices)
        found = NoPlace(self.flavor.name, self.pods.name, *facts, never=horizon == EVER)
        if not ((gpu := self.gpu) and (free := self.free_gpus(horizon))):
            return found
        most = free.most(free.tree.node_depth)
        return found._replace(gpu=gpu[0], gpus_each=gpu[1], gpus_free=free.usable[0], most_on_a_node=most)

    def _room_for_both(self, horizon: Horizon) -> tuple[Rooms, LeaderCosts | None]:
        rooms = self.rooms(horizon)
        return rooms, self.flavor.leader_costs(rooms, self.leader.kind) if self.leader else None


def in_groups(singles: Iterable[Demand]) -> list[Demand]:
    """With each leader joined to its workers, in the place of whichever came first."""
    groups: dict[object, list[Demand]] = {}
    for position, demand in enumerate(singles):
        groups.setdefault(demand.request.group or position, []).append(demand)
    demands = []
    for members in groups.values():
        workers, *others = sorted(members, key=lambda member: -member.pods.replicas)
        joined = [other.pods.replicas for other in others] == [1]
        demands += [workers._replace(leader=others[0])] if joined else members
    return demands


def level_problem(request: TopologyRequest, layout: Layout) -> str | None:
    """Why a flavor's Topology cannot serve a request, worded to follow the flavor's name."""
    levels = [level for level in (request.level, *(layer.level for layer in request.slices)) if level]
    if missing := [level for level in levels if level not in layout.levels]:
        return f"has no level {missing[0]} in its Topology"
    depths = list(map(layout.depth, levels))
    layers = depths[bool(request.level) :]
    if depths != sorted(depths) or len(set(layers)) < len(layers):
        return f"has its levels in another order than the request's {', '.join(map(level_name, levels))}"
    return None
