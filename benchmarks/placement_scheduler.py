"""Times placement in the pure scheduler, by CPU time, with the jobs of the placement yardstick.

python -m benchmarks.placement_scheduler --nodes 1024 5120
"""

import argparse
import random
import statistics
import time

from kuota.scheduling.model.decisions import Admit, Preempt
from kuota.scheduling.model.run_times import gpus_in
from kuota.scheduling.model.shapes import Shapes
from kuota.scheduling.model.workloads import WorkloadInfo
from tests.builders import GPU, cluster_queue
from tests.scheduling.placement.racks import BLOCK, BY_PRIORITY, RACK, Racks, node, pods

PER_RACK, PER_BLOCK = 16, 128
# Pods, the GPUs in each and the required level; and how common that is.
MIX = {(1, 1, None): 30, (1, 2, None): 15, (1, 4, None): 15, (1, 8, None): 18, (2, 8, RACK): 10, (4, 8, RACK): 8}
MIX[8, 8, BLOCK] = 4


class Bench:
    def __init__(self, nodes):
        quota = cluster_queue("main", {GPU: 8 * nodes, "cpu": 1000 * nodes}, "gpu", preemption=BY_PRIORITY)
        self.scheduler, self.running, self.evicted, self.made = Racks([], quota).scheduler, {}, [], 0
        self.hosts = [f"b{n // PER_BLOCK}-r{n // PER_RACK}-n{n}" for n in range(nodes)]
        for host in self.hosts:
            self.scheduler.set_node(node(host))

    def start(self, count, gpus, level, priority=0):
        """Returns the milliseconds until it has been admitted. Its victims end."""
        self.made += 1
        name, shape = f"job-{self.made}", (pods(count, gpus, 8 * gpus, **{"required": level} if level else {}),)
        began = time.process_time()
        self.scheduler.submit(WorkloadInfo(name, name, "ns/main", priority, self.made, Shapes((shape,))))
        while self.scheduler.has_work(self.made):
            for decision in self.scheduler.step(self.made):
                if isinstance(decision, Admit):
                    self.running[decision.info.uid] = decision.assignment
                elif isinstance(decision, Preempt):
                    self.evicted.append(gpus_in(self.end(decision.info.uid).usage))
        assert name in self.running
        return 1000 * (time.process_time() - began)

    def end(self, name):
        self.scheduler.remove(name)
        return self.running.pop(name)

    def cheapest_racks(self, count):
        """The GPUs that are evicted by emptying the cheapest rack, `count` times over."""
        jobs, gone = {host.split("-")[1]: set() for host in self.hosts}, set()
        for name, assignment in self.running.items():
            for host, _ in assignment.placements[0].nodes:
                jobs[host.split("-")[1]].add(name)
        gpus = {name: gpus_in(assignment.usage) for name, assignment in self.running.items()}
        for _ in range(count):
            gone |= jobs.pop(min(jobs, key=lambda rack: sum(map(gpus.get, jobs[rack] - gone))))
        return sum(map(gpus.get, gone))


def racks(nodes, rng):
    """Fill the cluster, end a third of the jobs, and then make room for urgent jobs of a whole rack each."""
    bench, filling, used = Bench(nodes), [], 0
    while used < 0.96 * 8 * nodes:
        (job,) = rng.choices(list(MIX), list(MIX.values()))
        filling.append(bench.start(*job))
        used += job[0] * job[1]
    for name in rng.sample(list(bench.running), len(bench.running) // 3):
        bench.end(name)
    small = []
    for job in rng.choices(list(MIX)[:5], k=200):
        small.append(bench.start(*job))
        bench.end(f"job-{bench.made}")
    cheapest = bench.cheapest_racks(rounds := nodes // PER_RACK // 4)
    clearing = [bench.start(PER_RACK, 8, RACK, priority=1) for _ in range(rounds)]
    print(
        f"{nodes:,} nodes: a decision takes {statistics.mean(filling):.2f} ms while filling and",
        f"{statistics.median(small):.2f} ms after; clearing a rack takes {statistics.median(clearing):.1f} ms,",
        f"and evicts {sum(bench.evicted) / cheapest:.2f} times the GPUs of the cheapest",
    )


def many_victims(nodes=2000, victims=700):
    bench = Bench(nodes)
    for _ in range(nodes):
        bench.start(1, 6, None)
    began = time.process_time()
    bench.scheduler.submit(WorkloadInfo("big", "big", "ns/main", 1, 0, Shapes(((pods(victims, 8, 64),),))))
    preempted = [decision for decision in bench.scheduler.step(bench.made + 1) if isinstance(decision, Preempt)]
    print(f"{len(preempted)} victims among {nodes:,} nodes: {1000 * (time.process_time() - began):.0f} ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[1024, 5120])
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    for size in options.nodes:
        racks(size, random.Random(options.seed))
    many_victims()
