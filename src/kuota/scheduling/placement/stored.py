"""Works out which nodes to charge for the placements that a Workload records."""

from collections import Counter

from kuota.scheduling.capacity.nodes import NOW
from kuota.scheduling.capacity.transaction import Trial
from kuota.scheduling.model.nodes import Placement
from kuota.scheduling.model.shapes import TopologyRequest
from kuota.scheduling.model.workloads import Assignment
from kuota.scheduling.placement.choice import Chooser
from kuota.scheduling.placement.demand import Demand
from kuota.scheduling.placement.placer import Placer
from kuota.scheduling.reasons import Unsuitable


def with_nodes(placer: Placer, assignment: Assignment, before: Assignment | None) -> Assignment:
    """`before` is what the Workload is charged now. Guesses that were made for it are kept while they hold."""
    known = {old.pods.name: old for old in before.placements if _holds(placer, old)} if before else {}
    found: dict[str, Placement] = {}
    for placement in assignment.placements:
        name, old = placement.pods.name, known.get(placement.pods.name)
        if placement.names_nodes:
            found[name] = placement._replace(nodes=tuple((values[-1], pods) for values, pods in placement.domains))
        elif old and (old.domains, old.bound) == (placement.domains, placement.bound):
            found[name] = placement._replace(nodes=old.nodes)
        elif placement.nodes and not before:
            found[name] = placement
    if len(found) < len(assignment.placements):
        with placer.capacity.trial() as trial:
            trial.hold(before.placements if before else (), NOW, sign=-1)
            trial.hold(found.values(), NOW)
            found |= _guesses(placer, assignment, found, trial)
    return assignment.placed(found) if found else assignment


def _holds(placer: Placer, placement: Placement) -> bool:
    complete = sum(pods for _, pods in placement.nodes) >= sum(pods for _, pods in placement.domains)
    return not placement.names_nodes and complete and placer.capacity.nodes.holds(placement)


def _guesses(placer: Placer, assignment: Assignment, found: dict[str, Placement], trial: Trial) -> dict[str, Placement]:
    placements = {placement.pods.name: placement for placement in assignment.placements}
    singles = placer.singles(assignment, [placement.pods for placement in placements.values()])
    demands = {} if isinstance(singles, Unsuitable) else {demand.pods.name: demand for demand in singles}
    guessed = {name: each._replace(nodes=each.bound) for name, each in placements.items() if name not in found}
    trial.hold(guessed.values(), NOW)
    for name, placement in guessed.items():
        if name in demands:
            unbound = placement._replace(nodes=tuple(_unbound(demands[name], placement).items()))
            trial.hold([unbound], NOW)
            nodes = Counter(dict(placement.bound)) + Counter(dict(unbound.nodes))
            guessed[name] = placement._replace(nodes=tuple(nodes.items()))
    return guessed


def _unbound(demand: Demand, placement: Placement) -> Counter[str]:
    """In each rack, nodes for the pods that are not bound yet. Those that fit nowhere overbook its first node."""
    rooms = demand.flavor.rooms(demand.kind._replace(slices=()), NOW)
    chooser, bound, nodes = Chooser(rooms, None, TopologyRequest()), dict(placement.bound), Counter[str]()
    for path, pods in placement.domains if placement.levels == demand.flavor.layout.levels else ():
        if rack := rooms.tree.by_path.get(path):
            unbound = max(0, pods - sum(bound.get(node.path[-1], 0) for node in rack.children))
            if fitting := min(unbound, rooms.usable[rack.index]):
                nodes.update({node.path[-1]: count for node, count, _ in chooser.choose(fitting, rack)})
            nodes[rack.children[0].path[-1]] += unbound - fitting
    return +nodes
