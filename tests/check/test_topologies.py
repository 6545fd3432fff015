"""`kuota check` on Topologies and nodes."""

import shutil
from pathlib import Path

import pytest
import yaml

from tests.builders import KUEUE, job, kueue
from tests.check.test_check import run, said
from tests.insight.test_nodes import RACK, node, racked

TOPOLOGY, FLAVOR, QUEUE = racked(quota=32)
QUEUES = [FLAVOR, QUEUE, kueue("LocalQueue", "main", spec={"clusterQueue": "a"})]
NODES = [node(name, ready=name != "r1-n1") for name in ("r1-n1", "r1-n2", "r2-n1", "r2-n2")]


def in_one(level, pods):
    made = job("train", pods=pods, gpus=8)
    made["spec"]["template"]["metadata"]["annotations"][f"{KUEUE}podset-required-topology"] = level
    return made


def test_a_job_that_no_rack_could_hold():
    assert said(TOPOLOGY, *QUEUES, *NODES[:2], in_one(RACK, 2), flags=["--complete"]).count("error") == 0
    told = said(TOPOLOGY, *QUEUES, *NODES, in_one(RACK, 3), flags=["--complete"])
    assert (
        told.startswith("error: can never start") and "no rack has room for its 3 pods (the best, r1, holds 2)" in told
    )
    assert said(TOPOLOGY, *QUEUES, *NODES, in_one(RACK, 3)).startswith("warning: cannot start on the nodes that were")


def test_without_nodes_only_levels_and_quota_are_checked():
    assert said(TOPOLOGY, *QUEUES, in_one(RACK, 3)) == ""
    assert "error: can never start" in said(TOPOLOGY, *QUEUES, in_one("example.com/row", 1))
    assert "error: can never start" in said(TOPOLOGY, *QUEUES, in_one(RACK, 5))


def test_a_missing_topology_is_the_only_finding():
    told = said(*QUEUES, in_one(RACK, 3))
    assert told.startswith("warning: spec.topologyName: Topology racks is not among") and "\n" not in told
    assert (
        said(*QUEUES, in_one(RACK, 3), flags=["--complete"]) == "error: spec.topologyName: there is no Topology racks"
    )


def test_nodes_that_lack_a_level():
    stray = node("r3-n1")
    del stray["metadata"]["labels"][RACK]
    told = said(TOPOLOGY, *QUEUES, *NODES, stray)
    assert told == f"warning: nothing is placed on 1 of its 5 nodes, such as r3-n1, for lack of the label {RACK}"


@pytest.mark.skipif(not shutil.which("kubectl"), reason="needs kubectl")
def test_the_starter_queues_place_jobs_with_and_without_gpus():
    machine = node("r1-n1")
    machine["metadata"]["labels"] |= {"kubernetes.io/os": "linux", "nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"}
    machine["status"]["allocatable"] |= {"cpu": 32, "memory": "1Ti"}
    jobs = [job("cpu", cpu=8), job("gpu", gpus=4, cpu=8), job("too-wide", gpus=1, cpu=40)]
    queues = Path(__file__).parents[2] / "deploy/queues-by-gpu"
    found = run(queues, "-", "--complete", stdin=yaml.safe_dump_all([machine, *jobs]))
    assert [each["object"] for each in found if each["severity"] == "error"] == ["Job too-wide"]
