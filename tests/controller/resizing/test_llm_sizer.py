"""The llm sizer on a real API server."""

import pytest

from tests.builders import GPU, group, kueue
from tests.controller.resizing.test_resizing import layout, occupy
from tests.harness import Refused, eventually, stays
from tests.kinds import pytorchjob


def tuning(name="train", workers=3, gpus=4, allowed=None, **work):
    work = {"model": "granite-3.1-8b", "method": "full", "seq_len": "2048", "batch": "16"} | work
    annotations = {f"kuota.dev/llm-{key.replace('_', '-')}": text for key, text in work.items()}
    annotations |= {"kuota.dev/sizer": "llm"} | ({"kuota.dev/gpus": allowed} if allowed else {})
    return pytorchjob(name, workers=workers, gpus=gpus, annotations=annotations)


def queue(space, **flavors):
    """Each flavor is (GPUs, the memory of one)."""
    for name, (_, memory) in flavors.items():
        flavor = kueue("ResourceFlavor", space.own(name))
        flavor["metadata"]["annotations"] = {"kuota.dev/gpu-memory": memory}
        space.create(flavor)
    space.queue([group({space.own(name): {GPU: count} for name, (count, _) in flavors.items()})])
    eventually(lambda: space.get("LocalQueue", "main")["status"]["conditions"][0]["status"], "True")


def test_a_job_starts_on_four_gpus_only_if_they_suffice(space):
    queue(space, a100=(16, "80Gi"))
    occupy(space, 12)
    space.create(tuning("long", seq_len="8192", batch="64"))
    eventually(lambda: space.state("long"), ("False", "WaitingForQuota"))
    stays(lambda: layout(space, "long"), [])
    space.create(tuning("short", tokens="1B"))
    assert not space.cluster.warnings
    eventually(lambda: sum(layout(space, "short")), 4)


def test_it_shrinks_only_on_the_flavor_with_enough_memory(space):
    queue(space, l40s=(1, "45Gi"), a100=(2, "80Gi"))
    space.create(tuning())
    eventually(lambda: layout(space), [1, 1])
    assignments = space.workload("train")["status"]["admission"]["podSetAssignments"]
    assert {pods["flavors"][GPU] for pods in assignments} == {space.own("a100")}


def test_a_small_request_is_warned_of_and_raised_within_its_range(space):
    queue(space, l40s=(8, "45Gi"))
    space.create(tuning("raised", workers=1, gpus=1, allowed="2-8"))
    assert "2 GPUs look too few" in space.cluster.warnings
    space.create(tuning("kept", workers=1, gpus=1))
    assert "may run out of memory" in space.cluster.warnings
    eventually(lambda: (layout(space, "raised"), layout(space, "kept")), ([1] * 4, [1] * 2))
    with pytest.raises(Refused, match=r"llm-method\]: 'dpo' is not one of"):
        space.create(tuning("wrong", method="dpo"))


def test_a_waiting_job_is_sized_again_when_its_flavor_is_edited(space):
    queue(space, gpu=(2, "45Gi"))
    space.create(tuning())
    eventually(lambda: space.state("train"), ("False", "ExceedsMaxQuota"))
    space.patch("ResourceFlavor", space.own("gpu"), {"metadata": {"annotations": {"kuota.dev/gpu-memory": "80Gi"}}})
    eventually(lambda: layout(space), [1, 1])
