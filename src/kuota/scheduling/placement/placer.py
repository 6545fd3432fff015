"""Finds nodes for all the pod sets of a Workload."""

from collections.abc import Iterable, Mapping, Sequence

from kuota.scheduling.capacity.flavors import Flavor
from kuota.scheduling.capacity.nodes import Horizon
from kuota.scheduling.capacity.transaction import Capacity
from kuota.scheduling.model.nodes import NodeInfo, Placement
from kuota.scheduling.model.shapes import PodSetRequest, mates_in
from kuota.scheduling.model.workloads import Assignment
from kuota.scheduling.placement.demand import Demand, in_groups, level_problem
from kuota.scheduling.placement.domains import Layout
from kuota.scheduling.placement.filters import once_admitted
from kuota.scheduling.placement.flavor_nodes import FlavorNodes
from kuota.scheduling.placement.rooms import PodKind
from kuota.scheduling.reasons import Unsuitable

_ORDERS = 4  # in which the pod sets of one Workload are tried, at the most


class Placer:
    def __init__(self, capacity: Capacity, flavors: Mapping[str, Flavor], gates: Mapping[str, bool]) -> None:
        self.capacity, self._specs = capacity, flavors
        self._balance = gates.get("TASBalancedPlacement", False)
        self._heeds_preferences = gates.get("TASRespectNodeAffinityPreferred", False)
        self.flavors: dict[str, FlavorNodes] = {}  # those that have a Topology

    def set_topologies(self, levels: Mapping[str, tuple[str, ...]]) -> bool:
        """Call it when a flavor or a Topology was edited. Returns whether that changed any layout."""
        before, self.flavors = self.flavors, {}
        for name, flavor in self._specs.items():
            if found := levels.get(flavor.spec.topology_name or ""):
                layout = Layout(flavor.spec.node_labels, found)
                unchanged = name in before and before[name].layout == layout
                self.flavors[name] = before[name] if unchanged else FlavorNodes(name, layout, self.capacity.nodes)
        return self.flavors != before

    def note_replaced(self, old: NodeInfo | None, new: NodeInfo | None) -> bool:
        """Call it when a hostname stands for another NodeInfo. Returns whether that changed any flavor's tree."""
        moved = [each for each in self.flavors.values() if each.layout.path_of(old) != each.layout.path_of(new)]
        for flavor in moved:
            self.flavors[flavor.name] = FlavorNodes(flavor.name, flavor.layout, self.capacity.nodes)
        return bool(moved)

    def flavors_on(self, hostnames: Iterable[str]) -> list[str]:
        nodes = list(map(self.capacity.nodes.info, hostnames))
        return [name for name, flavor in self.flavors.items() if any(map(flavor.layout.path_of, nodes))]

    def overlapping(self, names: Iterable[str]) -> list[str]:
        """The flavors that may share a node with one of these."""
        layouts = [self.flavors[name].layout for name in names if name in self.flavors]
        return [name for name, flavor in self.flavors.items() if any(map(flavor.layout.may_overlap, layouts))]

    def demand(self, flavor_name: str, pods: PodSetRequest, others: Iterable[str] = ()) -> Demand | Unsuitable:
        """`others` are the pod set's flavors for other resources."""
        flavor = self.flavors[flavor_name]
        if pods.topology and (problem := level_problem(pods.topology, flavor.layout)):
            return Unsuitable(f"flavor {flavor_name} {problem}")
        specs = [self._specs[name].spec for name in dict.fromkeys((flavor_name, *others)) if name in self._specs]
        slices = (
            tuple((flavor.layout.depth(level), size) for level, size in pods.topology.slices) if pods.topology else ()
        )
        return Demand(flavor, pods, PodKind(pods.footprint, once_admitted(pods.rules, specs), slices))

    def singles(self, assignment: Assignment, shape: Sequence[PodSetRequest]) -> list[Demand] | Unsuitable:
        """A demand for each of these pod sets that has a flavor with a Topology. The two of a group share theirs."""
        assigned = {pods.name: pods.flavors.values() for pods in assignment.pod_sets}
        mates, demands = mates_in(shape), []
        for pods in shape:
            name = pods.name
            flavors = sorted(self.flavors.keys() & {*assigned[name], *assigned[mates.get(name, pods).name]})
            if not pods.replicas or not (flavors or pods.topology):
                continue
            if len(flavors) != 1:
                has = f"would get {' and '.join(flavors)}" if flavors else "gets none"
                return Unsuitable(f"needs exactly one flavor with a Topology for pod set {name}, and {has}")
            if isinstance(demand := self.demand(flavors[0], pods, assigned[name]), Unsuitable):
                return demand
            demands.append(demand)
        return demands

    def demands(self, assignment: Assignment, shape: Sequence[PodSetRequest]) -> list[Demand] | Unsuitable:
        singles = self.singles(assignment, shape)
        return singles if isinstance(singles, Unsuitable) else in_groups(singles)

    def fits(self, demands: list[Demand], horizon: Horizon) -> bool:
        if len(demands) == 1:
            return demands[0].fits(horizon)
        for demand in demands:  # This spares a search for victims nearly all of its placing.
            rivals = sum(other.pods.replicas for other in demands if other is not demand and other.displaces(demand))
            if demand.rooms(horizon).usable[0] < demand.pods.replicas + rivals:
                return False
        return not isinstance(self._place_anywhere(demands, horizon), Demand)

    def place(self, demands: list[Demand], horizon: Horizon) -> dict[str, Placement] | Demand:
        """The placements by the name of the pod set, or the demand that does not fit."""
        if self._heeds_preferences and any(demand.pods.preferences for demand in demands):
            found = self._place_anywhere([demand.on_preferred_nodes(horizon) for demand in demands], horizon)
            if not isinstance(found, Demand):
                return found
        return self._place_anywhere(demands, horizon)

    def still_holds(self, assignment: Assignment) -> bool:
        """Whether pods could yet start on the nodes that are set aside for them."""
        if not (placements := {placement.pods.name: placement for placement in assignment.placements}):
            return True
        singles = self.singles(assignment, [placement.pods for placement in placements.values()])
        if isinstance(singles, Unsuitable) or len(singles) < len(placements):
            return False
        return all(
            self.capacity.nodes.holds(placement := placements[demand.pods.name]) and demand.accepts(placement)
            for demand in singles
        )

    def _place_anywhere(self, demands: list[Demand], horizon: Horizon) -> dict[str, Placement] | Demand:
        """One demand is placed whenever it fits.

        Several are placed one after the other, and one that then finds no room goes first in the next try. That can
        miss a fit in which an earlier one must forgo its best domains.
        """
        if len(demands) == 1:
            return demands[0].place(horizon, self._balance) or demands[0]
        if alone := next((demand for demand in demands if not demand.fits(horizon)), None):
            return alone
        first = found = self._place_in_order(demands, horizon)
        for _ in range(min(len(demands), _ORDERS) - 1):
            if isinstance(found, Demand):
                demands = [found, *(demand for demand in demands if demand is not found)]
                found = self._place_in_order(demands, horizon)
        return first if isinstance(found, Demand) else found

    def _place_in_order(self, demands: list[Demand], horizon: Horizon) -> dict[str, Placement] | Demand:
        placements: dict[str, Placement] = {}
        with self.capacity.trial() as trial:
            for demand in demands:
                if not (found := demand.place(horizon, self._balance)):
                    return demand
                trial.hold(found.values(), horizon)
                placements |= found
        return placements
