"""Whatever becomes of jobs, their pods stay within quota and are billed. The witness judges by the real pods."""

import json

import pytest

from kuota.api import names
from tests.builders import GPU, PREEMPTING, job
from tests.harness import Refused, condition, eventually, stays
from tests.kinds import manifest, replicas, serving
from tests.other_webhook import other_webhook

SLOW_TO_STOP = {"stop-after": "2s"}


def run(space, name="first", pods=1, **options):
    space.create(job(name, pods=pods, **options))
    eventually(lambda: len(space.pods(name, "Running")), pods)
    return space.pods(name)


def gated(space, name):
    return [pod for pod in space.pods(name) if {"name": names.QUOTA_GATE} in pod["spec"].get("schedulingGates", [])]


def like(pod, name):
    """What an operator with a stale cache would create."""
    meta = {key: pod["metadata"][key] for key in ("labels", "annotations")}
    spec = {key: pod["spec"][key] for key in ("containers", "restartPolicy")}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, **meta}, "spec": spec}


def billed_seconds(space):
    items = json.loads(space.cluster.kuota("usage", "--since", "2020-01-01", "-o", "json"))["items"]
    return sum(item["amount"] * 3600 for item in items if (item["namespace"], item["resource"]) == (space.name, GPU))


def test_pods_that_fit_their_reservation_are_never_gated_or_written(space, witness):
    space.queue(4)
    run(space, pods=4, gpus=1)
    versions = [change.obj for history in witness.histories("Pod") for change in history]
    assert len(versions) >= 4 and not any(pod["spec"].get("schedulingGates") for pod in versions)


@pytest.mark.parametrize("restart", [False, True])
def test_orphans_are_charged_until_they_end(space, witness, restart):
    space.queue(4)
    run(space, pods=2, gpus=2)
    workload = space.workload("first")["metadata"]["name"]
    space.delete("Job", "first", "Orphan")
    eventually(lambda: condition(space.get("Workload", workload), "Finished"))
    if restart:
        space.delete("Workload", workload)
        space.cluster.restart()
    space.create(job("next", gpus=2))
    eventually(lambda: space.state("next"), ("False", "WaitingForQuota"))
    eventually(space.usage, {GPU: "4"})
    space.finish("first", only=1)
    eventually(lambda: space.pods("next", "Running"))
    assert witness.peak_running == 4


def test_the_orphans_of_a_stateful_set_serve_on_and_are_charged(space, witness):
    space.queue(2)
    space.create(serving("StatefulSet", "db"))
    eventually(lambda: len(space.pods("db", "Running")), 2)
    space.delete("StatefulSet", "db", "Orphan")
    eventually(lambda: not space.exists("StatefulSet", "db"))
    space.create(job("next", gpus=1))
    eventually(lambda: space.state("next"), ("False", "WaitingForQuota"))
    stays(lambda: len(space.pods("db", "Running")), 2)


def test_orphans_can_be_preempted_at_the_priority_that_their_job_had(space, witness):
    space.queue(4, preemption=PREEMPTING)
    (orphan,) = run(space, priority="medium", gpus=4, script=SLOW_TO_STOP)
    space.delete("Job", "first", "Orphan")
    eventually(lambda: not space.exists("Job", "first"))
    space.create(job("equal", priority="medium", gpus=4))
    eventually(lambda: space.state("equal"), ("False", "WaitingForQuota"))
    assert space.pods("first", "Running")
    run(space, "urgent", priority="high", gpus=4)
    assert witness.peak_running == 4
    assert "preempted" in eventually(lambda: space.events(orphan["metadata"]["name"])["Stopped"])


def test_a_pod_that_comes_after_its_job_has_gone_waits(space, witness):
    space.queue(4)
    (original,) = run(space, gpus=4)
    space.delete("Job", "first")
    run(space, "next", gpus=4)
    space.create(like(original, "first-late"))
    stays(lambda: gated(space, "first-late"))
    assert witness.peak_running == 4
    space.finish("next")
    eventually(lambda: space.pods("first-late", "Running"))  # Nobody has deleted it, so it may be one that cleans up.
    eventually(space.usage, {GPU: "4"})


def test_jobs_that_are_deleted_as_they_start_never_overlap_the_next(space, witness):
    space.queue(2)
    jobs = [f"j{number}" for number in range(8)]
    space.create(*(job(name, gpus=2, script={"stop-after": "0.3s"}) for name in jobs), job("last", gpus=2))
    for name in jobs:
        eventually(lambda: not space.get("Job", name)["spec"]["suspend"])
        space.delete("Job", name)
    eventually(lambda: space.pods("last", "Running"))
    assert witness.peak_running == 2


@pytest.mark.parametrize(("quota", "peak"), [(4, 4), (8, 8)])
def test_a_replacement_starts_beside_a_stopping_pod_only_on_free_quota(space, witness, quota, peak):
    space.queue(quota)
    (old,) = run(space, gpus=4, script={"stop-after": "1h"})
    space.delete("Pod", old["metadata"]["name"])
    (new,) = eventually(lambda: {pod["metadata"]["name"] for pod in space.pods()} - {old["metadata"]["name"]})
    if quota == 4:
        assert f"4 {GPU} of flavor plain" in eventually(lambda: space.events(new)["WaitingForQuota"])
    else:
        eventually(lambda: len(space.pods(phase="Running")), 2)
    eventually(space.usage, {GPU: str(peak)})
    space.patch("Pod", old["metadata"]["name"], {"metadata": {"annotations": {"kuota.dev/sandbox-stop-after": "0s"}}})
    eventually(lambda: [pod["metadata"]["name"] for pod in space.pods(phase="Running")], [new])
    eventually(space.usage, {GPU: "4"})
    assert (witness.peak_running, space.evictions("first")) == (peak, {})


def test_stopping_pods_stay_charged_without_their_job_workload_and_local_queue_across_a_restart(space, witness):
    space.queue(4)
    space.create({**space.get("LocalQueue", "main"), "metadata": {"name": "other"}})
    (pod,) = run(space, gpus=4, script={"stop-after": "1h"})
    space.delete("Job", "first")
    space.delete("LocalQueue", "main")
    eventually(lambda: not space.list("Workload"))
    space.cluster.restart()
    space.create(job("next", queue="other", gpus=4))
    eventually(lambda: space.state("next")[0], "False")
    space.patch("Pod", pod["metadata"]["name"], {"metadata": {"annotations": {"kuota.dev/sandbox-stop-after": "0s"}}})
    eventually(lambda: space.pods("next", "Running"))
    assert witness.peak_running == 4


def test_a_pod_that_its_job_has_let_go_of_is_charged_and_is_stopped_with_the_job(space, witness):
    space.queue(4, preemption=PREEMPTING)
    (pod,) = run(space, priority="low", gpus=4)
    unlabelled = dict.fromkeys(("controller-uid", "batch.kubernetes.io/controller-uid"))
    space.patch("Pod", pod["metadata"]["name"], {"metadata": {"labels": unlabelled}})
    eventually(lambda: gated(space, "first"))
    run(space, "urgent", priority="high", gpus=4)
    assert witness.peak_running == 4


def test_nobody_takes_a_pod_out_of_the_account_or_lifts_its_gate(space):
    space.queue(1)
    (pod,) = run(space, gpus=1)
    space.create(like(pod, "first-extra"))
    edits = [{"spec": {"schedulingGates": None}}]
    edits += [{"metadata": {part: {key: "other"}}} for part, keys in names.POD_ACCOUNT_KEYS.items() for key in keys]
    for edit in edits:
        with pytest.raises(Refused, match="only kuota can change this"):
            space.patch("Pod", "first-extra", edit)


@pytest.mark.parametrize("webhook", ["istio", "zzzz-last-of-all"])
def test_what_another_webhook_adds_to_a_pod_is_charged_and_goes_before_waiting_jobs(space, witness, webhook):
    def add_sidecar(pod):
        if pod["metadata"]["generateName"] == "meshed-":
            pod["spec"]["containers"].append({"name": "proxy", "image": "proxy", "resources": {"limits": {GPU: 1}}})

    space.queue(3)
    run(space, gpus=1)
    with other_webhook(space, webhook, ["pods"], add_sidecar):
        space.create(job("meshed", gpus=2), job("next", gpus=1))
        eventually(lambda: gated(space, "meshed"))
    space.finish("first")
    eventually(lambda: space.pods("meshed", "Running"))
    eventually(space.usage, {GPU: "3"})
    assert (witness.peak_running, space.running()) == (3, {"meshed"})


def test_a_pod_that_is_let_in_and_then_refused_is_charged_only_until_the_request_has_timed_out(space):
    space.queue(2)
    (pod,) = run(space, gpus=1)
    with space.cluster.failing(space, "pods", "true", operations=["CREATE"]), pytest.raises(Refused):
        space.create(like(pod, "first-extra"))
    eventually(space.usage, {GPU: "2"})
    eventually(space.usage, {GPU: "1"}, seconds=60)


def test_an_outage_blocks_only_the_pods_of_queued_jobs(space):
    space.queue(1)
    (pod,) = run(space, gpus=1)
    space.cluster.kill()
    space.create(job("unqueued", queue=None, gpus=1))
    eventually(lambda: space.pods("unqueued", "Running"))
    with pytest.raises(Refused, match=r"new-pods\.kuota\.dev"):
        space.create(like(pod, "first-extra"))


def test_workers_that_their_operator_leaves_running_after_a_stop_are_deleted(space, witness):
    space.queue(8)
    roles = {"Launcher": replicas(1), "Worker": replicas(8, gpus=1)}
    space.create(manifest("kubeflow.org/v2beta1", "MPIJob", {"mpiReplicaSpecs": roles}, "mpi"))
    eventually(lambda: len(space.pods("mpi-worker", "Running")), 8)
    before = {pod["metadata"]["uid"] for pod in space.pods("mpi-worker")}
    space.patch("MPIJob", "mpi", {"spec": {"mpiReplicaSpecs": {"Worker": {"replicas": 4}}}})
    eventually(lambda: [p["metadata"]["uid"] in before for p in space.pods("mpi-worker", "Running")], [False] * 4, 40)
    eventually(space.usage, {GPU: "4"})


@pytest.mark.parametrize("policy", ["Background", "Orphan"])
def test_pods_are_billed_until_they_end(space, witness, policy):
    space.queue(4)
    run(space, gpus=4, script={"stop-after": "5s", "run-for": "6s"})
    space.delete("Job", "first", policy)
    eventually(lambda: not space.pods("first", "Running"))
    (ran,) = eventually(lambda: [run for run in witness.runs() if run.end.at < float("inf")])
    eventually(lambda: billed_seconds(space) >= 4 * (ran.end.at - ran.start.at - 1.5))
