"""Moves on the real kube-scheduler. Two nodes of 8 GPUs have a job of 2 on one and of 5 on the other."""

from pathlib import Path

import pytest

from kuota.api import resizing, timing
from kuota.api.topology import HOSTNAME
from tests.builders import GPU, group, job, pod, pod_spec
from tests.controller.topology.racks import Racks
from tests.harness import Refused, condition, eventually, message, stays
from tests.kinds import manifest, pytorchjob

EXAMPLE = Path(__file__).parents[3] / "examples/defragment"
RESUMABLE = {resizing.RESUMABLE: "true"}


def opt_in(space):
    space.patch("ClusterQueue", space.own("main"), {"metadata": {"annotations": {timing.DEFRAGMENT: "true"}}})


def fragmented(space, small):
    """Returns the racks, with `small` on a0."""
    racks = Racks(space, "a0 a1")
    racks.run(small, "a0")
    racks.run(job("filler", gpus=6), "a0")
    racks.run(job("other", gpus=5), "a1")
    space.finish("filler")
    eventually(lambda: space.state("filler", "Finished"))
    return racks


def explained(space, name):
    return " ".join(space.cluster.kuota("explain", f"job/{name}", "-n", space.name).split())


def where(racks):
    return [racks.nodes_of(name) for name in ("large", "small", "other")]


def test_a_job_is_moved_for_one_that_has_quota_but_no_place(space, witness):
    racks = fragmented(space, job("small", gpus=2))
    space.create(job("large", gpus=8))
    eventually(lambda: space.state("large"), ("False", "TopologyPlacementFailed"))
    told = explained(space, "large")
    assert "In its way: job/small. Moving it to other nodes would make room." in told
    assert "job/small is not known to resume" in told and f"an admin can annotate it {timing.DEFRAGMENT}" in told

    opt_in(space)
    space.patch("Job", "small", {"metadata": {"annotations": RESUMABLE}})
    eventually(lambda: where(racks), [["a0"], ["a1"], ["a1"]])
    said = f"Moved to other nodes, to make room for Workload {space.workload('large')['metadata']['name']}"
    assert (space.evictions("small"), message(space.workload("small"), "Moved")) == ({"Moving": 1}, said)
    assert condition(space.workload("small"), "Preempted") is None
    eventually(lambda: space.events("small").get("Moved"), said)
    assert said in explained(space, "small")
    queue = space.own("main")
    assert f'kuota_moves_total{{cluster_queue="{queue}",for_cluster_queue="{queue}"' in space.cluster.metrics()
    assert (witness.starts["small"], witness.starts["large"], witness.starts["other"]) == (2, 1, 1)
    with pytest.raises(Refused, match="only kuota sets this"):
        space.edit_workload("small", {"metadata": {"annotations": {resizing.MOVE: None}}})


def test_the_example_in_the_docs(space):
    """On nodes of the test's own, in place of the sandbox's."""
    racks = Racks(space, "a0 a1")
    opt_in(space)
    space.cluster.kubectl("apply", "-n", space.name, "-f", EXAMPLE / "jobs.yaml")
    eventually(lambda: where(racks), [["a0"], ["a1"], ["a1"]], seconds=40)
    assert space.evictions("small") == {"Moving": 1}
    space.cluster.kubectl("delete", "-n", space.name, "-f", EXAMPLE / "jobs.yaml")


def test_a_disruption_budget_holds_a_move_back(space):
    racks = fragmented(space, job("small", gpus=2, annotations=RESUMABLE))
    budget = {"minAvailable": 1, "selector": {"matchLabels": {"job-name": "small"}}}
    space.create(manifest("policy/v1", "PodDisruptionBudget", budget, "keep", queue=None))
    opt_in(space)
    space.create(job("large", gpus=8))
    eventually(lambda: "job/small is covered by a PodDisruptionBudget" in explained(space, "large"))
    assert space.evictions("small") == {}
    space.patch("PodDisruptionBudget", "keep", {"spec": {"minAvailable": 0}})
    eventually(lambda: where(racks), [["a0"], ["a1"], ["a1"]])


def test_a_job_of_several_pod_sets_is_moved_whole(space):
    racks = Racks(space, "a0 a1")
    racks.run(job("filler", gpus=6), "a0")
    racks.run(pytorchjob("small", workers=1, gpus=1, annotations=RESUMABLE), "a0 a0")
    racks.run(job("other", gpus=5), "a1")
    opt_in(space)
    space.finish("filler")
    space.create(job("large", gpus=8))
    eventually(lambda: where(racks), [["a0"], ["a1", "a1"], ["a1"]])
    assert space.evictions("small") == {"Moving": 1}


def test_a_pod_is_never_moved(space):
    fragmented(space, pod("small", gpus=2, annotations=RESUMABLE))
    opt_in(space)
    space.create(job("large", gpus=8))
    eventually(lambda: space.state("large"), ("False", "TopologyPlacementFailed"))
    stays(lambda: space.evictions("small"), {})


def test_a_resizable_job_is_moved_at_the_size_that_it_has(space):
    racks = Racks(space, "a0 a1")
    racks.run(job("filler", gpus=6), "a0")
    racks.run(job("whole", gpus=8), "a1")
    sizes = {**RESUMABLE, resizing.GPUS: "4,2", resizing.GROW_AFTER: "1h"}
    racks.run(job("small", pods=2, gpus=2, annotations=sizes), "a0")
    space.finish("whole")
    eventually(lambda: space.state("whole", "Finished"))
    racks.run(job("other", gpus=4), "a1")
    opt_in(space)
    space.finish("filler")
    space.create(job("large", gpus=8))
    eventually(lambda: where(racks), [["a0"], ["a1"], ["a1"]])
    assert space.evictions("small") == {"Moving": 1}


def test_a_move_is_finished_and_remembered_whenever_kuota_is_killed(space, witness):
    racks = fragmented(space, job("small", gpus=2, annotations=RESUMABLE))
    sizes = {"large": 8, "small": 2, "other": 5, "rival": 1}

    def check():
        placed = [(node, sizes[name]) for name in sizes if space.workloads(name) for node in racks.placement(name)]
        assert all(sum(gpus for other, gpus in placed if other == node) <= 8 for node, _ in placed)
        assert not any(condition(each, "PodScheduled") == ("False", "Unschedulable") for each in space.pods())

    # The move begins when a1 is uncordoned. The rival could then run there, on the quota of either job.
    racks.edit("a1", {"spec": {"unschedulable": True}})
    opt_in(space)
    space.patch("ClusterQueue", space.own("main"), {"spec": {"resourceGroups": [group({space.name: {GPU: 15}})]}})
    rival = job("rival", gpus=1)
    pod_spec(rival)["nodeSelector"] = {HOSTNAME: racks.hostname("a1")}
    for waiting in (job("large", gpus=8), rival):
        space.create(waiting)
        eventually(lambda job=waiting: space.state(job["metadata"]["name"]), ("False", "TopologyPlacementFailed"))
    with space.cluster.dying_after_each_write(["workloads", "jobs"], check) as limp_until:
        racks.edit("a1", {"spec": {"unschedulable": False}})
        assert limp_until(lambda: where(racks) == [["a0"], ["a1"], ["a1"]]) >= 6
    assert (space.evictions("small"), witness.starts["small"], witness.peak_running) == ({"Moving": 1}, 2, 15)
    assert witness.starts["rival"] == 0

    space.delete("Job", "rival")
    for name in ("large", "other"):
        space.finish(name)
        eventually(lambda name=name: space.state(name, "Finished"))
    brief = job("brief", gpus=6)
    pod_spec(brief)["nodeSelector"] = pod_spec(rival)["nodeSelector"]
    racks.run(brief, "a1")
    racks.run(job("fixed", gpus=4), "a0")
    space.finish("brief")
    space.create(job("next", gpus=8))
    eventually(lambda: "job/small was moved too recently" in explained(space, "next"))
