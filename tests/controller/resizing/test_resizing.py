"""Resizing jobs of each kind on a real API server."""

import json
import re

import pytest

from tests.builders import GPU, KUEUE, PREEMPTING, job, pod, pod_spec
from tests.harness import Refused, eventually, stays
from tests.kinds import KINDS, jobset, pytorchjob, ray_spec, rayjob, runtime, trainjob

AMPLE = {"cpu": 100, "memory": "1Ti"}
ROLES = "pytorchReplicaSpecs"


def asks(gpus="16,8,4", **more):
    return {f"kuota.dev/{key.replace('_', '-')}": value for key, value in {"gpus": gpus, **more}.items() if value}


def torch(name="train", spec=None, priority=None, **annotations):
    """Four pods of four GPUs."""
    limits = {"cpu": 8, "memory": "32Gi"}
    return pytorchjob(
        name, workers=3, gpus=4, spec=spec, limits=limits, priority=priority, annotations=asks(**annotations)
    )


def containers(manifest):
    return [role["template"]["spec"]["containers"][0] for role in manifest["spec"][ROLES].values()]


def layout(space, name="train"):
    """The GPUs of each of the job's running pods."""
    limits = (p["spec"]["containers"][0]["resources"].get("limits", {}) for p in space.pods(name, "Running"))
    return sorted(int(amounts[GPU]) for amounts in limits if GPU in amounts)


def environment(pod):
    def value(variable):
        if "value" in variable:
            return variable["value"]
        return pod["metadata"]["annotations"].get(
            re.search("'(.*)'", variable["valueFrom"]["fieldRef"]["fieldPath"])[1]
        )

    return {variable["name"]: value(variable) for variable in pod["spec"]["containers"][0]["env"]}


def occupy(space, gpus, name="other"):
    space.create(job(name, priority="medium", gpus=gpus))
    eventually(lambda: name in space.running())


def test_a_pytorchjob_shrinks_and_everything_follows_and_comes_back(space):
    space.queue({GPU: 16, **AMPLE}, preemption=PREEMPTING)
    occupy(space, 12)
    spec = {
        "nprocPerNode": "4",
        "elasticPolicy": {"minReplicas": 3, "maxReplicas": 4},
        "runPolicy": {"schedulingPolicy": {"minAvailable": 4}},
    }
    manifest = torch(spec=spec, grad_accum_env="ACCUM")
    for container in containers(manifest):
        container["env"] = [{"name": "ACCUM", "value": "2"}]
    submitted = space.create(manifest)

    eventually(lambda: layout(space), [2, 2])
    uid, shrunk = space.workload("train")["metadata"]["uid"], space.get("PyTorchJob", "train")["spec"]
    assert (shrunk["nprocPerNode"], shrunk["runPolicy"]["schedulingPolicy"]["minAvailable"]) == ("2", 2)
    assert (shrunk["elasticPolicy"]["minReplicas"], shrunk["elasticPolicy"]["maxReplicas"]) == (1, 2)
    told = environment(space.pods("train-worker")[0])
    assert (told["ACCUM"], told["KUOTA_GPUS"], told["KUOTA_REQUESTED_GPUS"], told["KUOTA_GPUS_PER_POD"]) == (
        "8",
        "4",
        "16",
        "2",
    )
    eventually(space.usage, {GPU: "16", "cpu": "8", "memory": "32Gi"})
    assert space.state("train", "Resized") == ("True", "Shrunk")
    assert "to 4 GPUs" in eventually(lambda: space.events("train")["Resized"])
    assert 'kuota_resizes_total{cluster_queue="' + space.own("main") in space.cluster.metrics()

    space.create(job("urgent", priority="high", gpus=4))
    eventually(space.running, {"other", "urgent"})
    restored = space.get("PyTorchJob", "train")
    assert (restored["spec"], restored["metadata"]["annotations"]) == (
        submitted["spec"],
        submitted["metadata"]["annotations"],
    )
    eventually(lambda: [pods["count"] for pods in space.workload("train")["spec"]["podSets"]], [1, 3])

    space.finish("other")
    eventually(lambda: layout(space), [4, 4])
    assert space.workload("train")["metadata"]["uid"] == uid


@pytest.mark.parametrize("resumable", ["true", "false"])
def test_growing_back(space, resumable):
    space.queue({GPU: 16, **AMPLE})
    occupy(space, 8)
    space.create(torch(resumable=resumable, grow_after="1s"))
    eventually(lambda: layout(space), [4, 4])
    space.cluster.restart()
    space.finish("other")
    if resumable == "true":
        eventually(lambda: layout(space), [4] * 4)
        assert environment(space.pods("train")[0])["KUOTA_GPUS"] == "16"
        eventually(lambda: "Grown back" in space.events("train")["Resized"])
        assert space.workload("train")["status"]["schedulingStats"]["evictions"][0]["count"] == 1
    else:
        stays(lambda: layout(space), [4, 4], seconds=2)


def test_holding_out_for_the_full_size(space):
    space.queue({GPU: 8, **AMPLE})
    generation = space.create(torch(shrink_after="3s"))["metadata"]["generation"]
    stays(lambda: space.get("PyTorchJob", "train")["metadata"]["generation"], generation, seconds=1.5)
    eventually(lambda: layout(space), [4, 4])


@pytest.mark.parametrize("how", [[], ["--server-side", "--force-conflicts"]], ids=["client-side", "server-side"])
@pytest.mark.parametrize("kind", ["PyTorchJob", "TrainJob", "RayJob", "Job"])
def test_applying_the_original_again_neither_fails_nor_restarts(space, kind, how):
    space.queue({GPU: 4, **AMPLE}, flavor="spot-pool")
    space.create(runtime())
    manifest = {
        "PyTorchJob": torch(spec={"nprocPerNode": "4"}),
        "TrainJob": trainjob("train", 4, 4, annotations=asks()),
        "RayJob": rayjob("train", {"rayClusterSpec": ray_spec(4, 4, minReplicas=4)}, annotations=asks()),
        "Job": job("train", pods=4, gpus=4, annotations=asks()),
    }[kind]
    apply = lambda: space.cluster.kubectl("apply", "-n", space.name, "-f", "-", *how, stdin=json.dumps(manifest))
    apply()
    eventually(lambda: sum(layout(space)), 4)
    # KubeRay turns the numbers among its quantities into strings.
    spec = lambda: json.loads(json.dumps(space.get(kind, "train")["spec"]), parse_int=str)
    before = spec()
    apply()
    assert spec() == before
    stays(lambda: space.state("train", "Evicted"), None, seconds=0.5)
    space.cluster.kubectl("delete", kind, "train", "-n", space.name)


def test_a_size_in_the_command_line_is_respected_and_mentioned(space):
    space.queue({GPU: 4, **AMPLE})
    manifest = torch()
    containers(manifest)[0]["command"] = ["torchrun", "--nproc_per_node=4", "train.py"]
    space.create(manifest)
    assert "--nproc_per_node=4" in space.cluster.warnings
    assert "--nproc_per_node=4" in eventually(lambda: space.events("train")["Sized"])
    eventually(lambda: space.state("train"), ("False", "ExceedsMaxQuota"))


def test_ray_follows(space):
    space.queue({GPU: 2, **AMPLE})
    cluster = ray_spec(4, 4, minReplicas=4, maxReplicas=4, rayStartParams={"num-gpus": "4", "block": "true"})
    cluster["headGroupSpec"]["rayStartParams"] = {"num-gpus": "0"}
    space.create(rayjob("train", {"rayClusterSpec": cluster}, annotations=asks("2-16")))
    eventually(lambda: layout(space), [2])
    resized = space.get("RayJob", "train")["spec"]["rayClusterSpec"]
    workers = resized["workerGroupSpecs"][0]
    assert (workers["minReplicas"], workers["rayStartParams"]) == (1, {"num-gpus": "2", "block": "true"})
    assert resized["headGroupSpec"]["rayStartParams"] == {"num-gpus": "0"}


@pytest.mark.parametrize("kind", ["TFJob", "XGBoostJob", "PaddleJob", "JAXJob", "MPIJob", "RayCluster"])
def test_the_other_kinds_drop_workers(space, kind):
    space.queue({GPU: 3, **AMPLE})
    (manifest,) = KINDS[kind]("train", annotations=asks("2-9"))
    spec = manifest["spec"]
    (spec["workerGroupSpecs"][0] if kind == "RayCluster" else next(iter(spec.values()))["Worker"])["replicas"] = 8
    space.create(manifest)
    eventually(lambda: layout(space), [1, 1, 1])
    assert {environment(pod)["KUOTA_GPUS"] for pod in space.pods("train")} == {"3"}


def test_an_indexed_job_gets_its_sizes_through_the_downward_api(space):
    space.queue({GPU: 8, **AMPLE}, preemption=PREEMPTING)
    manifest = job("train", priority="low", pods=4, gpus=4, annotations=asks("16,8", grad_accum_env="ACCUM"))
    manifest["spec"]["completionMode"] = "Indexed"
    manifest["metadata"]["annotations"][KUEUE + "job-completions-equal-parallelism"] = "true"
    pod_spec(manifest)["containers"][0]["env"] = [{"name": "ACCUM", "value": "3"}]
    submitted = space.create(manifest)["spec"]
    eventually(lambda: layout(space), [4, 4])
    assert space.get("Job", "train")["spec"]["completions"] == 2
    values = environment(space.pods("train")[0])
    assert (values["ACCUM"], values["KUOTA_PODS"], values["KUOTA_REQUESTED_PODS"]) == ("6", "2", "4")
    space.create(job("urgent", priority="high", gpus=8))
    eventually(space.running, {"urgent"})
    assert space.get("Job", "train")["spec"] == submitted


def test_explicit_shapes_change_cpu_and_memory(space):
    space.queue({GPU: 16, "cpu": 16, "memory": "1Ti"})
    space.create(torch(gpus=None, shapes="[{master: {cpu: 4}, worker: {cpu: 4, memory: 16Gi}}]"))
    eventually(space.usage, {GPU: "16", "cpu": "16", "memory": "80Gi"})
    eventually(lambda: layout(space), [4] * 4)


def test_an_edit_to_a_waiting_job_is_followed_in_place(space):
    space.queue({GPU: 2, **AMPLE})
    space.create(torch())
    uid = space.workload("train")["metadata"]["uid"]
    smaller = pytorchjob("train", workers=1, gpus=1)
    space.patch("PyTorchJob", "train", {"spec": smaller["spec"]})
    eventually(lambda: layout(space), [1, 1])
    assert space.workload("train")["metadata"]["uid"] == uid


def test_a_trainjob_gets_a_private_runtime_that_goes_with_it(space):
    space.queue({GPU: 4, **AMPLE})
    shared = space.create(runtime())
    manifest = trainjob("", 4, 4, annotations=asks())
    manifest["metadata"] |= {"name": None, "generateName": "train-"}
    space.cluster.create(manifest, space.name, dryRun="All")
    assert space.names("TrainingRuntime") == {"torch"}
    name = space.create(manifest)["metadata"]["name"]
    eventually(lambda: layout(space), [4])
    assert space.get("TrainingRuntime", "torch") == shared
    space.delete("TrainJob", name)
    eventually(lambda: space.names("TrainingRuntime"), {"torch"})


def test_the_runtime_of_a_trainjob_that_a_later_check_refused_is_swept_up(space):
    space.create(runtime())
    with space.cluster.failing(space, "trainjobs", "true", ["CREATE"]), pytest.raises(Refused):
        space.create(trainjob("train", 4, 4, annotations=asks()))
    assert len(space.names("TrainingRuntime")) == 2
    eventually(lambda: space.names("TrainingRuntime"), {"torch"}, seconds=60)


@pytest.mark.parametrize(
    ("bad", "problem"),
    [
        (torch(gpus="lots"), 'such as "16,8,4" or "4-16"'),
        (torch(gpus="16,7"), "cannot run on 7 GPUs; it can on 16, 12, 9, 8"),
        (torch(shrink_after="10"), "such as 90s"),
        (torch(resumable="maybe"), '"true" or "false"'),
        (torch(grad_accum_env="MISSING"), "must set MISSING to one whole number"),
        (torch(sizer="nobody"), "there is no sizer 'nobody'"),
        (torch(shapes="cpu: 4"), r"such as \[{worker"),
        (torch(shapes="[{workers: {count: 1}}]"), "no pod set 'workers', only master, worker"),
        (torch(shapes="[{master: {count: 2}}]"), "the number of pods in master cannot change"),
        (jobset("a", annotations=asks("1-2")), "a JobSet cannot be resized"),
        (pod("a", annotations=asks("1-2"), gpus=2), "a Pod cannot be resized"),
        (job("a", gpus=8, annotations=asks("8,4")), "on this cluster, this job cannot run on 4 GPUs"),
        (trainjob("a", annotations=asks("1-2")), "TrainingRuntime torch does not exist"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else value["kind"],
)
def test_what_cannot_be_honoured_is_refused(space, bad, problem):
    with pytest.raises(Refused, match=problem):
        space.create(bad)


def charged_and_running(space):
    """It does not wait for the Workload, since the controller that would make it may be dead."""
    admission = space.workloads("train")[-1].get("status", {}).get("admission") or {"podSetAssignments": []}
    return sum(int(pods["resourceUsage"][GPU]) for pods in admission["podSetAssignments"]), sum(layout(space))


def test_a_crash_after_any_write_of_a_resize(space):
    """The controller dies after every one of its writes, through a shrink, an eviction and a start at full size."""
    space.queue({GPU: 16, **AMPLE}, preemption=PREEMPTING)
    occupy(space, 12)
    eventually(lambda: space.state("other", "PodsReady"), ("True", "Started"))  # or that write would be the first death

    def consistent():
        stored = space.get("PyTorchJob", "train")
        size = sum(
            role["replicas"] * int(c["resources"]["limits"][GPU])
            for role, c in zip(stored["spec"][ROLES].values(), containers(stored), strict=True)
        )
        assert stored["spec"]["runPolicy"]["suspend"] or size == charged_and_running(space)[0]

    with space.cluster.dying_after_each_write(("workloads", "pytorchjobs"), consistent) as limp_until:
        submitted = space.create(torch(resumable="true", grow_after="0s"))
        limp_until(lambda: charged_and_running(space) == (4, 4))
        space.delete("Job", "other")
        assert limp_until(lambda: charged_and_running(space) == (16, 16)) >= 10
    assert containers(space.get("PyTorchJob", "train"))[0]["resources"] == containers(submitted)[0]["resources"]


def test_forged_resize_state_gains_nothing(space):
    space.queue({GPU: 4, **AMPLE})
    occupy(space, 4)
    forged = torch()
    forged["metadata"]["annotations"]["kuota.dev/resized"] = "[]"
    assert "kuota.dev/resized" not in space.create(forged)["metadata"]["annotations"]
    with pytest.raises(Refused, match="only kuota sets this"):
        space.edit_workload("train", {"metadata": {"annotations": {"kuota.dev/requested": "[]"}}})
    with space.cluster.without_webhooks():
        space.patch("PyTorchJob", "train", {"metadata": {"annotations": {"kuota.dev/resized": "[]"}}})
    space.finish("other")
    eventually(lambda: charged_and_running(space), (4, 4))

    with space.cluster.without_webhooks():
        space.patch(
            "PyTorchJob", "train", {"metadata": {"annotations": {"kuota.dev/resized": None}}, "spec": torch()["spec"]}
        )
    eventually(lambda: space.workload("train")["status"]["schedulingStats"]["evictions"][0]["reason"], "JobChanged")
    eventually(lambda: charged_and_running(space), (4, 4))
