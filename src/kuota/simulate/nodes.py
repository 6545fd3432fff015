"""How a simulation uses its nodes."""

from collections import Counter
from collections.abc import Iterator

from kuota.scheduling.model.run_times import gpus_of_pod
from kuota.scheduling.model.workloads import Assignment
from kuota.scheduling.view import DomainUsage, SchedulerView
from kuota.simulate.setups import Setup


class NodeUse:
    """Follows each start and stop, since the scheduler's own count of stranded GPUs takes a pass over all nodes."""

    def __init__(self, view: SchedulerView) -> None:
        self.gpus = {  # by hostname, of the schedulable nodes of flavors that have a Topology
            node.path[-1]: gpus_of_pod(node.allocatable.items())
            for flavor in view.placed_flavors
            for node in _nodes_in(view.topology(flavor))
            if node.schedulable
        }
        self.stranded = 0
        self.stranded_hours = 0.0
        self._used = Counter[str]()
        self._since = 0.0

    def charge(self, assignment: Assignment, sign: int, now: float) -> None:
        self.stranded_hours += self.stranded * (now - self._since) / 3600
        self._since = now
        for placement in assignment.placements:
            each = gpus_of_pod(placement.pods.footprint)
            for hostname, pods in placement.nodes:
                self.stranded -= self._stranded_on(hostname)
                self._used[hostname] += sign * pods * each
                self.stranded += self._stranded_on(hostname)

    def _stranded_on(self, hostname: str) -> int:
        return self.gpus[hostname] - self._used[hostname] if self._used[hostname] else 0


def node_notes(setup: Setup, view: SchedulerView) -> Iterator[str]:
    if setup.nodes and not view.placed_flavors:
        yield "no flavor has a topologyName, so the Nodes play no part."
    for flavor in view.placed_flavors:
        nodes = list(_nodes_in(view.topology(flavor)))
        if not nodes:
            yield f"flavor {flavor} has no Node with its nodeLabels and a label for each level of its Topology."
        elif out := sum(not node.schedulable for node in nodes):
            yield f"flavor {flavor} does without {out:,} of its {len(nodes):,} Nodes, as cordoned or not Ready."


def _nodes_in(domain: DomainUsage | None) -> Iterator[DomainUsage]:
    if domain and domain.nodes and not domain.children:
        yield domain
    for child in domain.children if domain else ():
        yield from _nodes_in(child)
