"""status and explain, run as users run them."""

import json
import os
import re
import subprocess
import sys
import threading
from contextlib import contextmanager

import yaml

from kuota.sandbox.sandbox import bare_sandbox
from tests.builders import KUEUE, PREEMPTING, job, pod
from tests.harness import Cluster, eventually

RBAC = "rbac.authorization.k8s.io/v1"


def tenant_kubeconfig(space, folder, rules):
    """Of a ServiceAccount with rights in its own namespace only."""
    space.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "tenant"}})
    space.create({"apiVersion": RBAC, "kind": "Role", "metadata": {"name": "tenant"}, "rules": rules})
    space.cluster.kubectl(
        "create", "rolebinding", "tenant", "-n", space.name, "--role=tenant", f"--serviceaccount={space.name}:tenant"
    )
    config = json.loads(space.cluster.box.plane.kubeconfig().read_text())
    config["users"][0]["user"]["token"] = space.cluster.kubectl("create", "token", "tenant", "-n", space.name).strip()
    config["contexts"][0]["context"]["namespace"] = space.name
    (path := folder / "tenant.kubeconfig").write_text(json.dumps(config))
    return path


TENANT = [
    {"apiGroups": ["batch", "kueue.x-k8s.io"], "resources": ["jobs", "workloads"], "verbs": ["get", "list"]},
    {"apiGroups": ["insight.kuota.dev"], "resources": ["*"], "verbs": ["get", "create"]},
]


def test_an_admin_and_a_tenant_ask_the_controller(cluster, neighbours, tmp_path):
    ours, theirs = neighbours
    told = cluster.kuota("explain", "job/big", "-n", ours.name)
    assert f"held by job/secret in {theirs.name} (4)" in told and "client" not in told
    assert "It would start now with 2 GPUs (2 pods instead of 4)." in told

    status = cluster.kuota("status")
    assert re.search(rf"{theirs.own('main')} +1 +0 +plain +nvidia.com/gpu +#{{10}}\+{{10}} +4/2 +borrows 2", status)
    assert re.search(r"~{10}\.{10} +0/4 +lends 2", status) and "\x1b" not in status and status.isascii()

    tenant = tenant_kubeconfig(ours, tmp_path, TENANT)
    (file := tmp_path / "job.yaml").write_bytes(yaml.dump(job("new", gpus=3)).replace("\n", "\r\n").encode("utf-8-sig"))
    answers = [
        cluster.kuota(*arguments, kubeconfig=tenant)
        for arguments in (("explain", "job", "big", "-o", "yaml"), ("status", "-o", "json"), ("explain", "-f", file))
    ]
    assert yaml.safe_load(answers[0])["lacks"][0]["holders"][0]["clusterQueue"] == theirs.own("main")
    assert [row["job"] for row in json.loads(answers[1])["waiting"]] == ["job/big"]
    assert "job/new would wait for 3 GPUs, at place 2 of 2" in answers[2]
    assert "secret" not in "".join(answers)
    refusal = cluster.kuota("status", "-A", kubeconfig=tenant, check=False)
    assert "forbidden" in refusal and refusal.count("\n") == 1

    ours.create(job("follows", pods=2, gpus=1))
    eventually(ours.running, {"follows"})


def test_a_job_without_a_label_and_one_with_a_past(cluster, space):
    space.queue(2, preemption=PREEMPTING)
    unlabelled = job("stray", queue=None)
    unlabelled["spec"]["suspend"] = True
    space.create(unlabelled, job("victim", priority="low", gpus=2))
    eventually(lambda: "Started" in space.events("victim"))
    space.create(job("urgent", priority="high", gpus=2))
    space.finish("urgent")
    eventually(space.running, {"victim"})
    told = cluster.kuota("explain", "job/stray", "-n", space.name)
    assert f"It has no label {KUEUE}queue-name" in told and "has the LocalQueue main" in told
    answer = json.loads(cluster.kuota("explain", "job/victim", "-n", space.name, "-o", "json"))
    assert answer["headline"].endswith(f"with 2 GPUs of ClusterQueue {space.own('main')}, on flavor plain.")
    assert "It has been evicted 1 time (Preempted: 1)." in answer["details"]
    moments = [moment["what"] for moment in answer["timeline"] if moment["what"] != "Ready"]
    assert moments == ["Submitted", "Admitted", "Evicted", "Admitted"]


def test_pods_and_resized_jobs(cluster, space):
    space.queue(2)
    group = {"labels": {KUEUE + "pod-group-name": "gang"}, "annotations": {KUEUE + "pod-group-total-count": "2"}}
    space.create(pod("half", gpus=1, **group), job("shrunk", pods=4, gpus=1, annotations={"kuota.dev/gpus": "4,2"}))
    child = eventually(lambda: space.pods("shrunk"))[0]["metadata"]["name"]
    for reference, expected in (
        ("pod/half", "Group gang waits for all 2 of its Pods to exist"),
        (f"pod/{child}", "It runs on the quota of its owner; explain job/shrunk"),
        ("job/shrunk", "Resized to 2 GPUs (main: 2 x 1 nvidia.com/gpu) from the requested 4 GPUs"),
    ):
        assert expected in cluster.kuota("explain", reference, "-n", space.name)


def test_without_a_controller_the_client_works_it_out_and_writes_nothing(cluster, neighbours, tmp_path):
    ours, _ = neighbours
    ask = lambda **options: json.loads(cluster.kuota("explain", "job/big", "-n", ours.name, "-o", "json", **options))
    live = ask()
    readers = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list"]}]
    reader = tenant_kubeconfig(ours, tmp_path, readers)
    cluster.kill()
    recorded = ask(kubeconfig=reader)
    assert "what the Workload records" in recorded["note"] and "needs 4 nvidia.com/gpu" in recorded["details"][0]

    # It may still write nothing, so any write would fail the command.
    ours.create({"apiVersion": RBAC, "kind": "ClusterRole", "metadata": {"name": "reader"}, "rules": readers})
    cluster.kubectl(
        "create", "clusterrolebinding", "reader", "--clusterrole=reader", f"--serviceaccount={ours.name}:tenant"
    )
    own = ask(kubeconfig=reader)
    assert "in the client, read-only" in own["note"]
    assert (own["details"], own["advice"]) == (live["details"], live["advice"])
    assert "borrows 2" in cluster.kuota("status", kubeconfig=reader)
    cluster.revive()


def test_no_crds_and_no_cluster_each_give_one_line(tmp_path):
    with Cluster(bare_sandbox) as bare:
        told = bare.kuota("status", check=False)
        assert (
            told == "Error: the cluster does not serve kueue.x-k8s.io/v1beta2; install kuota, or Kueue 0.15 or later\n"
        )
        bare.box.processes.stop("kube-apiserver", 9)
        told = bare.kuota("explain", "job/x", check=False)
        assert told.startswith("Error: no answer from the cluster") and told.count("\n") == 1


def test_help_imports_no_controller_and_kubectl_gets_completions(cluster, space):
    def python(program, *arguments):
        env = os.environ | {"KUBECONFIG": str(cluster.box.plane.kubeconfig())}
        return subprocess.run(
            [sys.executable, "-c", program, *arguments], capture_output=True, text=True, env=env
        ).stdout

    program = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); import kuota.__main__"
    told = python(program, "explain", "--help")
    assert "KIND/NAME" in told and not re.search(r"kuota\.(controller|scheduling)|aiohttp", told)
    space.create(job("train"))
    program = "from kuota.cli.main import complete_for_kubectl; complete_for_kubectl()"
    assert python(program, "explain", "-n", space.name, "job/t") == "job/train\n:4\n"


@contextmanager
def running(cluster, *arguments, kubeconfig=None):
    """Yields the lines that a command prints."""
    command = [sys.executable, "-m", "kuota", *arguments]
    env = os.environ | {"KUBECONFIG": str(kubeconfig or cluster.box.plane.kubeconfig())}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env) as process:
        (deadline := threading.Timer(300, process.kill)).start()
        try:
            yield process.stdout
        finally:
            deadline.cancel()
            process.terminate()


def test_status_follows_the_queue(cluster, space):
    space.queue(1)
    with running(cluster, "status", "--watch", "-n", space.name) as lines:
        assert any("No job waits" in line for line in lines)
        space.create(job("huge", gpus=2))
        assert any("Needs 2 GPUs: plain can never give more than 1" in line for line in lines)
