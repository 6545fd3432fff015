"""Shrinking, growing and deleting each kind, under its operator. test_conformance has the rest of a job's life."""

import pytest

from tests.builders import GPU, PREEMPTING, job
from tests.harness import eventually, stays
from tests.kinds import KINDS, pytorchjob, ray_spec, rayjob, replicated_job, runtime, trainjob
from tests.real_operators import under_both_operators

pytestmark = under_both_operators
AMPLE = {"cpu": 100, "memory": "1Ti"}
GROWS_BACK = {"kuota.dev/resumable": "true", "kuota.dev/grow-after": "0s"}
RESIZABLE = ["PyTorchJob", "TFJob", "XGBoostJob", "PaddleJob", "JAXJob", "MPIJob", "TrainJob", "RayCluster", "RayJob"]


def told(space, *names):
    """The GPUs of each running pod that has some, with the values of these variables."""
    containers = (pod["spec"]["containers"][0] for pod in space.pods("subject", "Running"))
    return [
        (int(gpus), *({v["name"]: v.get("value") for v in container["env"]}[name] for name in names))
        for container in containers
        if (gpus := container["resources"].get("limits", {}).get(GPU))
    ]


def four_pods(kind, **meta):
    """Of one GPU each."""
    *others, manifest = KINDS[kind]("subject", **meta)
    spec = manifest["spec"].get("rayClusterSpec", manifest["spec"])
    if kind == "TrainJob":
        spec["trainer"]["numNodes"] = 4
    elif kind.startswith("Ray"):
        spec["workerGroupSpecs"][0]["replicas"] = 4
    else:
        next(iter(spec.values()))["Worker"]["replicas"] += 2
    return [*others, manifest]


@pytest.mark.parametrize("kind", RESIZABLE)
def test_a_job_shrinks_grows_back_and_is_deleted(space, kind):
    space.queue({GPU: 4, **AMPLE})
    space.create(job("other", gpus=2))
    eventually(space.running, {"other"})
    space.create(*four_pods(kind, annotations={"kuota.dev/gpus": "4,2", **GROWS_BACK}))
    eventually(lambda: told(space), [(1,)] * 2)
    eventually(lambda: space.state("subject", "PodsReady"), ("True", "Started"))

    space.finish("other")
    eventually(lambda: told(space), [(1,)] * 4)
    assert space.evictions("subject") == {"Growing": 1}

    space.delete(kind, "subject")
    eventually(space.usage, {})
    assert told(space) == []


@pytest.mark.parametrize("kind", ["PyTorchJob", "TrainJob"])
def test_torchrun_is_told_each_size(space, kind):
    space.queue(16)
    space.create(runtime(), job("other", gpus=14))
    eventually(space.running, {"other"})
    asks = {"kuota.dev/gpus": "16,2", "kuota.dev/grad-accum-env": "ACCUM", **GROWS_BACK}
    env = {"env": [{"name": "ACCUM", "value": "1"}]}
    if kind == "TrainJob":
        manifest = trainjob("subject", 4, 4, annotations=asks)
        manifest["spec"]["trainer"] |= {"numProcPerNode": 4, **env}
        shrunk, full = [(2, "1", "auto", "8")], [(4, "4", "auto", "1")] * 4
    else:
        manifest = pytorchjob("subject", workers=3, gpus=4, spec={"nprocPerNode": "4"}, annotations=asks)
        for role in manifest["spec"]["pytorchReplicaSpecs"].values():
            role["template"]["spec"]["containers"][0] |= env
        shrunk, full = [(1, "2", "1", "8")] * 2, [(4, "4", "4", "1")] * 4
    sizes = lambda: told(space, "PET_NNODES", "PET_NPROC_PER_NODE", "ACCUM")
    space.apply(manifest)
    eventually(sizes, shrunk)
    eventually(space.usage, {GPU: "16"})
    generation = space.get(kind, "subject")["metadata"]["generation"]
    assert space.apply(manifest)["metadata"]["generation"] == generation
    space.finish("other")
    eventually(sizes, full)
    assert space.evictions("subject") == {"Growing": 1}
    space.delete(kind, "subject")


def test_a_shrunk_rayjob_is_not_restarted_by_a_manifest_that_spells_its_quantities_otherwise(space):
    manifest = rayjob("subject", {"rayClusterSpec": ray_spec(1, 4)}, annotations={"kuota.dev/gpus": "4,2"})
    space.apply(manifest)
    eventually(lambda: space.get("RayJob", "subject")["status"]["jobDeploymentStatus"], "Suspended")
    space.queue({GPU: 2, **AMPLE})
    eventually(lambda: told(space), [(2,)])
    assert not space.apply(manifest)["spec"]["suspend"]
    stays(lambda: (told(space), space.evictions("subject")), ([(2,)], {}), seconds=0.5)
    space.delete("RayJob", "subject")


def test_editing_the_runtime_changes_neither_the_pods_nor_the_charge(space):
    space.create(runtime(nodes=2, gpus=2))
    eventually(lambda: space.create(trainjob("subject", trainer={})))
    eventually(lambda: space.exists("JobSet", "subject"))
    space.patch("TrainingRuntime", "torch", runtime(nodes=1, gpus=1))
    space.queue(8)
    eventually(lambda: told(space), [(2,)] * 2)
    eventually(space.usage, {GPU: "4"})


def test_a_trainjob_keeps_its_gpus_while_its_initializer_runs(space):
    space.queue({GPU: 2, **AMPLE})
    staged = runtime(before=[replicated_job("download", cpu=4)])
    staged["spec"]["template"]["spec"]["replicatedJobs"][1]["dependsOn"] = [{"name": "download", "status": "Complete"}]
    space.create(staged)
    eventually(lambda: space.create(trainjob("subject")))
    eventually(lambda: space.pods("subject-download", "Running"))
    assert told(space) == []
    eventually(space.usage, {GPU: "2", "cpu": "4"})
    space.finish("subject-download")
    eventually(lambda: told(space), [(1,)] * 2)
    eventually(space.usage, {GPU: "2"})


@pytest.mark.parametrize("kind", ["MPIJob", "JobSet", "TrainJob", "RayJob"])
def test_a_running_job_with_children_is_deleted_in_the_foreground(space, kind):
    space.queue({GPU: 2, **AMPLE})
    space.create(*KINDS[kind]("subject"))
    eventually(lambda: told(space), [(1,)] * 2)
    space.delete(kind, "subject", "Foreground")
    eventually(space.usage, {})
    assert told(space) == []
    eventually(lambda: space.list(kind), [])


@pytest.mark.parametrize(("kind", "leader"), [("MPIJob", "launcher"), ("TFJob", "chief")])
@pytest.mark.parametrize("policy", [None, "None"])
def test_idle_workers_go_at_the_end_or_else_stay_charged(space, witness, kind, leader, policy):
    space.queue({GPU: 2, **AMPLE})
    (manifest,) = KINDS[kind]("subject")
    manifest["spec"]["runPolicy"] = {"cleanPodPolicy": policy} if policy else {}
    space.create(manifest)
    eventually(lambda: told(space), [(1,)] * 2)
    space.create(job("next", gpus=2))
    space.finish(f"subject-{leader}")
    eventually(lambda: space.state("subject", "Finished"), ("True", "Succeeded"))
    if policy:
        stays(lambda: (told(space), space.usage()[GPU], space.running() & {"next"}), ([(1,)], "1", set()))
        space.delete(kind, "subject")
    eventually(lambda: space.pods("next", "Running"))
    assert witness.peak_running == 2


def test_a_finished_rayjob_keeps_only_its_head_for_its_time_to_live(space, witness):
    space.queue({GPU: 2, **AMPLE})
    space.create(rayjob("subject", {"ttlSecondsAfterFinished": 600}))
    eventually(lambda: space.get("RayJob", "subject")["status"]["jobDeploymentStatus"], "Running")
    space.create(job("next", gpus=2))
    (submitter,) = eventually(lambda: [pod for pod in space.pods("subject") if "job-name" in pod["metadata"]["labels"]])
    space.finish(submitter["metadata"]["name"])
    eventually(lambda: space.pods("next", "Running"))
    eventually(space.usage, {GPU: "2", "cpu": "1"})
    assert witness.peak_running == 2


def test_an_interactive_rayjob_is_preempted_before_it_has_been_submitted(space, witness):
    space.queue({GPU: 2, **AMPLE}, preemption=PREEMPTING)
    state = lambda: space.get("RayJob", "subject")["status"]["jobDeploymentStatus"]
    manifest = rayjob("subject", {"submissionMode": "InteractiveMode"}, priority="low")
    del manifest["spec"]["entrypoint"]
    space.create(manifest)
    eventually(state, "Waiting")
    eventually(lambda: space.state("subject", "PodsReady"), ("True", "Started"))
    space.create(job("urgent", priority="high", gpus=2))
    space.finish("urgent")
    eventually(lambda: (state(), told(space)), ("Waiting", [(1,)] * 2))
    assert (witness.peak_running, space.evictions("subject")) == (2, {"Preempted": 1})
