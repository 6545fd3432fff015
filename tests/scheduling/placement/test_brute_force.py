"""Random small trees, against trying every way to place the pods."""

import random
from collections import Counter
from itertools import chain, combinations, combinations_with_replacement, product

import pytest

from kuota.scheduling.model.shapes import NodeRules
from tests.builders import GPU
from tests.scheduling.placement.racks import BLOCK, HOST, LEVELS, RACK, Racks, node, pods

ZONE_A = NodeRules((("zone", "a"),))


def random_nodes(rng):
    names = [f"b{b}-r{r}-n{n}" for b, r, n in product(range(2), range(2), range(3))]
    return {
        name: node(
            name, rng.randint(0, 6), rng.randint(2, 8), {"zone": rng.choice("aab")}, schedulable=rng.random() < 0.9
        )
        for name in sorted(rng.sample(names, rng.randint(3, 7)))
    }


def random_shape(rng, levels):
    def sized(count, **more):
        return pods(count, rng.randint(1, 3), rng.randint(0, 3), rules=rng.choice([None, None, ZONE_A]), **more)

    level, mode = rng.choice(levels), rng.choice(["required", "required", "preferred", None])
    request = {mode: level} if mode else {}
    leader = []
    if rng.random() < 0.3:
        request["group"] = "g"
        leader.append(sized(1, name="leader", **request))
    narrower = levels[levels.index(level) :]
    layers = sorted(rng.sample(narrower, rng.randint(0, min(2, len(narrower)))), key=levels.index)
    sizes = rng.choice([(2, 1), (2, 2), (3, 1), (4, 2)])
    unit = sizes[0] if layers else 1
    count = unit * rng.randint(1, (4 if leader else 6) // unit)
    return (*leader, sized(count, slices=list(zip(layers, sizes, strict=False)), **request))


def domain(host, level):
    return tuple(host.split("-")[: LEVELS.index(level) + 1])


def allowed(shape, hosts_by_rank, nodes, taken):
    """`taken` is by hostname and resource."""
    used = Counter(taken)
    for asked, hosts in zip(shape, hosts_by_rank, strict=True):
        for host in hosts:
            if not nodes[host].schedulable or not dict(asked.rules.selector).items() <= nodes[host].labels.items():
                return False
            for name, each in asked.requests:
                used[host, name] += each
                if used[host, name] > nodes[host].allocatable[name]:
                    return False
        for level, size in asked.topology.slices if asked.topology else ():
            if any(
                len({domain(host, level) for host in hosts[at : at + size]}) > 1 for at in range(0, len(hosts), size)
            ):
                return False
    level = shape[0].topology and shape[0].topology.required
    return not level or len({domain(host, level) for host in chain(*hosts_by_rank)}) == 1


def fits(shape, nodes, taken):
    ways = product(*(combinations_with_replacement(nodes, asked.replicas) for asked in shape))
    return any(allowed(shape, way, nodes, taken) for way in ways)


def ranks(assignment):
    return [[host for host, count in each.nodes for _ in range(count)] for each in assignment.placements]


def taken_by(assignments):
    taken = Counter()
    for each in (placement for assignment in assignments for placement in assignment.placements):
        for (host, count), (name, amount) in product(each.nodes, each.pods.requests):
            taken[host, name] += count * amount
    return taken


@pytest.mark.parametrize("seed", range(120))
def test_a_job_is_placed_exactly_if_it_fits_and_breaks_no_constraint(seed):
    rng = random.Random(seed)
    levels = rng.choice([LEVELS, LEVELS, (BLOCK, RACK)])
    world = Racks([], levels=levels, featureGates={"TASBalancedPlacement": seed % 2 == 0})
    world.add(*(nodes := random_nodes(rng)).values())
    for number in range(8):
        shape, taken = random_shape(rng, levels), taken_by(world.running.values())
        if world.run(name := f"job-{number}", *shape):
            placed = ranks(world.running[name])
            assert list(map(len, placed)) == [asked.replicas for asked in shape]
            assert allowed(shape, placed, nodes, taken)
            if HOST in levels:
                check_replacement(world, name, shape, rng.choice(list(chain(*placed))), nodes, taken)
        else:
            assert not fits(shape, nodes, taken)
            world.end(name)
        if world.running and rng.random() < 0.4:
            world.end(rng.choice(sorted(world.running)))


@pytest.mark.parametrize("seed", range(30))
def test_several_pod_sets_break_no_constraint_and_overbook_no_node(seed):
    rng, world = random.Random(seed), Racks([])
    world.add(*(nodes := random_nodes(rng)).values())
    for _ in range(10):
        parts = [random_shape(rng, LEVELS)[-1] for _ in range(rng.randint(2, 3))]
        shape = [
            part._replace(name=f"p{n}", topology=part.topology and part.topology._replace(group=None))
            for n, part in enumerate(parts)
        ]
        if world.run("job", *shape):
            taken = taken_by(world.running.values())
            assert all(amount <= nodes[host].allocatable[name] for (host, name), amount in taken.items())
            placed = ranks(world.running["job"])
            assert all(allowed([asked], [hosts], nodes, {}) for asked, hosts in zip(shape, placed, strict=True))
        world.end("job")


def check_replacement(world, name, shape, failed, nodes, taken):
    before = ranks(world.running[name])
    world.scheduler.replace_nodes(name, {failed})
    world.running[name] = world.scheduler.view.entries[name].reserved
    after = ranks(world.running[name])
    assert allowed(shape, after, nodes, taken) and list(map(len, after)) == list(map(len, before))
    assert after == before or failed not in chain(*after)
    assert all(set(Counter(old) - Counter(new)) <= {failed} for old, new in zip(before, after, strict=True))


def test_victims_are_found_whenever_some_would_do_and_cost_about_the_least():
    evicted = cheapest = 0
    for seed in range(150):
        rng, world = random.Random(seed), Racks([])
        world.add(*(nodes := random_nodes(rng)).values())
        for number in range(7):
            if not world.run(f"low-{number}", pods(rng.randint(1, 2), rng.randint(1, 3), rng.randint(0, 2))):
                world.end(f"low-{number}")
        shape, low = random_shape(rng, LEVELS), dict(world.running)
        if bool(world.run("urgent", *shape, priority=1)) != fits(shape, nodes, {}):
            pytest.fail(f"seed {seed}")
        assert "urgent" in world.running or not world.evictions
        if world.evictions:
            gpus = {name: assignment.usage["gpu", GPU] for name, assignment in low.items()}
            choices = chain.from_iterable(combinations(low, size) for size in range(len(low) + 1))
            by_cost = sorted((sum(map(gpus.get, gone)), gone) for gone in choices)
            evicted += sum(map(gpus.get, world.evictions))
            cheapest += next(
                cost for cost, gone in by_cost if fits(shape, nodes, taken_by(low[n] for n in low if n not in gone))
            )
    assert 100 < cheapest <= evicted <= 1.05 * cheapest
