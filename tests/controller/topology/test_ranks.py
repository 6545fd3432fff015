from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kuota.api import names
from kuota.api.topology_request import KUBEFLOW_RANKS, PodSetTopologyRequest
from kuota.controller.pods.queued_pod import PodNumbers
from kuota.controller.topology.ranks import choose_places, rank_of

JOBS = PodSetTopologyRequest(pod_index_label="pod", sub_group_index_label="job", sub_group_count=2)
REPLICA = KUBEFLOW_RANKS.pod


@pytest.mark.parametrize(
    ("labels", "offset", "request_", "rank"),
    [
        ({"pod": 1, "job": 1}, 0, JOBS, 3),
        ({"pod": 2, "job": 0}, 0, JOBS, None),
        ({"pod": 1}, 0, JOBS, None),
        ({REPLICA: 4}, 1, PodSetTopologyRequest(pod_index_label=REPLICA), 3),
        ({REPLICA: 4}, 0, PodSetTopologyRequest(pod_index_label=REPLICA), None),
        ({REPLICA: 0}, 0, PodSetTopologyRequest(pod_index_label=REPLICA, pod_set_group_name="g"), 0),
        ({names.POD_INDEX: 1}, 0, PodSetTopologyRequest(pod_index_label=names.POD_INDEX, pod_set_group_name="g"), 0),
        ({"pod": 1}, 0, None, None),
    ],
)
def test_the_rank_of_one_of_four_pods(labels, offset, request_, rank):
    assert rank_of(PodNumbers(labels, offset), request_, 4) == rank


domains = st.lists(st.integers(1, 3), min_size=1, max_size=5).map(lambda ns: [((str(i),), n) for i, n in enumerate(ns)])


@given(domains, st.randoms())
def test_each_rank_gets_its_own_place_in_whatever_order_and_batches_the_pods_come(domains, rng):
    by_rank = [path for path, count in domains for _ in range(count)]
    ranks, free, given_out = rng.sample(range(len(by_rank)), len(by_rank)), Counter(dict(domains)), {}
    while ranks:
        size = rng.randint(1, len(ranks))
        batch, ranks = ranks[:size], ranks[size:]
        given_out |= {batch[index]: path for index, path in choose_places(batch, domains, free, ())}
    assert given_out == dict(enumerate(by_rank))


@given(domains, st.lists(st.none() | st.integers(0, 20), max_size=20))
def test_no_place_is_given_twice_and_none_is_left_while_a_pod_waits(domains, ranks):
    places = Counter(dict(domains))
    chosen = list(choose_places(ranks, domains, places.copy(), ()))
    assert Counter(path for _, path in chosen) <= places
    assert len(dict(chosen)) == len(chosen) == min(len(ranks), places.total())


def test_a_replacement_waits_for_its_own_place():
    two = [(("a",), 1), (("b",), 1)]
    assert not list(choose_places([0], two, Counter({("b",): 1}), awaited={("a",)}))
