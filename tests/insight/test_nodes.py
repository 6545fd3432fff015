"""What explain, its advice and `status --nodes` say of racks and nodes."""

import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kuota.api.errors import InvalidError
from kuota.api.times import parse_time
from kuota.api.topology import HOSTNAME
from kuota.cli.output.answers import node_lines
from tests.builders import GPU, PREEMPTING, cluster_queue, kueue, template
from tests.insight.world import World

RACK = "example.com/topology-rack"


def node(name, ready=True):
    labels = {"pool": "gpu", RACK: name.partition("-")[0], HOSTNAME: name}
    status = {"allocatable": {GPU: 8, "pods": 110}, "conditions": [{"type": "Ready", "status": str(ready)}]}
    return {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}, "status": status}


def racked(quota=1000, **spec):
    return [
        kueue("Topology", "racks", spec={"levels": [{"nodeLabel": RACK}, {"nodeLabel": HOSTNAME}]}),
        kueue("ResourceFlavor", "gpu", spec={"nodeLabels": {"pool": "gpu"}, "topologyName": "racks"}),
        cluster_queue("a", quota, "gpu", **spec),
    ]


def racks(*used, **spec):
    """From the GPUs that are in use on each node of each rack, by a job that ends in an hour."""
    world = World(*racked(**spec))
    for r, rack in enumerate(used, 1):
        for n, gpus in enumerate(rack, 1):
            world.apply(node(name := f"r{r}-n{n}"))
            if gpus:
                pinned = template(gpus=gpus)
                pinned["spec"]["nodeSelector"] = {HOSTNAME: name}
                spec = {"podSets": [{"name": "main", "count": 1, "template": pinned}]}
                world.submit("a", name, annotations={"kuota.dev/expected-runtime": "1h"}, spec=spec)
    return world


def submit(world, name, count, gpus, **request):
    pods = {"name": "main", "count": count, "template": template(gpus=gpus), "topologyRequest": request or None}
    world.submit("a", name, spec={"podSets": [pods]})


def test_fragmented_nodes():
    world = racks([4, 4], [4, 4])
    submit(world, "big", 2, 8)
    answer = world.explain("a", "big")
    assert answer.details == [
        "16 GPUs are free in flavor gpu, but no node has 8.",
        "It cannot preempt, because the queue's preemption.withinClusterQueue is Never.",
        "In its way: workload/r2-n1 and workload/r2-n2."
        " Moving them would not help, since no other place was found for them.",
    ]
    assert [advice.text for advice in answer.advice] == ["It would start now with 8 GPUs (4 GPUs in each pod)."]
    assert parse_time(answer.start.time) == pytest.approx(time.time() + 3600, abs=120)
    assert world.overview().waiting[0].message == "16 GPUs are free in flavor gpu, but no node has 8"
    assert "It is placed on node r1-n2." in world.explain("a", "r1-n2").details


def test_the_best_rack_is_named_with_the_numbers_of_now():
    world = racks([0, 8, 8, 8], [0, 0, 0, 8], [0, 8, 8, 8], preemption=PREEMPTING)
    submit(world, "big", 4, 8, required=RACK)
    assert world.text("a", "big").endswith(
        "40 GPUs are free in flavor gpu, but no rack has room for its 4 pods (the best, r2, holds 3)."
        " The jobs that it may preempt would not clear enough room on the nodes."
        " In its way: workload/r2-n4. Moving it would not help, since no other place was found for it."
        " It would start now if it preferred one rack instead of requiring it."
        " It would start now with 24 GPUs (3 pods instead of 4)."
        " It would start now with priority class low, by preempting 1 job."
    )
    submit(world, "small", 1, 2)
    assert "38 GPUs are free" in world.text("a", "big")


def test_a_job_that_no_rack_could_hold_gets_no_estimate():
    world = racks([1, 0], [0, 0])
    submit(world, "big", 3, 8, required=RACK)
    answer = world.explain("a", "big")
    assert answer.details[0].startswith("Even with no Workload running") and len(answer.details) == 1
    assert answer.start is None


def test_advice_to_shrink_allows_for_both_quota_and_nodes():
    world = racks([0, 4], [4, 4], quota=12 + 16)
    submit(world, "big", 3, 8)
    assert [advice.pods for advice in world.explain("a", "big").advice] == [1]


@settings(max_examples=40)
@given(
    st.lists(st.lists(st.integers(0, 8), min_size=1, max_size=3), min_size=1, max_size=3),
    st.integers(1, 4),
    st.integers(1, 8),
    st.sampled_from([{}, {"required": RACK}, {"preferred": RACK}]),
)
def test_following_advice_starts_the_job(used, count, gpus, request):
    submit(world := racks(*used), "job", count, gpus, **request)
    for advice in world.explain("a", "job").advice:
        asks = {"preferred": advice.preferred_topology} if advice.preferred_topology else request
        submit(again := racks(*used), "job", advice.pods or count, int(advice.requests.get(GPU, gpus)), **asks)
        assert again.runs("a", "job"), advice.text


def test_the_overview_of_nodes():
    world = racks([3, 0], [8, 0])
    world.apply(node("r2-n2", ready=False))
    assert [line.plain for line in node_lines(world.insight.nodes("", 100), fancy=False)] == [
        "NAME         LEVEL   NODES  RESOURCE                              USED   FREE  STRANDED",
        "gpu          flavor  4      nvidia.com/gpu  #######+++~~~~~.....  11/32  13    5         1 node not ready or cordoned",  # noqa: E501
        "|- r1        rack    2                      ####++++++..........  3/16   13    5",
        "|  |- r1-n1  node    1                      ########++++++++++++  3/8    5     5",
        "|  `- r1-n2  node    1                      ....................  0/8    8     0",
        "`- r2        rack    2                      ##########~~~~~~~~~~  8/16   0     0         1 node not ready or cordoned",  # noqa: E501
        "   |- r2-n1  node    1                      ####################  8/8    0     0",
        "   `- r2-n2  node    1                      ~~~~~~~~~~~~~~~~~~~~  0/8    0     0         1 node not ready or cordoned",  # noqa: E501
        "# used  + stranded  ~ unavailable  . free on idle nodes",
    ]


def test_a_large_overview_is_cut_by_levels_and_keeps_what_is_stranded():
    world = racks(*[[0, 0]] * 9, [1, 0], [0, 0])
    listed = lambda domain: ([child.name for child in domain.children], domain.unlisted)
    (whole,) = world.insight.nodes("", 20).domains
    assert listed(whole) == ([f"r{n}" for n in range(1, 12)], 0) and listed(whole.children[0]) == ([], 2)
    assert listed(world.insight.nodes("", 1).domains[0]) == (["r10"], 10)
    assert listed(world.insight.nodes("gpu/r10", 20).domains[0]) == (["r10-n1", "r10-n2"], 0)
    for path, problem in (("plain", "no flavor plain with a Topology"), ("gpu/r10/x", "gpu/r10 has no x in it")):
        with pytest.raises(InvalidError, match=problem):
            world.insight.nodes(path, 20)
    assert "No flavor has a Topology" in World().insight.nodes("", 20).note
