"""What pods take of each node beyond the placements that the scheduler charges already. No I/O."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple

from kuota.controller.pods.queued_pod import QueuedPod
from kuota.controller.topology.node_caches import NodeCaches
from kuota.scheduling.model.nodes import Placement
from kuota.scheduling.model.shapes import Footprint


class Charge(NamedTuple):
    staying: Footprint = ()
    leaving: Footprint = ()


class NodeAccount:
    def __init__(self) -> None:
        self._charges: dict[str, dict[Hashable, Charge]] = {}  # by node, and by whose they are

    def set(self, node: str, owner: Hashable, charge: Charge | None) -> bool:
        """Returns whether anything has changed."""
        if self._charges.get(node, {}).get(owner) == charge:
            return False
        if charge:
            self._charges.setdefault(node, {})[owner] = charge
        else:
            del self._charges[node][owner]
            if not self._charges[node]:
                del self._charges[node]
        return True

    def totals(self, node: str) -> tuple[Counter[str], Counter[str]]:
        """Of the pods that stay, and of those that are leaving."""
        charges = self._charges.get(node, {}).values()
        return _total(charge.staying for charge in charges), _total(charge.leaving for charge in charges)


def beyond_placements(
    pods: Iterable[QueuedPod], placements: Iterable[Placement], evicted: bool, caches: NodeCaches
) -> Mapping[str, Charge]:
    """By node, for the bound pods of one Workload. It covers pods that are misplaced, enlarged or left over."""
    by_node = defaultdict[str, list[QueuedPod]](list)
    for pod in pods:
        by_node[pod.node].append(pod)
    held = defaultdict[str, list[Footprint]](list)
    for placement in placements:
        footprint = placement.pods.footprint
        on_nodes = [(path[-1], n) for path, n in placement.domains] if placement.names_nodes else placement.bound
        for hostname, count in on_nodes:
            held[hostname] += [footprint] * count
    charges = {}
    for name, here in by_node.items():
        places = held.get(node.hostname, []) if (node := caches.node(name)) else []
        if [pod.demand.footprint for pod in here] == places[: len(here)]:
            continue  # the usual case, without the sums
        covered = _total(places)
        staying = _total(pod.demand.footprint for pod in here if not (pod.stopping or evicted)) - covered
        leaving = _total(pod.demand.footprint for pod in here) - covered - staying
        if staying or leaving:
            charges[name] = Charge(tuple(staying.items()), tuple(leaving.items()))
    return charges


def _total(footprints: Iterable[Footprint]) -> Counter[str]:
    total = Counter[str]()
    for footprint in footprints:
        for name, amount in footprint:
            total[name] += amount
    return total
