"""A job keeps running on other nodes if it can, and is queued again if it cannot."""

import pytest

from tests.builders import job, kueue, pod
from tests.controller.topology.racks import Racks, in_one_rack
from tests.harness import condition, eventually, stays
from tests.kinds import pytorchjob

NOT_READY = {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}
TAINTED = {"spec": {"taints": [{"key": "example.com/broken", "effect": "NoSchedule"}]}}


def held_back(manifest):
    """Its pods never get as far as kube-scheduler."""
    manifest["spec"]["template"]["spec"]["schedulerName"] = "nobody"
    return manifest


def test_each_failed_node_is_replaced_within_the_rack(space):
    racks = Racks(space, "a0 a1 a2 a3 a4 b0")
    racks.run(in_one_rack("train", 3), "a0 a1 a2")
    (survivor,) = space.pods("train-1")
    racks.remove("a0")
    racks.edit("a2", NOT_READY, "status")
    eventually(lambda: racks.placement("train"), {"a1": 1, "a2": 1, "a3": 1})
    space.finish("train-2", fail=True)
    eventually(lambda: racks.placement("train"), {"a1": 1, "a3": 1, "a4": 1})
    assert not space.evictions("train") and space.pods("train-1")[0]["metadata"]["uid"] == survivor["metadata"]["uid"]


def test_a_pod_that_is_made_again_runs_on_the_new_node(space):
    racks = Racks(space, "a0 a1 a2")
    racks.run(pytorchjob("train", workers=2, master=False, gpus=8), "a0 a1")
    racks.edit("a0", {"spec": {"unschedulable": True}})
    stays(lambda: racks.placement("train"), {"a0": 1, "a1": 1})
    space.delete("Pod", "train-worker-0")
    eventually(lambda: racks.nodes_of("train"), ["a1", "a2"])
    assert not space.evictions("train")


def test_a_job_moves_to_another_rack_if_its_own_has_no_spare_node(space):
    racks = Racks(space)
    racks.run(in_one_rack("train", 2), "a0 a1")
    racks.remove("a1")
    eventually(lambda: space.workload("train")["status"]["unhealthyNodes"], [{"name": racks.hostname("a1")}])
    eventually(lambda: racks.nodes_of("train"), ["b0", "b1"])
    assert space.evictions("train") == {"NodeFailures": 1} and "unhealthyNodes" not in space.workload("train")["status"]


@pytest.mark.settings(integrations={"frameworks": ["batch/job"]})  # so kuota has no rights that are for queued Pods
def test_a_pod_that_is_pinned_to_a_tainted_node_is_failed_so_that_another_is_made(space):
    racks = Racks(space, "a0 a1")
    space.create(held_back(in_one_rack("train", 1)))
    eventually(lambda: space.pods("train") and not racks.gated("train"))
    racks.edit("a0", TAINTED)
    (failed,) = eventually(lambda: space.pods("train", "Failed"))
    assert condition(failed, "TerminatedByKueue")[0] == "True" and racks.placement("train") == {"a1": 1}


@pytest.mark.settings(featureGates={"TASFailedNodeReplacementFailFast": False})
def test_a_job_can_be_told_to_wait_for_a_replacement(space):
    racks = Racks(space, "a0 a1")
    racks.run(in_one_rack("train", 2), "a0 a1")
    racks.remove("a1")
    eventually(lambda: space.workload("train")["status"]["unhealthyNodes"])
    stays(lambda: space.evictions("train"), {}, seconds=3)
    racks.add("a2")
    eventually(lambda: racks.placement("train"), {"a0": 1, "a2": 1})


def test_a_taint_that_is_tolerated_for_a_while_counts_once_it_drives_a_pod_away(space):
    racks = Racks(space, "a0 a1")
    train = pytorchjob("train", master=False, gpus=8)
    worker = train["spec"]["pytorchReplicaSpecs"]["Worker"]["template"]
    worker["metadata"]["annotations"]["kuota.dev/sandbox-stop-after"] = "1s"
    worker["spec"]["tolerations"] = [{"key": "example.com/soon", "effect": "NoExecute", "tolerationSeconds": 3600}]
    racks.edit("a0", {"spec": {"taints": [{"key": "example.com/soon", "effect": "NoExecute"}]}})
    racks.run(train, "a0")
    space.delete("Pod", "train-worker-0")
    eventually(lambda: racks.nodes_of("train"), ["a1"])


def test_a_lone_pod_keeps_its_place(space):
    racks = Racks(space, "a0 a1")
    racks.run(pod("alone", gpus=8), "a0")
    racks.remove("a0")
    stays(lambda: racks.placement("alone"), {"a0": 1})


def checked(space, controller):
    space.create(kueue("AdmissionCheck", space.name, spec={"controllerName": controller}))
    active = {
        "type": "Active",
        "status": "True",
        "reason": "Active",
        "message": "",
        "lastTransitionTime": "2025-01-01T00:00:00Z",
    }
    space.patch("AdmissionCheck", space.name, {"status": {"conditions": [active]}}, "status")
    return {"admissionChecksStrategy": {"admissionChecks": [{"name": space.name}]}}


def test_a_place_that_another_pod_takes_before_the_start_is_replaced(space):
    racks = Racks(space, "a0 a1", **checked(space, "example.com/approval"))
    space.create(job("train", gpus=8))
    eventually(lambda: racks.placement("train"), {"a0": 1})
    racks.stranger("a0", 1)
    eventually(lambda: racks.nodes_of("stranger"), ["a0"])
    (check,) = space.workload("train")["status"]["admissionChecks"]
    space.edit_workload("train", {"status": {"admissionChecks": [check | {"state": "Ready"}]}}, "status")
    eventually(lambda: racks.nodes_of("train"), ["a1"])
