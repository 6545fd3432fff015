"""Stopping, deactivating, timing out and retaining Workloads; queues that change while in use."""

import pytest

from tests.builders import GPU, KUEUE, PREEMPTING, group, job, kueue, workload
from tests.harness import condition, eventually, message, stays


@pytest.mark.parametrize("kind", ["ClusterQueue", "LocalQueue"])
def test_stop_policies(space, kind):
    space.queue(2)
    name = space.own("main") if kind == "ClusterQueue" else "main"
    space.create(job("a", gpus=1))
    eventually(space.running, {"a"})

    space.patch(kind, name, {"spec": {"stopPolicy": "Hold"}})
    eventually(lambda: condition(space.get(kind, name), "Active"), ("False", "Stopped"))
    space.create(job("b", gpus=1))
    eventually(lambda: space.state("b"), ("False", "Suspended"))
    assert space.running() == {"a"}

    space.patch(kind, name, {"spec": {"stopPolicy": "HoldAndDrain"}})
    eventually(space.usage, {})
    assert space.state("a", "Evicted") == ("True", f"{kind}Stopped")

    space.patch(kind, name, {"spec": {"stopPolicy": "None"}})
    eventually(space.running, {"a", "b"})
    assert space.state("a", "Requeued") == ("True", f"{kind}Restarted")


def test_a_workload_is_deactivated_and_reactivated(space):
    space.queue(1)
    space.create(job("a", gpus=1))
    eventually(space.running, {"a"})
    space.edit_workload("a", {"spec": {"active": False}})
    eventually(lambda: "admission" not in space.workload("a")["status"])
    assert space.state("a", "Evicted") == ("True", "Deactivated")
    space.cluster.restart()
    stays(space.running, set())
    space.edit_workload("a", {"spec": {"active": True}})
    eventually(space.running, {"a"})
    assert space.state("a", "Requeued") == ("True", "Reactivated")


def test_the_maximum_execution_time_adds_up_over_evictions(space):
    space.queue(1, preemption=PREEMPTING)
    space.create(job("a", priority="low", labels={KUEUE + "max-exec-time-seconds": "5"}, gpus=1))
    stays(space.running, {"a"}, seconds=1.5)
    space.create(job("urgent", priority="high", gpus=1))
    eventually(space.running, {"urgent"})
    assert 1 <= space.workload("a")["status"]["accumulatedPastExecutionTimeSeconds"] < 5
    space.finish("urgent")
    eventually(lambda: space.state("a", "Evicted"), ("True", "DeactivatedDueToMaximumExecutionTimeExceeded"))
    eventually(space.usage, {})
    assert space.workload("a")["spec"]["active"] is False


def test_admission_gates(space):
    space.queue(1)
    gate = KUEUE + "admission-gated-by"
    space.create(job("a", annotations={gate: "example.com/budget"}, gpus=1))
    eventually(lambda: space.state("a"), ("False", "AdmissionGated"))
    space.patch("Job", "a", {"metadata": {"annotations": {gate: None}}})
    eventually(space.running, {"a"})


def test_a_bare_workload_holds_quota_until_it_is_preempted_or_finished(space):
    space.queue(2, preemption=PREEMPTING)
    space.create(workload("bare", count=2, gpus=1))
    eventually(space.usage, {GPU: "2"})
    space.create(job("urgent", priority="high", gpus=1))
    eventually(space.running, {"urgent"})
    space.finish("urgent")
    eventually(lambda: space.state("bare", "Admitted"), ("True", "Admitted"))
    done = {
        "type": "Finished",
        "status": "True",
        "reason": "Succeeded",
        "message": "",
        "lastTransitionTime": "2027-01-01T00:00:00Z",
    }
    space.apply(kueue("Workload", "bare", status={"conditions": [done]}), "status")
    eventually(space.usage, {})


def test_prebuilt_workloads(space):
    space.queue(4)
    space.create(job("early", labels={KUEUE + "prebuilt-workload-name": "built"}, gpus=1))
    assert "does not exist" in eventually(lambda: space.events("early")["NotQueued"])
    space.create(workload("built", gpus=1), workload("small", gpus=1))
    space.create(job("liar", labels={KUEUE + "prebuilt-workload-name": "small"}, gpus=2))
    eventually(lambda: space.state("small", "Finished"), ("True", "OutOfSync"))
    stays(space.running, {"early"})
    assert space.names("Workload") == {"built", "small"}


def test_pods_that_are_done_give_their_quota_back(space):
    space.queue(3)
    space.create(job("a", pods=3, gpus=1))
    eventually(lambda: len(space.pods("a", "Running")), 3)
    space.create(job("b", gpus=2))
    space.finish("a", only=2)
    eventually(space.running, {"a", "b"})
    assert space.workload("a")["status"]["reclaimablePods"] == [{"name": "main", "count": 2}]
    space.cluster.restart()
    stays(space.usage, {GPU: "3"})


@pytest.mark.parametrize("by", ["label", "workload", "class"])
def test_priority_can_change_while_a_job_waits(space, by):
    space.create(kueue("WorkloadPriorityClass", space.own("own"), value=1))
    space.queue(1, preemption=PREEMPTING)
    space.create(job("holder", priority="medium", gpus=1))
    eventually(space.running, {"holder"})
    space.create(job("climber", priority=space.own("own"), gpus=1))
    eventually(lambda: space.state("climber"), ("False", "WaitingForQuota"))
    if by == "label":
        space.patch("Job", "climber", {"metadata": {"labels": {KUEUE + "priority-class": "high"}}})
    elif by == "workload":
        space.edit_workload("climber", {"spec": {"priority": 100}})
    else:
        space.patch("WorkloadPriorityClass", space.own("own"), {"value": 100})
    stays(space.running, {"climber"}, seconds=0.5)


@pytest.mark.settings(objectRetentionPolicies={"workloads": {"afterFinished": "1s", "afterDeactivatedByKueue": "0s"}})
def test_retention(space):
    space.queue(3)
    space.create(
        job("done", gpus=1),
        job("paused", gpus=1),
        job("overdue", labels={KUEUE + "max-exec-time-seconds": "1"}, gpus=1),
    )
    space.finish("done")
    space.edit_workload("paused", {"spec": {"active": False}})
    eventually(lambda: space.names("Job"), {"done", "paused"})
    stays(lambda: [w["metadata"]["ownerReferences"][0]["name"] for w in space.list("Workload")], ["paused"])


RETRY_ONCE = {"backoffLimitCount": 1, "backoffBaseSeconds": 1}


@pytest.mark.settings(
    waitForPodsReady={"timeout": "3s", "recoveryTimeout": "1s", "blockAdmission": True, "requeuingStrategy": RETRY_ONCE}
)
class TestWaitForPodsReady:
    def test_a_job_that_never_gets_ready_backs_off_and_is_given_up(self, space):
        space.queue(2)
        space.create(job("stuck", gpus=1, script={"ready-after": "1h"}))
        eventually(space.running, {"stuck"})
        space.create(job("fine", gpus=1))
        eventually(lambda: space.state("fine"), ("False", "WaitingForPodsReady"))
        eventually(lambda: space.state("stuck", "Evicted"), ("True", "PodsReadyTimeout"))
        assert space.workload("stuck")["status"]["requeueState"]["count"] == 1
        eventually(lambda: space.state("stuck", "Requeued"), ("True", "BackoffFinished"))
        eventually(lambda: space.state("stuck", "Evicted"), ("True", "DeactivatedDueToRequeuingLimitExceeded"))
        eventually(space.running, {"fine"})

    def test_a_job_that_loses_a_pod_has_a_while_to_recover(self, space):
        space.queue(1)
        space.create(job("a", gpus=1))
        eventually(lambda: space.state("a", "PodsReady"), ("True", "Started"))
        unready = {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}
        space.patch("Pod", space.pods("a")[0]["metadata"]["name"], unready, "status")
        stats = eventually(lambda: space.workload("a")["status"]["schedulingStats"])
        assert stats["evictions"] == [{"reason": "PodsReadyTimeout", "underlyingCause": "WaitForRecovery", "count": 1}]


def test_the_default_local_queue_catches_the_very_next_job(spaces):
    space, elsewhere = spaces(), spaces()
    space.queue(1, "default")
    caught = space.create(job("a", queue=None, gpus=2))
    assert (caught["spec"]["suspend"], caught["metadata"]["labels"][KUEUE + "queue-name"]) == (True, "default")
    assert elsewhere.create(job("a", queue=None, gpus=2))["spec"]["suspend"] is False


def test_the_default_priority_class(space):
    space.queue(1)
    space.create(kueue("WorkloadPriorityClass", "default", value=7))
    eventually(
        lambda: (
            KUEUE + "priority-class" in space.cluster.create(job("a"), space.name, dryRun="All")["metadata"]["labels"]
        )
    )
    space.create(job("a", gpus=1))
    assert space.workload("a")["spec"]["priority"] == 7


@pytest.mark.settings(manageJobsWithoutQueueName=True, managedJobsNamespaceSelector={"matchLabels": {"queued": "yes"}})
def test_w2_webhook_and_controller_agree_on_what_is_managed(spaces):
    inside, outside = spaces({"queued": "yes"}), spaces()
    outside.queue(0, "default")
    outside.create(job("bare", queue=None, gpus=1), job("labelled", "default", gpus=1))
    inside.queue(1)
    inside.create(job("bare", queue=None, gpus=1))
    eventually(lambda: "names no LocalQueue" in message(inside.workload("bare"), "QuotaReserved"))
    assert inside.patch("Job", "bare", {"spec": {"suspend": False}})["spec"]["suspend"] is True
    inside.patch("Job", "bare", {"metadata": {"labels": {KUEUE + "queue-name": "main"}}})
    eventually(inside.running, {"bare"})

    assert outside.running() == {"bare", "labelled"}
    assert KUEUE + "queue-name" not in outside.get("Job", "bare")["metadata"]["labels"]
    assert outside.list("Workload") == []


def test_o3_a_queue_and_its_flavor_go_once_nothing_holds_them(space):
    flavor, name = space.own("f"), space.own("main")
    space.create(kueue("ResourceFlavor", flavor))
    space.queue(3, flavor=flavor)
    space.create(job("done", gpus=1), job("paused", gpus=1), job("runs", gpus=1))
    space.finish("done")
    space.edit_workload("paused", {"spec": {"active": False}})
    eventually(space.usage, {GPU: "1"})
    eventually(lambda: space.get("ResourceFlavor", flavor)["metadata"]["finalizers"])
    space.delete("ResourceFlavor", flavor)
    space.delete("ClusterQueue", name)
    eventually(lambda: condition(space.get("ClusterQueue", name), "Active"), ("False", "Terminating"))
    space.create(job("late", gpus=1))
    eventually(lambda: space.get("ClusterQueue", name)["status"]["pendingWorkloads"], 1)
    assert space.running() == {"runs"} and space.exists("ResourceFlavor", flavor)
    space.finish("runs")
    eventually(lambda: not space.exists("ClusterQueue", name) and not space.exists("ResourceFlavor", flavor))


def test_o3_a_queue_that_waits_on_an_inactive_check_can_be_deleted(space):
    space.create(kueue("AdmissionCheck", space.name, spec={"controllerName": "example.com/nobody"}))
    space.queue(1, admissionChecksStrategy={"admissionChecks": [{"name": space.name}]})
    name = space.own("main")
    eventually(lambda: condition(space.get("ClusterQueue", name), "Active"), ("False", "AdmissionCheckInactive"))
    space.delete("ClusterQueue", name)
    eventually(lambda: not space.exists("ClusterQueue", name))


def test_quota_that_is_cut_evicts_nobody_and_admits_nobody(space):
    space.queue(2)
    space.create(job("a", gpus=1), job("b", gpus=1))
    eventually(space.running, {"a", "b"})
    resize = lambda n: space.patch(
        "ClusterQueue", space.own("main"), {"spec": {"resourceGroups": [group({"plain": {GPU: n}})]}}
    )
    resize(1)
    space.create(job("c", gpus=1))
    space.finish("a")
    stays(space.running, {"b"})
    resize(2)
    eventually(space.running, {"b", "c"})


def test_a_cycle_of_cohorts_stops_its_queues_until_it_is_broken(space):
    top, below = space.own("top"), space.own("below")
    space.create(kueue("Cohort", top, spec={"parentName": below, "resourceGroups": [group({"plain": {GPU: 1}})]}))
    space.create(kueue("Cohort", below, spec={"parentName": top}))
    space.queue(0, cohortName="below")
    space.create(job("a", gpus=1))
    eventually(
        lambda: f"{below} -> {top} -> {below}" in message(space.get("ClusterQueue", space.own("main")), "Active")
    )
    space.patch("Cohort", top, {"spec": {"parentName": None}})
    eventually(space.running, {"a"})


@pytest.mark.settings(admissionFairSharing={"usageHalfLifeTime": "1h", "usageSamplingInterval": "1s"})
def test_past_usage_orders_local_queues_and_survives_a_restart(space):
    space.queue(4, admissionScope={"admissionMode": "UsageBasedAdmissionFairSharing"})
    space.create(kueue("LocalQueue", "modest", spec={"clusterQueue": space.own("main")}))
    space.create(job("first", gpus=4))
    past = lambda: space.get("LocalQueue", "main")["status"]["fairSharing"]["admissionFairSharingStatus"]
    eventually(lambda: past()["consumedResources"][GPU] != "0")
    space.create(job("greedy", priority="high", gpus=4), job("modest", "modest", gpus=4))
    space.workload("modest")
    eventually(lambda: space.pods("first", "Running"))
    space.cluster.kill()
    space.finish("first")
    eventually(space.running, set())
    space.cluster.revive()
    eventually(space.running, {"modest"})


@pytest.mark.settings(fairSharing={})
def test_p1_a_victim_is_not_readmitted_while_another_is_stopping(space):
    space.queue({"cpu": 10, "memory": 0}, "one", cohortName="c", preemption={"reclaimWithinCohort": "Any"})
    space.queue({"cpu": 0, "memory": "10Gi"}, "two", cohortName="c")
    space.create(job("a", "two", "high", cpu=1), job("b", "two", "high", cpu=1, script={"stop-after": "2s"}))
    eventually(lambda: len(space.pods(phase="Running")), 2)
    eventually(lambda: space.get("ClusterQueue", space.own("two"))["status"]["fairSharing"], {"weightedShare": 200})
    space.create(job("big", "one", cpu=10, memory="10Gi"))
    stays(space.running, {"big"})
    for name in "ab":
        assert [e["count"] for e in space.workload(name)["status"]["schedulingStats"]["evictions"]] == [1]


def test_a_job_whose_selector_contradicts_its_flavors_is_deactivated_with_the_cause(space):
    space.queue([group({"spot-pool": {GPU: 1}}), group({"on-demand-pool": {"cpu": 1}})])
    space.create(job("torn", gpus=1, cpu=1))
    eventually(lambda: space.state("torn", "Evicted"), ("True", "DeactivatedDueToFailedToStart"))
    assert "node-type" in message(space.workload("torn"), "Evicted")
    eventually(space.usage, {})


def test_a_workload_follows_its_class_through_edits_that_overtake_kuotas_writes(space):
    cluster, name, values = space.cluster, space.own("class"), iter([2, 3])
    space.create(kueue("WorkloadPriorityClass", name, value=1))

    def edit_the_class_meanwhile(request, body):
        writes_priority = "/workloads" in request.path and "/status" not in request.path and b'"priority"' in body
        if writes_priority and (value := next(values, None)):
            space.patch("WorkloadPriorityClass", name, {"value": value})
            return 0.5
        return 0

    with cluster.behind_proxy() as proxy:
        proxy.delay_of = edit_the_class_meanwhile
        space.create(job("a", priority=name))
        eventually(lambda: space.workload("a")["spec"]["priority"], 3)
