"""A manager and two workers, on three real API servers. The ids are rows of the known failures of job queues."""

import base64
import itertools
import json
import signal
import time
from contextlib import ExitStack, contextmanager

import pytest

from kuota.sandbox import multicluster as fleet
from tests.builders import GPU, KUEUE, PREEMPTING, job, kueue, pod
from tests.controller.resizing.test_resizing import asks, layout, torch
from tests.controller.topology.racks import Racks, in_one_rack
from tests.harness import Cluster, Refused, Space, condition, eventually, message, stays
from tests.kinds import KINDS, raycluster, rayjob, runtime, trainjob

PIN = KUEUE + "multikueue-cluster-names"
OTHERS = {"cpu": 100, "memory": "1Ti"}
DISPATCHING = {"admissionChecks": [{"name": fleet.CHECK}]}
_numbers = itertools.count()


@pytest.fixture(scope="module")
def clusters():
    with ExitStack() as stack:
        manager, west, east = (stack.enter_context(Cluster()).furnish() for _ in range(3))
        manager.wait(fleet.connect(manager.box, "kueue-system", {"west": west.box, "east": east.box}))
        yield manager, west, east


class Fleet:
    """One namespace on each cluster."""

    def __init__(self, clusters):
        name = f"test-{next(_numbers)}"
        self.manager, self.west, self.east = (Space(cluster, name) for cluster in clusters)
        self.workers = {"west": self.west, "east": self.east}

    def queues(self, west, east):
        self.manager.queue({GPU: west + east, **OTHERS}, preemption=PREEMPTING, admissionChecksStrategy=DISPATCHING)
        for space, gpus in ((self.west, west), (self.east, east)):
            space.queue({GPU: gpus, **OTHERS}, flavor="spot-pool", preemption=PREEMPTING)

    def runs_on(self, name):
        return {cluster for cluster, space in self.workers.items() if space.pods(name, "Running")}

    def named(self, name):
        return self.manager.workload(name)["status"].get("clusterName")

    def remote(self, kind):
        return {cluster: space.names(kind) for cluster, space in self.workers.items() if space.names(kind)}


@pytest.fixture
def world(clusters, request):
    marker = request.node.get_closest_marker("settings")
    clusters[0].configure(marker.kwargs if marker else {})
    world, seen = Fleet(clusters), [len(cluster.log()) for cluster in clusters]
    yield world
    for space in (world.manager, world.west, world.east):
        space.clean_up()
    logs = "".join(cluster.log()[start:] for cluster, start in zip(clusters, seen, strict=True))
    assert not [line for line in logs.splitlines() if "Traceback" in line]


@contextmanager
def frozen(space):
    server = space.cluster.box.processes.running["kube-apiserver"]
    server.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.send_signal(signal.SIGCONT)


def connected(world, name):
    return condition(
        world.manager.cluster.call("GET", world.manager.cluster.path("MultiKueueCluster", name=name)), "Active"
    )


def test_an_evaluation_stays_with_its_checkpoint_while_training_moves(world):
    manager, west = world.manager, world.west
    world.queues(west=4, east=4)
    manager.create(job("blocker", priority="high", annotations={PIN: "east"}, gpus=4))
    eventually(lambda: world.runs_on("blocker"), {"east"})
    manager.create(raycluster("training", priority="low"))
    eventually(lambda: (world.named("training"), world.runs_on("training")), ("west", {"west"}))
    assert manager.cluster.kuota("where", "raycluster/training", "-n", manager.name) == "west\n"
    for name, cluster in (("dispatched", "west"), ("admitted", "west"), ("admitted", "east")):
        labels = f'cluster="{cluster}",cluster_queue="{manager.own("main")}",replica_role="standalone"'
        assert f"\nmultikueue_workloads_{name}_total{{{labels}}} 1.0" in manager.cluster.metrics()
    manager.create(rayjob("evaluation", priority="medium", annotations={PIN: world.named("training")}))
    eventually(lambda: world.runs_on("evaluation"), {"west"})
    manager.delete("Job", "blocker")

    west.create(job("local", priority="high", gpus=2))
    eventually(lambda: (world.named("training"), world.runs_on("training")), ("east", {"east"}))
    assert world.runs_on("evaluation") == {"west"}

    west.create(job("local-too", priority="high", gpus=2))
    stays(lambda: world.runs_on("evaluation"), set())
    west.finish("local-too")
    eventually(lambda: world.runs_on("evaluation"), {"west"})
    assert manager.pods() == []


def test_only_the_worker_places_the_pods(world):
    Racks(world.manager, "", admissionChecksStrategy=DISPATCHING)
    Racks(world.west, "a0 b0")
    east = Racks(world.east, "a0 b0 b1")
    world.manager.create(in_one_rack("train", 2))
    eventually(lambda: east.nodes_of("train"), ["b0", "b1"])
    (pods,) = world.manager.workload("train")["status"]["admission"]["podSetAssignments"]
    assert pods["delayedTopologyRequest"] == "Ready" and "topologyAssignment" not in pods


@pytest.mark.parametrize("kind", ["Job", "JobSet", "PyTorchJob", "MPIJob", "TrainJob", "RayJob", "Pod", "PodGroup"])
def test_each_kind_runs_on_a_worker_and_reports_back(world, kind):
    world.queues(west=0, east=2)
    world.east.create(runtime())
    created = world.manager.create(*KINDS[kind]("subject"))
    eventually(lambda: world.manager.state("subject", "PodsReady"), ("True", "Started"))
    assert (world.named("subject"), world.runs_on("subject")) == ("east", {"east"})
    assert not [local for local in world.manager.pods() if local["spec"].get("nodeName")]
    assert {pod["spec"]["nodeSelector"]["node-type"] for pod in world.east.pods()} == {"spot"}
    world.east.finish("subject-submitter" if kind == "RayJob" else "subject")
    eventually(lambda: world.manager.state("subject", "Finished"), ("True", "Succeeded"))
    eventually(lambda: (world.remote("Workload"), world.remote(created["kind"])), ({}, {}))


@pytest.mark.parametrize("kind", ["Job", "JobSet", "PyTorchJob", "MPIJob", "TrainJob", "RayCluster", "RayJob"])
def test_each_kind_gives_its_quota_back_when_it_is_evicted_and_runs_again(world, kind):
    world.queues(west=0, east=2)
    world.east.create(runtime())
    world.manager.create(*KINDS[kind]("subject", priority="low"))
    eventually(lambda: world.manager.state("subject", "PodsReady"), ("True", "Started"))
    world.manager.create(job("urgent", priority="high", gpus=2))
    eventually(lambda: (world.runs_on("urgent"), world.runs_on("subject")), ({"east"}, set()))
    world.east.finish("urgent")
    eventually(lambda: world.runs_on("subject"), {"east"})
    assert "NotQueued" not in world.manager.events("subject")


@pytest.mark.parametrize("kind", ["Job", "Pod"])
def test_a_deleted_job_is_charged_until_its_worker_has_stopped_it(world, kind):
    world.manager.queue(1, admissionChecksStrategy=DISPATCHING)
    world.west.queue(2)
    world.east.queue(0)
    build = {"Job": job, "Pod": pod}[kind]
    world.manager.create(build("a", gpus=1, script={"stop-after": "2s"}))
    eventually(lambda: world.runs_on("a"), {"west"})
    world.manager.create(job("next", gpus=1))
    world.manager.delete(kind, "a")
    eventually(lambda: world.manager.state("next")[0], "True")
    assert world.runs_on("a") == set()
    eventually(lambda: not (world.manager.exists(kind, "a") or world.west.exists(kind, "a")))


def test_a_job_that_is_made_again_waits_for_its_namesake_to_leave_the_worker(world):
    world.queues(west=2, east=0)
    world.manager.create(job("a", gpus=1, script={"stop-after": "2s"}))
    eventually(lambda: world.runs_on("a"), {"west"})
    world.manager.delete("Job", "a")
    world.manager.create(job("a", gpus=1, script={"run-for": "0s"}))
    eventually(lambda: condition(world.manager.get("Job", "a"), "Complete")[0], "True")


def test_m1_a_job_with_no_time_to_live_runs_once(world):
    world.queues(west=1, east=0)
    brief = job("a", gpus=1)
    brief["spec"]["ttlSecondsAfterFinished"] = 0
    brief["metadata"]["finalizers"] = ["example.com/keep"]
    world.manager.create(brief)
    assert "ttlSecondsAfterFinished" not in eventually(lambda: world.west.get("Job", "a"))["spec"]
    world.west.finish("a")
    eventually(lambda: condition(world.manager.get("Job", "a"), "Complete")[0], "True")
    stays(lambda: world.remote("Job"), {})


@pytest.mark.settings(multiKueue={"workerLostTimeout": "4s"})
def test_m2_a_blip_changes_nothing_and_a_long_loss_moves_the_job(world):
    world.queues(west=1, east=1)
    world.east.create(job("blocker", gpus=1))
    world.manager.create(job("a", gpus=1))
    eventually(lambda: world.runs_on("a"), {"west"})
    world.east.delete("Job", "blocker")
    time.sleep(4)
    with frozen(world.west):
        eventually(lambda: connected(world, "west"), ("False", "ClientConnectionFailed"))
    eventually(lambda: connected(world, "west"), ("True", "Active"))
    assert (world.named("a"), world.manager.state("a", "Evicted")) == ("west", None)

    with frozen(world.west):
        world.manager.create(job("b", gpus=1, script={"run-for": "0s"}))
        eventually(lambda: world.manager.state("b", "Finished"), ("True", "Succeeded"), seconds=5)
        world.manager.create(job("pinned", annotations={PIN: "west"}, gpus=0))
        eventually(lambda: world.east.pods("a", "Running"))
        world.manager.create(job("pinned-late", annotations={PIN: "west"}, gpus=0))
        eventually(lambda: "west cannot be reached" in message(world.manager.workload("pinned-late"), "QuotaReserved"))
        explained = world.manager.cluster.kuota("explain", "job/pinned-late", "-n", world.manager.name)
        assert "west cannot be reached" in explained
    eventually(lambda: world.runs_on("a"), {"east"})
    eventually(lambda: (world.runs_on("pinned-late"), world.named("pinned")), ({"west"}, "west"))


def test_m3_the_manager_preempts_and_waits_for_the_workers_pods(world):
    world.queues(west=1, east=0)
    world.manager.create(job("a", priority="low", gpus=1, script={"stop-after": "2s"}))
    eventually(lambda: world.runs_on("a"), {"west"})
    world.manager.create(job("urgent", priority="high", gpus=1))
    eventually(lambda: world.manager.state("urgent")[0], "True")
    assert world.runs_on("a") == set()
    world.west.finish("urgent")
    world.west.finish("a")
    eventually(lambda: world.manager.state("a", "Finished"), ("True", "Succeeded"))


def test_m4_a_workers_own_job_of_the_same_name_is_left_alone(world):
    world.queues(west=1, east=1)
    theirs = world.west.create(job("a", queue=None))
    world.manager.create(job("a", annotations={PIN: "west"}, gpus=1))
    eventually(lambda: "west refuses it" in world.manager.workload("a")["status"]["admissionChecks"][0]["message"])
    eventually(lambda: world.manager.patch("Job", "a", {"metadata": {"annotations": {PIN: None}}}))
    eventually(lambda: world.named("a"), "east")
    world.manager.delete("Job", "a")
    eventually(lambda: world.remote("Job"), {"west": {"a"}})
    assert world.west.get("Job", "a")["metadata"]["uid"] == theirs["metadata"]["uid"]


def test_a_pin_narrows_and_never_widens(world):
    manager = world.manager
    world.queues(west=1, east=1)
    manager.queue(1, "local")
    manager.create(
        job("a", annotations={PIN: "mars, venus"}, gpus=1), job("b", "local", annotations={PIN: "west"}, gpus=1)
    )
    why = lambda name: message(manager.workload(name), "QuotaReserved")
    eventually(lambda: why("a"), "It is pinned to mars, venus, but its ClusterQueue allows only west, east")
    eventually(lambda: "has no MultiKueue check" in why("b"))
    assert manager.usage(field="flavorsReservation") == {} and manager.running() == set()

    manager.patch("Job", "a", {"metadata": {"annotations": {PIN: " east,mars , east"}}})
    eventually(lambda: world.runs_on("a"), {"east"})
    with pytest.raises(Refused, match="cannot be changed while the job runs"):
        manager.patch("Job", "a", {"metadata": {"annotations": {PIN: "west"}}})
    with pytest.raises(Refused, match="cannot be changed while the job runs"):
        manager.edit_workload("a", {"metadata": {"annotations": {PIN: "west"}}})
    for malformed in ("", ",", "west,,east", "West"):
        with pytest.raises(Refused, match='such as "west,east"'):
            manager.create(job("c", annotations={PIN: malformed}))


@pytest.mark.settings(multiKueue={"dispatcherName": "example.com/outside"})
def test_an_outside_dispatcher_cannot_widen_a_pin_on_the_workload(world):
    world.queues(west=1, east=1)
    world.manager.create(job("a", gpus=1))
    eventually(lambda: world.manager.state("a")[0], "True")
    world.manager.edit_workload("a", {"metadata": {"annotations": {PIN: "east"}}})
    world.manager.edit_workload("a", {"status": {"nominatedClusterNames": ["west"]}}, "status")
    stays(lambda: world.remote("Workload"), {})
    world.manager.edit_workload("a", {"status": {"nominatedClusterNames": ["west", "east"]}}, "status")
    eventually(lambda: world.runs_on("a"), {"east"})


INCREMENTAL = {
    "dispatcherName": KUEUE + "multikueue-dispatcher-incremental",
    "incrementalDispatcherConfig": {"stepSize": 1},
}


@pytest.mark.settings(multiKueue=INCREMENTAL)
def test_the_incremental_dispatcher_starts_with_the_first_allowed_cluster(world):
    world.queues(west=0, east=2)
    eventually(lambda: [connected(world, name)[0] for name in world.workers], ["True", "True"])
    time.sleep(1)
    world.manager.create(job("any", gpus=1), job("pinned", annotations={PIN: "east"}, gpus=1))
    eventually(lambda: world.runs_on("pinned"), {"east"})
    assert world.manager.workload("any")["status"]["nominatedClusterNames"] == ["west"]


@pytest.mark.parametrize("kind", ["PyTorchJob", "TrainJob"])
def test_the_manager_steps_down_to_a_shape_that_a_worker_can_take(world, kind):
    world.queues(west=9, east=7)
    for space in (world.manager, world.west):
        space.create(runtime())
    world.manager.create(
        torch(shrink_after="0s")
        if kind == "PyTorchJob"
        else trainjob("train", 4, 4, annotations=asks(shrink_after="0s"))
    )
    eventually(lambda: layout(world.west), [4, 4])
    eventually(lambda: world.manager.usage()[GPU], "8")
    assert "kuota.dev/gpus" not in world.west.get(kind, "train")["metadata"]["annotations"]


def test_a_crash_after_any_write_never_runs_a_job_twice(world):
    manager = world.manager
    world.queues(west=1, east=1)

    def at_most_once():
        assert {cluster for cluster, jobs in world.remote("Job").items() if "a" in jobs} <= {world.named("a")}

    manager.create(job("a", annotations={KUEUE + "admission-gated-by": "example.com/test"}, gpus=1))
    eventually(lambda: manager.state("a"))
    with manager.cluster.dying_after_each_write(("workloads", "jobs"), at_most_once) as limp_until:
        manager.patch("Job", "a", {"metadata": {"annotations": {KUEUE + "admission-gated-by": None}}})
        limp_until(lambda: world.runs_on("a"))
        (first,) = world.runs_on("a")
        world.workers[first].create(job("local", priority="high", gpus=1))
        assert limp_until(lambda: world.runs_on("a") == world.workers.keys() - {first}) >= 10


def test_deleting_the_workload_stops_the_job_before_it_is_sent_again(world):
    world.queues(west=1, east=0)
    world.manager.create(job("a", gpus=1))
    (first,) = eventually(lambda: world.west.pods("a", "Running"))
    world.manager.delete("Workload", world.manager.workload("a")["metadata"]["name"])
    eventually(
        lambda: [pod["metadata"]["uid"] != first["metadata"]["uid"] for pod in world.west.pods("a", "Running")], [True]
    )


def test_kubeconfigs_are_checked_and_rotated(world, tmp_path):
    manager = world.manager.cluster
    good = json.loads(world.west.cluster.box.plane.kubeconfig().read_text())
    secret = lambda config: {"data": {"kubeconfig": base64.b64encode(json.dumps(config).encode()).decode()}}
    marker = tmp_path / "ran"
    runs = {"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [str(marker)]}}
    manager.create(
        {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": "third"},
            **secret(good | {"users": [{"name": "kuota-sandbox", "user": runs}]}),
        },
        "kueue-system",
    )
    manager.create(
        kueue(
            "MultiKueueCluster",
            "third",
            "v1beta1",
            spec={"kubeConfig": {"locationType": "Secret", "location": "third"}},
        )
    )
    eventually(lambda: connected(world, "third"), ("False", "InsecureKubeConfig"))
    manager.call("PATCH", manager.path("Secret", "kueue-system", "third"), secret(good))
    eventually(lambda: connected(world, "third"), ("True", "Active"))
    manager.call("DELETE", manager.path("MultiKueueCluster", name="third"))
    assert not marker.exists()


def test_jobs_that_are_pinned_to_a_full_worker_leave_the_other_workers_quota_free(world):
    world.queues(west=2, east=2)
    for name in ("first", "second", "third"):
        world.manager.create(job(name, annotations={PIN: "east"}, gpus=2))
        eventually(lambda: world.runs_on("first"), {"east"})
    eventually(lambda: world.manager.state("second")[0], "True")
    world.manager.create(job("anywhere", gpus=2))
    eventually(lambda: world.runs_on("anywhere"), {"west"})
    assert (world.manager.evictions("second"), world.manager.evictions("third")) == ({"ClustersFull": 1}, {})
    world.manager.create(job("later", gpus=2))
    world.east.finish("first")
    eventually(lambda: world.runs_on("second"), {"east"})
