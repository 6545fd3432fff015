"""The readiness timeout counts only pods that can exist, and each stage of a job gets the whole of it."""

import pytest
from msgspec import convert

from kuota.api.config import WaitForPodsReady
from kuota.api.meta import Metadata
from kuota.api.workload import ADMITTED, EVICTED, Admission, Workload
from kuota.controller.workloads.lifecycle import Situation, advance
from kuota.controller.workloads.status import StatusUpdate
from kuota.jobs.batch import BatchJob
from kuota.jobs.jobset import JobSet
from kuota.jobs.kubeflow import MPIJob
from kuota.jobs.private_runtime import TrainJob
from kuota.jobs.ray import RayJob
from tests.builders import job
from tests.kinds import KINDS, jobset, rayjob, replicated_job, runtime, trainjob

TIMEOUT = WaitForPodsReady().timeout
START = 1_800_000_000


def adapter(kind, manifest, status):
    return kind(convert(manifest["metadata"], Metadata), manifest | {"status": status})


def readiness(job):
    return job.progress().ready, job.progress().stage


def after(name, status):
    return {"dependsOn": [{"name": name, "status": status}]}


@pytest.mark.parametrize("kind", [JobSet, TrainJob])
@pytest.mark.parametrize(
    ("states", "expected"),
    [
        ({}, (False, 0)),
        ({"data": "ready"}, (True, 0)),
        ({"data": "succeeded"}, (False, 1)),
        ({"data": "succeeded", "server": "ready"}, (False, 2)),
        ({"data": "succeeded", "server": "ready", "node": "ready"}, (True, 2)),
    ],
)
def test_replicated_jobs_count_once_their_dependencies_are_met(kind, states, expected):
    shared = runtime(before=[replicated_job("data"), replicated_job("server") | after("data", "Complete")])
    jobs = shared["spec"]["template"]["spec"]["replicatedJobs"]
    jobs[-1] |= after("server", "Ready")
    statuses = [{"name": name, state: 1} for name, state in states.items()]
    manifest = jobset("a", jobs) if kind is JobSet else trainjob("a")
    wrapped = adapter(kind, manifest, {"replicatedJobsStatus": statuses, "jobsStatus": statuses})
    if kind is TrainJob:
        wrapped.related[wrapped.runtime_reference] = shared
    assert readiness(wrapped) == expected


@pytest.mark.parametrize(("order", "stages"), [("InOrder", [0, 1, 2, 2]), ("AnyOrder", [0, 0, 0, 0])])
def test_each_job_of_an_ordered_jobset_is_a_stage(order, stages):
    manifest = jobset("a", [replicated_job(name) for name in "xyz"])
    manifest["spec"]["startupPolicy"] = {"startupPolicyOrder": order}
    for count, stage in enumerate(stages):
        statuses = [{"name": name, "ready": 1} for name in "xyz"[:count]]
        assert readiness(adapter(JobSet, manifest, {"replicatedJobsStatus": statuses})) == (count == 3, stage)


@pytest.mark.parametrize(
    ("completions", "status", "ready"),
    [
        (5, {"succeeded": 3, "active": 2, "ready": 2}, True),
        (4, {"succeeded": 1, "active": 3, "ready": 1}, False),
        (None, {"succeeded": 1, "failed": 2, "active": 1, "ready": 1}, True),
        (None, {"succeeded": 1, "active": 3, "ready": 1}, False),
        (4, {"succeeded": 1, "conditions": [{"type": "SuccessCriteriaMet", "status": "True"}]}, True),
    ],
)
def test_a_job_does_not_wait_for_pods_that_it_will_never_create(completions, status, ready):
    manifest = job("a", pods=4)
    manifest["spec"].pop("completions")
    manifest["spec"] |= {"completions": completions} if completions else {}
    assert readiness(adapter(BatchJob, manifest, status)) == (ready, 0)


def test_a_launcher_and_a_submitter_are_stages_and_an_interactive_rayjob_has_neither():
    (mpi,) = KINDS["MPIJob"]("a")
    mpi["spec"]["launcherCreationPolicy"] = "WaitForWorkersReady"
    statuses = [{"replicaStatuses": {"Worker": {"active": count}}} for count in (0, 1)]
    assert [readiness(adapter(MPIJob, mpi, status)) for status in statuses] == [(False, 0), (False, 1)]
    for state, expected in (("Initializing", (False, 0)), ("Running", (False, 1)), ("Waiting", (True, 0))):
        assert readiness(adapter(RayJob, rayjob("a"), {"jobDeploymentStatus": state})) == expected


@pytest.mark.parametrize(
    ("reports", "deadline"),
    [
        ([(5, False, 0)], TIMEOUT),
        ([(5, False, 0), (600, False, 1)], 600 + TIMEOUT),
        ([(5, True, 0), (9000, False, 1)], 9000 + TIMEOUT),
        ([(600, False, 2), (700, False, 1), (800, False, 2)], 600 + TIMEOUT),
        ([(5, True, 1), (9000, False, 1)], 9000 + 60),
    ],
    ids=["one stage", "a second stage", "after a long first stage", "a pod flaps", "recovery"],
)
def test_the_timeout_runs_from_the_start_of_the_furthest_stage(reports, deadline):
    workload = Workload()
    update = StatusUpdate(workload, START)
    update.status.admission = Admission("main", [])
    update.set(ADMITTED, True, ADMITTED, "")
    for seconds, ready, stage in reports:
        update.now = START + seconds
        update.report_readiness(ready, stage)
    situation = Situation(None, None, None, (), [], {}, WaitForPodsReady(recovery_timeout=60))
    for seconds, evicted in ((deadline - 1, False), (deadline, True)):
        update.now = START + seconds
        advance(update, situation)
        assert bool(update.status.true(EVICTED)) == evicted
