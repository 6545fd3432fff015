"""What the scheduler is told about nodes, and where on them it puts pods."""

from collections.abc import Mapping
from functools import lru_cache
from sys import intern
from typing import NamedTuple

from kuota.api import quantity
from kuota.api.nodes import READY, Node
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

    @classmethod
    def of(cls, node: Node) -> "NodeInfo":
        """Like nodes share their strings and amounts."""
        return cls(
            intern(node.metadata.name),
            {intern(key): intern(value) for key, value in node.metadata.labels.items()},
            _in_units(tuple(node.status.allocatable.items())),
            node.spec.taints,
            READY in node.status.conditions and not node.spec.unschedulable,
        )

    @property
    def hostname(self) -> str:
        """What placements call it."""
        return self.labels.get(HOSTNAME, self.name)


@lru_cache(maxsize=256)
def _in_units(allocatable: tuple[tuple[str, str | int | float], ...]) -> dict[str, int]:
    return {name: quantity.units(name, amount) for name, amount in allocatable}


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
