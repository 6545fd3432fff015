"""What the job reconciler decides, case by case, with no cluster."""

import pytest
from msgspec import convert

from kuota.api.meta import Metadata
from kuota.controller.jobs.decision import Observed, current_workload, decide, decide_without_job, progress_of
from kuota.jobs.batch import BatchJob
from tests import builders
from tests.builders import KUEUE
from tests.controller.workloads.states import workload

DONE = {"conditions": [{"type": "Complete", "status": "True"}]}
ON_WORKER = {"managedBy": KUEUE + "multikueue"}
PREBUILT = {"labels": {KUEUE + "prebuilt-workload-name": "it", KUEUE + "queue-name": "main"}}
DELETING = {"deletionTimestamp": "2030-01-01T00:00:00Z"}


def job(running=False, pods=1, status=None, spec=None, meta=None):
    manifest = builders.job("it", pods=pods, gpus=1)
    manifest["metadata"] |= {"uid": "job", **(meta or {})}
    manifest["spec"] |= {"suspend": not running, **(spec or {})}
    return BatchJob(convert(manifest["metadata"], Metadata), manifest | {"status": status or {}})


def names(plan):
    return " ".join(type(step).__name__ for step in plan)


STOP_UNADMITTED = "ChargeUnadmitted Stop AwaitPods ChargeUnadmitted"
CASES = {
    "new": (job(), None, {}, "Tidy Edit Create"),
    "new, with a prebuilt Workload": (job(meta=PREBUILT), None, {}, "Tidy Edit Adopt"),
    "not kuota's": (job(running=True), None, {"queued": False}, ""),
    "no longer kuota's": (job(), workload(), {"queued": False}, "Delete"),
    "waiting": (job(), workload(), {}, "Tidy Edit Follow ReportProgress NoteMatch"),
    "deleted while waiting": (job(meta=DELETING), workload(), {}, "Tidy Edit Finish"),
    "deleted without its pods": (job(running=True, meta=DELETING | {"finalizers": ["orphan"]}), None, {}, ""),
    "running without quota": (job(running=True), None, {}, f"Tidy {STOP_UNADMITTED} Edit Create"),
    "stopping without quota": (job(), None, {"charged_unadmitted": True}, f"Tidy {STOP_UNADMITTED} Edit Create"),
    "waiting for its checks": (job(), workload("reserved"), {}, "Tidy Stop"),
    "running before its checks": (job(running=True), workload("reserved"), {}, "Tidy Stop"),
    "admitted": (job(), workload("admitted"), {}, "Tidy Start"),
    "admitted, and about to be evicted": (job(), workload("admitted"), {"eviction_decided": True}, "Tidy"),
    "admitted, and deactivated": (job(), workload("admitted", active=False), {}, "Tidy"),
    "admitted, and being deleted": (job(meta=DELETING), workload("admitted"), {}, "Tidy ReportProgress"),
    "admitted at another size": (job(pods=2), workload("admitted"), {}, "Tidy Evict"),
    "admitted with no worker to go to": (job(spec=ON_WORKER), workload("admitted"), {}, "Tidy Deactivate"),
    "running": (job(running=True), workload("admitted"), {}, "Tidy ReportProgress"),
    "running unwatched": (
        job(running=True),
        workload("admitted"),
        {"fully_watched": False},
        "Tidy ReportProgress LookAgain",
    ),
    "given another priority class": (
        job(running=True, meta={"labels": {KUEUE + "queue-name": "main", KUEUE + "priority-class": "high"}}),
        workload("admitted"),
        {},
        "Tidy ReportProgress Follow",
    ),
    "preempted": (job(running=True), workload("admitted", "Preempted"), {}, "Tidy Stop AwaitPods Restore Release"),
    "preempted before it started": (job(), workload("reserved", "Preempted"), {}, "Tidy Stop Release"),
    "preempted on a worker": (
        job(running=True, spec=ON_WORKER),
        workload("admitted", "Preempted", cluster="west"),
        {},
        "Tidy Stop Halt AwaitPods Restore Release",
    ),
    "back from a worker": (
        job(spec=ON_WORKER),
        workload("admitted", "Preempted"),
        {},
        "Tidy Stop Edit AwaitPods Restore Release",
    ),
    "evicted for an edit": (
        job(pods=2),
        workload("admitted", "JobChanged"),
        {},
        "Tidy Stop AwaitPods Restore NoteMatch Release",
    ),
    "unlike its prebuilt Workload": (
        job(pods=2, meta=PREBUILT),
        workload("admitted", "JobChanged"),
        {},
        "Tidy Stop AwaitPods Restore Finish",
    ),
    "without its Workload": (
        job(running=True),
        workload("admitted"),
        {"workload_deleted": True},
        "Tidy Stop AwaitPods Restore Forget",
    ),
    "ended": (job(status=DONE), workload("admitted"), {}, "Finish Tidy"),
    "ended, and recorded": (job(status=DONE), workload("finished"), {}, "Tidy"),
    "ended without its Workload": (job(status=DONE), workload("admitted"), {"workload_deleted": True}, "Forget Tidy"),
    "ended without quota": (job(status=DONE), None, {"charged_unadmitted": True}, "ChargeUnadmitted Tidy"),
}


@pytest.mark.parametrize(("adapter", "current", "facts", "plan"), CASES.values(), ids=CASES)
def test_the_plan_for_a_job(adapter, current, facts, plan):
    assert names(decide(Observed(adapter, progress_of(adapter), current, **facts))) == plan


@pytest.mark.parametrize(
    ("left", "deleted", "plan"),
    [
        (workload(), False, "Finish"),
        (workload("admitted"), False, "AwaitPods Finish"),
        (workload("admitted"), True, "AwaitPods Forget"),
        (workload("admitted", cluster="west"), False, "AwaitPods Evict"),
        (workload("admitted", "JobChanged", cluster="west"), False, "AwaitPods"),
        (workload("finished"), False, ""),
    ],
)
def test_the_plan_for_a_workload_whose_job_is_gone(left, deleted, plan):
    assert names(decide_without_job(left, deleted)) == plan


def test_of_several_workloads_a_job_runs_on_its_own_that_holds_quota():
    earlier, waiting, admitted = workload("admitted", owner="earlier"), workload(), workload("admitted")
    assert current_workload(job(), [earlier, workload("finished"), waiting, admitted]) is admitted
    assert current_workload(job(), [earlier, workload("finished"), waiting]) is waiting
    assert current_workload(job(), [earlier]) is None


@pytest.mark.parametrize(
    ("status", "waited_for"),
    [
        ({"conditions": [{"type": "SuccessCriteriaMet", "status": "True"}]}, True),
        ({"conditions": [{"type": "FailureTarget", "status": "True"}]}, True),
        ({"uncountedTerminatedPods": {"succeeded": ["uid"]}}, True),
        ({"uncountedTerminatedPods": {}}, False),
    ],
)
def test_a_job_that_ends_as_it_is_stopped_is_left_to_finish(status, waited_for):
    assert job(status={"startTime": "2027-01-01T00:00:00Z", **status}).progress().active == waited_for
