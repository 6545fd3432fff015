"""Preferred node affinity."""

import pytest

from tests.builders import template
from tests.scheduling.placement.racks import Racks, node, pods

GATE = {"TASRespectNodeAffinityPreferred": True}
NODES = {"n0": (2, {}), "n1": (3, {"disk": "ssd"}), "n2": (4, {"zone": "a"}), "n3": (2, {"disk": "ssd", "zone": "a"})}


def cluster(gates):
    world = Racks([], featureGates=gates)
    world.add(*(node(f"b0-r0-{name}", gpus, labels=labels) for name, (gpus, labels) in NODES.items()))
    return world


def preferring(gpus, **weights):
    pod = template(gpus=gpus)
    terms = [
        {"weight": weight, "preference": {"matchExpressions": [{"key": key, "operator": "Exists"}]}}
        for key, weight in weights.items()
    ]
    pod["spec"]["affinity"] = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": terms}}
    return pod


@pytest.mark.parametrize(
    ("gates", "pod", "chosen"),
    [
        ({}, preferring(2, disk=1, zone=9), "n0"),
        (GATE, preferring(2, disk=1, zone=9), "n3"),
        (GATE, preferring(3, disk=1, zone=9), "n2"),
        (GATE, preferring(3, disk=9, zone=1), "n1"),
        (GATE, preferring(3, absent=9, zone=1), "n2"),
        (GATE, preferring(4, disk=9), "n2"),
    ],
    ids=["off by default", "both", "the heavier", "the heavier again", "the only one that can be met", "no room there"],
)
def test_a_pod_gets_the_heaviest_preferences_that_there_is_room_for(gates, pod, chosen):
    world = cluster(gates)
    world.submit("job", "main", pod=pod)
    assert world.hosts("job") == {f"b0-r0-{chosen}": 1}


def test_a_preference_gives_way_to_another_pod_set():
    world = cluster(GATE)
    world.submit("probe", "main", pod=preferring(3, zone=1))
    ((wishful,),) = world.infos["probe"].shapes.listed
    world.end("probe")
    assert world.run("job", wishful, pods(1, 4, name="large")) == {"b0-r0-n1": 1}
