"""What a job is charged. The ids are rows of the known failures of job queues."""

import pytest

from tests.builders import GPU, PREEMPTING, container, job, pod_spec, workload
from tests.harness import Refused, eventually, message, stays

AMPLE = {"cpu": 10, "memory": "10Gi", GPU: 8}


def limit_range(**limit):
    spec = {"limits": [{"type": "Container", **limit}]}
    return {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "limits"}, "spec": spec}


def test_a1_a_limit_outranks_the_default_request(space):
    space.create(limit_range(defaultRequest={"cpu": 1, "memory": "1Gi"}))
    space.queue(AMPLE)
    space.create(job("a", cpu=3))
    eventually(space.usage, {"cpu": "3", "memory": "1Gi"})
    (pod,) = eventually(space.pods)
    assert pod["spec"]["containers"][0]["resources"]["requests"] == {"cpu": "3", "memory": "1Gi"}


def test_a2_sidecars_init_containers_and_overhead(space):
    space.queue(AMPLE)
    overhead = {"handler": "kata", "overhead": {"podFixed": {"cpu": "250m"}}}
    space.create({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": space.name}, **overhead})
    for name, extra, total in (("a", {}, "300m"), ("b", {"runtimeClassName": space.name}, "850m")):
        manifest = job(name, cpu="100m")
        inits = [container("sidecar", cpu="100m") | {"restartPolicy": "Always"}, container("init", cpu="200m")]
        pod_spec(manifest).update(initContainers=inits, **extra)
        space.create(manifest)
        eventually(space.usage, {"cpu": total})


def test_a3_pod_level_resources(space):
    space.queue(AMPLE)
    manifest = job("a", gpus=1)
    pod_spec(manifest)["resources"] = {"limits": {"cpu": 4}}
    space.create(manifest)
    eventually(space.usage, {"cpu": "4", GPU: "1"})
    greedy = workload("greedy", gpus=1)
    greedy["spec"]["podSets"][0]["template"]["spec"]["resources"] = {"limits": {"cpu": 1}, "requests": {"cpu": 2}}
    with pytest.raises(Refused, match="cpu 2 is above the pod-level limit, 1"):
        space.create(greedy)


def test_a4_huge_and_negative_amounts(space):
    space.queue(AMPLE)
    space.create(job("huge", cpu="9223372036854775807"), job("vast", pods=2, memory="5Ei"), job("eleven", cpu=11))
    with pytest.raises(Refused, match="cpu must not be negative"):
        space.create(workload("negative", cpu="-100"))
    for name in ("huge", "vast", "eleven"):
        eventually(lambda: space.state(name), ("False", "ExceedsMaxQuota"))
    assert space.running() == set()
    eventually(space.usage, {})


@pytest.mark.settings(
    resources={
        "excludeResourcePrefixes": ["example.com/vgpu", "smarter-devices/"],
        "transformations": [
            {"input": "cpu", "outputs": {"example.com/credits": 1000}},
            {
                "input": "example.com/cores",
                "strategy": "Replace",
                "multiplyBy": "example.com/vgpu",
                "outputs": {"example.com/total-cores": 1},
            },
        ],
    }
)
class TestTransformations:
    def test_a5_fractions_and_decimal_memory(self, space):
        space.queue({"cpu": 1, "memory": "300M", "example.com/credits": 1000}, preemption=PREEMPTING)
        space.create(job("a", priority="low", cpu="300m", memory="220M"))
        eventually(space.usage, {"cpu": "300m", "memory": "220M", "example.com/credits": "300"})
        space.create(job("b", priority="high", memory="220M"))
        eventually(space.running, {"b"})

    def test_a6_an_excluded_multiplier_still_multiplies(self, space):
        space.queue({"example.com/total-cores": 100})
        space.create(job("a", **{"example.com/vgpu": 2, "example.com/cores": 20, "smarter-devices/fuse": 1}))
        eventually(space.usage, {"example.com/total-cores": "40"})


@pytest.mark.parametrize("cure", ["raised", "deleted"])
def test_a7_a_limit_range_holds_a_job_back_until_it_changes(space, cure):
    space.create(limit_range(max={"cpu": 2}))
    space.queue(AMPLE)
    space.create(job("a", cpu=3))
    eventually(lambda: "above the LimitRange's maximum" in message(space.workload("a"), "QuotaReserved"))
    if cure == "raised":
        space.patch("LimitRange", "limits", limit_range(max={"cpu": 4}))
    else:
        space.delete("LimitRange", "limits")
    eventually(space.running, {"a"})


def test_a8_a_victims_quota_is_not_promised_twice(space):
    for name in "abc":
        space.queue({"cpu": 2}, name, cohortName="all", preemption=PREEMPTING)
    space.create(job("a1", "a", cpu=3), job("a2", "a", cpu=3))
    eventually(space.running, {"a1", "a2"})
    space.create(job("b", "b", cpu=2), job("c", "c", cpu=2))
    stays(space.running, {"b", "c"})


@pytest.mark.settings(resources={"quotaCheckStrategy": "IgnoreUndeclared"})
def test_undeclared_resources_can_be_ignored(space):
    space.queue(1)
    space.create(job("a", gpus=1, cpu=64))
    eventually(space.usage, {GPU: "1"})


def test_pods_can_be_counted(space):
    space.queue({"pods": 3, "cpu": 10})
    space.create(job("a", pods=2, cpu=1))
    eventually(space.usage, {"pods": "2", "cpu": "2"})
    space.create(job("b", pods=2, cpu=1))
    eventually(lambda: space.state("b"), ("False", "WaitingForQuota"))
