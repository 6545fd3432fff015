"""A pod set's size before and after a resize, and the numbers that follow from it."""

from collections.abc import Iterable
from fractions import Fraction
from typing import NamedTuple

from kuota.api.errors import InvalidError
from kuota.api.resizing import containers_of, main_index, pod_gpus, requests_of
from kuota.api.workload import PodSet


class Size(NamedTuple):
    """A pod set's count, and the requests of its main container."""

    replicas: int
    requests: dict[str, Fraction]
    gpus: int  # in each pod

    @classmethod
    def of(cls, pods: PodSet) -> "Size":
        template = pods.unpack()
        return cls(pods.count, requests_of(containers_of(template)[main_index(template)]), pod_gpus(template))


class Resize(NamedTuple):
    """What happens to one pod set."""

    name: str
    before: Size
    after: Size

    def ratio(self, resource: str) -> Fraction:
        before = self.before.requests.get(resource)
        return self.after.requests.get(resource, Fraction(0)) / before if before else Fraction(1)


def processes_after(field: str, processes: int, resizes: Iterable[Resize]) -> int:
    """The new value of a field that sets the processes in each pod, for all these pod sets at once.

    One process for each GPU follows the GPUs, and one for a whole pod stays. Raises InvalidError
    if the GPUs change under any other number, since kuota cannot know how those processes share them.
    """
    with_gpus = [resize for resize in resizes if resize.before.gpus]
    if all(resize.after.gpus == resize.before.gpus for resize in with_gpus):
        return processes
    before, after = {resize.before.gpus for resize in with_gpus}, {resize.after.gpus for resize in with_gpus}
    if before == {processes} and len(after) == 1:
        return after.pop() or processes
    if processes == 1:
        return 1
    if before == {processes}:
        raise InvalidError(f"{field} is one number for all pods, so their GPUs must change alike")
    raise InvalidError(f"{field} is neither 1 nor the GPUs in each pod, so those cannot change")
