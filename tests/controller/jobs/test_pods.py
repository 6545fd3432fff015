"""Pods, groups of them, and servers. The ids are rows of the known failures of job queues."""

import pytest

from tests.builders import GPU, KUEUE, PREEMPTING, job, pod
from tests.harness import Refused, condition, eventually, message, stays
from tests.kinds import KINDS, group_member, serving

MANAGED = KUEUE + "managed"


def running(space):
    return {pod["metadata"]["name"] for pod in space.pods(phase="Running")}


def finalizers(space, name):
    return space.get("Pod", name)["metadata"].get("finalizers", [])


@pytest.mark.parametrize("make", [pod, job])
def test_a9_a_running_pod_cannot_grow(space, make):
    space.queue({"cpu": 2})
    space.create(make("a", cpu=1))
    (name,) = eventually(lambda: running(space))

    def resize(cpu):
        patch = {
            "spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": cpu}, "limits": {"cpu": cpu}}}]}
        }
        space.patch("Pod", name, patch, "resize", content_type="application/strategic-merge-patch+json")

    with pytest.raises(Refused, match="cpu cannot grow"):
        resize(8)
    with pytest.raises(Refused, match="only kuota can change this"):
        space.patch("Pod", name, {"metadata": {"labels": {"kuota.dev/job-uid": None}}})
    resize("500m")


def test_a_gate_is_not_the_users_to_remove(space):
    space.create(pod("a", gpus=1))
    with pytest.raises(Refused, match="removed when the Pod is admitted"):
        space.patch("Pod", "a", {"spec": {"schedulingGates": None}})
    with pytest.raises(Refused, match="cannot be changed on a queued Pod"):
        space.patch("Pod", "a", {"metadata": {"labels": {MANAGED: None}}})


@pytest.mark.parametrize(
    ("queue", "gpus"), [("main", 2), ("missing", 1), ("main", 1)], ids=["gated", "no queue", "running"]
)
def test_l3_a_deleted_pod_loses_our_finalizer_and_no_other(space, queue, gpus):
    space.queue(1)
    kept = pod("a", queue, gpus=gpus)
    kept["metadata"]["finalizers"] = ["example.com/keep"]
    assert space.create(kept)["metadata"]["finalizers"] == ["example.com/keep", MANAGED]
    eventually(lambda: running(space) if (queue, gpus) == ("main", 1) else space.state("a"))
    space.delete("Pod", "a")
    eventually(lambda: finalizers(space, "a"), ["example.com/keep"])
    eventually(space.usage, {})
    space.patch("Pod", "a", {"metadata": {"finalizers": None}})


def test_l3_an_evicted_serving_group_frees_its_dead_pods(space):
    space.queue(2, preemption=PREEMPTING)
    space.create(*(group_member(name, "g", annotations={KUEUE + "pod-group-serving": "true"}) for name in "ab"))
    eventually(lambda: running(space), {"a", "b"})
    space.create(job("urgent", priority="high", gpus=2))
    eventually(lambda: {"a", "b"} & space.names("Pod"), set())
    eventually(space.running, {"urgent"})


def test_j4_a_group_cannot_adopt_a_jobs_workload(space):
    space.queue(8)
    space.create(job("a", gpus=1))
    eventually(lambda: space.state("a", "PodsReady"), ("True", "Started"))
    before = space.workload("a")
    space.create(group_member("thief", before["metadata"]["name"], size=1))
    assert "is taken" in eventually(lambda: space.events("thief")["NotQueued"])
    assert space.get("Pod", "thief")["spec"]["schedulingGates"] and space.workload("a") == before


def test_j4_deleting_the_workload_releases_a_groups_deleted_pods(space):
    space.queue(2)
    space.create(group_member("a", "g"), group_member("b", "g"))
    eventually(lambda: running(space), {"a", "b"})
    for name in "ab":
        space.delete("Pod", name)
    stays(lambda: [finalizers(space, name) for name in "ab"], [[MANAGED]] * 2)
    space.delete("Workload", "g")
    eventually(space.pods, [])
    eventually(space.usage, {})


def test_a_group_waits_for_all_its_pods_and_drops_the_surplus(space):
    space.queue(8)
    space.create(group_member("leader", "g", 3, gpus=2), group_member("worker-1", "g", 3))
    assert "all 3 of its Pods" in eventually(lambda: space.events("leader")["NotQueued"])
    space.create(group_member("worker-2", "g", 3))
    eventually(space.usage, {GPU: "4"})
    space.create(group_member("worker-3", "g", 3))
    eventually(lambda: space.names("Pod"), {"leader", "worker-1", "worker-2"})
    space.finish("leader")
    eventually(space.usage, {GPU: "2"})


def test_a_failed_member_is_replaced_but_not_by_a_larger_one(space):
    space.queue(8)
    space.create(group_member("a", "g"), group_member("b", "g"))
    space.finish("a", fail=True)
    eventually(lambda: running(space), {"b"})
    role = {KUEUE + "role-hash": space.get("Pod", "b")["metadata"]["annotations"][KUEUE + "role-hash"]}
    space.create(group_member("larger", "g", annotations=role, gpus=4))
    stays(lambda: running(space), {"b"}, seconds=0.5)
    space.create(group_member("again", "g"))
    eventually(lambda: running(space), {"b", "again"})
    eventually(lambda: finalizers(space, "a"), [])


def test_fast_admission_and_giving_up(space):
    space.queue(3)
    asks = {KUEUE + "pod-group-fast-admission": "true", KUEUE + "retriable-in-group": "false"}
    space.create(group_member("a", "g", 3, asks))
    eventually(space.usage, {GPU: "3"})
    space.finish("a", fail=True)
    eventually(space.usage, {})


def test_w4_scaling_a_statefulset_leaves_its_template_alone(space):
    space.queue(2)
    template = space.create(serving("StatefulSet", "s", count=0))["spec"]["template"]
    for replicas, pods in ((1, {"s-0"}), (0, set()), (2, {"s-0", "s-1"})):
        assert space.patch("StatefulSet", "s", {"spec": {"replicas": replicas}})["spec"]["template"] == template
        eventually(lambda: running(space), pods)
        eventually(space.usage, {GPU: str(replicas)} if replicas else {})
    with pytest.raises(Refused, match="scaled up only from zero"):
        space.patch("StatefulSet", "s", {"spec": {"replicas": 3}})
    space.patch("StatefulSet", "s", {"spec": {"replicas": 3}}, "scale")
    eventually(lambda: space.exists("Pod", "s-2"))
    stays(lambda: running(space), {"s-0", "s-1"})


def test_unlabelled_pods_are_not_touched_even_beside_a_default_queue(space):
    space.queue(0, "default")
    assert "schedulingGates" not in space.create(pod("a", queue=None, gpus=1))["spec"]


def test_the_pods_of_a_queued_job_are_not_queued_again(space):
    space.queue(1)
    parent = job("a", gpus=1)
    parent["spec"]["template"]["metadata"]["labels"] = {KUEUE + "queue-name": "main"}
    space.create(parent)
    eventually(lambda: running(space))
    assert len(space.list("Workload")) == 1


def test_w5_a_namespace_full_of_queued_things_can_be_deleted(space):
    space.queue(2)
    space.create(
        group_member("a", "g"), group_member("b", "g"), pod("c", gpus=1), serving("StatefulSet", "s"), job("j", gpus=1)
    )
    eventually(lambda: running(space), {"a", "b"})
    space.delete("Namespace", space.name)
    eventually(lambda: not space.exists("Namespace", space.name), seconds=90)
    eventually(space.usage, {})


def test_a_groups_pod_set_is_named_as_kueue_names_it(space):
    space.queue(2)
    space.create(*KINDS["PodGroup"]("x"))
    assert eventually(lambda: space.workloads("x"))[0]["spec"]["podSets"][0]["name"] == "da5208a7"


def test_a_large_group_starts_and_ends_though_its_changes_are_heard_together(space):
    space.queue(40)
    space.create(*(group_member(f"p{n}", "crowd", 40) for n in range(40)))
    eventually(lambda: len(running(space)), 40)
    space.finish("p")
    eventually(lambda: space.state("crowd", "Finished"), ("True", "Succeeded"))
    with pytest.raises(Refused, match="from 1 to 5000"):
        space.create(group_member("one", "vast", 5001))


def shrink(space, name, cpu):
    resources = {"requests": {"cpu": cpu}, "limits": {"cpu": cpu}}
    patch = {"spec": {"containers": [{"name": "main", "resources": resources}]}}
    space.patch("Pod", name, patch, "resize", content_type="application/strategic-merge-patch+json")


def test_a_pod_that_shrinks_in_place_runs_on_and_is_charged_less(space):
    space.queue({"cpu": 2})
    space.create(pod("a", cpu=2))
    eventually(lambda: running(space), {"a"})
    shrink(space, "a", 1)
    eventually(space.usage, {"cpu": "1"})
    space.create(pod("b", cpu=1))
    eventually(lambda: running(space), {"a", "b"})
    assert space.evictions("a") == {}


def test_a_member_that_shrinks_in_place_keeps_its_place_in_the_group(space):
    space.queue({"cpu": 8})
    space.create(*(group_member(name, "g", gpus=None, cpu=2) for name in "ab"))
    eventually(lambda: running(space), {"a", "b"})
    shrink(space, "a", 1)
    space.create(group_member("surplus", "g", gpus=None, cpu=2))
    eventually(lambda: space.names("Pod"), {"a", "b"})


def test_a_preempted_group_takes_no_quota_until_its_pods_are_replaced(space):
    space.queue(2, preemption=PREEMPTING)
    space.create(group_member("a", "g"), group_member("b", "g"))
    eventually(lambda: running(space), {"a", "b"})
    space.create(job("urgent", priority="high", gpus=2))
    space.finish("urgent")
    eventually(lambda: space.state("urgent", "Finished"))
    space.create(group_member("c", "g"))
    stays(lambda: space.state("g"), ("False", "Suspended"))
    assert space.state("g", "WaitingForReplacementPods") == ("True", "Preempted")
    space.create(group_member("d", "g"))
    eventually(lambda: running(space), {"c", "d"})
    assert space.state("g", "WaitingForReplacementPods")[0] == "False"


@pytest.mark.parametrize("fast", ["true", "false"])
def test_a_finished_group_lets_every_pod_go_though_one_write_fails_and_the_others_vanish(space, fast):
    members = [f"p{n:02}" for n in range(18)]  # More than are written at once.
    space.queue(18)
    asks = {KUEUE + "pod-group-fast-admission": fast}
    space.create(*(group_member(name, "g", 18, asks) for name in members))
    eventually(lambda: len(running(space)), 18)
    with space.cluster.failing(space, "pods", "object.metadata.name == 'p00' && !has(object.metadata.finalizers)"):
        space.finish("p")
        eventually(lambda: space.state("g", "Finished"), ("True", "Succeeded"))
        for name in members[1:]:
            space.delete("Pod", name)
        eventually(lambda: space.names("Pod"), {"p00"})
        if fast == "true":
            space.delete("Workload", "g")
    eventually(lambda: finalizers(space, "p00"), [])
    assert all(condition(workload, "Finished") for workload in space.list("Workload"))


def test_a_group_finishes_though_its_owner_deletes_each_pod_as_it_ends(space):
    space.queue(2)
    space.create(*(group_member(name, "g", annotations={KUEUE + "pod-suspending-parent": "x"}) for name in "ab"))
    space.finish("a")
    eventually(space.usage, {GPU: "1"})
    space.delete("Pod", "a")
    space.finish("b")
    eventually(lambda: space.state("g", "Finished"), ("True", "Succeeded"))
    eventually(lambda: (space.names("Pod"), finalizers(space, "b")), ({"b"}, []))


def test_a_statefulset_that_is_scaled_down_gives_quota_back_and_serves_on(space):
    space.queue(4)
    space.create(serving("StatefulSet", "s", count=4))
    eventually(lambda: len(running(space)), 4)
    for replicas, subresource in ((3, ""), (1, "scale")):
        space.patch("StatefulSet", "s", {"spec": {"replicas": replicas}}, subresource)
        eventually(space.usage, {GPU: str(replicas)})
    space.patch("StatefulSet", "s", {"spec": {"replicas": 2}}, "scale")
    eventually(lambda: space.names("Pod"), {"s-0", "s-1"})
    stays(lambda: (running(space), space.state("s", "PodsReady")[0]), ({"s-0"}, "True"))
    assert space.evictions("s") == {}
    space.delete("Pod", "s-0")
    eventually(lambda: (running(space), space.usage()), ({"s-0", "s-1"}, {GPU: "2"}))


def test_a_statefulset_is_not_moved_off_the_flavor_that_it_was_admitted_on(space):
    server, tolerated = serving("StatefulSet", "s"), [{"key": "a", "operator": "Exists"}]
    space.create(server)
    edit = lambda **spec: space.patch("StatefulSet", "s", {"spec": {"template": {"spec": spec}}})
    edit(tolerations=tolerated)
    terms = {"nodeSelectorTerms": [{"matchExpressions": tolerated}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
    for move in ({"nodeSelector": {"node-type": "spot"}}, {"affinity": affinity}, {"tolerations": None}):
        with pytest.raises(Refused, match="before changing where it may run"):
            edit(**move)
    space.patch("StatefulSet", "s", {"spec": {"replicas": 0}})
    edit(nodeSelector={"node-type": "spot"})


def test_an_ordered_statefulset_reports_each_pod_as_a_stage(space):
    space.queue(3)
    space.create(serving("StatefulSet", "s", count=3))
    eventually(lambda: message(space.workload("s"), "PodsReady"), "Every pod is ready or has succeeded (stage 3)")
