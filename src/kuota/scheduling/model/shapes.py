"""The sizes at which a Workload can run."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kuota.api.pods import NodeTerm
from kuota.api.selectors import Toleration


class NodeRules(NamedTuple):
    """What a pod demands of its node."""

    selector: tuple[tuple[str, str], ...] = ()
    terms: tuple[NodeTerm, ...] = ()
    tolerations: tuple[Toleration, ...] = ()


class PodSetRequest(NamedTuple):
    """One pod set at one size."""

    name: str
    replicas: int
    requests: tuple[tuple[str, int], ...]  # of each pod, in quota's units
    rules: NodeRules = NodeRules()
    flavors: frozenset[str] | None = None  # narrows the choice in each resource group that has one of them


WorkloadShape = tuple[PodSetRequest, ...]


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
