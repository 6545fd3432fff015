"""An admitted job's pods bind, on the real kube-scheduler, and to the places that its Workload records."""

import pytest

from kuota.api import names
from kuota.api import topology_request as asks
from kuota.api.topology import HOSTNAME
from tests.builders import GPU, KUEUE, PREEMPTING, job, kueue, pod_spec
from tests.controller.topology.racks import RACK, Racks, asking, in_one_rack
from tests.harness import Refused, condition, eventually, message, stays
from tests.kinds import KINDS, group_member, jobset, manifest, pytorchjob, replicas, replicated_job, serving
from tests.real_operators import under_both_operators

INDEX, JOB_INDEX = asks.JOB_RANKS.pod, "jobset.sigs.k8s.io/job-index"


def test_a_job_runs_in_one_rack_in_the_order_of_its_ranks(space):
    racks = Racks(space, "a0 b0 b1 b2")
    space.create(in_one_rack("train", 3))
    eventually(lambda: racks.nodes_of("train", INDEX), ["b0", "b1", "b2"])
    old = space.get("Workload", space.workload("train")["metadata"]["name"], KUEUE + "v1beta1")
    domains = [{"values": [racks.hostname(node)], "count": 1} for node in ("b0", "b1", "b2")]
    assert old["status"]["admission"]["podSetAssignments"][0]["topologyAssignment"] == {
        "levels": [HOSTNAME],
        "domains": domains,
    }
    assert pod_spec(space.get("Job", "train"))["schedulingGates"] == [{"name": names.TOPOLOGY_GATE}]

    ungated = (
        f'removal_seconds_count{{cluster_queue="{space.own("main")}",is_group="false",name="{names.TOPOLOGY_GATE}"'
    )
    eventually(lambda: ungated in space.cluster.metrics())

    racks.add("c0")
    space.create(in_one_rack("next", 2))
    eventually(lambda: "rack" in message(space.workload("next"), "QuotaReserved"))
    space.finish("train")
    eventually(lambda: racks.nodes_of("next", INDEX), ["b0", "b1"])


@under_both_operators
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_is_placed(space, kind):
    racks = Racks(space, "a0 b0")
    racks.stranger("a0", 7)
    space.create(*asking(KINDS[kind]("subject"), {asks.REQUIRED: RACK}))

    def placed():
        pods = space.pods("subject", "Running")
        pinned = all(pod["spec"]["nodeSelector"][HOSTNAME] == "host." + pod["spec"]["nodeName"] for pod in pods)
        limits = [pod["spec"]["containers"][0]["resources"]["limits"] for pod in pods]
        return pinned and sum(int(each.get("nvidia.com/gpu", 0)) for each in limits) == 2

    eventually(placed)
    assert all(w["spec"]["podSets"][0]["topologyRequest"]["required"] == RACK for w in space.list("Workload"))


@under_both_operators
def test_ranks_run_through_the_jobs_of_a_jobset_and_its_slices_share_a_rack(space):
    racks = Racks(space, "a0 a1 a2 b0 b1")
    workers = replicated_job("workers", 2, pods=2, gpus=8)
    workers["template"]["spec"]["completionMode"] = "Indexed"
    space.create(asking(jobset("train", [workers]), {asks.SLICE_LEVEL: RACK, asks.SLICE_SIZE: "2"}))
    eventually(lambda: racks.nodes_of("train", JOB_INDEX, INDEX), ["a0", "a1", "b0", "b1"])


def test_a_group_of_pods_is_ranked_by_the_label_that_it_names(space):
    racks = Racks(space, "a0 a1 a2")
    for name, rank in zip("xyz", "201", strict=True):
        member = group_member(f"train-{name}", "train", 3, {names.POD_INDEX_FROM: "rank"}, gpus=8)
        member["metadata"]["labels"]["rank"] = rank
        space.create(member)
    eventually(lambda: racks.nodes_of("train", "rank"), ["a0", "a1", "a2"])


def test_the_pods_of_a_group_and_of_a_statefulset_come_in_slices(space):
    racks = Racks(space, "a0 b0 b1 c0 c1")
    slices = {asks.SLICE_LEVEL: RACK, asks.SLICE_SIZE: "2"}
    space.create(*(group_member(f"group-{n}", "group", annotations=slices, gpus=8) for n in range(2)))
    eventually(lambda: racks.nodes_of("group"), ["b0", "b1"])
    servers = asking(serving("StatefulSet", "servers"), slices)
    pod_spec(servers)["containers"][0]["resources"]["limits"] = {GPU: 8}
    space.create(servers)
    eventually(lambda: racks.nodes_of("servers", "apps.kubernetes.io/pod-index"), ["c0", "c1"])


def test_a_resizable_job_takes_the_most_whole_slices_that_the_nodes_hold(space):
    racks = Racks(space, "a0 a1 a2")
    train = pytorchjob("train", workers=4, master=False, gpus=8, annotations={"kuota.dev/gpus": "32,24,16"})
    racks.run(asking(train, {asks.SLICE_LEVEL: RACK, asks.SLICE_SIZE: "2"}), "a0 a1")


@under_both_operators
def test_an_mpi_launcher_that_is_a_worker_too_shifts_the_ranks(space):
    racks = Racks(space, "a0 a1 a2 a3")
    (train,) = KINDS["MPIJob"]("train")
    train["spec"] |= {
        "runLauncherAsWorker": True,
        "mpiReplicaSpecs": {"Launcher": replicas(1, gpus=8), "Worker": replicas(3, gpus=8)},
    }
    space.create(train)
    eventually(lambda: racks.nodes_of("train-worker", asks.KUBEFLOW_RANKS.pod), ["a1", "a2", "a3"])
    assert {pod["metadata"]["annotations"][names.POD_INDEX_OFFSET] for pod in space.pods("train-worker")} == {"1"}


@under_both_operators
def test_a_leader_and_its_workers_share_a_rack(space):
    racks = Racks(space, "a0 a1 b0 b1 b2")
    space.create(asking(pytorchjob("train", workers=2, gpus=8), {asks.REQUIRED: RACK, asks.GROUP_NAME: "all"}))
    eventually(lambda: racks.nodes_of("train"), ["b0", "b1", "b2"])
    workers = racks.nodes_of("train-worker", asks.KUBEFLOW_RANKS.pod)
    assert workers == sorted(workers)


def test_a_preemptor_clears_one_node_and_waits_for_its_victims_to_end(space):
    racks = Racks(space, "a0 a1", preemption=PREEMPTING)
    racks.run(job("large", priority="low", gpus=6), "a0")
    racks.run(job("small", priority="low", gpus=3, script={"stop-after": "1s"}), "a1")
    racks.run(job("urgent", priority="high", gpus=8), "a1")
    assert space.running() == {"large", "urgent"} and not space.events("urgent").get("FailedScheduling")
    assert "schedulingGates" not in pod_spec(space.get("Job", "small"))


def test_pods_that_pass_no_queue_keep_their_room_until_they_have_ended(space):
    racks = Racks(space, "a0")
    racks.stranger("a0", 1, {"stop-after": "1h"})
    eventually(lambda: racks.nodes_of("stranger"), ["a0"])
    space.create(job("train", gpus=8))
    space.delete("Pod", "stranger-a0")
    stays(lambda: space.state("train")[0], "False")
    space.patch("Pod", "stranger-a0", {"metadata": {"annotations": {"kuota.dev/sandbox-stop-after": "0s"}}})
    eventually(lambda: racks.nodes_of("train"), ["a0"])


def test_the_pods_of_a_deleted_job_keep_their_room_and_running_ones_count_once(space):
    racks = Racks(space, "a0")
    racks.run(job("orphaned", gpus=4), "a0")
    racks.run(job("half", gpus=4), "a0")
    space.finish("half")
    space.delete("Job", "orphaned", "Orphan")
    space.create(job("whole", gpus=8))
    stays(lambda: space.state("whole")[0], "False")
    space.finish("orphaned")
    eventually(lambda: racks.nodes_of("whole"), ["a0"])


def test_a_pod_that_has_succeeded_frees_its_node(space):
    racks = Racks(space, "a0 a1")
    racks.run(in_one_rack("sweep", 2), "a0 a1")
    space.finish("sweep-1")
    racks.run(job("next", gpus=8), "a1")
    space.finish("sweep-0", fail=True)
    eventually(lambda: space.pods("sweep-0", "Failed"))
    space.cluster.restart()
    eventually(lambda: racks.nodes_of("sweep"), ["a0"], seconds=40)


def test_pods_are_packed_node_by_node_where_the_topology_ends_at_the_rack(space):
    racks = Racks(space, "a0 a1", levels=[RACK])
    space.create(in_one_rack("small", 2, gpus=4), in_one_rack("large", 1), in_one_rack("late", 1, gpus=1))
    eventually(lambda: [len(set(racks.nodes_of(name))) for name in ("small", "large")], [1, 1])
    assert racks.placement("small") == {"a": 2} and len(racks.nodes_of("small")) == 2
    space.cluster.restart()
    stays(lambda: space.state("late")[0], "False")


def test_a_bound_volume_ties_its_pods_down(space):
    racks = Racks(space)
    term = {"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [racks.hostname("b1")]}]}
    storage = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    volume = storage | {"capacity": {"storage": "1Gi"}, "local": {"path": "/data"}}
    volume["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
    claim = storage | {"volumeName": space.name, "resources": {"requests": {"storage": "1Gi"}}}
    bound = {"pv.kubernetes.io/bind-completed": "yes"}
    space.patch("ClusterQueue", space.own("main"), {"spec": {"stopPolicy": "Hold"}})
    train = job("train", gpus=1)
    pod_spec(train)["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    space.create(train)
    eventually(lambda: space.state("train")[0], "False")
    space.create(manifest("v1", "PersistentVolume", volume, space.name, queue=None))
    space.create(manifest("v1", "PersistentVolumeClaim", claim, "data", queue=None, annotations=bound))
    space.patch("ClusterQueue", space.own("main"), {"spec": {"stopPolicy": "None"}})
    eventually(lambda: racks.nodes_of("train"), ["b1"])


def test_no_node_is_overbooked_whenever_kuota_is_killed(space):
    racks = Racks(space, "a0 a1 b0")
    sizes = {"one": (2, 8), "two": (2, 4), "three": (1, 8)}

    def check():
        placed = [(node, pods * sizes[name][1]) for name in sizes for node, pods in racks.placement(name).items()]
        assert all(sum(gpus for other, gpus in placed if other == node) <= 8 for node, _ in placed)
        assert not any(condition(pod, "PodScheduled") == ("False", "Unschedulable") for pod in space.pods())

    space.patch("ClusterQueue", space.own("main"), {"spec": {"stopPolicy": "Hold"}})
    # Priorities fix their order, since a restart may reorder jobs that were created in one second.
    for (name, (pods, gpus)), priority in zip(sizes.items(), ("high", "medium", "low"), strict=True):
        space.create(in_one_rack(name, pods, gpus, priority=priority))
        space.workload(name)
    space.patch("ClusterQueue", space.own("main"), {"spec": {"stopPolicy": "None"}})
    space.cluster.kill()
    with space.cluster.dying_after_each_write(["pods"], check) as limp_until:
        limp_until(lambda: len(space.pods(phase="Running")) == 4)
    assert sorted(node for name in sizes for node in set(racks.nodes_of(name))) == ["a0", "a1", "b0"]


def test_a_queue_waits_for_its_topology_and_a_flavor_keeps_it(space):
    racks = Racks(space, "a0")
    with pytest.raises(Refused, match="topologyName: cannot be changed"):
        space.patch("ResourceFlavor", space.name, {"spec": {"topologyName": "other"}})
    space.create(
        kueue("ResourceFlavor", space.own("late"), spec={"nodeLabels": racks.pool, "topologyName": space.own("late")})
    )
    space.queue(8, "late", flavor=space.own("late"))
    space.create(job("train", "late", gpus=8))
    eventually(lambda: condition(space.get("ClusterQueue", space.own("late")), "Active"), ("False", "TopologyNotFound"))
    space.create(kueue("Topology", space.own("late"), "v1beta1", spec={"levels": [{"nodeLabel": HOSTNAME}]}))
    eventually(lambda: racks.nodes_of("train"), ["a0"])
    eventually(lambda: space.get("Topology", space.own("late"))["metadata"]["finalizers"])
    space.delete("Topology", space.own("late"))
    stays(lambda: space.exists("Topology", space.own("late")))
    for forged in ({"unhealthyNodes": [{"name": "a"}]}, {"admission": {"podSetAssignments": [{"name": "main"}]}}):
        with pytest.raises(Refused, match="only kuota can change this"):
            space.edit_workload("train", {"status": forged}, "status")
