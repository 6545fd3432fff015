"""Times events in the pure scheduler, on a full tree with fair sharing and a deep backlog.

python -m benchmarks.scheduler --queues 2000 --cohorts 100 --jobs 100000
"""

import argparse
import random
import statistics
import time

from kuota.scheduling.model.decisions import Admit, Preempt
from kuota.scheduling.model.shapes import PodSetRequest, Shapes
from kuota.scheduling.model.workloads import WorkloadInfo
from kuota.scheduling.pending.preemption_throttle import TICK_SECONDS
from tests.builders import GPU, PREEMPTING, cluster_queue, group, kueue
from tests.scheduling.world import World


class Bench:
    def __init__(self, queues, cohorts, flavors, spec, rng):
        self.rng, self.queues, self.running, self.now, self.made = rng, queues, {}, 0, 0
        self.longest_step = self.preemptions = 0
        names = [f"flavor-{n}" for n in range(flavors)]
        world = World(*(kueue("ResourceFlavor", name) for name in names), fairSharing={})
        for n in range(1, cohorts):
            world.apply(kueue("Cohort", f"c{n}", spec={"parentName": f"c{(n - 1) // 10}"}))
        for n in range(queues):
            quota = [group({name: {GPU: 8, "cpu": 1000} for name in rng.sample(names, 2)})]
            world.apply(cluster_queue(f"q{n}", quota, cohortName=f"c{n % cohorts}", **spec))
        self.scheduler = world.scheduler

    def submit(self):
        rng, self.made = self.rng, self.made + 1
        pods = PodSetRequest(
            "main", rng.randint(1, 4), (("cpu", 1000 * rng.randint(1, 16)), (GPU, rng.choice([1, 2, 4])))
        )
        name, queue = f"job-{self.made}", f"ns/q{rng.randrange(self.queues)}"
        self.scheduler.submit(WorkloadInfo(name, name, queue, rng.randrange(3), self.made, Shapes(((pods,),))))

    def finish(self):
        self.scheduler.remove(self.running.pop(self.rng.choice(list(self.running))).uid)

    def tick(self):
        self.now += TICK_SECONDS

    def settle(self):
        while self.scheduler.has_work(self.now):
            began = time.process_time()
            decisions = self.scheduler.step(self.now)
            self.longest_step = max(self.longest_step, time.process_time() - began)
            for decision in decisions:
                if isinstance(decision, Admit):
                    self.running[decision.info.uid] = decision.info
                elif isinstance(decision, Preempt):
                    self.preemptions += 1
                    self.scheduler.submit(self.running.pop(decision.info.uid))

    def milliseconds(self, event):
        began = time.process_time()
        event()
        self.settle()
        return 1000 * (time.process_time() - began)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, default in (
        ("queues", 200),
        ("cohorts", 10),
        ("flavors", 16),
        ("jobs", 10_000),
        ("events", 20),
        ("seed", 1),
    ):
        parser.add_argument(f"--{flag}", type=int, default=default)
    parser.add_argument("--preempting", action="store_true")
    parser.add_argument("--strict", action="store_true")
    options = parser.parse_args()
    spec = {
        "preemption": PREEMPTING if options.preempting else {},
        "queueingStrategy": "StrictFIFO" if options.strict else "BestEffortFIFO",
    }
    bench = Bench(options.queues, options.cohorts, options.flavors, spec, random.Random(options.seed))
    loading = bench.milliseconds(lambda: [bench.submit() for _ in range(options.jobs)])
    print(f"load {loading / 1000:.1f} s of CPU, {len(bench.running):,} running, {bench.preemptions:,} preemptions")
    print(f"longest step {1000 * bench.longest_step:.0f} ms")
    for event in (bench.submit, bench.finish, bench.tick):
        times = [bench.milliseconds(event) for _ in range(options.events)]
        print(f"{event.__name__}: median {statistics.median(times):.2f} ms, worst {max(times):.2f} ms")
