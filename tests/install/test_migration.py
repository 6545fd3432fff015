"""The move from a real Kueue, installed from its own manifests, and back."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml

from tests.builders import GPU, KUEUE, PREEMPTING, job, kueue
from tests.controller.topology.racks import Racks, in_one_rack
from tests.harness import ADMISSION, Cluster, Refused, Space, condition, eventually, real_crds, stays
from tests.hosting import Hosted, hosting, on_loopback, write
from tests.kinds import pytorchjob

pytestmark = pytest.mark.skipif(
    not {"KUEUE_BIN", "KUEUE_SRC"} <= os.environ.keys(), reason="needs Kueue's binary and source"
)
RUNNING = int(os.environ.get("KUOTA_MIGRATION_JOBS", 50))
SLOW = 60
WORKLOAD_CRD = "workloads.kueue.x-k8s.io"


class HostedKueue(Hosted):
    def __init__(self, cluster):
        super().__init__(cluster, "kueue-controller-manager", "kueue-webhook-service", [os.environ["KUEUE_BIN"]])

    def arguments(self, container):
        """Its visibility server would listen on every address."""
        return [*super().arguments(container)[:1], "--zap-log-level=error", "--feature-gates=VisibilityOnDemand=false"]


def install_kueue(cluster, hosted, settings):
    """Its objects are stored as v1beta1, as those that an older Kueue left behind."""
    rendered = cluster.kubectl("kustomize", Path(os.environ["KUEUE_SRC"], "config/default"))
    manifests = list(yaml.load_all(rendered[rendered.index("apiVersion") :].split("\n# Warning")[0], yaml.CSafeLoader))
    settings["webhook"]["certDir"] = f"{hosted.root}/tmp/k8s-webhook-server/serving-certs"
    for obj in manifests:
        targets = [hook["clientConfig"] for hook in obj.get("webhooks", [])]
        if obj["kind"] == "CustomResourceDefinition" and "webhook" in obj["spec"].get("conversion", {}):
            targets.append(obj["spec"]["conversion"]["webhook"]["clientConfig"])
            for version in obj["spec"]["versions"]:
                version["storage"] = version["name"] == "v1beta1"
        for target in targets:
            target["service"]["port"] = settings["webhook"]["port"]
        if obj["metadata"]["name"] == "kueue-manager-config":
            obj["data"]["controller_manager_config.yaml"] = json.dumps(settings)
    listing = json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests})
    cluster.kubectl("apply", "--server-side", "--validate=false", "-f", "-", stdin=listing)
    return listing


def some_job(number, name, **options):
    return job(name, gpus=1, **options) if number % 2 else pytorchjob(name, master=False, **options)


def snapshot(space):
    """A job that was suspended, however briefly, has a new generation."""
    return (
        {j["metadata"]["name"]: j["metadata"]["generation"] for k in ("Job", "PyTorchJob") for j in space.list(k)},
        {w["metadata"]["uid"]: w["status"].get("admission") for w in space.list("Workload")},
        {pod["metadata"]["uid"] for pod in space.pods()},
    )


def admitted(space):
    return {
        workload["metadata"]["ownerReferences"][0]["name"]
        for workload in space.list("Workload")
        if "admission" in workload.get("status", {}) and not condition(workload, "Finished")
    }


def next_in_line_gets_each_freed_gpu(space, running, waiting):
    for _ in range(3):
        space.finish(running.pop())
        running.insert(0, waiting.pop(0))
        eventually(lambda: admitted(space), set(running), SLOW)
    eventually(lambda: len(space.pods(phase="Running")), len(running), SLOW)


def preempts_everything_else(space, name):
    space.create(job(name, priority="high", gpus=8))
    eventually(lambda: admitted(space), {name}, SLOW)
    eventually(lambda: [pod["metadata"]["name"][: len(name)] for pod in space.pods(phase="Running")], [name], SLOW)
    eventually(space.usage, {GPU: "8"}, SLOW)


class DedicatedRacks(Racks):
    """No other job's pods come here. Kueue takes a node whose name is not its hostname for a failed one."""

    TAINT = {"key": "example.com/racks", "effect": "NoSchedule"}

    def __init__(self, space):
        super().__init__(space)
        space.patch("ResourceFlavor", space.name, {"spec": {"tolerations": [self.TAINT | {"operator": "Exists"}]}})

    def add(self, *nodes):
        super().add(*nodes)
        for node in nodes:
            self.edit(node, {"spec": {"taints": [self.TAINT]}})

    def hostname(self, node):
        return self.space.own(node)


def placement_goes_on(racks, running, new, spare):
    """`running` was placed by the other controller. A new job avoids its nodes, and it survives the loss of one."""
    space = racks.space
    kept, lost = racks.nodes_of(running)
    space.create(in_one_rack(new, 2))
    eventually(lambda: len(racks.nodes_of(new)), 2, SLOW)
    assert {node[0] for node in racks.nodes_of(new)} == {"a", "b"} - {kept[0]}
    racks.add(spare := kept[0] + spare)
    racks.remove(lost)
    eventually(lambda: racks.placement(running), {kept: 1, spare: 1}, SLOW)
    for pod in space.pods(running):
        if pod["spec"].get("nodeName") == space.own(lost):
            space.delete("Pod", pod["metadata"]["name"])
    eventually(lambda: racks.nodes_of(running), [kept, spare], SLOW)
    assert not space.evictions(running)
    space.delete("Job", running)
    eventually(lambda: space.pods(running) or space.workloads(running), [], SLOW)


def test_there_and_back_again(tmp_path):
    groups = ("kubeflow.org", "trainer.kubeflow.org", "jobset.x-k8s.io", "ray.io", "autoscaling.x-k8s.io")
    with Cluster(crds=real_crds(*groups) or None, kuota=False) as cluster:
        theirs, ours = HostedKueue(cluster), Hosted(cluster, "kuota", "kuota")
        settings = on_loopback(integrations={"frameworks": ["batch/job", "kubeflow.org/pytorchjob"]})
        with hosting(theirs, ours):
            manifests = install_kueue(cluster, theirs, settings)
            eventually(lambda: cluster.create(kueue("ResourceFlavor", "probe")), seconds=SLOW)
            cluster.furnish()
            line, contested = Space(cluster, "line"), Space(cluster, "contested")
            racks = DedicatedRacks(Space(cluster, "racks"))
            stays(lambda: condition(racks.space.get("ClusterQueue", "racks-main"), "Active")[0], "True")
            racks.space.create(in_one_rack("theirs", 2))
            eventually(lambda: racks.nodes_of("theirs"), ["a0", "a1"], SLOW)
            line.queue(RUNNING)
            contested.queue(8, preemption=PREEMPTING)
            names = [f"job{number:03}" for number in range(2 * RUNNING)]
            running, waiting = names[:RUNNING], names[RUNNING:]
            for number, name in enumerate(running):
                line.create(some_job(number, name))
            eventually(lambda: admitted(line), set(running), SLOW)
            for number, name in enumerate(waiting):
                line.create(some_job(number, name, priority="medium" if number == len(waiting) - 1 else None))
                if number < 9:  # Age is in whole seconds, and each breaks ties in its own way.
                    line.workload(name)
                    time.sleep(1.1)
            waiting.insert(0, waiting.pop())
            contested.create(pytorchjob("whole", priority="low"))
            eventually(lambda: admitted(contested), {"whole"}, SLOW)
            contested.create(
                job("partial", priority="low", pods=8, gpus=1, annotations={KUEUE + "job-min-parallelism": "2"})
            )
            eventually(lambda: len(contested.pods(phase="Running")), 8, SLOW)
            eventually(lambda: len(line.pods(phase="Running")), RUNNING, SLOW)
            eventually(lambda: len(snapshot(line)[1]), 2 * RUNNING, SLOW)

            def everything():
                return snapshot(line), snapshot(contested), snapshot(racks.space)

            before = everything()

            assert "use `kuota migrate`" in cluster.kuota("install", "--image", "kuota", check=False)
            assert f"Workload: {2 * RUNNING + 3}" in cluster.kuota("migrate", "--dry-run")
            forward = ["migrate", "--image", "kuota", "--yes", "--backup-dir", tmp_path]
            forward += ["--config", write(tmp_path / "config.json", on_loopback(integrations=settings["integrations"]))]
            ours.pullable = False
            kill_at(cluster, forward, "Starting")
            (backup,) = tmp_path.glob("kueue-backup-*.json")
            cluster.kuota("migrate", "--back", backup, "--yes")
            stays(everything, before, 3)
            backup.unlink()
            ours.pullable = True

            for step in ("Stopping", "Pointing", "Starting"):
                kill_at(cluster, forward, step)
            cluster.kuota(*forward)
            (backup,) = tmp_path.glob("kueue-backup-*.json")
            assert backup.stat().st_mode & 0o077 == 0
            assert ours.running and not theirs.running
            stays(everything, before, 3)
            crd = cluster.path("CustomResourceDefinition", name=WORKLOAD_CRD, version="apiextensions.k8s.io/v1")
            assert cluster.call("GET", crd)["status"]["storedVersions"] == ["v1beta2"]
            queue = "/apis/visibility.kueue.x-k8s.io/v1beta2/clusterqueues/line-main/pendingworkloads"
            in_line = eventually(lambda: cluster.call("GET", queue)["items"], seconds=SLOW)
            assert [entry["metadata"]["ownerReferences"][0]["name"] for entry in in_line][:8] == waiting[:8]
            with pytest.raises(Refused, match="kuota's queues depend on it"):
                cluster.call("DELETE", crd)

            next_in_line_gets_each_freed_gpu(line, running, waiting)
            placement_goes_on(racks, "theirs", "ours", spare="2")
            preempts_everything_else(contested, "first")
            for kind, name in (("PyTorchJob", "whole"), ("Job", "partial"), ("Job", "first")):
                contested.delete(kind, name)
            eventually(contested.pods, [], SLOW)
            contested.create(job("plain", priority="low", gpus=4))
            eventually(lambda: admitted(contested), {"plain"}, SLOW)
            contested.create(pytorchjob("shrunk", workers=7, priority="low", annotations={"kuota.dev/gpus": "8,4"}))
            eventually(lambda: len(contested.pods(phase="Running")), 5, SLOW)
            eventually(lambda: len(contested.list("Workload")), 2, SLOW)
            before = everything()

            back = ["migrate", "--back", backup, "--yes"]
            for step in ("Preparing", "Restoring", "Starting"):
                kill_at(cluster, back, step)
            cluster.kuota(*back)
            assert theirs.running and not ours.running
            assert "not installed" in cluster.kuota("uninstall")
            stays(everything, before, 8)
            next_in_line_gets_each_freed_gpu(line, running, waiting)
            placement_goes_on(racks, "ours", "last", spare="3")
            preempts_everything_else(contested, "second")

            # Once more, with Kueue's own Configuration, and this time Kueue's manifests are deleted afterwards.
            cluster.kuota("migrate", "--image", "kuota", "--yes", "--backup-dir", tmp_path)
            before = snapshot(line)
            cluster.kubectl("delete", "--wait=false", "--ignore-not-found", "-f", "-", stdin=manifests, check=False)
            stays(lambda: snapshot(line), before, 3)
            next_in_line_gets_each_freed_gpu(line, running, waiting)
            hooks = cluster.call("GET", cluster.path("MutatingWebhookConfiguration", version=ADMISSION))["items"]
            assert [registration["metadata"]["name"] for registration in hooks] == ["zzz-kuota"]
            assert "Traceback" not in ours.log() and "forbidden" not in ours.log()


def kill_at(cluster, arguments, step):
    command = [sys.executable, "-m", "kuota", *map(str, arguments), "--kubeconfig", cluster.box.plane.kubeconfig()]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert any(line.startswith(step) for line in process.stdout)
        time.sleep(0.2)
        process.kill()
