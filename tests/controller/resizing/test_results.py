"""On a real API server: resized jobs run all their work, and resizing holds up under what clusters refuse."""

from types import SimpleNamespace

import pytest

from tests.builders import GPU, KUEUE, PREEMPTING, job
from tests.controller.resizing.test_resizing import AMPLE, layout, occupy
from tests.harness import Refused, condition, eventually, stays
from tests.jobs.resizing import GANG, asks, indexed
from tests.kinds import manifest, replicas, runtime, trainjob
from tests.real_operators import under_both_operators

QUICK = {"run-for": "0s"}


def completed(space, name):
    stored = space.get("Job", name)
    return condition(stored, "Complete") and stored["status"]["completedIndexes"]


def test_a_sweep_must_say_that_it_is_one_and_then_runs_every_trial(space):
    space.queue(2)
    space.create(indexed("sweep", 4, gpus=1, script=QUICK))
    space.workload("sweep")
    refusal = space.cluster.kuota("resize", "job/sweep", "--gpus", "2", "-n", space.name, check=False)
    assert GANG in refusal and '"true"' in refusal and '"false"' in refusal
    space.patch("Job", "sweep", {"metadata": {"annotations": {GANG: "false", **asks(gpus="1-4")}}})
    eventually(lambda: completed(space, "sweep"), "0-3")


def test_a_stored_job_that_does_not_say_keeps_its_full_size(space):
    space.queue(2)
    sweep = indexed("sweep", 4, annotations=asks(gpus="1-4"), gpus=1)
    sweep["spec"]["suspend"] = True
    with space.cluster.without_webhooks():
        space.create(sweep)
    eventually(lambda: space.state("sweep"), ("False", "ExceedsMaxQuota"))
    assert GANG in eventually(lambda: space.events("sweep")["SizerFailed"])


def test_a_shrunk_job_that_turns_out_to_be_a_sweep_gets_its_completions_back(space):
    space.queue(2)
    space.create(indexed("sweep", 4, "true", asks(gpus="1-4"), gpus=1))
    eventually(lambda: layout(space, "sweep"), [1, 1])
    space.patch("Job", "sweep", {"metadata": {"annotations": {GANG: "false"}}})
    eventually(lambda: space.get("Job", "sweep")["spec"]["completions"], 4)
    eventually(lambda: len(space.running()) and layout(space, "sweep"), [1, 1])
    assert space.evictions("sweep") == {"JobChanged": 1}


@pytest.mark.parametrize(
    ("gang", "how", "free"),
    [("false", asks(gpus="1-4"), 1), ("true", asks(gpus="1-4"), 2), ("true", {KUEUE + "job-min-parallelism": "1"}, 2)],
    ids=["sweep", "gang", "partly admitted gang"],
)
def test_the_indexes_that_are_left_after_a_preemption_run(space, gang, how, free):
    def running_indexes():
        labels = (pod["metadata"]["labels"] for pod in space.pods("work", "Running"))
        return sorted(own["batch.kubernetes.io/job-completion-index"] for own in labels)

    space.queue(4, preemption=PREEMPTING)
    space.create(indexed("work", 4, gang, how, priority="low", gpus=1))
    eventually(running_indexes, ["0", "1", "2", "3"])
    for index in (0, 1):
        space.finish(f"work-{index}")
    eventually(space.usage, {GPU: "2"})
    occupy(space, 3)
    if free == 2:
        stays(space.running, {"other"}, seconds=0.5)
        space.finish("other")
    for index in (2, 3):
        space.finish(f"work-{index}")
    eventually(lambda: completed(space, "work"), "0-3")
    assert space.evictions("work") == {"Preempted": 1}


def test_a_size_that_the_job_would_not_take_is_neither_accepted_nor_offered(space):
    space.queue(4)
    stored = job("two", pods=2, gpus=1, annotations=asks(resize_to="4"))
    with pytest.raises(Refused, match="cannot run on 4 GPUs"):
        space.create(stored)
    stored["spec"]["suspend"] = True
    with space.cluster.without_webhooks():
        space.create(stored)
    eventually(lambda: layout(space, "two"), [1, 1])
    assert space.evictions("two") == {}


@under_both_operators
def test_an_mpijob_launcher_gets_the_slots_of_each_size(space):
    def slots():
        variables = (v for pod in space.pods("train-launcher", "Running") for v in pod["spec"]["containers"][0]["env"])
        return [v["value"] for v in variables if v["name"] == "OMPI_MCA_orte_set_default_slots"]

    space.queue({GPU: 8, **AMPLE})
    occupy(space, 4)
    spec = {"slotsPerWorker": 8, "mpiReplicaSpecs": {"Launcher": replicas(1), "Worker": replicas(1, gpus=8)}}
    grows_back = asks(gpus="8,4", resumable="true", grow_after="0s")
    space.create(manifest("kubeflow.org/v2beta1", "MPIJob", spec, "train", annotations=grows_back))
    eventually(slots, ["4"])
    space.finish("other")
    eventually(slots, ["8"])


@under_both_operators
def test_a_private_runtime_outlives_a_foreground_deletion(space):
    """Trainer's webhook refuses the removal of the job's finalizer once its runtime is gone."""
    space.queue({GPU: 4, **AMPLE})
    train = trainjob("train", 4, 4, annotations=asks(gpus="4"))
    train["metadata"]["finalizers"] = ["example.com/hold"]
    private = space.create(runtime(), train)["spec"]["runtimeRef"]["name"]
    eventually(lambda: layout(space), [4])
    space.delete("TrainJob", "train", "Foreground")
    eventually(lambda: space.get("TrainJob", "train")["metadata"]["finalizers"], ["example.com/hold"], seconds=60)
    assert space.exists("TrainingRuntime", private)
    space.patch("TrainJob", "train", {"metadata": {"finalizers": None}})
    eventually(lambda: space.names("TrainingRuntime"), {"torch"})


def test_a_waiting_trainjob_follows_an_edit_of_its_runtime(space):
    space.queue(8)
    train = trainjob("train", trainer={})
    train["spec"]["managedBy"] = KUEUE + "multikueue"  # So that Trainer takes no snapshot.
    space.create(runtime(nodes=4, gpus=8), train)
    eventually(lambda: space.state("train"), ("False", "ExceedsMaxQuota"))
    stays(lambda: space.workload("train")["spec"]["podSets"][0]["count"], 4, seconds=0.5)
    space.patch("TrainingRuntime", "torch", {"spec": {"mlPolicy": {"numNodes": 2}}})
    eventually(lambda: space.workload("train")["spec"]["podSets"][0]["count"], 2)


def test_counts_resize_where_the_probe_is_refused(space):
    space.queue(2)
    own = SimpleNamespace(name="kueue-system")
    with space.cluster.failing(own, "jobs", "true", ["CREATE"]):
        space.cluster.restart()
        space.create(job("train", pods=4, gpus=1, annotations=asks(gpus="4,2")))
        eventually(lambda: layout(space), [1, 1])


def test_a_resize_waits_until_the_template_may_be_edited(space):
    """As on Kubernetes 1.36.0. The test plays the Job controller, so that the condition comes late."""
    space.queue(2)
    train = job("train", pods=4, gpus=1, annotations=asks(gpus="4,2"))
    train["spec"]["managedBy"] = "example.com/late"
    early = "object.spec.template != oldObject.spec.template && !has(oldObject.status.conditions)"
    with space.cluster.failing(space, "jobs", early, refusing=True):
        space.create(train)
        eventually(lambda: space.state("train"), ("True", "QuotaReserved"))
        stays(lambda: space.workload("train")["spec"].get("active", True), True, seconds=0.5)
        space.patch("Job", "train", {"status": {"conditions": [{"type": "Suspended", "status": "True"}]}}, "status")
        eventually(space.running, {"train"})
    assert space.get("Job", "train")["spec"]["parallelism"] == 2
