"""Workloads that hold quota already: read back, placed after provisioning, or with nodes that have failed."""

import msgspec
import pytest

from kuota.api.checks import MULTIKUEUE_CONTROLLER, PROVISIONING_CONTROLLER, AdmissionCheck
from kuota.scheduling.model.shapes import NodeRules
from tests.builders import kueue
from tests.scheduling.placement.racks import BLOCK, HOST, RACK, Racks, node, pods, queue, topology


def stored(assignment, **changes):
    """As it is read back from the Workload."""
    return assignment.placed({each.pods.name: each._replace(nodes=(), **changes) for each in assignment.placements})


@pytest.mark.parametrize("levels", [(BLOCK, RACK, HOST), (BLOCK, RACK)])
def test_a_stored_placement_is_charged_even_if_its_nodes_are_known_only_later(levels):
    before, after = Racks([[[8, 8], [8]]], levels=levels), Racks([], levels=levels)
    before.run("old", pods(2, 8, required=RACK))
    after.scheduler.reserve(before.infos["old"], stored(before.running["old"]), 0)
    for name in ("b0-r0-n0", "b0-r0-n1", "b0-r1-n0"):
        after.add(node(name))
    assert after.run("new", pods(1, 8)) == {"b0-r1-n0": 1}
    assert after.run("more", pods(1, 1)) is None


def test_in_a_rack_the_charge_follows_the_pods_as_they_bind():
    world = Racks([[[8, 8]]], levels=(RACK,))
    assert world.run("first", pods(2, 4)) == {"b0-r0-n0": 2}
    spread = stored(world.running["first"], bound=(("b0-r0-n0", 1), ("b0-r0-n1", 1)))
    world.scheduler.reserve(world.infos["first"], spread, 0)
    assert world.run("second", pods(1, 8)) is None


def checked(controller):
    world = Racks([], queue(admissionChecksStrategy={"admissionChecks": [{"name": "check"}]}))
    active = {"type": "Active", "status": "True", "reason": "Up", "message": ""}
    status = {"conditions": [active | {"lastTransitionTime": "2026-01-01T00:00:00Z"}]}
    check = kueue("AdmissionCheck", "check", spec={"controllerName": controller}, status=status)
    world.scheduler.apply(msgspec.convert(check, AdmissionCheck))
    world.submit("job", "main", gpus=8)
    return world


@pytest.mark.parametrize("controller", [PROVISIONING_CONTROLLER, MULTIKUEUE_CONTROLLER])
def test_placement_waits_for_provisioning_and_is_left_to_worker_clusters(controller):
    (assigned,) = checked(controller).running["job"].pod_sets
    assert assigned.delayed and not assigned.placement


def test_the_second_pass_uses_the_pods_as_the_checks_updated_them():
    world = checked(PROVISIONING_CONTROLLER)
    updated = (pods(1, 8, rules=NodeRules((("provisioned", "yes"),))),)
    world.add(node("b0-r0-n0"))
    assert world.scheduler.place("job", updated).nodes == 0
    world.add(node("b0-r0-n1", labels={"provisioned": "yes"}))
    (assigned,) = world.scheduler.place("job", updated).pod_sets
    assert not assigned.delayed and assigned.placement.nodes == (("b0-r0-n1", 1),)
    assert [entry.info.uid for entry in world.scheduler.view.workloads_on({"b0-r0-n1"})] == ["job"]
    assert world.scheduler.place("unknown") is None


@pytest.mark.parametrize(
    ("asked", "failed", "expected"),
    [
        (pods(2, 8, required=RACK), ["r0-n0"], ["r0-n1", "r0-n2"]),
        (pods(3, 8, required=RACK), ["r0-n0"], None),
        (pods(3, 8, required=BLOCK), ["r0-n0", "r0-n1"], ["r0-n2", "r1-n0", "r1-n1"]),
        (pods(2, 8, required=RACK), ["r0-n0", "r0-n1"], ["r1-n0", "r1-n1"]),
        (pods(4, 8, required=BLOCK, slices=[(RACK, 2)]), ["r0-n0"], ["r0-n1", "r0-n2", "r1-n0", "r1-n1"]),
        (pods(3, 8, slices=[(RACK, 3)]), ["r0-n0"], None),
    ],
)
def test_failed_nodes_are_replaced_within_the_required_domain_or_the_broken_slice(asked, failed, expected):
    world = Racks([[[8, 8, 8], [8, 8, 8]]])
    before = world.run("job", asked)
    result = world.scheduler.replace_nodes("job", {f"b0-{host}" for host in failed})
    world.settle()
    held = world.scheduler.view.entries["job"].reserved
    assert dict(held.placements[0].nodes) == ({f"b0-{host}": 1 for host in expected} if expected else before)
    assert (result is held) == bool(expected)


@pytest.mark.parametrize(
    ("failed", "expected"),
    [("n1", {"n0": 2, "n2": 2, "n3": 1}), ("n3", {"n0": 1, "n1": 2, "n2": 2})],
    ids=["a whole slice", "the short one"],
)
def test_only_the_lost_pods_move_where_a_slice_is_short(failed, expected):
    world = Racks([[[0, 2, 2, 2]]])
    world.run("job", pods(5, required=RACK, slices=[(HOST, 2)]))
    world.add(node("b0-r0-n0", 2))
    (placement,) = world.scheduler.replace_nodes("job", {f"b0-r0-{failed}"}).placements
    assert {host[-2:]: count for host, count in placement.nodes} == expected


@pytest.mark.parametrize(
    ("edit", "problem"),
    [
        (lambda world: world.apply(topology(), present=False), "Topology"),
        (lambda world: world.apply(topology((BLOCK, HOST))), "has no level example.com/rack"),
        (lambda world: world.add(node("b0-r0-n1", labels={"pool": "cpu"})), "b0-r0-n1, which is no longer a node"),
    ],
)
def test_no_node_is_replaced_once_nobody_can_tell_what_is_near_the_others(edit, problem):
    world = Racks([[[8, 8, 8, 8]]])
    world.run("job", pods(2, 8, required=RACK))
    edit(world)
    assert problem in str(world.scheduler.replace_nodes("job", {"b0-r0-n0"}))


def test_a_leader_is_replaced_beside_its_workers():
    world = Racks([[[8, 8, 8], [8]]])
    (leader,) = world.run("job", *(pods(1, 8, name=name, required=RACK, group="g") for name in ("a", "b")))
    moved = world.scheduler.replace_nodes("job", {leader})
    assert moved.placements[0].nodes == (("b0-r0-n2", 1),)
