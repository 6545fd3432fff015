"""Moves under random events, and against brute force on small clusters."""

import random
from collections import Counter
from itertools import combinations, product

from kuota.api.timing import DEFRAGMENT, MOVE_INTERVAL
from kuota.scheduling.model.decisions import Admit, Move, Preempt
from tests.scheduling.placement.racks import pods
from tests.scheduling.placement.test_random_events import RandomRacks
from tests.scheduling.policies.test_defragment import Pinned
from tests.scheduling.test_properties import SEEDS, keep_every_promise

INTERVAL = 20


class RandomMoves(RandomRacks):
    """Its base checks that no admission overbooks quota or a node, and that every run of decisions ends."""

    def __init__(self, seed):
        self.opted_in, self.moved_at, self.held, self.moves = set(), {}, {}, 0
        super().__init__(seed)

    def apply(self, *objects, **options):
        for obj in (obj for obj in objects if obj["kind"] == "ClusterQueue"):
            name = obj["metadata"]["name"]
            self.opted_in = self.opted_in | {name} if self.rng.random() < 0.85 else self.opted_in - {name}
            obj["metadata"]["annotations"] = {DEFRAGMENT: str(name in self.opted_in), MOVE_INTERVAL: f"{INTERVAL}s"}
        super().apply(*objects, **options)

    def info(self, name, *arguments, **options):
        self.infos[name] = super().info(name, *arguments, **options)._replace(movable=self.rng.random() < 0.9)
        return self.infos[name]

    def edit(self, name):
        self.held.clear()  # It may take away what was held.
        super().edit(name)

    def event(self, number):
        before = dict(self.nodes), dict(self.others)
        super().event(number)
        if before != (self.nodes, self.others):
            self.held.clear()

    def set_other_pods(self, *arguments, **options):
        self.held.clear()
        super().set_other_pods(*arguments, **options)

    def change_node(self, host):
        self.held.clear()
        super().change_node(host)

    def stopped(self, name):
        held = self.held.get(name)
        self.scheduler.submit(self.infos[name])
        entry = self.scheduler.view.entries[name]
        assert not held or (entry.planned.usage, entry.planned.placements) == (held.usage, held.placements)
        super().stopped(name)

    def decided(self, decision):
        name, entries = decision.info.uid, self.scheduler.view.entries
        if isinstance(decision, Move):
            old, new = self.running[name], decision.assignment
            assert (old.queue, old.usage) == (new.queue, new.usage) and old.placements != new.placements
            assert decision.info.movable and decision.info.priority <= decision.by.priority
            assert {old.queue, decision.by_queue} <= self.opted_in
            assert self.now >= self.moved_at.get(name, -INTERVAL) + INTERVAL
            self.moved_at[name], self.held[name], self.moves = self.now, new, self.moves + 1
            if entries[name].moving:  # unless it was preempted in the same step
                self.check_is_free_at_once(name, new)
        elif isinstance(decision, Admit | Preempt):
            self.held.pop(name, None)
        super().decided(decision)

    def check_is_free_at_once(self, name, new):
        old = self.running.pop(name)
        (assigned,) = new.pod_sets
        rooms = self.rooms(next(iter(assigned.flavors.values())), assigned.placement.pods)
        assert all(count <= rooms[host] for host, count in assigned.placement.nodes)
        self.running[name] = old


def test_random_events_keep_every_promise_with_moves():
    worlds = [RandomMoves(seed) for seed in range(SEEDS // 10)]
    for world in worlds:
        keep_every_promise(world)
    assert sum(world.moves for world in worlds) >= len(worlds) // 2


def cheapest_by_brute_force(jobs, hosts, count, gpus):
    """The fewest GPUs to move. Like kuota, it gives nobody a place that another moved job has yet to leave."""
    free = {host: 8 - sum(size for at, size in jobs if at == host) for host in hosts}
    subsets = [subset for n in range(1, 6) for subset in combinations(jobs, n)]
    for subset in sorted(set(subsets), key=lambda subset: sum(size for _, size in subset)):
        options = [[host for host in hosts if host != at and free[host] >= size] for at, size in subset]
        for targets in product(*options):
            came, left = Counter(), Counter()
            for (at, size), target in zip(subset, targets, strict=True):
                came[target] += size
                left[at] += size
            room = sum((free[host] - came[host] + left[host]) // gpus for host in hosts)
            if room >= count and all(came[host] <= free[host] for host in hosts):
                return left.total()
    return None


def test_the_set_is_the_cheapest_or_near_it():
    found, possible, cheapest, worst = 0, 0, 0, 1
    for seed in range(200):
        rng, world, jobs = random.Random(seed), Pinned(blocks=[[[8] * 4]]), []
        hosts = [f"b0-r0-n{n}" for n in range(4)]
        for host in hosts:
            sizes = rng.choices([1, 1, 2, 2, 3, 4], k=rng.randint(1, 3))
            jobs += [(host, size) for size in (sizes if sum(sizes) <= 8 else sizes[:2])]
        for number, (host, size) in enumerate(jobs):
            world.put(f"j{number}", host, size)
        count, gpus = rng.choice([(1, 8), (1, 8), (1, 6), (2, 8), (2, 6), (3, 4)])
        started = world.run("large", pods(count, gpus))
        cost = sum(sum(move.assignment.usage.values()) for move in world.moves)
        assert started or not cost
        if (cost or not started) and (best := cheapest_by_brute_force(jobs, hosts, count, gpus)):
            possible, found, cheapest = possible + 1, found + bool(cost), cheapest + (cost == best)
            worst = max(worst, cost / best)
    assert possible > 80 and found >= 0.97 * possible and cheapest >= 0.95 * possible and worst <= 1.5
