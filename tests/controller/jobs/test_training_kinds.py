"""What is particular to Kubeflow, JobSet and Ray. The ids are rows of the known failures of job queues."""

import pytest
import yaml

from kuota.sandbox.simulated_operator import OPERATOR_PAUSED
from tests.builders import GPU, KUEUE, job, kueue, template
from tests.harness import Refused, condition, eventually, message, stays
from tests.kinds import (
    jobset,
    manifest,
    pytorchjob,
    ray_spec,
    raycluster,
    rayjob,
    replicas,
    replicated_job,
    runtime,
    trainjob,
)

AMPLE = {GPU: 16, "cpu": 16, "memory": "64Gi"}


def counts(workload):
    return {pods["name"]: pods["count"] for pods in workload["spec"]["podSets"]}


def owned_by(parent, manifest, **changes):
    owner = {key: parent[key] for key in ("apiVersion", "kind")} | {
        key: parent["metadata"][key] for key in ("name", "uid")
    }
    manifest["metadata"]["ownerReferences"] = [owner | {"controller": True} | changes]
    return manifest


@pytest.mark.parametrize("controller", ["up", "down"])
def test_a_finished_pytorchjob_frees_its_quota_and_is_left_alone(space, controller):
    space.queue(2)
    sloppy = pytorchjob("a", workers=2, master=False, spec={"runPolicy": {"suspend": False}})
    sloppy["metadata"]["annotations"] = None
    sloppy["spec"]["pytorchReplicaSpecs"]["Worker"]["template"]["metadata"]["labels"] = None
    space.create(sloppy)
    eventually(lambda: len(space.pods("a", "Running")), 2)
    space.create(job("b", gpus=1))
    if controller == "down":
        space.cluster.kill()
    space.finish("a")
    ended = eventually(lambda: (found := space.get("PyTorchJob", "a")) and condition(found, "Succeeded") and found)
    space.cluster.configure({})
    eventually(space.running, {"b"})
    for version, field in (("v1beta1", "flavorUsage"), ("v1beta2", "flavorsUsage")):
        usage = lambda: space.get("LocalQueue", "main", KUEUE + version)["status"][field]
        eventually(usage, [{"name": "plain", "resources": [{"name": GPU, "total": "1"}]}])
    assert space.get("PyTorchJob", "a") == ended


def test_parts_that_finish_early_give_their_share_back(space):
    space.queue(AMPLE)
    space.create(runtime(before=[replicated_job("download", cpu=4)]), trainjob("train"))
    space.create(jobset("set", [replicated_job("first", 2, 2, gpus=1), replicated_job("second", gpus=1)]))
    space.create(pytorchjob("torch", workers=3))
    eventually(space.usage, {GPU: "11", "cpu": "4"})
    eventually(lambda: len(space.pods(phase="Running")), 12)
    for prefix in ("train-download", "set-first-0", "torch-worker-0"):
        space.finish(prefix)
    eventually(space.usage, {GPU: "8"})


def test_ray_is_charged_for_the_replicas_that_kuberay_will_really_run(space):
    space.queue(AMPLE)
    space.create(raycluster("a", ray_spec(workers=1, minReplicas=3, maxReplicas=5, numOfHosts=2)))
    eventually(lambda: len(space.pods("a-workers", "Running")), 6)
    eventually(space.usage, {GPU: "6", "cpu": "1"})


@pytest.mark.parametrize(
    ("spec", "usage"),
    [
        ({}, {"cpu": "1500m", "memory": "200Mi"}),
        ({"submissionMode": "SidecarMode"}, {"cpu": "1500m", "memory": "200Mi"}),
        ({"submissionMode": "HTTPMode"}, {"cpu": "1"}),
        ({"submitterPodTemplate": template(cpu=2)}, {"cpu": "3"}),
        (
            {
                "submissionMode": "HTTPMode",
                "rayClusterSpec": ray_spec() | {"gcsFaultToleranceOptions": {"redisAddress": "redis"}},
            },
            {"cpu": "1", "memory": "256Mi"},
        ),
    ],
)
def test_what_kuberay_adds_is_charged(space, spec, usage):
    space.queue(AMPLE)
    space.create(rayjob("a", spec))
    eventually(space.usage, {GPU: "2", **usage})


def test_a_role_that_kueue_does_not_know_is_charged(space):
    specs = {"Worker": replicas(1, gpus=1), "worker-extra": replicas(2, gpus=1), "chief": replicas(1, gpus=1)}
    space.create(manifest("kubeflow.org/v1", "TFJob", {"tfReplicaSpecs": specs}, "a"))
    assert counts(space.workload("a")) == {"chief": 1, "worker": 1, "worker-extra": 2}


@pytest.mark.parametrize(
    ("bad", "field"),
    [
        (rayjob("a", {"shutdownAfterJobFinishes": False}), "spec.shutdownAfterJobFinishes"),
        (rayjob("a", {"clusterSelector": {"ray.io/cluster": "x"}}), "spec.clusterSelector"),
        (raycluster("a", ray_spec() | {"enableInTreeAutoscaling": True}), "spec.enableInTreeAutoscaling"),
        (raycluster("a", ray_spec(groupName="head")), "two are named 'head'"),
        (pytorchjob("a", spec={"elasticPolicy": {"metrics": [{"type": "Resource"}]}}), "spec.elasticPolicy.metrics"),
        (jobset("a", [replicated_job(f"part{n}") for n in range(19)]), "1 to 18"),
    ],
)
def test_jobs_that_cannot_be_queued_are_refused(space, bad, field):
    with pytest.raises(Refused, match=field):
        space.create(bad)


def test_a_rayjob_for_an_existing_cluster_is_left_alone(space):
    made = space.create(
        manifest("ray.io/v1", "RayJob", {"entrypoint": "x", "clusterSelector": {"ray.io/cluster": "c"}}, "a")
    )
    assert not made["spec"].get("suspend")
    stays(lambda: space.list("Workload"), [], seconds=0.5)


def test_a_trainjob_waits_for_its_runtime(space):
    space.queue(AMPLE)
    assert space.create(trainjob("a"))["spec"]["suspend"] is True
    assert "TrainingRuntime torch does not exist" in space.cluster.warnings
    assert "TrainingRuntime torch does not exist" in eventually(lambda: space.events("a")["NotQueued"])
    space.create(runtime(cpu=1))
    eventually(space.usage, {GPU: "2", "cpu": "2"})


def test_a_trainjob_is_charged_for_trainers_snapshot_not_for_the_edited_runtime(space):
    space.create(runtime(nodes=1, gpus=1))
    parent = space.create(trainjob("a", trainer={}, annotations={OPERATOR_PAUSED: "true"}))
    assert counts(space.workload("a")) == {"node": 1}
    snapshot = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a-runtime-snapshot"}}
    space.create(owned_by(parent, snapshot | {"data": {"runtime": yaml.safe_dump(runtime(nodes=4, gpus=2))}}))
    space.queue(AMPLE)
    stays(space.usage, {GPU: "8"}, seconds=0.5)
    assert space.evictions("a") in ({}, {"JobChanged": 1})


def test_a_trainjob_whose_runtime_is_deleted_says_so_and_lets_others_run(space):
    space.create(runtime(gpus=2), trainjob("a", trainer={}, annotations={OPERATOR_PAUSED: "true"}))
    space.workload("a")
    space.delete("TrainingRuntime", "torch")
    space.create(job("behind", gpus=2))
    space.workload("behind")
    space.queue(2)
    eventually(space.running, {"behind"})
    eventually(
        lambda: "torch" in message(space.workload("a"), "QuotaReserved") and space.state("a")[1], "Misconfigured"
    )
    space.finish("behind")
    stays(space.usage, {}, seconds=0.5)
    assert space.evictions("a") in ({}, {"JobChanged": 1})
    space.create(runtime(gpus=1))
    eventually(space.usage, {GPU: "1"})


def test_j3_only_a_true_child_goes_uncharged(space):
    space.queue(AMPLE)
    parent = space.create(jobset("parent"))
    cron = {"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "cron"}}
    cron = space.create(cron | {"spec": {"schedule": "0 0 1 1 *", "jobTemplate": {"spec": job("x")["spec"]}}})
    child = space.create(owned_by(parent, job("child", gpus=1)))
    assert child["spec"]["suspend"] is False
    space.create(owned_by(cron, job("of-cron", gpus=1)))
    space.create(owned_by(cron, job("of-unknown", gpus=1), apiVersion="example.com/v1", kind="Mystery"))
    impostor = owned_by(parent, job("impostor", gpus=1), uid="another-uid")
    # A second, real owner keeps the garbage collector off it.
    impostor["metadata"]["ownerReferences"] += owned_by(cron, job("x"), controller=False)["metadata"]["ownerReferences"]
    assert space.create(impostor)["spec"]["suspend"] is True
    owners = lambda: {w["metadata"]["ownerReferences"][0]["name"] for w in space.list("Workload")}
    stays(owners, {"parent", "of-cron", "of-unknown", "impostor"}, seconds=0.5)


def test_a_tenant_cannot_pass_a_job_off_as_a_child(space):
    rules = [{"apiGroups": ["batch", "jobset.x-k8s.io"], "resources": ["jobs", "jobsets"], "verbs": ["*"]}]
    rbac = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": "tenant"}}
    binding = {"roleRef": {"kind": "Role", "name": "tenant"}, "subjects": [{"kind": "User", "name": "tenant"}]}
    space.create(rbac | {"kind": "Role", "rules": rules}, rbac | {"kind": "RoleBinding", **binding})
    parent = space.create(jobset("parent"))
    eventually(lambda: space.create(job("honest", gpus=1), user="tenant"))
    with pytest.raises(Refused, match="only the controller of a queued JobSet"):
        space.create(owned_by(parent, job("forged", gpus=1)), user="tenant")
    with pytest.raises(Refused, match="only the controller of a queued JobSet"):
        space.patch("Job", "honest", {"metadata": owned_by(parent, job("honest"))["metadata"]}, user="tenant")


@pytest.mark.settings(
    waitForPodsReady={"timeout": "1m", "recoveryTimeout": "1s", "requeuingStrategy": {"backoffBaseSeconds": 2}}
)
def test_l4_a_jobset_that_misses_its_recovery_is_requeued(space):
    space.queue(2)
    space.create(jobset("a"))
    eventually(lambda: space.state("a", "PodsReady"), ("True", "Started"))
    with space.cluster.failing(space, "pods", "true", ["CREATE"]):
        space.delete("Pod", space.pods("a-workers-0")[0]["metadata"]["name"])
        eventually(lambda: "admission" not in space.workload("a")["status"])
        assert [space.state("a", kind)[0] for kind in ("Evicted", "Admitted", "QuotaReserved")] == [
            "True",
            "False",
            "False",
        ]
        assert space.workload("a")["status"]["requeueState"]["requeueAt"]
        eventually(space.usage, {})
    eventually(lambda: space.state("a", "Admitted"), ("True", "Admitted"))


EXTERNAL = {
    "frameworks": ["batch/job"],
    "externalFrameworks": ["PyTorchJob2.v1.example.com"],
    "labelKeysToCopy": ["team"],
}


@pytest.mark.settings(integrations=EXTERNAL)
def test_external_frameworks_and_copied_labels(space):
    space.cluster.add_kind("example.com", "v1", "PyTorchJob2")
    space.queue(4)
    parent = space.create(manifest("example.com/v1", "PyTorchJob2", {}, "parent"))
    assert space.create(owned_by(parent, job("child", gpus=1)))["spec"]["suspend"] is False
    space.create(job("own", labels={"team": "ml", "other": "x"}, gpus=1))
    assert space.workload("own")["metadata"]["labels"].keys() == {"team", KUEUE + "job-uid"}

    # The framework's own controller makes the Workload, and hands its quota back after an eviction.
    theirs = kueue("Workload", "theirs", spec={"queueName": "main", "podSets": [{"template": template(gpus=2)}]})
    space.create(owned_by(parent, theirs))
    eventually(space.usage, {GPU: "3"})
    space.edit_workload("theirs", {"spec": {"active": False}})
    eventually(lambda: space.state("theirs", "Evicted"), ("True", "Deactivated"))
    stays(space.usage, {GPU: "3"}, seconds=0.5)
    space.edit_workload("theirs", {"status": {"admission": None}}, "status")
    eventually(space.usage, {GPU: "1"})
    assert not space.create(pytorchjob("not-enabled"))["spec"].get("runPolicy", {}).get("suspend")

    # One that is built on Kueue's library applies a status without the admission, which does not remove it.
    space.edit_workload("theirs", {"spec": {"active": True}})
    eventually(space.usage, {GPU: "3"})
    space.edit_workload("theirs", {"spec": {"active": False}})
    eventually(lambda: space.state("theirs", "Evicted"), ("True", "Deactivated"))
    unset = {"status": "False", "reason": "Pending", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"}
    conditions = [unset | {"type": kind} for kind in ("QuotaReserved", "Admitted")]
    path = space.cluster.path("Workload", space.name, "theirs") + "/status"
    applied = kueue("Workload", "theirs", status={"conditions": conditions})
    space.cluster.call("PATCH", path, applied, "application/apply-patch+yaml", fieldManager="theirs", force="true")
    eventually(space.usage, {GPU: "1"})


@pytest.mark.settings(
    integrations={"frameworks": ["batch/job", "ray.io/rayservice", "workload.codeflare.dev/appwrapper"]}
)
def test_a_framework_that_kuota_lacks_is_announced_and_refused(space):
    space.cluster.add_kind("workload.codeflare.dev", "v1beta2", "AppWrapper")
    assert '"kind":"AppWrapper"' in eventually(space.cluster.log)
    with pytest.raises(Refused, match="kuota does not queue AppWrapper"):
        space.create(manifest("workload.codeflare.dev/v1beta2", "AppWrapper", {}, "a"))
    space.create(manifest("workload.codeflare.dev/v1beta2", "AppWrapper", {}, "a", queue=None))


def test_a_fractional_number_of_cpus_is_respelled_before_the_crd_sees_it(space):
    space.queue({"cpu": 1, "nvidia.com/gpu": 2})
    space.create(pytorchjob("a", limits={"cpu": 0.5}))
    eventually(lambda: space.usage().get("cpu"), "1")
    assert "500m" in str(space.get("PyTorchJob", "a")["spec"])
