"""The sizes at which a Workload can run."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

from kuota.api.pods import NodeTerm
from kuota.api.selectors import Toleration

Footprint = tuple[tuple[str, int], ...]  # what one pod takes of its node


class NodeRules(NamedTuple):
    """What a pod demands of its node."""

    selector: tuple[tuple[str, str], ...] = ()
    terms: tuple[NodeTerm, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    volumes: tuple[tuple[NodeTerm, ...], ...] = ()  # the node affinity of each bound volume
    granted: tuple[NodeTerm, ...] = ()  # preferences that there is room for, which must all match


class Slice(NamedTuple):
    """Each run of this many ranks shares a domain."""

    level: str
    size: int


class TopologyRequest(NamedTuple):
    """How close together pods must be. Levels are node labels. With no level at all, it is unconstrained."""

    required: str | None = None
    preferred: str | None = None
    slices: tuple[Slice, ...] = ()  # from the widest to the narrowest
    group: str | None = None  # a leader and its workers have the same one, and are placed as one

    @property
    def level(self) -> str | None:
        return self.required or self.preferred


class PodSetRequest(NamedTuple):
    """One pod set at one size."""

    name: str
    replicas: int
    requests: tuple[tuple[str, int], ...]  # of each pod, in quota's units
    rules: NodeRules = NodeRules()
    flavors: frozenset[str] | None = None  # narrows the choice in each resource group that has one of them
    topology: TopologyRequest | None = None
    node_requests: tuple[tuple[str, int], ...] | None = None  # where exclusions or transformations make them differ
    preferences: tuple[NodeTerm, ...] = ()  # its preferred node affinity, the heaviest first

    @property
    def footprint(self) -> Footprint:
        return _footprint(self.requests if self.node_requests is None else self.node_requests)


@lru_cache(maxsize=4096)
def _footprint(requests: tuple[tuple[str, int], ...]) -> Footprint:
    """The last is always the pod's own slot."""
    return (*(request for request in requests if request[1] and request[0] != "pods"), ("pods", 1))


WorkloadShape = tuple[PodSetRequest, ...]
_TOPOLOGY = attrgetter("topology")


def mates_in(shape: Sequence[PodSetRequest]) -> dict[str, PodSetRequest]:
    """For each pod set of a group, by its name, the other one."""
    grouped = [(pods.topology.group, pods) for pods in shape if pods.topology and pods.topology.group]
    return {one.name: other for ours, one in grouped for theirs, other in grouped if ours == theirs and one != other}


def common_least(demands: Iterable[dict[str, int]]) -> dict[str, int]:
    first, *others = demands
    return {name: min([amount, *(other.get(name, 0) for other in others)]) for name, amount in first.items()}


@dataclass(frozen=True, slots=True)
class Shapes:
    """The shapes that a Workload accepts, best first."""

    listed: tuple[WorkloadShape, ...]
    # Partial admission: after those, the last shape with ever fewer pods in one pod set.
    # It is (index of the pod set, fewest pods), since spelling out 10,000 shapes would be wasteful.
    tail: tuple[int, int] | None = None

    @property
    def asks_for_topology(self) -> bool:
        return any(map(_TOPOLOGY, self.listed[0]))

    def least(self) -> dict[str, int]:
        """What some pod set needs at the least, whichever shape is taken."""
        shapes = (*self.listed, *([self.tail_shape(self.tail[1])] if self.tail else ()))
        largest = (max(shape, key=lambda pods: pods.replicas, default=PodSetRequest("", 0, ())) for shape in shapes)
        return common_least({name: each * pods.replicas for name, each in pods.requests} for pods in largest)

    def tail_counts(self) -> Sequence[int]:
        if self.tail is None:
            return ()
        index, fewest = self.tail
        return range(self.listed[-1][index].replicas - 1, fewest - 1, -1)

    def tail_shape(self, replicas: int) -> WorkloadShape:
        assert self.tail
        return tuple(
            pods._replace(replicas=replicas) if index == self.tail[0] else pods
            for index, pods in enumerate(self.listed[-1])
        )
