"""Simulations on nodes, and their report."""

import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import moves
from kuota.api.errors import InvalidError
from kuota.api.topology import HOSTNAME
from kuota.simulate.conclusions import conclusions
from kuota.simulate.engine import Simulation
from kuota.simulate.report import html_report, time_ticks
from kuota.simulate.setups import build_setups
from kuota.simulate.summary import tables_of, warnings
from kuota.simulate.trace import read_trace
from tests.builders import GPU, PREEMPTING, SHARED, cluster_queue, kueue, needs_shared
from tests.scheduling.placement.racks import RACK, flavor, topology

HEADER = "name,queue,submit_s,duration_s,gpus,gpus_per_pod"
# Each node is left with a job of 2 GPUs, so the last job has quota at once and a place only at 3,600.
FRAGMENTING = "a,q,0,3600,2,2\nb,q,0,60,6,6\nc,q,1,7200,2,2\nlarge,q,600,3600,8,8\n"


def node(name, gpus=8, spec=None, resource=GPU, **status):
    metadata = {"name": name, "labels": {"pool": "gpu", RACK: name[0]}}
    status = {"allocatable": {resource: gpus}, **status}
    return {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": spec or {}, "status": status}


def setup(nodes="a0 a1", quota=100, **spec):
    queues = [cluster_queue("q", quota, "gpu", **spec), kueue("LocalQueue", "q", spec={"clusterQueue": "q"})]
    if nodes is None:
        return [kueue("ResourceFlavor", "gpu"), *queues]
    nodes = map(node, nodes.split()) if isinstance(nodes, str) else nodes
    return [topology((RACK, HOSTNAME)), flavor(), *nodes, *queues]


def simulation(rows, objects, columns="", name="q.yaml"):
    trace = read_trace(f"{HEADER}{columns}\n{rows}".encode(), "t.csv")
    return Simulation(*build_setups({name: objects}), trace, 300, True)


def starts(rows, objects, columns=""):
    return {run.job.name: run.first_start for run in simulation(rows, objects, columns).run().runs}


def test_a_job_waits_beside_stranded_gpus():
    result = simulation(FRAGMENTING, setup()).run()
    assert result.runs[-1].first_start == 3600
    assert result.nodes.stranded_hours * 3600 == pytest.approx(6 * (3600 - 60) + 6 * 7200)
    _, sizes, nodes = tables_of([result])
    assert [row[:3] for row in sizes.rows] == [["2", "2", "0.0"], ["6", "1", "0.0"], ["8", "1", "50.0"]]
    assert nodes.rows == [["q.yaml", "2", "16", "18", "0"]]


def test_a_move_costs_a_restart_and_is_neither_a_preemption_nor_a_resize():
    objects = setup()
    objects[-2]["metadata"]["annotations"] = {"kuota.dev/defragment": "true"}
    result = simulation(FRAGMENTING.replace("7200,2,2", "7200,2,2,true"), objects, ",resumable").run()
    *_, moved, large = result.runs
    assert (large.first_start, moved.end) == (600, 1 + 7200 + 300)
    assert (moved.moves, moved.preemptions, moved.resizes) == (1, 0, 0)
    assert tables_of([result])[-1].rows[0][-1] == "1"
    assert starts(FRAGMENTING, objects)["large"] == 3600


@needs_shared
def test_with_moves_large_jobs_of_the_philly_trace_wait_about_as_long_as_with_no_nodes():
    trace = read_trace((SHARED / "traces/philly-week1.csv").read_bytes(), "philly")
    limit, moving = (moves.mean_wait(moves.play(trace, 14, policy), True) for policy in moves.POLICIES[::2])
    assert moving <= 1.1 * limit


@pytest.mark.parametrize(
    ("gpus", "each", "nodes", "fits"),
    [
        (8, "", [4, 4], True),
        (8, 8, [4, 4], False),
        (3, 8, [3], True),
        (12, 8, [8, 4], True),
        (12, 8, [6, 6], False),
    ],
)
def test_pods_have_up_to_gpus_per_pod_and_the_last_has_the_rest(gpus, each, nodes, fits):
    objects = setup([node(f"a{index}", size) for index, size in enumerate(nodes)])
    (run,) = simulation(f"j,q,0,100,{gpus},{each}", objects).run().runs
    assert (run.end, run.gpu_seconds) == ((100, 100 * gpus) if fits else (None, 0))


@pytest.mark.parametrize("gpus", [16, 12])
def test_a_job_may_want_a_rack(gpus):
    rows, columns = f"j,q,0,100,{gpus},8,{RACK}", ",required_topology"
    assert starts(rows, setup("a0 b0"), columns) == {"j": None}
    assert starts(rows, setup("a0 b0 b1"), columns) == {"j": 0}
    assert starts(rows, setup("a0 b0"), ",preferred_topology") == {"j": 0}
    assert starts(rows, setup(None), columns) == {"j": 0}


def test_a_pod_shrinks_to_the_room_on_a_node():
    (run,) = simulation('j,q,0,100,8,8,"8,4"', setup([node("a0", 4)]), ",gpu_options").run().runs
    assert (run.end, run.resizes) == (200, 1)


def test_selectors_and_tolerations_choose_among_nodes():
    objects = setup([node("a0", spec={"taints": [{"key": "spot", "effect": "NoSchedule"}]})])
    rows = f"plain,q,0,9,1\nany,q,0,9,1,,*\nspot,q,0,9,1,,x spot,{RACK}=a\nelsewhere,q,0,9,1,,spot,{RACK}=b"
    found = starts(rows, objects, ",tolerations,node_selector")
    assert found == {"plain": None, "any": 0, "spot": 0, "elsewhere": None}


def test_other_gpus_and_jobs_without_any():
    objects = setup([node("a0", resource="amd.com/gpu")], {"amd.com/gpu": 8})
    (run,) = simulation("j,q,0,10,8,8,amd.com/gpu", objects, ",gpu_resource").run().runs
    assert run.gpu_seconds == 80
    assert starts("a,q,0,10,0,,3,1\nb,q,0,10,0,,2,1", setup(None, {"cpu": 4}), ",cpu_pods,cpu") == {"a": 0, "b": 10}


def test_the_count_of_stranded_gpus_agrees_with_the_scheduler():
    rng, seen = random.Random(1), set()
    rows = (f"j{n},q,{n * 20},{rng.randrange(400)},{rng.randint(1, 12)},8,{rng.randrange(3)}\n" for n in range(150))
    played = simulation("".join(rows), setup("a0 a1 b0 b1", 32, preemption=PREEMPTING), ",priority")

    def compare():
        seen.add(stranded := played._scheduler.view.topology("gpu").stranded)
        assert played._nodes.stranded == stranded

    assert all(run.end is not None for run in played.run(compare).runs) and len(seen) > 5


@pytest.mark.parametrize(
    ("objects", "warning"),
    [
        (setup([node("a0"), node("a1") | {"kind": "node"}]), "kinds are not used: 'node' of 'v1'"),
        (setup([]), "flavor gpu has no Node"),
        ([*setup(None), node("a0")], "the Nodes play no part"),
        (setup([node("a0", spec={"unschedulable": True}), node("a1")]), "without 1 of its 2 Nodes"),
        (setup([node("a0", conditions=[{"type": "Ready", "status": "Unknown"}])]), "without 1 of its 1 Nodes"),
    ],
)
def test_nodes_that_are_not_used_are_told_of(objects, warning):
    assert warning in next(warnings([simulation("j,q,0,10,1", objects).run()]))


@pytest.mark.parametrize(
    ("rows", "columns", "nodes", "problem"),
    [
        ("j,q,0,9,8,0", "", "a0", "t.csv:2: gpus_per_pod must be 1 or more"),
        ("j,q,0,9,8,1.5", "", "a0", "gpus_per_pod is '1.5', not a whole number"),
        ("j,q,0,9,8,8,a,b", ",required_topology,preferred_topology", "a0", "not both"),
        ("j,q,0,9,8,8,one rack", ",required_topology", "a0", "required_topology has 'one rack'"),
        ("j,q,0,9,8,8,a100", ",node_selector", "a0", "not a label such as"),
        ("j,q,0,9,8,8,cpu", ",gpu_resource", "a0", "not a GPU"),
        ("j,q,0,9,8", "", [node("a0", "eight")], "q.yaml: Node a0: 'eight' is not a quantity"),
        ("j,q,0,9,8", "", [node("a0", -1)], "must not be negative"),
        ("j,q,0,9,8", "", [node("a0", allocatable={})], "status.allocatable is missing"),
        ("j,q,0,9,8", "", [node("a0", spec={"taints": "x"})], "spec.taints: Expected `array`"),
    ],
)
def test_mistakes_in_pods_and_nodes_are_named(rows, columns, nodes, problem):
    with pytest.raises(InvalidError, match=problem):
        simulation(rows, setup(nodes), columns)


def test_the_report_opens_with_a_comparison():
    setups = {"quota": setup(None, 16), "<nodes>": setup()}
    results = [simulation(FRAGMENTING, objects, name=name).run() for name, objects in setups.items()]
    assert list(conclusions(results))[1] == (
        "With <nodes>, jobs wait 12.5 minutes (up from 0.0) on average. Jobs of 8 or more GPUs wait 50.0 minutes "
        "(up from 0.0) and smaller jobs wait 0.0 minutes (the same). The run has 18 stranded GPU-hours."
    )
    page = html_report(results, "t.csv")
    assert page.split("</h1>")[1].startswith("\n<p>With quota, jobs wait") and "<nodes>" not in page


def test_the_time_axis_ends_with_the_last_job():
    """The job was to end after 20 hours until it grew."""
    rows = "a,q,0,3300,7\nb,q,0,9000,8,,1-8,true"
    result = simulation(rows, setup(None, 8), ",gpu_options,resumable").run()
    page = html_report([result], "t.csv")
    ticks = re.findall(r'<text x="([0-9.]+)%" y="100%" dy="18"[^>]*>([^<]*)', page)[:4]
    assert [label for _, label in ticks] == ["0", "1", "2", "3"] and "hours since" in page
    assert float(ticks[3][0]) == pytest.approx(100 * 3 * 3600 / result.runs[1].end, abs=0.01)


@given(st.floats(1, 1e11))
def test_ticks_are_few_and_within_the_axis(span):
    unit, ticks = time_ticks(span)
    seconds = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86400}[unit]
    assert 2 <= len(ticks) <= 7 and ticks[-1] <= span / seconds < ticks[-1] + ticks[1]
