"""`kuota check` on the annotations that let jobs be moved."""

from pathlib import Path

import pytest

from kuota.api import resizing, timing
from tests.builders import cluster_queue, kueue
from tests.check.test_check import LOCAL, run, said
from tests.kinds import KINDS
from tests.scheduling.placement.racks import LEVELS, flavor, queue, topology


def annotated(obj, annotations):
    return obj | {"metadata": obj["metadata"] | {"annotations": annotations}}


def test_the_example_is_sound():
    assert run(Path(__file__).parents[2] / "examples/defragment") == []


@pytest.mark.parametrize(
    ("objects", "useless"),
    [
        ([flavor(), topology()], False),
        ([flavor(), topology(LEVELS[:2])], True),
        ([kueue("ResourceFlavor", "gpu")], True),
    ],
)
def test_a_queue_that_can_move_nothing_is_warned_of(objects, useless):
    told = said(annotated(queue(), {timing.DEFRAGMENT: "true"}), *objects)
    assert ("has no effect, since none of its flavors has a Topology" in told) == useless == bool(told)


@pytest.mark.parametrize(
    ("key", "value"), [(timing.DEFRAGMENT, "yes"), (timing.MOVE_INTERVAL, "0s"), (timing.RESTART_TIME, "soon")]
)
def test_a_bad_value_or_place_is_an_error(key, value):
    assert f"error: metadata.annotations[{key}]" in said(annotated(queue(), {key: value}), flavor(), topology())
    assert "put it on a ClusterQueue" in said(annotated(LOCAL, {key: value}))


@pytest.mark.parametrize("kind", KINDS)
def test_resumable_needs_no_range_of_sizes(kind):
    objects = KINDS[kind]("train", annotations={resizing.RESUMABLE: "true"})
    pool = cluster_queue("pool", {"nvidia.com/gpu": 8, "cpu": 8, "memory": "8Gi"})
    assert said(kueue("ResourceFlavor", "plain"), LOCAL, pool, *objects) == ""
