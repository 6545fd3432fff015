"""Finds nodes for a Workload that holds its quota already: after provisioning, or when some of its own have failed."""

from collections import Counter
from collections.abc import Collection

from kuota.scheduling.capacity.nodes import NOW
from kuota.scheduling.capacity.transaction import Trial
from kuota.scheduling.model.nodes import Path, Placement
from kuota.scheduling.model.shapes import PodSetRequest, WorkloadShape
from kuota.scheduling.model.workloads import Assignment
from kuota.scheduling.placement.choice import Chooser
from kuota.scheduling.placement.demand import Demand, in_groups
from kuota.scheduling.placement.domains import Domain
from kuota.scheduling.placement.placer import Placer
from kuota.scheduling.reasons import NoPlace, Unsuitable

_WHOLE_NODE = PodSetRequest("", 0, ())  # A pod that only takes a slot. Enough of them keep all others off a node.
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
    """Its other pods stay. A node that has left its flavor counts as failed, since nobody can tell what is near it."""
    old = {each.pods.name: each for each in assignment.placements if each.names_nodes}
    shape = [each.pods._replace(replicas=sum(pods for _, pods in each.nodes)) for each in old.values()]
    if isinstance(singles := placer.singles(assignment, shape), Unsuitable):
        return singles
    new: dict[str, Placement] = {}
    with placer.capacity.trial() as trial:
        trial.hold([Placement(_WHOLE_NODE, (), (), nodes=tuple((host, _ALL_SLOTS) for host in failed))], NOW)
        for group in in_groups(singles):
            members = [group._replace(leader=None), *([group.leader] if group.leader else [])]
            kept = [_survivors(member, old[member.pods.name], failed) for member in members]
            if not any(kept):
                if not (placements := group.place(NOW)):
                    return group.why_not(NOW)
                trial.hold(placements.values(), NOW)
                new |= placements
                continue
            within = next(node for nodes in kept for node in nodes).above(group.required_depth)
            for member, nodes in zip(members, kept, strict=True):
                if nodes.total() < member.pods.replicas:
                    if problem := _mend(member, old[member.pods.name], nodes, within, trial):
                        return problem
                    new[member.pods.name] = member.placement({node.path: pods for node, pods in nodes.items()})
    return assignment.placed(new)


def _survivors(demand: Demand, placement: Placement, failed: Collection[str]) -> Counter[Domain]:
    leaves = demand.flavor.tree.leaves
    return Counter({leaves[host]: pods for host, pods in placement.nodes if host in leaves and host not in failed})


def _mend(demand: Demand, old: Placement, nodes: Counter[Domain], within: Domain, trial: Trial) -> NoPlace | None:
    """Add to `nodes`: first what completes each broken slice, from the narrowest, and then whole slices."""
    layers, last = demand.kind.slices, demand.flavor.tree.leaves.get(old.nodes[-1][0])
    if last and last in nodes:
        nodes[last] += demand.padding
    for layer, (depth, size) in reversed(list(enumerate(layers))):
        held = Counter[Domain]()
        for node, pods in nodes.items():
            held[node.above(depth)] += pods
        inner = demand._replace(kind=demand.kind._replace(slices=layers[layer + 1 :]))
        for domain, pods in held.items():
            if problem := _add(inner, -pods % size, domain, nodes, trial):
                return problem
    return _add(demand, demand.padded - nodes.total(), within, nodes, trial)


def _add(demand: Demand, count: int, within: Domain, nodes: Counter[Domain], trial: Trial) -> NoPlace | None:
    if count <= 0:
        return None
    demand = demand._replace(pods=demand.pods._replace(replicas=count))
    if not (portions := Chooser(demand.rooms(NOW), None, demand.request).choose(count, within)):
        return demand.why_not(NOW, within)
    added: dict[Path, int] = {node.path: pods for node, pods, _ in portions}
    trial.hold([demand.placement(added)], NOW)
    nodes.update({node: pods for node, pods, _ in portions})
    return None
