"""Finds nodes for a Workload that holds its quota already: after provisioning, or when some of its own have failed."""

from collections import Counter
from collections.abc import Collection

from kuota.scheduling.capacity.nodes import NOW
from kuota.scheduling.capacity.transaction import Trial
from kuota.scheduling.model.nodes import Placement
from kuota.scheduling.model.shapes import PodSetRequest, WorkloadShape
from kuota.scheduling.model.workloads import Assignment
from kuota.scheduling.placement.choice import Chooser
from kuota.scheduling.placement.demand import Demand, in_groups
from kuota.scheduling.placement.domains import Domain
from kuota.scheduling.placement.placer import Placer
from kuota.scheduling.reasons import NoPlace, Unsuitable

_SLOT = PodSetRequest("", 0, ())  # A pod that only takes a slot. Enough of them keep all others off a node.
_ALL_SLOTS = 1 << 40


def place_delayed(placer: Placer, assignment: Assignment, shape: WorkloadShape) -> Assignment | NoPlace | Unsuitable:
    counts = {pods.name: pods.replicas for pods in assignment.pod_sets if pods.delayed}
    wanted = [pods._replace(replicas=counts[pods.name]) for pods in shape if pods.name in counts]
    if isinstance(demands := placer.demands(assignment, wanted), Unsuitable):
        return demands
    if isinstance(found := placer.place(demands, NOW), Demand):
        return found.why_not(NOW)
    if unplaced := [name for name, count in counts.items() if count and name not in found]:
        return Unsuitable(f"has no flavor with a Topology for pod set {unplaced[0]}")
    return assignment.placed(found)


def replace_nodes(placer: Placer, assignment: Assignment, failed: Collection[str]) -> Assignment | NoPlace | Unsuitable:
    """Its other pods stay. Nodes that have been deleted count as failed too."""
    old = {each.pods.name: each for each in assignment.placements if each.names_nodes and each.nodes}
    shape = [each.pods._replace(replicas=sum(pods for _, pods in each.nodes)) for each in old.values()]
    if isinstance(singles := placer.singles(assignment, shape), Unsuitable):
        return singles
    if len(singles) < len(old):
        return Unsuitable("has a flavor whose Topology is gone")
    kept: dict[str, Counter[Domain]] = {}
    for demand in singles:
        leaves, nodes = demand.flavor.tree.leaves, old[demand.pods.name].nodes
        sound = {host: pods for host, pods in nodes if host not in failed and placer.capacity.nodes.info(host)}
        if unknown := sorted(sound.keys() - leaves.keys()):  # Nobody can tell what is near those.
            return Unsuitable(f"has pods on {unknown[0]}, which is no longer a node of flavor {demand.flavor.name}")
        kept[demand.pods.name] = Counter({leaves[host]: pods for host, pods in sound.items()})
    with placer.capacity.trial() as trial:
        trial.hold([Placement(_SLOT, (), (), nodes=tuple((host, _ALL_SLOTS) for host in failed))], NOW)
        for group in in_groups(singles):
            if isinstance(found := _replace_in(group, old, kept, trial), NoPlace):
                return found
            assignment = assignment.placed(found)
    return assignment


def _replace_in(
    group: Demand, old: dict[str, Placement], kept: dict[str, Counter[Domain]], trial: Trial
) -> dict[str, Placement] | NoPlace:
    survivor = next((node for member in group.members for node in kept[member.pods.name]), None)
    if survivor is None:
        placements = group.place(NOW)
        trial.hold(placements.values(), NOW)
        return placements or group.why_not(NOW)
    placements = {}
    for member in group.members:
        name, nodes = member.pods.name, kept[member.pods.name].copy()
        if not (missing := member.pods.replicas - nodes.total()):
            continue
        last = member.flavor.tree.leaves.get(old[name].nodes[-1][0])
        padded = nodes + Counter({last: member.padding} if last and last in nodes else {})
        if isinstance(added := _mend(member, padded, survivor.above(group.required_depth), trial), NoPlace):
            return added
        nodes.update(added[:missing])
        placements[name] = member.placement({node.path: pods for node, pods in nodes.items()})
    return placements


def _mend(demand: Demand, nodes: Counter[Domain], within: Domain, trial: Trial) -> list[Domain] | NoPlace:
    """A node for each new pod: first those that complete the broken slices, from the narrowest, then whole slices."""
    layers, added = demand.kind.slices, list[Domain]()
    for layer in reversed(range(-1, len(layers))):
        inner = demand._replace(kind=demand.kind._replace(slices=layers[layer + 1 :]))
        so_far = [*nodes.elements(), *added]
        if layer < 0:
            gaps = {within: demand.padded - len(so_far)}
        else:
            depth, size = layers[layer]
            gaps = {domain: -pods % size for domain, pods in Counter(node.above(depth) for node in so_far).items()}
        for domain, count in gaps.items():
            if isinstance(found := _take(inner, count, domain, trial), NoPlace):
                return found
            added += found
    return added


def _take(demand: Demand, count: int, within: Domain, trial: Trial) -> list[Domain] | NoPlace:
    if count <= 0:
        return []
    demand = demand._replace(pods=demand.pods._replace(replicas=count))
    if not (portions := Chooser(demand.rooms(NOW), None, demand.request).choose(count, within)):
        return demand.why_not(NOW, within)
    trial.hold([demand.placement({node.path: pods for node, pods, _ in portions})], NOW)
    return [node for node, pods, _ in portions for _ in range(pods)]
