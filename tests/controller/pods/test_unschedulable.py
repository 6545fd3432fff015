"""Jobs that quota admits, and for which the real kube-scheduler finds no node."""

import json
import shlex

import pytest

from kuota.sandbox.nodes import FAIL, add_node
from tests.builders import GPU, group, job, kueue
from tests.harness import condition, eventually, message, stays
from tests.kinds import pytorchjob

IMPATIENT = {"waitForPodsReady": {"timeout": "6s", "requeuingStrategy": {"backoffBaseSeconds": 3}}}


@pytest.fixture
def node(space):
    """A queue of 32 GPUs, on a flavor whose one node has 8."""
    cluster, name = space.cluster, space.own("node")
    cluster.wait(add_node(cluster.box.client, name, {"pool": space.name}, {GPU: "8"}))
    space.create(kueue("ResourceFlavor", space.name, spec={"nodeLabels": {"pool": space.name}}))
    space.queue([group({space.name: {GPU: 32}})])
    yield name
    space.delete("Node", name)


def test_the_owner_is_told_why_and_what_would_help_until_the_pods_find_nodes(space, node):
    space.create(job("small", gpus=1))
    eventually(lambda: space.pods("small", "Running"))
    space.create(job("big", gpus=8))
    eventually(lambda: space.state("big", "Unschedulable"), ("True", "Unschedulable"))
    told = message(space.workload("big"), "PodsReady")
    assert "No node takes 1 of its pods" in told and f"1 Insufficient {GPU}" in told
    assert eventually(lambda: space.events("big")["Unschedulable"]) == told

    explained = space.cluster.kuota("explain", "job/big", "-n", space.name)
    patch = f"""kubectl patch resourceflavor {space.name} --type merge -p '{{"spec":{{"topologyName":"nodes"}}}}'"""
    assert "has run" not in explained and "pods without a node" in explained and patch in explained.splitlines()
    status = json.loads(space.cluster.kuota("status", "-n", space.name, "-o", "json"))
    assert (status["trees"][0]["running"], status["trees"][0]["unschedulable"]) == (1, 1)
    assert [[row["job"] for row in status[kind]] for kind in ("running", "unschedulable")] == [
        ["job/small"],
        ["job/big"],
    ]
    assert "Insufficient" in space.cluster.kuota("status", "-n", space.name)
    assert condition(space.workload("small"), "Unschedulable") is None

    space.finish("small")
    eventually(lambda: space.state("big", "PodsReady"), ("True", "Started"))
    eventually(lambda: space.state("big", "Unschedulable"), None)


def test_the_remedy_works_as_it_is_printed(space, node):
    space.create(job("first", gpus=16))
    _, _, create, patch = eventually(lambda: message(space.workload("first"), "Unschedulable")).splitlines()
    _, topology, _, _, *apply = shlex.split(create)
    space.cluster.kubectl(*apply, stdin=topology)
    space.cluster.kubectl(*shlex.split(patch)[1:])
    eventually(lambda: space.name in space.cluster.kuota("status", "--nodes"))
    space.create(job("second", gpus=16), job("third", gpus=8))
    eventually(lambda: space.state("second"), ("False", "TopologyPlacementFailed"))
    eventually(lambda: space.pods("third", "Running"))
    space.cluster.kubectl("delete", "topology", "nodes", "--wait=false")


def test_a_failed_node_ends_its_pods_and_takes_none_until_it_is_back(space, node):
    space.create(job("train", gpus=8))
    eventually(lambda: space.pods("train", "Running"))
    space.patch("Node", node, {"metadata": {"annotations": {FAIL: "true"}}})
    eventually(lambda: condition(space.get("Node", node), "Ready")[0], "False")
    eventually(lambda: space.pods("train", "Failed"))
    eventually(lambda: "taint" in message(space.workload("train"), "Unschedulable"), seconds=40)

    space.patch("Node", node, {"metadata": {"annotations": {FAIL: None}}})
    eventually(lambda: space.pods("train", "Running"))
    assert condition(space.get("Node", node), "Ready")[0] == "True"


@pytest.mark.settings(**IMPATIENT)
def test_a_resizable_job_that_times_out_comes_back_smaller_across_a_restart(space, node):
    asks = {"kuota.dev/gpus": "16,8,4", "kuota.dev/resumable": "true", "kuota.dev/grow-after": "1s"}
    space.create(pytorchjob("train", workers=3, gpus=4, annotations=asks))
    eventually(lambda: space.evictions("train"), {"PodsReadyTimeout": 1}, seconds=30)
    assert "Insufficient" in message(space.workload("train"), "Evicted")
    space.cluster.restart()

    eventually(lambda: space.state("train", "PodsReady"), ("True", "Started"), seconds=40)
    stays(lambda: (space.usage(), space.evictions("train")), ({GPU: "8"}, {"PodsReadyTimeout": 1}), seconds=2)

    # The next time that it waits, for whatever reason, it asks for all again.
    space.edit_workload("train", {"spec": {"active": False}})
    eventually(space.usage, {})
    space.edit_workload("train", {"spec": {"active": True}})
    eventually(space.usage, {GPU: "16"})
