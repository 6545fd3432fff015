"""The controller is killed, the API server goes away, and watches lag."""

import random
import signal
import threading
import time
from collections import Counter

import pytest

from tests.builders import GPU, KUEUE, PREEMPTING, group, job, workload
from tests.harness import condition, eventually, stays
from tests.kinds import KINDS, runtime, trainjob


def test_sigkill_again_and_again_under_load(space, witness):
    rng, cluster = random.Random(1), space.cluster
    for name in "ab":
        space.queue(6, name, cohortName="c", preemption=PREEMPTING)
    jobs = [
        job(
            f"j{n}",
            rng.choice("ab"),
            rng.choice(["low", "low", "high"]),
            gpus=rng.randint(1, 3),
            script={"run-for": "200ms"},
        )
        for n in range(90)
    ]
    unsent = list(jobs)
    for _ in range(15):
        deadline = time.monotonic() + rng.uniform(0.3, 1.2)
        for _ in range(6):
            space.create(unsent.pop())
        time.sleep(max(0, deadline - time.monotonic()))
        cluster.restart()

    eventually(lambda: sum(bool(condition(w, "Finished")) for w in space.list("Workload")), len(jobs), seconds=120)
    assert 6 < witness.peak_reserved <= 12 and witness.peak_running <= 12
    for name, evictions in witness.evictions.items():
        assert evictions.keys() <= {"Preempted"} and 1 <= witness.starts[name] <= 1 + evictions.total(), name
    for name in "ab":
        eventually(lambda: space.usage(name), {})


def test_a8_a_stale_cache_admits_only_what_fits(space, witness):
    space.queue(4)
    with space.cluster.behind_proxy(watch_delay=2):
        space.create(job("a", gpus=3), job("b", gpus=3))
        stays(lambda: len(space.running()), 1, seconds=5)
    assert witness.peak_reserved == 3


def test_it_starts_though_the_first_try_of_every_read_fails(space):
    space.queue(1)
    tries = Counter()

    def fails(request):
        tries[request.path] += request.method == "GET"
        return request.method == "GET" and tries[request.path] == 1

    with space.cluster.behind_proxy() as proxy:
        space.cluster.kill()
        proxy.fails = fails
        space.cluster.revive()
        eventually(lambda: space.create(job("a", gpus=1)))
        eventually(space.running, {"a"})
        assert proxy.injected["500"] > 10


@pytest.mark.parametrize(("delay", "first"), [(0.5, "early"), (15, "late")])
def test_a_job_whose_workload_is_slow_to_land_keeps_its_place_but_not_for_long(space, delay, first):
    space.queue(1)
    with space.cluster.behind_proxy() as proxy:
        space.create(job("idle", gpus=0))
        eventually(space.running, {"idle"})
        proxy.delay_of = lambda request, body: delay * (request.method == "POST" and b"job-early" in body)
        time.sleep((0.6 - time.time()) % 1)  # so that the slow Workload bears a later second
        space.create(job("early", gpus=1), job("late", gpus=1))
        eventually(space.running, {"idle", first}, seconds=10)


def test_writes_that_fail_or_whose_replies_are_lost(space, witness):
    space.queue(4, preemption=PREEMPTING)
    with space.cluster.behind_proxy(faults=0.25) as proxy:
        for n in range(24):
            space.create(job(f"j{n}", priority="low" if n % 4 else "high", gpus=2, script={"run-for": "100ms"}))
        eventually(lambda: sum(bool(condition(w, "Finished")) for w in space.list("Workload")), 24, seconds=120)
    assert proxy.injected.keys() == {"429", "500", "dropped"}
    assert witness.peak_running <= witness.peak_reserved == 4
    assert all(witness.starts[name] <= 1 + evictions.total() for name, evictions in witness.evictions.items())


def test_an_admission_that_is_refused_gives_its_quota_to_the_next(space):
    space.queue(1)
    with space.cluster.failing(
        space, "workloads/status", "object.metadata.name.startsWith('job-cursed')", refusing=True
    ):
        space.create(job("cursed", gpus=1))
        space.workload("cursed")
        space.create(job("next", gpus=1))
        eventually(space.running, {"next"})
    space.finish("next")
    eventually(space.running, {"cursed"})


def restart_without_the_strays_workload(space):
    """Meanwhile the job `next` waits for its quota."""
    eventually(lambda: space.pods("stray", "Running"))
    space.create(job("next", priority="high", gpus=2))
    space.workload("next")
    space.cluster.kill()
    space.delete("Workload", space.workload("stray")["metadata"]["name"])
    space.cluster.revive()


def test_a_job_that_runs_without_quota_at_start_up_is_charged_until_it_has_stopped(space):
    space.queue(2)
    space.create(job("stray", gpus=2, script={"stop-after": "2s"}))
    restart_without_the_strays_workload(space)
    eventually(space.running, {"next"})
    assert not space.pods("stray", "Running")


def test_such_a_job_is_charged_on_whichever_flavor_it_runs(space):
    space.queue([group({"spot-pool": {GPU: 2}, "on-demand-pool": {GPU: 2}})])
    space.create(job("on-spot", gpus=2))
    eventually(space.running, {"on-spot"})
    space.create(runtime(gpus=2, script={"stop-after": "2s"}), trainjob("stray", trainer={}))
    restart_without_the_strays_workload(space)
    eventually(lambda: "next" in space.running())
    assert not space.pods("stray", "Running")
    assert "on-spot" in space.running()


@pytest.mark.parametrize("kind", ["Job", "RayJob"])
def test_a_job_that_loses_its_workload_during_an_outage_is_not_tied_to_its_last_admission(space, kind):
    def quota(flavor, gpus):
        return [group({flavor: {GPU: gpus, "cpu": 10, "memory": "10Gi"}})]

    def pools():
        running = (pod["spec"] for pod in space.pods("a", "Running"))
        return [pod["nodeSelector"]["node-type"] for pod in running if GPU in str(pod["containers"])]

    partly = {KUEUE + "job-min-parallelism": "1"} if kind == "Job" else {}
    space.queue(quota("spot-pool", 1 if partly else 2))
    space.create(*KINDS[kind]("a", annotations=partly))
    eventually(pools, ["spot"] * (1 if partly else 2))
    space.patch("ClusterQueue", space.own("main"), {"spec": {"resourceGroups": quota("on-demand-pool", 2)}})
    space.cluster.kill()
    space.delete("Workload", space.workload("a")["metadata"]["name"])
    space.cluster.revive()
    eventually(pools, ["on-demand"] * 2, seconds=60)


@pytest.mark.parametrize("deleted", ["Workload", "both"])
def test_the_stopping_pods_of_a_deleted_workload_are_still_charged_after_a_crash(space, deleted):
    space.queue(2)
    space.create(job("slow", gpus=2, script={"stop-after": "1h"}))
    (pod,) = eventually(lambda: space.pods("slow", "Running"))
    space.create(job("next", priority="high", gpus=2))
    space.workload("next")
    space.delete(*(("Job", "slow") if deleted == "both" else ("Workload", space.workload("slow")["metadata"]["name"])))
    eventually(lambda: not space.workloads("slow") and space.pods("slow")[0]["metadata"]["deletionTimestamp"])
    space.cluster.restart()
    stays(space.running, set(), seconds=2)
    space.patch("Pod", pod["metadata"]["name"], {"metadata": {"annotations": {"kuota.dev/sandbox-stop-after": "0s"}}})
    eventually(space.running, {"next"})


def test_a_start_passes_the_barrier_and_clears_away_one_that_was_left(space):
    cluster = space.cluster
    cluster.create(workload("kuota-barrier"), "kueue-system")
    logged = len(cluster.log())
    cluster.restart()
    space.queue(1)
    space.create(job("a", gpus=1))
    eventually(space.running, {"a"})
    assert cluster.call("GET", cluster.path("Workload", "kueue-system"))["items"] == []
    assert "listing the Workloads again" not in cluster.log()[logged:]


def test_watches_resume_after_the_api_server_restarts_and_history_is_gone(space):
    cluster, box = space.cluster, space.cluster.box
    space.queue(1)
    space.create(job("a", gpus=1))
    eventually(lambda: space.pods("a", "Running"))
    space.create(job("b", gpus=1))
    controller = box.processes.running["kuota"]
    controller.send_signal(signal.SIGSTOP)
    space.finish("a")
    eventually(space.running, set())
    # A new API server's watch cache starts at the present, so the controller's watches get 410.
    box.processes.stop("kube-apiserver")
    threading.Timer(1, controller.send_signal, [signal.SIGCONT]).start()
    cluster.wait(box.plane.start_api_server(box.client))
    eventually(space.running, {"b"}, seconds=60)
    assert controller.poll() is None


LEASE = {"leaderElect": True, "leaseDuration": "3s", "renewDeadline": "2s", "retryPeriod": "400ms"}


@pytest.mark.settings(leaderElection=LEASE)
def test_a_leader_that_was_paused_past_its_lease_writes_no_more(space):
    cluster = space.cluster
    space.queue(1)
    space.create(job("a", gpus=1))
    eventually(lambda: space.pods("a", "Running"))
    space.create(job("b", gpus=1))
    space.workload("b")
    leader = cluster.box.processes.running["kuota"]
    leader.send_signal(signal.SIGSTOP)
    space.finish("a")
    time.sleep(3)
    leader.send_signal(signal.SIGCONT)
    assert leader.wait(20) == 1
    assert space.running() == set()
    cluster.restart()
    eventually(space.running, {"b"})
    assert cluster.kill(signal.SIGTERM) == 0
    lease = cluster.call("GET", cluster.path("Lease", "kueue-system", "c1f6bfd2.kueue.x-k8s.io"))
    assert not lease["spec"].get("holderIdentity")


@pytest.mark.settings(metrics={"enableClusterQueueResources": True})
def test_metrics_need_a_token_and_tell_the_truth(space):
    cluster = space.cluster
    space.queue(4)
    space.create(job("a", gpus=3), job("b", gpus=3))
    eventually(space.usage, {GPU: "3"})
    assert cluster.metrics(headers={"Authorization": "Bearer wrong"}) == "401: Unauthorized"
    lines = [line for line in cluster.metrics().splitlines() if space.own("main") in line]
    value = lambda name: sum(float(line.split()[-1]) for line in lines if line.startswith(f"kueue_{name}{{"))
    names = (
        "pending_workloads",
        "admitted_workloads_total",
        "cluster_queue_resource_usage",
        "cluster_queue_nominal_quota",
    )
    assert [value(name) for name in names] == [1, 1, 3, 4]


def test_uninstall_stops_at_a_controller_that_runs_outside_the_cluster(cluster, space):
    space.queue(1)
    space.create(job("a", gpus=1))
    eventually(space.running, {"a"})
    eventually(lambda: cluster.call("GET", "/apis/insight.kuota.dev/v1alpha1"), seconds=60)
    assert "still answers; stop it" in cluster.kuota("uninstall", "--yes", check=False)
    space.create(job("b", gpus=1))
    assert space.workload("b") and space.running() == {"a"}
