"""A leader and a standby, through handovers and faults."""

import json
import random
import signal
import subprocess
import time

import requests

from tests.builders import GPU, PREEMPTING, job
from tests.harness import condition, eventually, stays
from tests.replicas import LEASE, two_replicas


def pending(space):
    path = f"/apis/visibility.kueue.x-k8s.io/v1beta2/clusterqueues/{space.own('main')}/pendingworkloads"
    return [item["metadata"]["ownerReferences"][0]["name"] for item in space.cluster.call("GET", path)["items"]]


def test_o1_a_kill_and_a_rolling_restart_change_nothing(space, witness):
    with two_replicas(space.cluster) as replicas:
        space.queue(2, preemption=PREEMPTING)
        space.create(job("deleted", priority="low", gpus=1), job("runs", priority="medium", gpus=1))
        eventually(space.running, {"deleted", "runs"})
        space.create(job("waits", priority="medium", gpus=2), job("deactivated", priority="low", gpus=2))
        space.edit_workload("deactivated", {"spec": {"active": False}})
        space.delete("Job", "deleted")

        def unchanged():
            replicas.route_to(replicas.other(eventually(replicas.leader)))  # The standby has to ask the leader.
            eventually(lambda: pending(space), ["waits"], seconds=40)
            stays(lambda: (space.running(), space.usage()), ({"runs"}, {GPU: "1"}), seconds=0.3)

        unchanged()
        for how in (signal.SIGKILL, signal.SIGTERM):
            replicas.stop(old := replicas.leader(), how)
            eventually(replicas.leader, replicas.other(old))
            replicas.start(old)
            replicas.await_both()
            unchanged()

        space.create(job("urgent", priority="high", gpus=1, script={"run-for": "100ms"}))
        eventually(lambda: space.state("urgent", "Finished"))
        space.finish("runs")
        eventually(space.running, {"waits"})
        space.finish("waits")
        stays(space.running, set(), seconds=0.5)
    assert witness.starts == {"deleted": 1, "runs": 1, "waits": 1, "urgent": 1, "deactivated": 0}
    assert not any(witness.evictions[name] for name in ("runs", "waits"))


def test_sigterm_hands_over_at_once_and_serves_webhooks_a_little_longer(space):
    slow = LEASE | {"leaseDuration": "120s", "renewDeadline": "60s"}
    with two_replicas(space.cluster, slow, {"POD_IP": "127.0.0.1"}) as replicas:
        space.queue(1)
        replicas.route_to(old := eventually(replicas.leader))
        eventually(lambda: pending(space), [], seconds=40)
        replicas.process(old).terminate()
        eventually(replicas.leader, replicas.other(old), seconds=4)
        http = requests.Session()
        http.trust_env = False
        assert http.get(f"http://{old}:{space.cluster.box.ports['health']}/readyz").status_code == 503
        assert space.create(job("a", gpus=1))["spec"]["suspend"]
        eventually(space.running, {"a"})
        assert replicas.process(old).wait(20) == 0


def compact_etcd(box):
    def etcdctl(*arguments):
        command = [box.binaries / "etcdctl", "--endpoints=unix://etcd-client:0", *arguments]
        return subprocess.run(command, cwd=box.processes.folder, capture_output=True, check=True).stdout

    revision = json.loads(etcdctl("get", "anything", "-w", "json"))["header"]["revision"]
    etcdctl("compact", "--physical", str(revision))


def test_every_fault_in_turn_under_load(space, witness):
    rng, cluster, box, sent = random.Random(1), space.cluster, space.cluster.box, []
    for name in "ab":
        space.queue(6, name, cohortName="c", preemption=PREEMPTING)

    def submit(count=12):
        for _ in range(count):
            sent.append(f"j{len(sent)}")
            options = {"gpus": rng.randint(1, 3), "script": {"run-for": "300ms"}}
            manifest = job(sent[-1], rng.choice("ab"), rng.choice(["low", "low", "high"]), **options)
            supervised(lambda: space.exists("Job", sent[-1]) or space.create(manifest))

    def supervised(probe, expected=True):
        def step():
            replicas.restart_the_dead()
            try:
                return probe()
            except requests.ConnectionError as error:
                return error

        return eventually(step, expected, seconds=120)

    def a_leader_with_work():
        replicas.await_both()
        submit()
        supervised(lambda: witness.starts[sent[-12]] or witness.starts[sent[-11]])
        return supervised(replicas.leader)

    with two_replicas(cluster, faults=0.08, everything=True) as replicas:
        replicas.process(a_leader_with_work()).kill()
        submit(6)

        paused = replicas.process(host := a_leader_with_work())
        replicas.route_to(replicas.other(host))
        paused.send_signal(signal.SIGSTOP)
        submit(6)
        supervised(replicas.leader, replicas.other(host))
        time.sleep(0.5)
        paused.send_signal(signal.SIGCONT)
        assert paused.wait(20) == 1

        a_leader_with_work()
        box.processes.stop("kube-apiserver")
        compact_etcd(box)
        cluster.wait(box.plane.start_api_server(box.client))
        submit(6)
        compact_etcd(box)
        submit(6)

        supervised(lambda: sum(bool(condition(w, "Finished")) for w in space.list("Workload")), len(sent))
        for name in "ab":
            supervised(lambda: space.usage(name), {})

    assert replicas.proxy.injected.keys() == {"429", "500", "dropped", "delayed"}
    assert all(condition(done, "Complete") for done in space.list("Job"))
    assert len(space.list("Workload")) == len(sent)
    assert 6 < witness.peak_reserved <= 12 and witness.peak_running <= 12
    for name, evictions in witness.evictions.items():
        assert evictions.keys() <= {"Preempted"} and witness.starts[name] <= 1 + evictions.total(), name
