"""One life story, told for every kind of job."""

import pytest
from msgspec import convert

from kuota.api.pods import PodSize, pod_requests
from kuota.api.quantity import render, to_units
from kuota.jobs.registry import BUILT_IN
from tests.builders import GPU, KUEUE, PREEMPTING, group, job
from tests.harness import Refused, condition, eventually, stays
from tests.kinds import KINDS
from tests.real_operators import under_both_operators

SERVERS = ("RayCluster", "Deployment", "StatefulSet")


def test_every_adapter_is_covered():
    assert {adapter.__name__.removeprefix("Batch") for adapter in BUILT_IN} <= KINDS.keys()


@under_both_operators
@pytest.mark.parametrize("kind", KINDS)
def test_life_story(space, kind):
    def quota(flavor, gpus):
        return [group({flavor: {GPU: gpus, "cpu": 10, "memory": "10Gi"}})]

    def give(flavor, gpus):
        space.patch("ClusterQueue", space.own("main"), {"spec": {"resourceGroups": quota(flavor, gpus)}})

    def live():
        return [
            pod for pod in space.pods("subject") if pod["spec"].get("nodeName") and pod["status"]["phase"] == "Running"
        ]

    def requested():
        each = [pod_requests(convert(pod["spec"], PodSize)) for pod in live()]
        names = {name for requests in each for name in requests}
        return {name: render(name, to_units(name, sum(requests.get(name, 0) for requests in each))) for name in names}

    def runs_on(pool):
        eventually(lambda: requested().get(GPU), "2")
        eventually(lambda: space.usage() == requested())
        assert {pod["spec"]["nodeSelector"]["node-type"] for pod in live()} == {pool}
        ready = lambda: [
            condition(w, "PodsReady")[0]
            for w in space.list("Workload")
            if "admission" in w["status"] and not condition(w, "Finished")
        ]
        eventually(lambda: set(ready()), {"True"})

    space.queue(quota("spot-pool", 0), preemption=PREEMPTING)
    manifests = KINDS[kind]("subject", priority="low")
    created = space.create(*manifests)
    stored = lambda: space.get(created["kind"], created["metadata"]["name"])
    eventually(lambda: {condition(w, "QuotaReserved") for w in space.list("Workload")}, {("False", "ExceedsMaxQuota")})
    assert live() == []
    if kind == "RayJob":  # KubeRay respells its spec, and then gives it a status.
        eventually(lambda: stored()["status"])
        created = stored()

    give("spot-pool", 2)
    runs_on("spot")
    if kind == "Deployment":
        eventually(lambda: stored()["status"]["readyReplicas"])
    with pytest.raises(Refused, match="cannot be changed while"):
        space.patch(created["kind"], created["metadata"]["name"], {"metadata": {"labels": {KUEUE + "queue-name": "x"}}})

    space.create(job("urgent", priority="high", gpus=2))
    eventually(lambda: space.pods("urgent", "Running"))
    assert live() == []
    if created["kind"] == "Pod":
        if kind == "Pod":
            eventually(lambda: not space.pods("subject"))
        space.create(*KINDS[kind]("subject", priority="low") if kind == "Pod" else replacements(manifests))
    else:
        assert stored()["spec"] == created["spec"]

    give("on-demand-pool", 2)
    space.delete("Job", "urgent")
    runs_on("on-demand")

    if kind not in SERVERS:
        space.finish("subject")
        eventually(space.usage, {})
        assert {condition(w, "Finished") for w in space.workloads("subject")} >= {("True", "Succeeded")}
        stays(lambda: space.pods("subject", "Succeeded"), seconds=0.2)
    space.clean_up(kinds={created["kind"]})
    eventually(space.usage, {})
    eventually(lambda: space.pods("subject"), [])
    eventually(lambda: space.list("Workload"), [])


def replacements(pods):
    return [pod | {"metadata": pod["metadata"] | {"name": pod["metadata"]["name"] + "-again"}} for pod in pods]
