"""Which gated pod takes which place. No I/O."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from kuota.api.topology_assignment import Domain
from kuota.api.topology_request import JOB_RANKS, KUBEFLOW_RANKS, PodSetTopologyRequest
from kuota.controller.pods.queued_pod import PodNumbers
from kuota.scheduling.model.nodes import Path

_FROM_ZERO_IN_EACH_POD_SET = (JOB_RANKS.pod, KUBEFLOW_RANKS.pod)


def rank_of(numbers: PodNumbers | None, request: PodSetTopologyRequest | None, count: int) -> int | None:
    """`count` is the size of the pod set. None is for a pod whose labels give it no place among those."""
    if numbers is None or request is None or (index := numbers.labels.get(request.pod_index_label or "")) is None:
        return None
    if request.sub_group_index_label:
        job, pods_per_job = numbers.labels.get(request.sub_group_index_label), count // (request.sub_group_count or 1)
        if job is None or index >= pods_per_job:
            return None
        index += job * pods_per_job
    # Where a group is numbered as one, its leader is number 0.
    after_leader = (
        request.pod_set_group_name and count > 1 and request.pod_index_label not in _FROM_ZERO_IN_EACH_POD_SET
    )
    rank = index - (numbers.offset or int(bool(after_leader)))
    return rank if 0 <= rank < count else None


def choose_places(
    ranks: Sequence[int | None], domains: Sequence[Domain], free: Counter[Path], awaited: Collection[Path]
) -> Iterator[tuple[int, Path]]:
    """Pairs of an index into `ranks` and a domain, which are taken from `free`.

    Rank r takes the r-th place. It waits for that if its domain is `awaited`, so that it cannot take another's.
    A pod with no place of its own takes the first that is left.
    """
    by_rank = [path for path, count in domains for _ in range(count)]
    others = []
    for index, rank in sorted(enumerate(ranks), key=lambda pair: (pair[1] is None, pair[1])):
        own = by_rank[rank] if rank is not None and rank < len(by_rank) else None
        if own and free[own] > 0:
            free[own] -= 1
            yield index, own
        elif own not in awaited:
            others.append(index)
    yield from zip(others, free.elements(), strict=False)
