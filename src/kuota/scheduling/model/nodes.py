"""What the scheduler is told about nodes, and where on them it puts pods."""

from collections.abc import Mapping
from typing import NamedTuple

from kuota.api.selectors import Taint
from kuota.api.topology import HOSTNAME
from kuota.scheduling.model.shapes import PodSetRequest

Path = tuple[str, ...]  # a domain's label values, from the widest level down


class NodeInfo(NamedTuple):
    name: str
    labels: Mapping[str, str]
    allocatable: Mapping[str, int]  # in quota's units, with `pods`
    taints: tuple[Taint, ...] = ()
    schedulable: bool = True  # Ready, and not cordoned

    @property
    def hostname(self) -> str:
        """What placements call it."""
        return self.labels.get(HOSTNAME, self.name)


class OtherPods(NamedTuple):
    """What the pods on a node request in all, of those that no held placement covers."""

    staying: Mapping[str, int] = {}
    leaving: Mapping[str, int] = {}  # their room is not given out, but nobody is evicted because of them


class Placement(NamedTuple):
    """Where the pods of one pod set go. `levels` and `domains` are what its topologyAssignment records."""

    pods: PodSetRequest
    levels: tuple[str, ...]  # the hostname alone if that is the Topology's lowest level, and otherwise all of them
    domains: tuple[tuple[Path, int], ...]  # how many pods go to each, in the order of their ranks
    # Where `levels` end above the hostname, kube-scheduler picks the nodes. These are its choices so far.
    bound: tuple[tuple[str, int], ...] = ()
    nodes: tuple[tuple[str, int], ...] = ()  # the pods charged to each hostname, which the scheduler works out

    @property
    def names_nodes(self) -> bool:
        return self.levels[-1:] == (HOSTNAME,)
