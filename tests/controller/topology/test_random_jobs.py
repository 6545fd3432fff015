"""Random jobs on racks whose nodes fail, judged by the Pods that the real kube-scheduler binds."""

import math
import os
import random
import time
from collections import Counter, defaultdict
from contextlib import suppress
from itertools import combinations

import pytest

from kuota.api.topology import HOSTNAME
from kuota.sandbox.nodes import FAIL, RUN_FOR, STOP_AFTER, add_node
from kuota.sandbox.racks import BLOCK, RACK
from tests.builders import GPU, KUEUE, PREEMPTING, group, job, kueue, pod
from tests.harness import Refused, condition, eventually
from tests.kinds import group_member, jobset, kubeflow, pytorchjob, ray_spec, rayjob, replicated_job, runtime, trainjob
from tests.witness import Run, holds, peak

JOBS = int(os.environ.get("KUOTA_PLACED_JOBS", "24"))
SEED = int(os.environ.get("KUOTA_SEED", "1"))
RACKS, NODES_IN_A_RACK, GPUS = 4, 3, 8
MOST_UNFINISHED = 16
PATIENCE = 90  # seconds in which some job must end. A Job backs off for 10, 20 and 40 after failures.
REQUIRED, PREFERRED = (f"{KUEUE}podset-{mode}-topology" for mode in ("required", "preferred"))


@pytest.fixture
def nodes(space):
    """The labels of each. The quota is more than they hold, so that they alone decide."""
    labels = {
        space.own(f"r{rack}-n{index}"): {"pool": space.name, BLOCK: f"b{rack // 2}", RACK: f"r{rack}"}
        for rack in range(RACKS)
        for index in range(NODES_IN_A_RACK)
    }
    for name, own in labels.items():
        space.cluster.wait(
            add_node(space.cluster.box.client, name, own, {GPU: str(GPUS), "cpu": "64", "memory": "1Ti"})
        )
    space.create(
        kueue("Topology", space.name, spec={"levels": [{"nodeLabel": level} for level in (BLOCK, RACK, HOSTNAME)]}),
        kueue("ResourceFlavor", space.name, spec={"nodeLabels": {"pool": space.name}, "topologyName": space.name}),
        runtime(script={"run-for": "2s"}),
    )
    space.queue([group({space.name: {GPU: 1000, "cpu": 1000, "memory": "100Ti"}})], preemption=PREEMPTING)
    yield labels
    for name in labels:
        space.delete("Node", name)


def templates(obj):
    if isinstance(obj, dict) and "containers" in obj.get("spec", {}):
        yield obj
    elif isinstance(obj, dict | list):
        for part in obj.values() if isinstance(obj, dict) else obj:
            yield from templates(part)


def random_job(rng, name):
    """The objects to create. Each pod set fits in a rack that has lost a node."""
    gpus = rng.choice([1, 2, 3, 4, 8])
    pods = rng.randint(2, min(4, (NODES_IN_A_RACK - 1) * (GPUS // gpus)))
    meta = {"priority": rng.choice(["low", "low", "low", "high"])}
    asks = rng.choice(
        [
            {},
            {f"{KUEUE}podset-unconstrained-topology": "true"},
            *({mode: level} for mode in (REQUIRED, PREFERRED) for level in (BLOCK, RACK)),
        ]
    )
    match rng.choice(["Job", "Indexed", "Resizable", "Torch", "MPI", "JobSet", "Train", "Ray", "Pod", "Pods"]):
        case "Job":
            made = [job(name, pods=pods, gpus=gpus, **meta)]
        case "Indexed":
            made = [job(name, pods=pods, gpus=gpus, **meta)]
            made[0]["spec"] |= {"completionMode": "Indexed", "completions": pods + rng.randint(0, 2)}
        case "Resizable":
            made = [pytorchjob(name, workers=3, gpus=4, annotations={"kuota.dev/gpus": "16,8,4"}, **meta)]
        case "Torch":
            made = [pytorchjob(name, workers=pods - 1, gpus=gpus, **meta)]
            asks |= {f"{KUEUE}podset-group-name": "all"} if REQUIRED in asks else {}
        case "MPI":
            made = [
                kubeflow("MPIJob", "mpiReplicaSpecs", "mpi", {"Launcher": 1, "Worker": pods}, "v2beta1")(name, **meta)
            ]
            made[0]["spec"]["runPolicy"] = {"cleanPodPolicy": "Running"}
        case "JobSet":
            made = [jobset(name, [replicated_job("workers", 2, 2, gpus=min(gpus, 4))], **meta)]
            asks |= {f"{KUEUE}podset-slice-required-topology": HOSTNAME, f"{KUEUE}podset-slice-size": "2"}
        case "Train":
            made = [trainjob(name, nodes=pods, gpus=gpus, **meta)]
        case "Ray":
            made = [rayjob(name, {"rayClusterSpec": ray_spec(pods, gpus), "submissionMode": "HTTPMode"}, **meta)]
        case "Pod":
            made = [pod(name, gpus=gpus, **meta)]
        case _:
            once = {f"{KUEUE}retriable-in-group": "false"}
            made = [group_member(f"{name}-{index}", name, pods, once, gpus=gpus, **meta) for index in range(pods)]
    script = {RUN_FOR: f"{rng.randint(1, 4)}s", STOP_AFTER: f"{rng.randint(0, 1)}s"}
    for template in templates(made):
        template["metadata"]["annotations"] |= asks | script
    return made


def unended(each):
    return each["status"]["phase"] not in ("Succeeded", "Failed")


def claimed_node(each):
    """A pod takes a node's room from the moment at which it is sent there."""
    spec = each["spec"]
    pinned = None if spec.get("schedulingGates") else spec.get("nodeSelector", {}).get(HOSTNAME)
    unbound_and_deleted = not spec.get("nodeName") and each["metadata"].get("deletionTimestamp")
    return unended(each) and not unbound_and_deleted and (spec.get("nodeName") or pinned)


def unfinished(witness, submitted):
    """Bare Pods are not replaced, so they are done once none is left."""
    finished = {each.job for each in witness.histories("Workload") if holds("Finished")(each[-1].obj)}
    pods = witness.histories("Pod")
    over = {each.job for each in pods} - {each.job for each in pods if each.now and unended(each.now)}
    return {name for name, kind in submitted.items() if name not in (over if kind == "Pod" else finished)}


class Outages:
    """Fails nodes for a few seconds each, and knows between which resource versions each was down."""

    def __init__(self, space):
        self._space, self._until, self._spans = space, {}, defaultdict(list)

    def fail(self, node):
        if node not in self._until:
            self._until[node] = time.monotonic() + 5
            self._spans[node].append([self._mark(node, "true"), math.inf])

    def end_those_due(self):
        for node in [node for node, until in self._until.items() if until < time.monotonic()]:
            self._mark(node, None)
            if condition(back := self._space.get("Node", node), "Ready")[0] == "True":
                self._spans[node][-1][1] = int(back["metadata"]["resourceVersion"])
                del self._until[node]

    def hit(self, node, run):
        return any(start < run.end.version and run.start.version < end for start, end in self._spans[node])

    def _mark(self, node, value):
        marked = self._space.patch("Node", node, {"metadata": {"annotations": {FAIL: value}}})
        return int(marked["metadata"]["resourceVersion"])


def play(space, witness, nodes, outages):
    """Returns the kind of each job, once all have ended."""
    rng, submitted = random.Random(SEED), {}

    def left():
        """Meanwhile, nodes come back, and owners give up on the groups whose Pods have gone."""
        outages.end_those_due()
        names = unfinished(witness, submitted)
        for each in witness.histories("Workload"):
            if each.now and submitted.get(each.job) == "Pod" and each.job not in names:
                with suppress(Refused):
                    space.delete("Workload", each.meta["name"])
        return names

    try:
        for number in range(JOBS):
            eventually(lambda: len(left()) < MOST_UNFINISHED, seconds=PATIENCE)
            space.create(*(made := random_job(rng, name := f"j{number}")))
            submitted[name] = made[0]["kind"]
            if number % 8 == 7:
                busy = {claimed_node(each) for each in witness.current("Pod")} & nodes.keys()
                outages.fail(random.Random(number).choice(sorted(busy or nodes)))
        while names := left():
            eventually(lambda names=names: left() != names, seconds=PATIENCE)
    except AssertionError:
        for name in sorted(left()):
            print(name, submitted[name], [each["status"] for each in witness.current("Workload", name)])
            print([(each["spec"], each["status"]) for each in witness.current("Pod", name) if unended(each)])
        raise
    return submitted


def assert_constraints_held(witness, nodes):
    together = defaultdict(list)
    for run in witness.runs():
        meta = run.start.obj["metadata"]
        if level := meta["annotations"].get(REQUIRED):
            mates = meta["annotations"].get(f"{KUEUE}podset-group-name") or meta["labels"][f"{KUEUE}podset"]
            together[run.pod.job, mates].append((run, nodes[run.start.obj["spec"]["nodeName"]][level]))
    assert together
    for (name, _), runs in together.items():
        for (one, here), (other, there) in combinations(runs, 2):
            overlap = one.start.version < other.end.version and other.start.version < one.end.version
            assert here == there or not overlap, f"{name} ran in {here} and {there} at once"


def test_no_node_is_overbooked_and_every_admitted_pod_finds_its_node(space, witness, nodes):
    submitted = play(space, witness, nodes, outages := Outages(space))
    print(len(witness.runs()), "pods ran. Evictions:", sum(witness.evictions.values(), Counter()))

    claims = defaultdict(list)
    for history in witness.histories("Pod"):
        for start, end in history.spans(claimed_node):
            claims[claimed_node(start.obj)].append(Run(history, start, end))
    assert claims.keys() <= nodes.keys()
    for node, runs in claims.items():
        assert peak((run.start, run.end, run.gpus) for run in runs) <= GPUS, f"{node} was overbooked"

    # Only a pod whose node failed under it may have been turned down for good, or for long enough to be reported.
    unlucky = [run.pod for node, runs in claims.items() for run in runs if outages.hit(node, run)]
    for history in witness.histories("Pod"):
        if condition(history[-1].obj, "PodScheduled") == ("False", "Unschedulable"):
            assert any(history is each for each in unlucky), history[-1].obj
    reported = {each.job for each in witness.histories("Workload") if each.spans(holds("Unschedulable"))}
    assert reported <= {each.job for each in unlucky}

    assert_constraints_held(witness, nodes)
    assert {run.pod.job for run in witness.runs()} >= {name for name, kind in submitted.items() if kind != "Pod"}
