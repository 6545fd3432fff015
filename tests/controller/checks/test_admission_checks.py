"""Admission checks that somebody else's controller decides, by server-side apply."""

import time

from tests.builders import GPU, PREEMPTING, group, job, kueue
from tests.harness import eventually, stays


def now():
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


def add_check(space, name):
    space.create(kueue("AdmissionCheck", space.own(name), spec={"controllerName": "example.com/checker"}))
    active = {"type": "Active", "status": "True", "reason": "Up", "message": "", "lastTransitionTime": now()}
    space.apply(kueue("AdmissionCheck", space.own(name), status={"conditions": [active]}), "status")
    return {"name": space.own(name)}


def checks(space, name="a"):
    return {c["name"].removeprefix(f"{space.name}-"): c for c in space.workload(name)["status"]["admissionChecks"]}


def decide(space, check, state, **fields):
    verdict = {"name": space.own(check), "state": state, "message": "says so", "lastTransitionTime": now(), **fields}
    name = space.workload("a")["metadata"]["name"]
    space.apply(kueue("Workload", name, status={"admissionChecks": [verdict]}), "status", manager=check)


def reserved(space):
    eventually(lambda: space.state("a"), ("True", "QuotaReserved"))


def test_a_job_starts_once_all_its_checks_are_ready_and_gets_their_updates(space):
    rules = [
        add_check(space, "all"),
        add_check(space, "spot") | {"onFlavors": ["spot-pool"]},
        add_check(space, "never") | {"onFlavors": ["plain"]},
    ]
    space.queue(
        [group({"spot-pool": {GPU: 1}, "plain": {GPU: 0}})],
        admissionChecksStrategy={"admissionChecks": rules},
        preemption=PREEMPTING,
    )
    submitted = space.create(job("a", priority="low", gpus=1))["spec"]["template"]
    eventually(lambda: checks(space).keys(), {"all", "spot"})
    eventually(lambda: space.usage(field="flavorsReservation"), {GPU: "1"})
    assert (space.usage(), space.state("a", "Admitted")) == ({}, ("False", "UnsatisfiedAdmissionChecks"))

    update = {"name": "main", "labels": {"approved": "yes"}, "nodeSelector": {"kubernetes.io/hostname": "vast-spot"}}
    decide(space, "all", "Ready", podSetUpdates=[update])
    stays(space.running, set(), seconds=0.5)
    decide(space, "spot", "Ready")
    (pod,) = eventually(lambda: space.pods("a", "Running"))
    assert (pod["metadata"]["labels"]["approved"], pod["spec"]["nodeName"]) == ("yes", "vast-spot")
    eventually(space.usage, {GPU: "1"})

    space.create(job("urgent", priority="high", gpus=1))
    eventually(lambda: space.get("Job", "a")["spec"]["template"], submitted)
    assert {(c["state"], "podSetUpdates" in c) for c in checks(space).values()} == {("Pending", False)}


def test_c1_a_retry_during_the_eviction_for_a_retry(space):
    space.queue(1, admissionChecksStrategy={"admissionChecks": [add_check(space, "x")]})
    space.create(job("a", gpus=1, script={"stop-after": "1s"}))
    reserved(space)
    decide(space, "x", "Ready")
    eventually(lambda: space.pods("a", "Running"))
    decide(space, "x", "Retry", requeueAfterSeconds=1)
    eventually(lambda: checks(space)["x"]["retryCount"], 1)
    decide(space, "x", "Retry", requeueAfterSeconds=4)
    eventually(lambda: "admission" not in space.workload("a")["status"])
    assert (space.state("a", "Evicted"), checks(space)["x"]["state"]) == (("True", "AdmissionCheck"), "Pending")
    stays(lambda: space.state("a")[0], "False")
    reserved(space)


def test_a_rejection_deactivates_until_somebody_reactivates(space):
    space.create(
        kueue(
            "ClusterQueue",
            space.own("main"),
            "v1beta1",
            spec={
                "namespaceSelector": {},
                "resourceGroups": [group({"plain": {GPU: 1}})],
                "admissionChecks": [add_check(space, "x")["name"]],
            },
        )
    )
    space.create(kueue("LocalQueue", "main", spec={"clusterQueue": space.own("main")}), job("a", gpus=1))
    reserved(space)
    decide(space, "x", "Rejected")
    eventually(lambda: space.state("a", "Evicted"), ("True", "DeactivatedDueToAdmissionCheck"))
    eventually(lambda: space.usage(field="flavorsReservation"), {})
    assert "says so" in eventually(
        lambda: space.events(space.workload("a")["metadata"]["name"])["AdmissionCheckRejected"]
    )
    space.edit_workload("a", {"spec": {"active": True}})
    reserved(space)
    assert checks(space)["x"]["state"] == "Pending"


def test_a_check_that_is_taken_off_the_queue_stops_counting(space):
    space.queue(1, admissionChecksStrategy={"admissionChecks": [add_check(space, "x")]})
    space.create(job("a", gpus=1))
    reserved(space)
    space.patch("ClusterQueue", space.own("main"), {"spec": {"admissionChecksStrategy": None}})
    eventually(space.running, {"a"})
