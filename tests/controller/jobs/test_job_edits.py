"""Jobs that are edited, deleted or oddly made. The ids are rows of the known failures of job queues."""

import pytest

from tests.builders import GPU, KUEUE, PREEMPTING, group, job, kueue, pod_spec
from tests.harness import Refused, condition, eventually, message, stays

QUEUE = KUEUE + "queue-name"


def test_l1_a_finished_job_stays_finished(space):
    space.queue(4)
    space.create(job("a", gpus=4))
    space.finish("a")
    eventually(lambda: space.state("a", "Finished"), ("True", "Succeeded"))
    space.cluster.restart()
    stays(space.usage, {})
    space.delete("Workload", space.workload("a")["metadata"]["name"])
    space.create(job("b", gpus=4))
    eventually(space.running, {"b"})
    assert space.workloads("a") == []


def test_l2_a_job_deleted_with_orphans_and_made_again(space):
    space.queue(3)
    space.create(job("a", gpus=3))
    eventually(lambda: space.pods("a", "Running"))
    old = space.workload("a")["metadata"]["name"]
    space.delete("Job", "a", "Orphan")
    eventually(lambda: not space.exists("Job", "a"))
    space.create(job("a", gpus=3))
    eventually(lambda: space.state("a"), ("False", "WaitingForQuota"))
    assert condition(space.get("Workload", old), "Finished") == ("True", "OwnerNotFound")
    assert space.workload("a")["metadata"]["name"] != old
    space.finish("a")  # the orphan
    eventually(space.running, {"a"})


def test_l2_a_job_that_a_finalizer_keeps_keeps_its_quota(space):
    space.queue(3)
    kept = job("a", gpus=3)
    kept["metadata"]["finalizers"] = ["example.com/keep"]
    space.create(kept)
    eventually(space.running, {"a"})
    space.create(job("b", gpus=3))
    space.delete("Job", "a")
    stays(space.running, {"a"})
    space.patch("Job", "a", {"metadata": {"finalizers": None}})
    eventually(space.running, {"b"})


def test_l5_suspend_is_not_the_users_to_set(space):
    space.queue(1)
    space.create(job("big", gpus=2), job("small", gpus=1))
    eventually(space.running, {"small"})
    assert space.patch("Job", "big", {"spec": {"suspend": False}})["spec"]["suspend"] is True
    assert space.patch("Job", "small", {"spec": {"suspend": True}})["spec"]["suspend"] is False
    assert "spec.active" in space.cluster.warnings
    eventually(space.usage, {GPU: "1"})


def test_l5_the_same_holds_when_the_webhook_is_bypassed(space):
    space.queue(1)
    space.create(job("big", gpus=2), job("small", gpus=1))
    eventually(space.running, {"small"})
    with space.cluster.without_webhooks():
        space.patch("Job", "big", {"spec": {"suspend": False}})
        space.patch("Job", "small", {"spec": {"suspend": True}})
    stays(space.running, {"small"})
    eventually(space.usage, {GPU: "1"})


def test_l6_the_queue_is_fixed_while_quota_is_held(space):
    space.queue(1)
    space.queue(2, "other")
    space.create(job("runs", gpus=1), job("waits", gpus=2))
    eventually(space.running, {"runs"})
    for queue in ("other", None):
        with pytest.raises(Refused, match="cannot be changed while the job runs"):
            space.patch("Job", "runs", {"metadata": {"labels": {QUEUE: queue}}})
        with pytest.raises(Refused, match=r"spec\.queueName"):
            space.edit_workload("runs", {"spec": {"queueName": queue}})
    uid = space.workload("waits")["metadata"]["uid"]
    space.patch("Job", "waits", {"metadata": {"labels": {QUEUE: "other"}}})
    eventually(space.running, {"runs", "waits"})
    assert space.workload("waits")["metadata"]["uid"] == uid


def test_a_label_that_vanishes_behind_the_webhooks_back_frees_nothing(space):
    space.queue(1)
    space.create(job("a", gpus=1))
    eventually(space.running, {"a"})
    space.create(job("b", gpus=1))
    with space.cluster.without_webhooks():
        space.patch("Job", "a", {"metadata": {"labels": {QUEUE: None}}})
    eventually(space.running, {"b"})
    assert not space.pods("a", "Running")


def test_a_waiting_job_can_leave_the_queue(space):
    space.create(job("a", gpus=1))
    space.workload("a")
    space.patch("Job", "a", {"metadata": {"labels": {QUEUE: None}}, "spec": {"suspend": False}})
    eventually(lambda: space.workloads("a"), [])
    stays(space.running, {"a"})


def test_l7_an_edit_keeps_a_waiting_jobs_place(space):
    space.queue(2)
    space.create(job("holder", gpus=2))
    eventually(space.running, {"holder"})
    space.create(job("x", pods=4, gpus=1))
    uid = space.workload("x")["metadata"]["uid"]
    space.create(job("y", pods=2, gpus=1))
    space.patch("Job", "x", {"spec": {"parallelism": 2}})
    eventually(lambda: space.workload("x")["spec"]["podSets"][0]["count"], 2)
    space.finish("holder")
    stays(space.running, {"x"})
    assert space.workload("x")["metadata"]["uid"] == uid


def test_l7_a_running_job_that_grows_is_queued_again(space):
    space.queue(3)
    growing = job("a", pods=4, gpus=1)
    growing["spec"]["parallelism"] = 2
    space.create(growing)
    eventually(lambda: len(space.pods("a", "Running")), 2)
    assert space.patch("Job", "a", {"spec": {"parallelism": 4}})["spec"]["suspend"] is True
    eventually(lambda: space.workload("a")["spec"]["podSets"][0]["count"], 4)
    eventually(space.usage, {})
    assert space.running() == set()


@pytest.mark.parametrize("refusing", [False, True], ids=["a blip keeps its place", "a refusal frees its quota"])
def test_an_edited_job_is_evicted_once_though_its_workload_is_slow_to_follow(space, refusing):
    space.queue(3)
    edited = job("edited", pods=3, gpus=1)
    edited["spec"]["parallelism"] = 2
    space.create(edited)
    eventually(space.running, {"edited"})
    space.create(job("behind", gpus=2))
    with space.cluster.failing(space, "workloads", "object.spec.podSets[0].count == 3", refusing=refusing):
        space.patch("Job", "edited", {"spec": {"parallelism": 3}})
        eventually(lambda: space.state("edited")[0], "False")
        stays(space.running, {"behind"} if refusing else set())
    if refusing:
        assert "cannot follow the edit" in message(space.workload("edited"), "QuotaReserved")
        space.finish("behind")
    eventually(space.running, {"edited"})
    eventually(space.usage, {GPU: "3"})
    assert space.evictions("edited") == {"JobChanged": 1}


def test_w1_an_outage_blocks_only_queued_objects(space):
    space.queue(1)
    space.create(job("done", gpus=1))
    eventually(lambda: space.pods("done", "Running"))
    space.cluster.kill()
    space.create(job("unlabelled", queue=None))
    eventually(lambda: space.pods("unlabelled", "Running"))
    with pytest.raises(Refused, match="failed calling webhook"):
        space.create(job("labelled", gpus=1))
    space.finish("done")
    eventually(space.running, {"unlabelled"})
    space.cluster.revive()
    eventually(lambda: space.state("done", "Finished"), ("True", "Succeeded"))


def test_w3_fields_that_kuota_does_not_know_survive(space):
    space.queue(1, flavor="spot-pool", preemption=PREEMPTING)
    odd = job("odd", priority="low", gpus=1)
    odd["spec"]["podFailurePolicy"] = {
        "rules": [{"action": "Ignore", "onExitCodes": {"operator": "In", "values": [3]}}]
    }
    pod_spec(odd).update(
        hostUsers=False, tolerations=[{"key": "k", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 5}]
    )
    stored = space.create(odd)["spec"]
    eventually(space.running, {"odd"})
    space.create(job("urgent", priority="high", gpus=1))
    eventually(space.running, {"urgent"})
    assert space.get("Job", "odd")["spec"] == stored


def test_w4_applying_a_running_jobs_manifest_again_changes_nothing(space):
    flavor = kueue("ResourceFlavor", space.own("f"), spec={"nodeLabels": {"node-type": "spot"}})
    flavor["metadata"]["labels"] = {"app.kubernetes.io/instance": "argo"}
    space.create(flavor)
    space.queue(1, flavor=space.own("f"))
    manifest = job("a", gpus=1)
    manifest["spec"]["suspend"] = True
    space.apply(manifest)
    (pod,) = eventually(lambda: space.pods("a", "Running"))
    assert pod["spec"]["nodeSelector"] == {"node-type": "spot"}
    assert "app.kubernetes.io/instance" not in pod["metadata"]["labels"]
    generation = space.get("Job", "a")["metadata"]["generation"]
    assert space.apply(manifest)["metadata"]["generation"] == generation
    space.delete("Job", "a")


def test_j1_long_names(space):
    space.queue(2)
    first, second = "j" * 62 + "1", "j" * 62 + "2"
    space.create(job(first, gpus=1), job(second, gpus=1))
    eventually(lambda: len(space.pods(phase="Running")), 2)
    assert len(space.names("Workload")) == 2


def test_j2_a_partly_admitted_job_is_restored_though_a_write_fails(space):
    space.queue([group({"spot-pool": {GPU: 9}, "on-demand-pool": {GPU: 0}})], preemption=PREEMPTING)
    partial = job("partial", priority="low", pods=10, annotations={KUEUE + "job-min-parallelism": "8"}, gpus=1)
    pod_spec(partial)["nodeSelector"] = {"kubernetes.io/os": "linux"}
    space.create(partial)
    eventually(space.usage, {GPU: "9"})
    eventually(lambda: space.get("Job", "partial")["spec"]["parallelism"], 9)
    eventually(lambda: space.get("Job", "partial")["status"]["startTime"])

    with space.cluster.failing(space, "jobs", "object.spec.parallelism == 10"):
        space.create(job("urgent", priority="high", gpus=9))
        stays(space.running, set())
    eventually(space.running, {"urgent"})
    restored = space.get("Job", "partial")
    assert (restored["spec"]["parallelism"], pod_spec(restored)["nodeSelector"]) == (10, {"kubernetes.io/os": "linux"})
    assert "startTime" not in restored["status"]

    groups = [group({"spot-pool": {GPU: 9}, "on-demand-pool": {GPU: 10}})]
    space.patch("ClusterQueue", space.own("main"), {"spec": {"resourceGroups": groups}})
    eventually(space.running, {"urgent", "partial"})
    assert pod_spec(space.get("Job", "partial"))["nodeSelector"]["node-type"] == "on-demand"


def test_completions_follow_a_partial_admission(space):
    space.queue(3)
    asks = {KUEUE + "job-min-parallelism": "2", KUEUE + "job-completions-equal-parallelism": "true"}
    indexed = job("a", pods=5, annotations=asks, gpus=1)
    indexed["spec"]["completionMode"] = "Indexed"
    space.create(indexed)
    eventually(lambda: len(space.pods("a", "Running")), 3)
    assert space.patch("Job", "a", {"spec": indexed["spec"]})["spec"]["completions"] == 3
    space.finish("a")
    eventually(lambda: space.state("a", "Finished"), ("True", "Succeeded"))
