"""Who is evicted when nodes lack room."""

import pytest

from kuota.scheduling.reasons import WaitCode
from tests.builders import GPU, cluster_queue, group
from tests.scheduling.placement.racks import BLOCK, BY_PRIORITY, RACK, Racks, flavor, node, pods, queue

either_way = pytest.mark.parametrize("settings", [{}, {"fairSharing": {}}], ids=["classical", "fair sharing"])
RECLAIMING = {"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any"}


def fill(world, hosts, **options):
    """With a job of each size on each node. The later ones are newer, which would make them the first victims."""
    for host, sizes in hosts.items():
        for position, gpus in enumerate(sizes):
            world.pin(f"{host}/{position}", f"b0-{host}", gpus, **options)


@either_way
@pytest.mark.parametrize(
    ("hosts", "asked", "victims"),
    [
        ({"r0-n0": [1, 1], "r0-n1": [3], "r1-n0": [8], "r1-n1": [4]}, pods(1, 8), {"r0-n0/0", "r0-n0/1"}),
        ({"r0-n0": [2], "r0-n1": [2], "r1-n0": [1], "r1-n1": [4]}, pods(2, 8, required=RACK), {"r0-n0/0", "r0-n1/0"}),
        ({"r0-n0": [2], "r0-n1": [3], "r1-n0": [1], "r1-n1": [5]}, pods(2, 8), {"r0-n0/0", "r1-n0/0"}),
        (
            {"r0-n0": [2], "r0-n1": [2], "r1-n0": [1], "r1-n1": [4]},
            pods(2, 8, slices=[(RACK, 2)]),
            {"r0-n0/0", "r0-n1/0"},
        ),
        ({"r0-n0": [3, 2, 2, 1], "r0-n1": [8], "r1-n0": [8], "r1-n1": [8]}, pods(1, 3), {"r0-n0/0"}),
        ({"r0-n0": [8], "r0-n1": [8], "r1-n0": [8], "r1-n1": [8]}, pods(1, 8), {"r1-n1/0"}),
    ],
    ids=["a node", "a rack", "any two nodes", "a slice", "part of a node", "the newest of equals"],
)
def test_it_clears_the_place_that_costs_the_fewest_gpus(hosts, asked, victims, settings):
    world = Racks([[[8, 8], [8, 8]]], **settings)
    fill(world, hosts)
    assert world.run("urgent", asked, priority=1)
    assert set(world.evictions) == victims


def test_a_victim_costs_all_its_gpus_wherever_they_are():
    world = Racks([[[8, 8], [8]]])
    fill(world, {"r1-n0": [3]})
    assert len(world.run("wide", pods(2, 2, cpu=96, required=RACK))) == 2
    world.run("urgent", pods(1, 8), priority=1)
    assert set(world.evictions) == {"r1-n0/0"}


@either_way
def test_a_lower_priority_goes_first_whatever_it_costs(settings):
    world = Racks([[[8, 8, 8]]], **settings)
    fill(world, {"r0-n0": [6], "r0-n1": [8]})
    fill(world, {"r0-n2": [1]}, priority=1)
    world.run("urgent", pods(1, 8), priority=2)
    assert set(world.evictions) == {"r0-n0/0"}


def test_of_three_priorities_the_highest_gives_least_and_the_lowest_most():
    world = Racks([[[8, 8], [8, 8], [8, 8]]])
    fill(world, {"r0-n0": [8]})
    fill(world, {"r1-n0": [1]}, priority=1)
    fill(world, {"r0-n1": [2], "r1-n1": [2], "r2-n0": [1], "r2-n1": [2]}, priority=2)
    world.run("urgent", pods(2, 8, required=RACK), priority=3)
    assert set(world.evictions) == {"r0-n0/0", "r0-n1/0"}


def test_room_is_made_for_each_pod_set():
    world = Racks([[[8, 8], [8, 8]]])
    fill(world, {"r0-n0": [1], "r0-n1": [2], "r1-n0": [8], "r1-n1": [8]})
    assert world.run("urgent", pods(1, 8, name="head"), pods(1, 8), priority=1)
    assert set(world.evictions) == {"r0-n0/0", "r0-n1/0"}


def test_victims_make_room_in_quota_too():
    world = Racks([[[8, 8, 8]]], queue(gpus=12, preemption=BY_PRIORITY))
    fill(world, {"r0-n0": [1], "r0-n1": [4], "r0-n2": [4]})
    assert world.run("urgent", pods(1, 8), priority=1)
    assert set(world.evictions) == {"r0-n2/0", "r0-n0/0"}


@either_way
@pytest.mark.parametrize("gpus", [16, 1000])
def test_nobody_is_evicted_for_a_job_that_still_would_not_fit(gpus, settings):
    world = Racks([[[8, 8]]], queue(gpus=gpus, preemption=BY_PRIORITY), **settings)
    fill(world, {"r0-n0": [1], "r0-n1": [1]}, priority=5)
    world.run("low", pods(2, 7))
    assert world.run("urgent", pods(1, 8), priority=1) is None
    assert not world.evictions


def test_a_blocker_is_a_victim_whichever_resource_and_flavor_it_uses():
    quota = cluster_queue("main", [group({"gpu": {GPU: 8}}), group({"other": {"cpu": 8}})], preemption=BY_PRIORITY)
    world = Racks([], flavor("other"), quota)
    world.add(node("b0-r0-n0")._replace(allocatable={GPU: 8, "cpu": 8, "pods": 1}))
    assert world.run("cpus", pods(gpus=0, cpu=1))
    assert world.run("urgent", pods(1, 8), priority=1)


def test_the_next_flavor_is_tried_before_anyone_is_evicted():
    quota = cluster_queue("main", [group({"gpu": {GPU: 99}, "other": {GPU: 99}})], preemption=BY_PRIORITY)
    world = Racks([[[8]]], flavor("other", {BLOCK: "b1"}), quota)
    world.add(node("b1-r0-n0", labels={"pool": "other"}))
    world.run("low", pods(1, 1))
    assert world.run("urgent", pods(1, 8), priority=1) == {"b1-r0-n0": 1}


def lender_and_borrower(nominal, settings):
    queues = (
        queue(name, gpus, cohortName="all", preemption=RECLAIMING) for name, gpus in (("main", 99), ("b", nominal))
    )
    return Racks([[[8, 8]]], *queues, **settings)


@either_way
def test_a_queue_within_its_quota_is_never_a_victim(settings):
    world = lender_and_borrower(8, settings)
    fill(world, {"r0-n0": [4], "r0-n1": [4]}, queue="b")
    assert world.run("urgent", pods(1, 8), priority=1) is None
    assert not world.evictions and world.reason("urgent").code is WaitCode.TOPOLOGY_PLACEMENT_FAILED


@either_way
def test_what_a_borrower_may_lose_is_spent_on_the_right_node(settings):
    world = lender_and_borrower(7, settings)
    fill(world, {"r0-n0": [1, 1]}, queue="b", priority=1)
    fill(world, {"r0-n1": [2]}, queue="b")
    world.pin("stays", "b0-r0-n1", 5, queue="b", priority=2)
    assert world.run("urgent", pods(1, 8)) == {"b0-r0-n0": 1}
    assert set(world.evictions) == {"r0-n0/0", "r0-n0/1"}


def waiting_for_a_victim():
    world = Racks([[[8, 8]]], queue(preemption=BY_PRIORITY), queue("other"))
    fill(world, {"r0-n0": [1], "r0-n1": [6]})
    world.slow = True
    assert world.run("urgent", pods(1, 8), priority=1) is None
    assert set(world.stopping) == {"r0-n0/0"}
    return world


def test_the_place_is_held_for_the_preemptor_until_its_victims_have_gone():
    world = waiting_for_a_victim()
    assert world.run("thief", pods(1, 4), queue="other", priority=9) is None
    world.stopped("r0-n0/0")
    assert world.hosts("urgent") == {"b0-r0-n0": 1}


@pytest.mark.parametrize(
    "lose",
    [
        lambda scheduler: scheduler.remove_node("b0-r0-n0"),
        lambda scheduler: scheduler.set_node(node("b0-r0-n0", schedulable=False)),
        lambda scheduler: scheduler.set_other_pods("b0-r0-n0", {GPU: 1}, {}),
    ],
)
def test_a_preemptor_that_loses_its_place_looks_for_another(lose):
    world = waiting_for_a_victim()
    lose(world.scheduler)
    world.slow = False
    world.settle()
    assert world.hosts("urgent") == {"b0-r0-n1": 1}
