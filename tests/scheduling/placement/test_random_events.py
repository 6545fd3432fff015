"""The scheduler's random trees, jobs and edits, on flavors that share nodes which come, go and fill."""

from collections import Counter

import pytest

from kuota.scheduling.model.decisions import Admit
from kuota.scheduling.model.shapes import Shapes, TopologyRequest
from tests.builders import GPU
from tests.scheduling.placement.racks import BLOCK, RACK, flavor, node, topology
from tests.scheduling.test_properties import SEEDS, RandomWorld, keep_every_promise

HOSTS = [f"b{b}-r{r}-n{n}" for b in range(2) for r in range(2) for n in range(2)]
LABELS = {"a": {"pool": "gpu"}, "b": {BLOCK: "b0"}, "c": {BLOCK: "b1"}, "d": {RACK: "r0"}}


class RandomRacks(RandomWorld):
    def __init__(self, seed):
        super().__init__(seed)
        self.nodes, self.others = {}, {}
        self.apply(topology(), *(flavor(name, labels) for name, labels in LABELS.items()))
        for host in HOSTS:
            self.change_node(host)

    def change_node(self, host):
        info = node(host, schedulable=self.rng.random() < 0.9)
        self.nodes[host] = info._replace(allocatable={GPU: self.rng.randint(2, 5), "memory": 6, "pods": 4})
        self.scheduler.set_node(self.nodes[host])

    def info(self, name, *arguments, **options):
        info = super().info(name, *arguments, **options)
        request = self.rng.choice([None, TopologyRequest(required=RACK), TopologyRequest(preferred=RACK)])
        shapes = Shapes(((info.shapes.listed[0][0]._replace(topology=request),),), info.shapes.tail)
        self.infos[name] = info._replace(shapes=shapes)
        return self.infos[name]

    def event(self, number):
        host, roll = self.rng.choice(HOSTS), self.rng.random()
        if roll < 0.85:
            return super().event(number)
        if roll < 0.91:
            self.change_node(host)
        elif roll < 0.93:
            self.nodes.pop(host, None)
            self.scheduler.remove_node(host)
        else:
            staying = self.rng.randrange(2)
            self.set_other_pods(host, staying, leaving=1)
            self.set_other_pods(host, staying, leaving=0)
        return self.settle()

    def set_other_pods(self, host, staying, leaving):
        self.others[host] = staying + leaving
        self.scheduler.set_other_pods(host, {GPU: staying}, {GPU: leaving})
        self.settle()

    def rooms(self, flavor_name, pods):
        """For how many such pods each node of the flavor has room."""
        used = Counter({(host, GPU): gpus for host, gpus in self.others.items()})
        for assignment in (*self.running.values(), *self.stopping.values()):
            (placement,) = assignment.placements
            for host, count in placement.nodes:
                used.update({(host, name): count * each for name, each in placement.pods.footprint})
        return {
            host: max(0, min((info.allocatable[name] - used[host, name]) // each for name, each in pods.footprint))
            for host, info in self.nodes.items()
            if info.schedulable and LABELS[flavor_name].items() <= info.labels.items()
        }

    def nodes_would_hold(self, flavor_name, pods):
        rooms = Counter()
        for host, room in self.rooms(flavor_name, pods).items():
            rooms[host[:5] if pods.topology and pods.topology.required else ""] += room
        return max(rooms.values(), default=0) >= pods.replicas

    def decided(self, decision):
        if isinstance(decision, Admit):
            (assigned,) = decision.assignment.pod_sets
            pods, nodes = assigned.placement.pods, dict(assigned.placement.nodes)
            rooms = self.rooms(assigned.flavors[GPU], pods)
            assert sum(nodes.values()) == assigned.replicas
            assert all(count <= rooms.get(host, 0) for host, count in nodes.items()), f"{decision} overbooks a node"
            assert not (pods.topology and pods.topology.required) or len({host[:5] for host in nodes}) == 1
        super().decided(decision)


@pytest.mark.parametrize("seed", range(SEEDS // 4))
def test_random_events_keep_every_promise_on_nodes(seed):
    keep_every_promise(RandomRacks(seed))
