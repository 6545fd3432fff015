"""The main job: Jobs wait for quota, start on their flavor, are preempted, and give quota back."""

import pytest

from tests.builders import GPU, KUEUE, PREEMPTING, SHARED, group, job, kueue, needs_shared, pod_spec, priced
from tests.harness import Space, condition, eventually, message, read_yaml, stays


def test_jobs_take_turns_and_everything_says_so(space):
    space.queue(8)
    space.create(job("a", gpus=4), job("b", gpus=4))
    eventually(space.running, {"a", "b"})
    space.create(job("c", gpus=4))

    eventually(lambda: space.state("c"), ("False", "WaitingForQuota"))
    assert "needs 4 nvidia.com/gpu, and flavor plain has 0 free" in eventually(
        lambda: space.events("c")["WaitingForQuota"]
    )
    assert space.workload("c")["status"]["resourceRequests"] == [{"name": "main", "resources": {GPU: "4"}}]
    assert space.workload("a")["status"]["admission"] == {
        "clusterQueue": space.own("main"),
        "podSetAssignments": [{"name": "main", "count": 1, "flavors": {GPU: "plain"}, "resourceUsage": {GPU: "4"}}],
    }
    eventually(lambda: space.state("a", "PodsReady"), ("True", "Started"))
    for kind, name in (("ClusterQueue", space.own("main")), ("LocalQueue", "main")):
        counts = ("pendingWorkloads", "reservingWorkloads", "admittedWorkloads")
        eventually(lambda: [space.get(kind, name)["status"][key] for key in counts], [1, 2, 2])
        assert condition(space.get(kind, name), "Active") == ("True", "Ready")

    space.finish("a")
    eventually(space.running, {"b", "c"})
    assert space.state("a", "Finished") == ("True", "Succeeded")
    assert space.own("main") in eventually(lambda: space.events("c")["Started"])


def test_a_failed_job_frees_its_quota(space):
    space.queue(1)
    doomed = job("a", gpus=1)
    doomed["spec"]["backoffLimit"] = 0
    space.create(doomed)
    space.finish("a", fail=True)
    eventually(lambda: space.state("a", "Finished"), ("True", "Failed"))
    eventually(space.usage, {})


def test_a_job_starts_on_its_flavor_and_is_restored_exactly(space):
    toleration = {"key": "spot", "operator": "Exists", "effect": "NoSchedule"}
    space.create(
        kueue("ResourceFlavor", space.own("f"), spec={"nodeLabels": {"node-type": "spot"}, "tolerations": [toleration]})
    )
    space.queue(4, flavor=space.own("f"), preemption=PREEMPTING)
    victim = job("victim", priority="low", gpus=4)
    pod_spec(victim)["nodeSelector"] = {"kubernetes.io/hostname": "vast-spot"}
    submitted = space.create(victim)["spec"]["template"]

    (pod,) = eventually(lambda: space.pods("victim", "Running"))
    assert pod["spec"]["nodeSelector"] == {"kubernetes.io/hostname": "vast-spot", "node-type": "spot"}
    assert toleration in pod["spec"]["tolerations"]
    assert pod["metadata"]["labels"][KUEUE + "cluster-queue-name"] == space.own("main")

    space.create(job("urgent", priority="high", gpus=4))
    eventually(space.running, {"urgent"})
    assert space.get("Job", "victim")["spec"]["template"] == submitted
    assert "startTime" not in space.get("Job", "victim")["status"]
    assert space.state("victim", "Preempted") == ("True", "InClusterQueue")
    assert space.state("victim", "Requeued") == ("True", "Preempted")
    assert "job-urgent" in eventually(lambda: space.events("victim")["Stopped"])

    space.finish("urgent")
    eventually(space.running, {"victim"})
    assert space.state("victim", "Evicted") == ("False", "QuotaReserved")


@pytest.mark.parametrize("how", ["preempted", "deleted", "workload deleted"])
def test_quota_is_held_until_slow_pods_have_stopped(space, how):
    space.queue(4, preemption=PREEMPTING)
    space.create(job("slow", priority="medium", gpus=4, script={"stop-after": "1h"}))
    (pod,) = eventually(lambda: space.pods("slow", "Running"))
    space.create(job("next", priority="high" if how == "preempted" else "low", gpus=4))
    if how == "deleted":
        space.delete("Job", "slow")
    elif how == "workload deleted":
        space.patch("Job", "next", {"metadata": {"labels": {KUEUE + "priority-class": "medium"}}})
        space.delete("Workload", space.workload("slow")["metadata"]["name"])

    stays(space.running, set(), seconds=1.5)
    assert space.usage() == {GPU: "4"}
    space.patch("Pod", pod["metadata"]["name"], {"metadata": {"annotations": {"kuota.dev/sandbox-stop-after": "0s"}}})
    eventually(space.running, {"next"})


def test_flavors_are_tried_in_order_and_matched_to_the_pod(space):
    space.queue([group({"on-demand-pool": {GPU: 1}, "spot-pool": {GPU: 2}})])
    choosy = job("choosy", gpus=1)
    pod_spec(choosy)["nodeSelector"] = {"node-type": "spot"}
    for manifest, pool in ((choosy, "spot"), (job("first", gpus=1), "on-demand"), (job("second", gpus=1), "spot")):
        name = space.create(manifest)["metadata"]["name"]
        eventually(lambda: name in space.running())
        assert pod_spec(space.get("Job", name))["nodeSelector"] == {"node-type": pool}


def test_a_cohort_lends_and_reclaims(space):
    space.queue(4, "owner", cohortName="c", preemption=PREEMPTING)
    space.queue(0, "borrower", cohortName="c")
    space.create(job("borrowed", "borrower", "high", gpus=4))
    eventually(space.running, {"borrowed"})
    status = lambda: space.get("ClusterQueue", space.own("borrower"))["status"]
    eventually(lambda: status()["flavorsUsage"][0]["resources"], [{"name": GPU, "total": "4", "borrowed": "4"}])
    space.create(job("own", "owner", "low", gpus=1))
    eventually(space.running, {"own"})
    assert space.state("borrowed", "Preempted") == ("True", "InCohortReclamation")


def test_a_pod_priority_class_orders_the_queue(space):
    space.create(priced(space.own("vip"), 1000))
    space.queue(1)
    space.create(job("holder", gpus=1))
    eventually(space.running, {"holder"})
    vip = job("vip", gpus=1)
    pod_spec(vip)["priorityClassName"] = space.own("vip")
    space.create(job("earlier", gpus=1), vip)
    assert space.workload("vip")["spec"]["priority"] == 1000
    space.finish("holder")
    eventually(space.running, {"vip"})


def test_a_job_waits_for_what_is_missing_and_says_what(space):
    space.create(job("a", priority=space.own("later"), gpus=1))
    assert "LocalQueue main does not exist" in space.cluster.warnings
    assert "WorkloadPriorityClass" in eventually(lambda: space.events("a")["NotQueued"])
    space.create(kueue("WorkloadPriorityClass", space.own("later"), value=1))
    why = lambda: message(space.workload("a"), "QuotaReserved")
    eventually(lambda: "LocalQueue main does not exist" in why())

    space.queue(1, flavor=space.own("f"), namespaceSelector={"matchLabels": {"team": "ml"}})
    eventually(lambda: condition(space.get("ClusterQueue", space.own("main")), "Active"), ("False", "FlavorNotFound"))
    eventually(lambda: condition(space.get("LocalQueue", "main"), "Active"), ("False", "ClusterQueueIsInactive"))
    eventually(lambda: f"ResourceFlavor {space.own('f')} does not exist" in why())

    space.create(kueue("ResourceFlavor", space.own("f")))
    eventually(lambda: "namespaceSelector" in why())
    space.patch("Namespace", space.name, {"metadata": {"labels": {"team": "ml"}}})
    eventually(space.running, {"a"})


def test_a_job_that_can_never_fit_says_why(space):
    space.queue(8)
    space.create(job("big", gpus=9), job("odd", cpu=1))
    eventually(lambda: space.state("big"), ("False", "ExceedsMaxQuota"))
    eventually(lambda: space.state("odd"), ("False", "NoMatchingFlavor"))
    assert "needs cpu, which the queue does not cover" in message(space.workload("odd"), "QuotaReserved")


@needs_shared
def test_the_openshift_ai_queue_works_unchanged(cluster):
    space = Space(cluster, "orchestrator-rhoai")
    for path in ("history/cluster-queue-8-gpus", "kueue-config/resource-flavor", "training/local-queue"):
        cluster.kubectl("apply", "-f", SHARED / f"samples/rhoai/{path}.yaml")
        assert "unchanged" in cluster.kubectl("apply", "-f", SHARED / f"samples/rhoai/{path}.yaml")
    space.create(*(job(name, "training-queue", gpus=4) for name in "abc"))
    stays(space.running, {"a", "b"})
    space.create(job("urgent", "training-queue", "high", gpus=4))
    stays(space.running, {"a", "urgent"})
    assert "Preempted for Workload" in cluster.kubectl("describe", "job", "b", "-n", space.name)
    space.clean_up()


@needs_shared
@pytest.mark.settings(resources={"transformations": [{"input": "cpu", "outputs": {"cpu_credits": 1}}]})
def test_kueues_shared_quota_example(cluster):
    admin = SHARED / "samples/kueue/admin"
    cluster.kubectl("apply", "-f", admin / "shared-quota-setup.yaml")
    for _ in range(5):
        cluster.kubectl("create", "-f", admin / "shared-quota-sample-job.yaml")
    pods = lambda: cluster.kubectl("get", "pods", "-o", "jsonpath={.items[*].spec.nodeSelector.node-type}")
    stays(lambda: sorted(pods().split()), ["on-demand"] * 3 + ["spot"])
    cluster.kubectl("delete", "jobs", "--all")
    cluster.kubectl("delete", "-f", admin / "shared-quota-setup.yaml")


@needs_shared
def test_kueues_other_examples(cluster):
    start, admin = SHARED / "samples/kueue/getting-started", SHARED / "samples/kueue/admin"
    cluster.kubectl("apply", "-f", start / "quick-start-setup.yaml", "-f", start / "quick-start-job.yaml")
    eventually(lambda: cluster.kubectl("get", "pods", "-l", "job-name=sample-job").count("Running"), 3)
    assert cluster.kubectl("get", "kwl").split()[:7] == [
        "NAME",
        "QUEUE",
        "RESERVED",
        "IN",
        "ADMITTED",
        "FINISHED",
        "AGE",
    ]
    cluster.kubectl("delete", "-f", start)
    for path in admin.glob("*.yaml"):
        if read_yaml(path)[0]["kind"] != "Job":
            cluster.kubectl("apply", "-f", path)
            assert "configured" not in cluster.kubectl("apply", "-f", path)
            cluster.kubectl("delete", "-f", path)
