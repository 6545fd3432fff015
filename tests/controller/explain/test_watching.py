"""status, explain and the dashboard, run as users run them."""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest
import requests
import yaml

from kuota.sandbox.sandbox import bare_sandbox
from tests.builders import KUEUE, PREEMPTING, job, pod
from tests.harness import Cluster, eventually
from tests.proxy import Proxy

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


@pytest.fixture
def neighbours(spaces):
    """Theirs has borrowed half of our quota, and our big job waits."""
    ours, theirs = spaces(), spaces()
    ours.queue(4, cohortName="lab")
    theirs.queue(2)
    theirs.patch("ClusterQueue", theirs.own("main"), {"spec": {"cohortName": ours.own("lab")}})
    theirs.create(job("secret", gpus=4))
    eventually(theirs.running, {"secret"})
    ours.create(job("big", pods=4, gpus=1))
    eventually(lambda: ours.state("big"), ("False", "WaitingForQuota"))
    return ours, theirs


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


@contextmanager
def dashboard(cluster, kubeconfig=None):
    with running(cluster, "dashboard", "--port", "0", kubeconfig=kubeconfig) as lines:
        yield re.search(r"http://127.0.0.1:\d+/", next(lines))[0]


def test_status_follows_the_queue(cluster, space):
    space.queue(1)
    with running(cluster, "status", "--watch", "-n", space.name) as lines:
        assert any("No job waits" in line for line in lines)
        space.create(job("huge", gpus=2))
        assert any("Needs 2 GPUs: plain can never give more than 1" in line for line in lines)


@contextmanager
def browser_page():
    playwright = pytest.importorskip("playwright.sync_api")
    if (chromium := shutil.which("chromium") or shutil.which("chromium-browser")) is None:
        pytest.skip("needs chromium on PATH")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])
        yield browser.new_page(viewport={"width": 1440, "height": 900})
        browser.close()


def test_the_dashboard_refuses_foreign_hosts_and_writes(cluster):
    with dashboard(cluster) as url, requests.Session() as http:
        http.trust_env = False
        assert http.get(f"{url}api/overview").json()["overview"]["kind"] == "ClusterOverview"
        for host in ("example.com", "localhost.example.com", "localhost:1@example.com"):
            assert http.get(f"{url}api/overview", headers={"Host": host}).status_code == 403
        assert http.post(f"{url}api/overview").status_code == 405


def test_the_dashboard_in_chromium(cluster, neighbours, tmp_path):
    ours, _ = neighbours
    markup = "<img src=x onerror=document.title='run'>"
    check = {"name": "x", "state": "Pending", "message": markup, "lastTransitionTime": "2026-01-01T00:00:00Z"}
    proxy = Proxy(cluster.box)
    cluster.wait(proxy.start())
    kubeconfig = tmp_path / "kubeconfig"
    direct = cluster.box.plane.kubeconfig().read_text()
    kubeconfig.write_text(direct.replace(cluster.box.plane.url, f"https://127.0.0.1:{proxy.port}"))
    with browser_page() as page, dashboard(cluster, kubeconfig) as url:
        errors, fetched = [], []
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: fetched.append(request.url))
        page.goto(url)
        page.get_by_text("borrows 2").wait_for()
        ours.create(job("later", gpus=4))
        page.get_by_role("link", name="job/later").wait_for()

        backgrounds = set()
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert len(backgrounds) == 2

        page.keyboard.press("/")
        page.keyboard.type("job/big")
        page.get_by_role("link", name="job/later").wait_for(state="detached")
        while page.evaluate("document.activeElement.textContent") != "job/big":
            page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        page.get_by_text("It would start now with 2 GPUs").wait_for()
        assert page.locator(".timeline li").count() == 1

        retry = check | {"state": "Retry", "requeueAfterSeconds": 10**9}
        ours.edit_workload("big", {"status": {"admissionChecks": [retry]}}, "status")
        page.get_by_text(markup).first.wait_for()
        assert page.locator("main img").count() == 0
        page.keyboard.press("Escape")
        page.locator("#tree").wait_for()
        assert not errors and all(address.startswith(url) for address in fetched)

        cluster.wait(proxy.stop())
        page.get_by_role("alert").get_by_text("Lost the cluster").wait_for()
