"""A World with nodes. A node named b1-r2-n3 is in rack r2 of block b1."""

from kuota.api.topology import HOSTNAME
from kuota.scheduling.model.nodes import NodeInfo
from kuota.scheduling.model.shapes import NodeRules, PodSetRequest, Shapes, Slice, TopologyRequest
from kuota.scheduling.model.workloads import WorkloadInfo
from tests.builders import GPU, cluster_queue, kueue
from tests.scheduling.world import World

BLOCK, RACK, HOST = LEVELS = ("example.com/block", "example.com/rack", HOSTNAME)
BY_PRIORITY = {"withinClusterQueue": "LowerPriority"}


def topology(levels=LEVELS, name="racks"):
    return kueue("Topology", name, spec={"levels": [{"nodeLabel": level} for level in levels]})


def flavor(name="gpu", labels=None, **spec):
    spec = {"nodeLabels": labels or {"pool": "gpu"}, "topologyName": "racks", **spec}
    return kueue("ResourceFlavor", name, spec=spec)


def node(name, gpus=8, cpu=96, labels=None, **fields):
    block, rack, _ = name.split("-")
    labels = {"pool": "gpu", BLOCK: block, RACK: rack, HOST: name, **(labels or {})}
    return NodeInfo(name, labels, {GPU: gpus, "cpu": cpu, "pods": 110}, **fields)


def nodes_of(blocks):
    """From the GPUs on each node of each rack of each block."""
    return [
        node(f"b{b}-r{r}-n{n}", gpus)
        for b, racks in enumerate(blocks)
        for r, rack in enumerate(racks)
        for n, gpus in enumerate(rack)
    ]


def pods(count=1, gpus=1, cpu=0, name="main", rules=None, slices=(), **request):
    """Without any request, it has no annotation. `group=None` makes it unconstrained."""
    asked = TopologyRequest(slices=tuple(Slice(*layer) for layer in slices), **request) if request or slices else None
    requests = tuple((resource, each) for resource, each in (("cpu", cpu), (GPU, gpus)) if each)
    return PodSetRequest(name, count, requests, rules or NodeRules(), topology=asked)


def queue(name="main", gpus=1000, **spec):
    return cluster_queue(name, {GPU: gpus, "cpu": 1000}, "gpu", **spec)


class Racks(World):
    def __init__(self, blocks, *objects, levels=LEVELS, **settings):
        super().__init__(topology(levels), flavor(), *objects or [queue(preemption=BY_PRIORITY)], **settings)
        self.add(*nodes_of(blocks))

    def add(self, *nodes):
        for each in nodes:
            self.scheduler.set_node(each)
        self.settle()

    def run(self, name, *pod_sets, queue="main", priority=0, shapes=None, **fields):
        shapes = shapes or Shapes((pod_sets,))
        self.infos[name] = WorkloadInfo(name, name, f"ns/{queue}", priority, self.now, shapes, **fields)
        self.scheduler.submit(self.infos[name])
        self.settle()
        return self.hosts(name)

    def pin(self, name, host, gpus, count=1, cpu=0, **options):
        """Run a job on a node of the test's choice."""
        assert self.run(name, pods(count, gpus, cpu, rules=NodeRules(((HOST, host),))), **options) == {host: count}

    def hosts(self, name, pod_set=0):
        return dict(self.running[name].pod_sets[pod_set].placement.nodes) if name in self.running else None
