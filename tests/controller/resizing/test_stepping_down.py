"""For how long a job whose pods found no nodes stays smaller. No cluster is involved."""

import time

import pytest
from msgspec import convert, json

from kuota.api import resizing
from kuota.api.config import Configuration
from kuota.api.documents import to_json
from kuota.api.meta import Metadata
from kuota.api.times import render_time
from kuota.controller.cluster.caches import Caches
from kuota.controller.jobs.workload_builder import WorkloadBuilder
from kuota.jobs.kubeflow import PyTorchJob
from tests.builders import cluster_queue
from tests.insight.test_nodes import node, racked
from tests.insight.world import World
from tests.kinds import pytorchjob

BUILDER = WorkloadBuilder(Configuration(), Caches(None))


def torch(sizes="8,4,2", queue="a", workers=3):
    asks = {resizing.GPUS: sizes, resizing.RESUMABLE: "true"}
    made = json.decode(json.encode(pytorchjob("train", workers, gpus=2, queue=queue, annotations=asks)))
    made["metadata"] |= {"namespace": "a", "uid": "train"}
    return PyTorchJob(convert(made["metadata"], Metadata), made | {"status": {}})


def stepped_down():
    made = BUILDER.workload(torch())
    made.metadata.annotations[resizing.STEPPED_DOWN] = "1"
    return made


def requeued(world, timeouts=1, **conditions):
    """The scheduler's entry for it."""
    made, now = to_json(stepped_down()), render_time(time.time())
    told = [
        {"type": kind, "status": "True", "reason": reason, "message": "", "lastTransitionTime": now}
        for kind, reason in conditions.items()
    ]
    stats = {"evictions": [{"reason": "PodsReadyTimeout", "underlyingCause": "", "count": timeouts}]}
    status = {"conditions": told, "schedulingStats": stats}
    world.submit("a", "train", annotations=made["metadata"]["annotations"], spec=made["spec"], status=status)
    return world.sync.loop.view.entries["train"]


TIMED_OUT = {"Evicted": "PodsReadyTimeout", "Unschedulable": "Unschedulable"}


@pytest.mark.parametrize(
    ("conditions", "gpus"),
    [(TIMED_OUT, 4), ({"Evicted": "PodsReadyTimeout"}, 8), (TIMED_OUT | {"Evicted": "Preempted"}, 8)],
)
def test_only_a_timeout_for_want_of_nodes_makes_it_smaller(conditions, gpus):
    assert sum(requeued(World(cluster_queue("a", 8)), **conditions).reserved.usage.values()) == gpus


def test_a_topology_ends_the_step_down():
    world = World(*racked(), node("r1-n1"))
    assert sum(requeued(world, **TIMED_OUT).reserved.usage.values()) == 8


@pytest.mark.parametrize(("timeouts", "hours"), [(1, 2), (3, 8)])
def test_it_grows_back_later_after_each_timeout(timeouts, hours):
    assert requeued(World(cluster_queue("a", 8)), timeouts, **TIMED_OUT).info.grow_after == hours * 3600


@pytest.mark.parametrize("edit", [{"sizes": "8,2"}, {"queue": "b"}, {"workers": 7, "sizes": "16,8"}])
def test_an_edit_of_the_job_ends_the_step_down(edit):
    assert BUILDER.update(torch(), stepped_down()) == {}
    assert BUILDER.update(torch(**edit), stepped_down())["metadata"]["annotations"][resizing.STEPPED_DOWN] is None
