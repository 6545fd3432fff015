"""Which nodes a Workload gets."""

import pytest

from kuota.api.pods import NodeTerm
from kuota.api.selectors import Requirement, Taint, Toleration
from kuota.scheduling.model.shapes import NodeRules
from tests.builders import GPU, template
from tests.scheduling.placement.racks import BLOCK, HOST, RACK, Racks, flavor, node, pods


def laid_out(blocks, hosts):
    """The pods on each node, in the form of `blocks`."""
    return hosts and [
        [[hosts.get(f"b{b}-r{r}-n{n}", 0) for n in range(len(rack))] for r, rack in enumerate(racks)]
        for b, racks in enumerate(blocks)
    ]


CHOICES = {
    "best fit gives the remainder to the smallest": ([[[4, 3, 2, 1]]], pods(6, required=RACK), [[[4, 0, 2, 0]]]),
    "the smallest rack that holds all": ([[[4, 4], [2, 2], [1]]], pods(3, required=RACK), [[[0, 0], [2, 1], [0]]]),
    "equal racks go by path": ([[[2]], [[2]]], pods(2, required=RACK), [[[2]], [[0]]]),
    "a required rack is never split": ([[[2], [2]]], pods(3, required=RACK), None),
    "a required node": ([[[2, 5, 3]]], pods(3, required=HOST), [[[0, 0, 3]]]),
    "a preferred rack widens to a block": ([[[3], [3]], [[2], [2]]], pods(4, preferred=RACK), [[[0], [0]], [[2], [2]]]),
    "and then to several": ([[[3]], [[2]], [[1]]], pods(4, preferred=RACK), [[[3]], [[0]], [[1]]]),
    "the nodes of the chosen racks compete": (
        [[[3, 1, 1], [2, 2]]],
        pods(7, required=BLOCK),
        [[[3, 0, 0], [2, 2]]],
    ),
    "unconstrained pods try the smallest node": ([[[4, 3, 2, 1]]], pods(3), [[[0, 3, 0, 0]]]),
    "and then fill the smallest first": ([[[4, 3, 2, 1]]], pods(6), [[[0, 3, 2, 1]]]),
    "they keep racks whole": ([[[8, 8], [8, 0]]], pods(1, 8), [[[0, 0], [1, 0]]]),
    "slices of a node": ([[[3, 3, 4]]], pods(6, required=RACK, slices=[(HOST, 2)]), [[[2, 0, 4]]]),
    "what is left beside slices is no room": ([[[3, 3, 1]]], pods(6, required=RACK, slices=[(HOST, 2)]), None),
    "of equal slices the tighter": ([[[3, 2]]], pods(2, required=RACK, slices=[(HOST, 2)]), [[[0, 2]]]),
    "slices alone fill the smallest": ([[[2], [2]], [[2]]], pods(2, slices=[(RACK, 2)]), [[[0], [0]], [[2]]]),
    "a slice fills its rack's smallest nodes": ([[[4, 1]]], pods(4, slices=[(RACK, 4)]), [[[3, 1]]]),
    "two layers": (
        [[[3, 3], [3, 1], [4, 1]]],
        pods(8, required=BLOCK, slices=[(RACK, 4), (HOST, 2)]),
        [[[2, 2], [0, 0], [4, 0]]],
    ),
    "a short slice comes last": ([[[2, 2, 2]]], pods(5, required=RACK, slices=[(HOST, 2)]), [[[2, 2, 1]]]),
}


@pytest.mark.parametrize(("blocks", "asked", "expected"), CHOICES.values(), ids=CHOICES)
def test_choice(blocks, asked, expected):
    assert laid_out(blocks, Racks(blocks).run("job", asked)) == expected


BALANCED = {
    "evenly over the fewest nodes": ([[[10, 10, 10]]], pods(12, preferred=RACK), [[[6, 6, 0]]]),
    "of unequal nodes too": ([[[4, 3, 2, 1]]], pods(6, preferred=RACK), [[[3, 3, 0, 0]]]),
    "a small node gives all it has": ([[[10, 4]]], pods(12, preferred=RACK), [[[8, 4]]]),
    "the largest smallest portion": ([[[20, 5]], [[15, 15]]], pods(22, preferred=RACK), [[[0, 0]], [[11, 11]]]),
    "then fewer racks": ([[[15], [15]], [[15, 15]]], pods(22, preferred=RACK), [[[0], [0]], [[11, 11]]]),
    "then the least spare room": ([[[15, 13, 12, 11]]], pods(22, preferred=RACK), [[[0, 0, 11, 11]]]),
    "in whole slices": ([[[9, 9]]], pods(12, preferred=RACK, slices=[(HOST, 4)]), [[[8, 4]]]),
    "best fit where no block holds it": ([[[10]], [[10]]], pods(12, preferred=RACK), [[[10]], [[2]]]),
    "not for a required level": ([[[10, 10]]], pods(12, required=RACK), [[[10, 2]]]),
}


@pytest.mark.parametrize(("blocks", "asked", "expected"), BALANCED.values(), ids=BALANCED)
def test_balanced(blocks, asked, expected):
    world = Racks(blocks, featureGates={"TASBalancedPlacement": True})
    assert laid_out(blocks, world.run("job", asked)) == expected


def test_balancing_is_off_by_default():
    assert Racks([[[10, 10]]]).run("job", pods(12, preferred=RACK)) == {"b0-r0-n0": 10, "b0-r0-n1": 2}


def group(workers, gpus, leader_gpus, leader_rules=None, **request):
    request = {"group": "g", **(request or {"required": RACK})}
    return pods(1, leader_gpus, name="leader", rules=leader_rules, **request), pods(workers, gpus, **request)


@pytest.mark.parametrize(
    ("blocks", "asked", "leader", "workers"),
    [
        ([[[2], [2, 1]]], group(2, 1, 1), "b0-r1-n0", [[[0], [1, 1]]]),
        ([[[4, 4, 1]]], group(2, 4, 1), "b0-r0-n2", [[[1, 1, 0]]]),
        ([[[4], [2]]], group(2, 1, 0), "b0-r1-n0", [[[0], [2]]]),
        ([[[2], [2]]], group(3, 1, 1, preferred=RACK), "b0-r0-n0", [[[1], [2]]]),
        ([[[4], [4, 1]]], group(2, 1, 1, NodeRules(((HOST, "b0-r1-n1"),))), "b0-r1-n1", [[[0], [2, 0]]]),
    ],
    ids=["both in one rack", "where it costs no worker", "it requests nothing", "over racks", "its own filters"],
)
def test_a_leader_goes_with_its_workers(blocks, asked, leader, workers):
    world = Racks(blocks)
    assert world.run("job", *asked) == {leader: 1}
    assert laid_out(blocks, world.hosts("job", 1)) == workers


def test_a_leader_takes_the_room_that_is_left_beside_whole_slices():
    world, (leader, _) = Racks([[[4, 4], [4, 5]]]), group(8, 1, 1)
    assert world.run("job", leader, pods(8, required=RACK, group="g", slices=[(HOST, 4)])) == {"b0-r1-n1": 1}
    assert world.hosts("job", 1) == {"b0-r1-n0": 4, "b0-r1-n1": 4}


def test_a_balanced_group():
    world = Racks([[[8, 8, 8]]], featureGates={"TASBalancedPlacement": True})
    assert world.run("job", *group(10, 1, 1, preferred=RACK)) == {"b0-r0-n0": 1}
    assert world.hosts("job", 1) == {"b0-r0-n0": 5, "b0-r0-n1": 5}


def test_a_pod_set_that_finds_no_room_is_tried_first():
    world = Racks([[[4, 3]]])
    assert world.run("job", pods(2, 2, name="small", required=RACK), pods(1, 4, required=RACK)) is None
    world = Racks([[[4, 2, 2]]])
    assert world.run("job", pods(2, 2, name="small", required=RACK), pods(1, 4)) == {"b0-r0-n1": 1, "b0-r0-n2": 1}


def terms(key, value, field="match_expressions"):
    return (NodeTerm(**{field: (Requirement(key, "In", (value,)),)}),)


TAINT = Taint("broken", "NoSchedule")


@pytest.mark.parametrize(
    ("changes", "rules", "allowed"),
    [
        ({"schedulable": False}, NodeRules(), False),
        ({"labels": {"pool": "other"}}, NodeRules(), False),
        ({"taints": (TAINT,)}, NodeRules(), False),
        ({"taints": (TAINT,)}, NodeRules(tolerations=(Toleration("broken"),)), True),
        ({"taints": (Taint("slow", "PreferNoSchedule"),)}, NodeRules(), True),
        ({"taints": (Taint("of-flavor", "NoExecute"),)}, NodeRules(), True),
        ({}, NodeRules((("zone", "a"),)), False),
        ({"labels": {"zone": "a"}}, NodeRules((("zone", "a"),)), True),
        ({"labels": {"zone": "a"}}, NodeRules(terms=terms("zone", "b")), False),
        ({"labels": {"zone": "a"}}, NodeRules(terms=terms("zone", "b") + terms("zone", "a")), True),
        ({}, NodeRules(terms=terms("metadata.name", "b0-r0-n9", "match_fields")), False),
        ({"labels": {"zone": "a"}}, NodeRules(volumes=(terms("zone", "a"), terms("zone", "b"))), False),
        ({"labels": {"zone": "a"}}, NodeRules(volumes=(terms("zone", "a"),)), True),
    ],
)
@pytest.mark.parametrize("levels", [(RACK, HOST), (RACK,)])
def test_filters(changes, rules, allowed, levels):
    world = Racks([], levels=levels)
    world.apply(flavor(tolerations=[{"key": "of-flavor"}]))
    world.add(node("b0-r0-n0", **changes))
    assert bool(world.run("job", pods(rules=rules))) == allowed


def test_a_placement_names_the_hostname_label_and_is_in_the_order_of_full_paths():
    world = Racks([])
    world.add(node("b0-r1-n0", 1, labels={HOST: "a"}), node("b0-r0-n0", 1, labels={HOST: "z"}))
    world.run("job", pods(2))
    (placement,) = world.running["job"].placements
    assert (placement.levels, placement.domains) == ((HOST,), ((("z",), 1), (("a",), 1)))


def test_without_a_hostname_level_it_names_racks_and_still_fits_node_by_node():
    world = Racks([[[4, 4], [8, 8]]], levels=(BLOCK, RACK))
    world.run("job", pods(1, 8, required=RACK))
    (placement,) = world.running["job"].placements
    assert (placement.levels, placement.domains) == ((BLOCK, RACK), ((("b0", "r1"), 1),))


def test_each_pod_takes_a_slot():
    world = Racks([])
    world.add(node("b0-r0-n0")._replace(allocatable={GPU: 8, "pods": 2}))
    assert world.run("three", pods(3)) is None
    assert world.run("two", pods(2))


def test_nodes_are_charged_what_quota_leaves_out():
    world = Racks([[[8]]], resources={"excludeResourcePrefixes": ["cpu"]})
    world.add(node("b0-r0-n0", cpu=4000))
    world.submit("first", "main", pod=template(gpus=1, cpu=3))
    world.submit("second", "main", pod=template(gpus=1, cpu=3))
    assert set(world.running) == {"first"}
