"""`kuota create`, `list`, `stop`, `resume`, `resize` and `check --live` on a real API server."""

import json
import shlex

import pytest
import yaml
from click.testing import CliRunner

from kuota.api.errors import KuotaError
from kuota.cli.main import kuota
from tests.builders import GPU, cluster_queue, group, job, kueue, pod, workload
from tests.controller.resizing.test_resizing import layout, occupy
from tests.harness import Refused, eventually
from tests.kinds import pytorchjob


@pytest.fixture
def run(space):
    def run(line, stdin=None):
        flags = ["--kubeconfig", str(space.cluster.box.plane.kubeconfig())]
        flags += [] if line.startswith("check") else ["-n", space.name]
        return CliRunner().invoke(kuota, [*shlex.split(line), *flags], stdin, catch_exceptions=False).output

    return run


def test_create_list_stop_and_resume(space, run):
    name = space.own("main")
    flavor = f"create rf {name} --node-labels node-type=spot --node-taints a=b:NoSchedule --tolerations a,:NoExecute"
    assert "(server dry run)" in run(f"{flavor} --dry-run server") and not space.exists("ResourceFlavor", name)
    assert run(flavor) == f"resourceflavor.kueue.x-k8s.io/{name} created\n"
    assert "node-type=spot" in run("list rf")
    with pytest.raises(KuotaError, match="there is no ClusterQueue"):
        run(f"create lq main -c {name}")
    quota = f"--nominal-quota '{name}:cpu=9;{GPU}=2' --borrowing-limit {name}:cpu=1"
    with pytest.raises(KuotaError, match="in no cohort"):
        run(f"create cq {name} {quota} --dry-run client")
    made = json.loads(run(f"create cq {name} {quota} --cohort {name} --queuing-strategy StrictFIFO -o json"))
    assert made["spec"]["resourceGroups"] == [group({name: {"cpu": ("9", "1"), GPU: "2"}})]
    run(f"create localqueue main -c {name}")

    occupy(space, 2, "first")
    space.create(job("second", gpus=2), job("third", gpus=2))
    waiting = lambda: [line.split()[2:7] for line in run("list kwl --status pending").splitlines()[1:]]
    eventually(waiting, [["second", "main", name, "PENDING", "0"], ["third", "main", name, "PENDING", "1"]])
    assert run("list workloads --for job/first -o name").endswith(f"/{space.workload('first')['metadata']['name']}\n")
    eventually(lambda: "Running" in run("list pods --for job/first"))
    assert "No resources found" in run("list pods --for job/second") + run("list lq -c other")

    run("stop job/first")
    eventually(space.running, {"second"})
    run(f"stop cq {name} --keep-already-running")
    eventually(lambda: name in run("list cq --active false"))
    assert space.running() == {"second"} and name not in run("list cq --active true")
    run(f"resume cq {name}")
    assert "HoldAndDrain" in run("stop lq main --dry-run client -o yaml")
    assert space.get("LocalQueue", "main")["spec"]["stopPolicy"] == "None"
    run("stop lq main")
    eventually(space.running, set())
    for each in ("second", "third"):
        run(f"stop workload {space.workload(each)['metadata']['name']}")
    run("resume job first")
    run("resume localqueue/main")
    eventually(space.running, {"first"})
    for kind in ("ClusterQueue", "ResourceFlavor"):
        space.delete(kind, name)


def test_resize(space, run):
    space.queue(8)
    space.create(pytorchjob("train", workers=3, gpus=4), job("batch", pods=16, gpus=1), pod("lone", gpus=9))
    for name in ("train", "batch"):
        space.workload(name)
    with pytest.raises(KuotaError, match="cannot run on 5 GPUs; the nearest sizes are 2, 3, 4, 6"):
        run("resize pytorchjob/train --gpus 5")
    with pytest.raises(KuotaError, match="a Pod cannot be resized"):
        run("resize pod/lone --gpus 1")
    assert "will start with 4 GPUs" in run("resize pytorchjob/train --gpus 4")
    run("resize job/batch --gpus 3")
    eventually(lambda: (layout(space), layout(space, "batch")), ([2, 2], [1, 1, 1]))
    with pytest.raises(KuotaError, match="only a waiting job"):
        run("resize pytorchjob/train --gpus 2")


def test_check_live(space, run):
    def mine(*flags, stdin=None):
        findings = json.loads(run(" ".join(["check --live -o json", *flags]), stdin))["findings"]
        return {
            found["object"].replace(space.name, ""): f"{found['severity']}: {found['message']}"
            for found in findings
            if space.name in found["object"]
        }

    space.queue(4)
    occupy(space, 4)
    space.create(job("waits", gpus=4))
    assert mine() == {}
    space.create(job("large", gpus=8), job("lost", queue="nowhere"))
    space.queue([group({"spot-pool": {GPU: "20k"}})], "dream")
    found = mine()
    assert found.keys() == {"Job /large", "Job /lost", "ClusterQueue -dream"}
    assert "error: can never start" in found["Job /large"] and "there is no LocalQueue" in found["Job /lost"]
    assert "comes to 20k over all queues, above the capacity of its nodes" in found["ClusterQueue -dream"]
    assert "Job /large" not in mine("-", stdin=yaml.safe_dump(cluster_queue(space.own("main"), 8)))


def test_check_refuses_what_the_api_server_refuses(space, run):
    queue = lambda quota=1, **spec: cluster_queue("trial", quota, **spec)
    old = lambda **spec: kueue("ClusterQueue", "trial", "v1beta1", spec=spec)
    cases = [
        queue(),
        queue({"cpu": "0.5"}),
        queue({"cpu": 2.0}),
        queue(cohortName=None),
        old(cohort="a"),
        workload("trial"),
    ]
    cases += [queue({"cpu": 0.5}), queue({"cpu": "1 core"}), queue({"cpu": -1}), queue({"cpu": (1, 1)})]
    cases += [queue(cohort="a"), queue(cohortName="A"), old(cohortName="a"), queue(stopPolicy="Halt")]
    cases += [queue([{"flavors": []}]), queue(preemption=[]), kueue("ResourceFlavor", "Trial")]
    cases += [kueue("WorkloadPriorityClass", "trial"), job("trial", queue="Main"), job("trial", labels={"a": 1})]
    verdicts = []
    for obj in cases:
        try:
            space.cluster.create(obj, space.name, dryRun="All", fieldValidation="Strict")
        except Refused:
            verdicts.append(True)
        else:
            verdicts.append(False)
    assert verdicts == [False] * 6 + [True] * (len(cases) - 6)
    assert [json.loads(run("check - -o json", json.dumps(obj)))["errors"] > 0 for obj in cases] == verdicts
