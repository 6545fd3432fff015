"""Nodes together with flavors, shapes, other pods, other trees and the policies."""

import pytest

from kuota.scheduling.forecast import Forecast
from kuota.scheduling.model.run_times import Basis, RunTime
from kuota.scheduling.model.shapes import NodeRules, Shapes
from kuota.scheduling.reasons import InactiveCode, WaitCode
from tests.builders import GPU, cluster_queue, group
from tests.scheduling.placement.racks import BLOCK, HOST, RACK, Racks, flavor, node, pods, queue, topology


def lasting(seconds):
    return {"run_time": RunTime(seconds, Basis.DECLARED)}


def half_full(*objects):
    world = Racks([[[8, 8], [8, 8]]], *objects)
    for host in ("b0-r0-n0", "b0-r0-n1", "b0-r1-n0", "b0-r1-n1"):
        world.pin(host, host, 4)
    return world


@pytest.mark.parametrize(
    ("asked", "message", "hopeless"),
    [
        (pods(1, 8), "16 GPUs are free in flavor gpu, but no node has 8", False),
        (
            pods(3, 4, required=RACK),
            "16 GPUs are free in flavor gpu, but no rack has room for its 3 pods (the best, b0/r0, holds 2)",
            False,
        ),
        (pods(5, 3), "16 GPUs are free in flavor gpu, but the nodes have room for only 4 of its 5 pods", False),
        (pods(5, 4), "16 GPUs are free on the nodes of flavor gpu, and it needs 20", False),
        (pods(1, 9), "even with no Workload running, 32 GPUs are free in flavor gpu, but no node has 9", True),
        (pods(1, 1, cpu=97), "but no node has room for all that one pod requests", True),
        (pods(rules=NodeRules((("zone", "a"),))), "flavor gpu has no schedulable node that suits it", True),
    ],
)
def test_the_reason_has_the_numbers(asked, message, hopeless):
    world = half_full()
    assert world.run("job", asked) is None
    reason = world.reason("job")
    assert str(reason).endswith(message)
    assert (reason.code, reason.hopeless) == (WaitCode.TOPOLOGY_PLACEMENT_FAILED, hopeless)


def test_a_lack_of_quota_is_still_called_that():
    world = half_full(queue(gpus=20))
    world.run("job", pods(1, 8))
    assert world.reason("job").code is WaitCode.WAITING_FOR_QUOTA


def test_a_queue_is_inactive_while_its_topology_is_missing_and_its_nodes_stay_charged():
    world = Racks([[[8]]])
    world.run("first", pods(1, 8))
    world.apply(topology(), present=False)
    world.run("second", pods(1, 8))
    assert world.scheduler.view.cluster_queue("main").inactive.code is InactiveCode.TOPOLOGY_NOT_FOUND
    world.apply(topology())
    world.settle()
    assert set(world.running) == {"first"}
    world.end("first")
    assert world.hosts("second")


def test_edits_of_labels_and_levels_keep_what_is_charged_and_wake_the_queue():
    world = Racks([[[8]]], levels=(BLOCK, HOST))
    world.add(node("b0-r0-n1", labels={"pool": "new"}))
    world.run("first", pods(1, 8))
    world.run("second", pods(1, 8, required=RACK))
    world.apply(topology())
    world.settle()
    assert world.hosts("second") is None
    world.apply(flavor(labels={BLOCK: "b0"}))
    world.settle()
    assert world.hosts("second") == {"b0-r0-n1": 1}


def two_flavors(first, second):
    return cluster_queue("main", [group({first: {GPU: 100}, second: {GPU: 100}})])


def test_only_a_pod_set_that_asks_is_placed_where_some_flavor_has_no_topology():
    world = Racks([[[8]]], two_flavors("gpu", "plain"))
    world.submit("plain", "main", gpus=1)
    assert world.flavor("plain") == {"plain"} and not world.running["plain"].placements
    world.apply(two_flavors("plain", "gpu"))
    assert world.run("asks", pods(group=None)) == {"b0-r0-n0": 1}


@pytest.mark.parametrize(
    ("quota", "asked", "problem"),
    [
        (cluster_queue("main", 8), pods(required=RACK), "asks for a topology, and flavor plain has none"),
        (queue(), pods(required="zone"), "flavor gpu has no level zone in its Topology"),
        (queue(), pods(required=RACK, slices=[(BLOCK, 1)]), "has its levels in another order"),
        (
            cluster_queue("main", [group({"gpu": {GPU: 8}}), group({"other": {"cpu": 8}})]),
            pods(cpu=1),
            "needs exactly one flavor with a Topology for pod set main, and would get gpu and other",
        ),
    ],
)
def test_flavors_that_cannot_serve_a_request(quota, asked, problem):
    world = Racks([[[8]]], flavor("other"), quota)
    assert world.run("job", asked) is None
    assert problem in str(world.reason("job")) and world.reason("job").code is WaitCode.NO_MATCHING_FLAVOR


def test_it_falls_through_to_the_next_flavor_and_then_to_the_next_shape():
    world = Racks([[[4, 4]]], flavor("big", {"pool": "big"}), two_flavors("gpu", "big"))
    world.add(node("b1-r0-n0", labels={"pool": "big"}))
    shapes = Shapes(((pods(1, 8),), (pods(1, 6),), (pods(1, 4),)))
    assert world.run("first", shapes=shapes) == {"b1-r0-n0": 1}
    assert world.run("second", shapes=shapes) == {"b0-r0-n0": 1}
    world.run("third", pods(1, 8))
    assert [lack.flavor for lack in world.reason("third").lacks] == ["gpu", "big"]


def test_a_group_takes_the_flavor_that_has_quota_for_both():
    quota = cluster_queue("main", [group({"gpu": {GPU: 4}, "other": {GPU: 8}})])
    world = Racks([[[8]]], flavor("other"), quota)
    world.run("job", pods(1, name="leader", required=RACK, group="g"), pods(4, required=RACK, group="g"))
    assert world.running["job"].usage == {("other", GPU): 5}


def test_partial_admission_takes_as_many_pods_as_a_rack_holds():
    world = Racks([[[8, 8, 8], [8, 8]]])
    world.run("job", shapes=Shapes(((pods(10, 4, required=RACK),),), tail=(0, 2)))
    assert world.pods("job") == 6


def test_flavors_and_trees_share_one_account_and_wake_each_other():
    others = [cluster_queue(name, 100, "other") for name in ("low", "high")]
    world = Racks([[[8]]], flavor("other", {BLOCK: "b0"}), queue(), *others)
    world.run("first", pods(1, 8))
    world.run("low", pods(1, 8), queue="low")
    world.run("high", pods(1, 8), queue="high", priority=1)
    assert set(world.running) == {"first"}
    world.end("first")
    assert set(world.running) == {"high"}


def test_two_heads_that_pick_one_node_both_start_in_one_cycle():
    world = Racks([[[8, 8]]], queue("a", cohortName="all"), queue("b", cohortName="all"))
    for name in "ab":
        world.scheduler.submit(world.info(name, name, gpus=8))
    first, second = world.scheduler.step(world.now)
    assert first.assignment.placements[0].nodes != second.assignment.placements[0].nodes


@pytest.mark.parametrize(
    "before",
    [node("b0-r0-n0", schedulable=False), node("b0-r0-n0", 4), node("b0-r0-n0", labels={"pool": "cpu"}), None],
)
def test_a_node_that_comes_to_have_room_wakes_the_queue(before):
    world = Racks([])
    world.add(*filter(None, [before]))
    assert world.run("job", pods(1, 8)) is None
    world.add(node("b0-r0-n0"))
    assert world.hosts("job")


def test_other_pods_hold_their_room_until_they_have_gone():
    world = Racks([[[8]]])
    world.run("low", pods(1, 4))
    world.scheduler.set_other_pods("b0-r0-n0", {}, {GPU: 4, "pods": 1})
    assert world.run("job", pods(1, 4), priority=1) is None
    assert not world.evictions and str(world.reason("job")).endswith("once stopping pods have gone")
    world.scheduler.set_other_pods("b0-r0-n0", {}, {})
    world.settle()
    assert set(world.running) == {"low", "job"}


def test_a_node_that_is_deleted_and_comes_back_is_still_charged():
    world = Racks([[[8]]])
    world.run("first", pods(1, 8))
    world.scheduler.remove_node("b0-r0-n0")
    world.add(node("b0-r0-new", labels={HOST: "b0-r0-n0"}))
    assert world.run("second", pods(1, 1)) is None


def test_a_job_grows_only_into_what_the_nodes_hold():
    world = Racks([[[8, 8], [8]]])
    world.pin("other", "b0-r0-n1", 1)
    shapes = Shapes(tuple((pods(count, 8, required=RACK),) for count in (3, 2, 1)))
    world.run("job", shapes=shapes, grow_after=0)
    assert world.pods("job") == 1
    world.end("other")
    assert world.hosts("job") == {"b0-r0-n0": 1, "b0-r0-n1": 1}


def backfilling():
    obj = queue()
    obj["metadata"]["annotations"] = {"kuota.dev/backfill": "true"}
    return obj


def test_backfill_keeps_long_jobs_off_the_nodes_that_drain_for_the_head():
    world = Racks([[[8, 8]]], backfilling())
    world.pin("soon", "b0-r0-n0", 6, **lasting(100))
    world.pin("late", "b0-r0-n1", 4, **lasting(1000))
    world.run("head", pods(1, 8))
    assert world.run("short", pods(1, 1), **lasting(10)) == {"b0-r0-n0": 1}
    assert world.run("long", pods(1, 1), **lasting(500)) == {"b0-r0-n1": 1}
    assert world.run("rest", pods(1, 3), **lasting(500)) == {"b0-r0-n1": 1}
    assert world.run("harmful", pods(1, 1), **lasting(500)) is None


def test_backfill_reserves_nothing_for_a_head_that_no_node_could_hold():
    world = Racks([[[8]]], backfilling())
    world.run("head", pods(1, 9))
    assert world.run("next", pods(1, 8))


def test_a_forecast_waits_for_nodes_and_sees_the_other_trees_on_them():
    world = Racks([[[8, 8]]], queue(), queue("other"))
    world.pin("a", "b0-r0-n0", 4, queue="other", **lasting(100))
    world.pin("b", "b0-r0-n1", 4, **lasting(1000))
    world.run("job", pods(1, 8))
    started = world.scheduler.view.entries["a"].started
    assert Forecast(world.scheduler.view, "main", world.now).run()["job"].start == started + 100


def test_the_view_shows_what_is_free_used_and_stranded():
    world = Racks([[[8, 8], [8]]])
    world.pin("job", "b0-r0-n0", 3)
    world.add(node("b0-r1-n0", schedulable=False))
    view = world.scheduler.view
    whole = view.topology("gpu")
    assert (whole.nodes, whole.schedulable, whole.used[GPU], whole.free[GPU], whole.stranded) == (3, 2, 3, 13, 5)
    racks = whole.children[0].children
    assert [(rack.level, rack.path, rack.free[GPU]) for rack in racks] == [
        (RACK, ("b0", "r0"), 13),
        (RACK, ("b0", "r1"), 0),
    ]
    assert view.why_never_placed("gpu", pods(2, 8, required=RACK)) is None
    assert view.why_never_placed("gpu", pods(3, 8, required=RACK)).room == 2
