"""The habits of the real operators that bear on quota, which the simulated ones must share. No job here is queued."""

import pytest

from kuota.sandbox.nodes import READY_AFTER
from tests.builders import template
from tests.harness import Refused, condition, eventually, stays
from tests.kinds import KINDS, jobset, pytorchjob, rayjob, replicated_job, runtime, trainjob
from tests.real_operators import under_both_operators

pytestmark = under_both_operators
BRIEFLY = 0.5
NEVER_READY = {"ready-after": "1h"}


def mpijob(workers=1, **spec):
    (built,) = KINDS["MPIJob"]("a", queue=None)
    built["spec"]["mpiReplicaSpecs"]["Worker"]["replicas"] = workers
    built["spec"] |= spec
    return built


def running(space, prefix="a"):
    return len([pod for pod in space.pods(prefix, "Running") if "deletionTimestamp" not in pod["metadata"]])


def make_ready(space, pod):
    space.patch("Pod", pod["metadata"]["name"], {"metadata": {"annotations": {READY_AFTER: "0s"}}})


def environment(pod):
    return {variable["name"]: variable.get("value") for variable in pod["spec"]["containers"][0]["env"]}


def deployment_status(space):
    return space.get("RayJob", "a")["status"]["jobDeploymentStatus"]


@pytest.mark.parametrize(("policy", "left"), [({}, 1), ({"cleanPodPolicy": "Running"}, 0)], ids=["default", "Running"])
@pytest.mark.parametrize(("kind", "leader"), [("MPIJob", "launcher"), ("TFJob", "chief"), ("PyTorchJob", "master")])
def test_workers_outlive_a_finished_job_unless_its_policy_cleans_them_up(space, kind, leader, policy, left):
    (built,) = KINDS[kind]("a", queue=None)
    built["spec"]["runPolicy"] = policy
    space.create(built)
    eventually(lambda: running(space), 2)
    space.finish(f"a-{leader}")
    eventually(lambda: condition(space.get(kind, "a"), "Succeeded"))
    stays(lambda: running(space), left, BRIEFLY)


def test_a_pytorchjob_is_running_as_soon_as_its_master_is(space):
    built = pytorchjob("a", queue=None)
    built["spec"]["pytorchReplicaSpecs"]["Worker"]["template"]["spec"]["nodeSelector"] = {"node-type": "none"}
    space.create(built)
    eventually(lambda: condition(space.get("PyTorchJob", "a"), "Running")[0], "True")
    assert not space.get("PyTorchJob", "a")["status"]["replicaStatuses"]["Worker"].get("active")


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({}, {"PET_NNODES": "3", "PET_NPROC_PER_NODE": "auto", "PET_NODE_RANK": "2", "WORLD_SIZE": "3"}),
        ({"nprocPerNode": "4"}, {"PET_NPROC_PER_NODE": "4", "WORLD_SIZE": "12", "PET_MASTER_ADDR": "a-master-0"}),
        ({"elasticPolicy": {"minReplicas": 1, "maxReplicas": 3}}, {"PET_NNODES": "1:3"}),
        ({"elasticPolicy": {"nProcPerNode": 4}}, {"PET_NNODES": "2:2", "PET_NPROC_PER_NODE": "4"}),
    ],
)
def test_what_torchrun_is_told(space, spec, expected):
    space.create(pytorchjob("a", workers=2, spec=spec, queue=None))
    told = environment(eventually(lambda: space.pods("a-worker-1"))[0])
    assert {name: told.get(name) for name in expected} == expected


@pytest.mark.parametrize(
    ("implementation", "variable"), [("OpenMPI", "OMPI_MCA_orte_set_default_slots"), ("Intel", "I_MPI_PERHOST")]
)
def test_a_launcher_follows_only_the_scheduling_directives_of_its_mpijob(space, implementation, variable):
    space.create(mpijob(slotsPerWorker=8, mpiImplementation=implementation, runPolicy={"suspend": True}))
    eventually(lambda: space.exists("Job", "a-launcher"))
    launcher = {"Launcher": {"template": {"spec": {"nodeSelector": {"node-type": "spot"}}}}}
    resumed = {"slotsPerWorker": 4, "mpiReplicaSpecs": launcher, "runPolicy": {"suspend": False}}
    space.patch("MPIJob", "a", {"spec": resumed})
    (pod,) = eventually(lambda: space.pods("a-launcher"))
    assert (environment(pod)[variable], pod["spec"]["nodeSelector"]) == ("8", {"node-type": "spot"})


def test_a_suspended_mpijob_keeps_the_workers_past_its_count(space):
    space.create(mpijob(workers=3))
    eventually(lambda: running(space), 4)
    fewer = {"runPolicy": {"suspend": True}, "mpiReplicaSpecs": {"Worker": {"replicas": 2}}}
    space.patch("MPIJob", "a", {"spec": fewer})
    stays(lambda: space.names("Pod"), {"a-worker-2"}, BRIEFLY)


@pytest.mark.parametrize(("suspended_first", "launchers"), [(False, 0), (True, 1)])
def test_a_launcher_waits_for_its_workers_only_if_its_job_was_never_suspended(space, suspended_first, launchers):
    built = mpijob(launcherCreationPolicy="WaitForWorkersReady", runPolicy={"suspend": suspended_first})
    built["spec"]["mpiReplicaSpecs"]["Worker"]["template"] = template(NEVER_READY)
    space.create(built)
    eventually(lambda: condition(space.get("MPIJob", "a"), "Created"))
    space.patch("MPIJob", "a", {"spec": {"runPolicy": {"suspend": False}}})
    eventually(lambda: space.pods("a-worker"))
    stays(lambda: len(space.pods("a-launcher")), launchers, BRIEFLY)


@pytest.mark.parametrize("stage", ["InOrder", "Ready", "Complete"])
def test_a_jobset_starts_in_stages(space, stage):
    first, second = replicated_job("first", script=NEVER_READY), replicated_job("second")
    built = jobset("a", [first, second], queue=None)
    if stage == "InOrder":
        built["spec"]["startupPolicy"] = {"startupPolicyOrder": stage}
    else:
        second["dependsOn"] = [{"name": "first", "status": stage}]
    space.create(built)
    (pod,) = eventually(lambda: space.pods("a-first"))
    stays(lambda: space.pods("a-second"), [], BRIEFLY)
    make_ready(space, pod)
    if stage == "Complete":
        stays(lambda: (running(space, "a-first"), space.pods("a-second")), (1, []), BRIEFLY)
        space.finish("a-first")
    eventually(lambda: running(space, "a-second"), 1)


def test_a_resumed_jobset_keeps_the_node_selectors_of_its_earlier_runs(space):
    built = jobset("a", [replicated_job("part")], queue=None)
    built["spec"]["suspend"] = True
    built["spec"]["replicatedJobs"][0]["template"]["spec"]["template"]["spec"]["nodeSelector"] = {"zone": "a"}
    (part,) = space.create(built)["spec"]["replicatedJobs"]
    eventually(lambda: space.exists("Job", "a-part-0"))
    part["template"]["spec"]["template"]["spec"]["nodeSelector"] = {"pool": "b"}
    space.patch("JobSet", "a", {"spec": {"suspend": False, "replicatedJobs": [part]}})
    eventually(lambda: space.pods("a")[0]["spec"]["nodeSelector"], {"zone": "a", "pool": "b"})


def test_trainer_snapshots_the_runtime_at_once_and_refuses_updates_once_the_runtime_is_gone(space):
    built = trainjob("a", queue=None)
    built["spec"]["suspend"] = True
    space.create(runtime())
    eventually(lambda: space.create(built))
    eventually(lambda: space.exists("ConfigMap", "a-runtime-snapshot") and space.exists("JobSet", "a"))
    space.delete("TrainingRuntime", "torch")

    def refused():
        try:
            space.patch("TrainJob", "a", {"metadata": {"labels": {"team": "ml"}}}, dryRun="All")
        except Refused as error:
            return "spec.runtimeRef" in str(error)

    eventually(refused)


def test_a_rayjob_submits_once_its_cluster_is_ready_and_keeps_the_cluster_for_its_time_to_live(space):
    built = rayjob("a", {"ttlSecondsAfterFinished": 600}, queue=None)
    built["spec"]["rayClusterSpec"]["headGroupSpec"]["template"] = template(NEVER_READY)
    space.create(built)
    stays(lambda: (running(space), space.names("Job")), (2, set()), BRIEFLY)
    make_ready(space, *space.pods("a", "Pending"))
    (submitter,) = eventually(lambda: [pod for pod in space.pods() if "job-name" in pod["metadata"]["labels"]])
    space.finish(submitter["metadata"]["name"])
    eventually(lambda: deployment_status(space), "Complete")
    stays(lambda: running(space), 3, BRIEFLY)
    space.patch("RayJob", "a", {"spec": {"ttlSecondsAfterFinished": 0}})
    eventually(lambda: running(space), 0)


def test_an_interactive_rayjob_cannot_be_suspended_until_it_has_a_job_id(space):
    space.create(rayjob("a", {"submissionMode": "InteractiveMode", "entrypoint": None}, queue=None))
    eventually(lambda: deployment_status(space), "Waiting")
    assert space.get("RayJob", "a")["status"].get("rayClusterStatus", {}).get("state") != "ready"
    space.patch("RayJob", "a", {"spec": {"suspend": True}})
    stays(lambda: (deployment_status(space), running(space)), ("Waiting", 3), BRIEFLY)
    space.patch("RayJob", "a", {"spec": {"jobId": "mine"}})
    eventually(lambda: (deployment_status(space), running(space)), ("Suspended", 0))
