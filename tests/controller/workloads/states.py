"""Workloads at each stage of their lives, made with no cluster."""

from msgspec import json
from msgspec.structs import replace

from kuota.api.times import render_time
from kuota.api.workload import EvictionReason, Workload
from kuota.controller.workloads.status import StatusUpdate
from kuota.scheduling.model.workloads import AssignedPodSet, Assignment
from tests import builders
from tests.builders import GPU

START = 1_000_000  # when everything so far has happened
ONE_GPU = Assignment.of("team", [AssignedPodSet("main", 1, {GPU: "plain"}, {GPU: 1})])
STAGES = ("waiting", "reserved", "admitted", "finished")


def workload(stage="waiting", evicted=None, owner="job", cluster=None, **spec):
    manifest = builders.workload("it", gpus=1)
    reference = {"apiVersion": "batch/v1", "kind": "Job", "name": "it", "uid": owner, "controller": True}
    manifest["metadata"] |= {"namespace": "a", "creationTimestamp": render_time(START), "ownerReferences": [reference]}
    manifest["spec"] |= spec
    update = StatusUpdate(json.decode(json.encode(manifest), type=Workload), START)
    steps = (lambda: update.reserve(ONE_GPU), update.admit_if_checked, lambda: update.finish("Succeeded", ""))
    for step in steps[: STAGES.index(stage)]:
        step()
    if evicted:
        update.evict(EvictionReason(evicted), "for the test")
    update.status.cluster_name = cluster
    return written(update)


def written(update):
    return replace(update.workload, status=update.status)


def changed(workload, change):
    change(update := StatusUpdate(workload, START))
    return written(update)
