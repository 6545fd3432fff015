"""What moving jobs wins back on a trace. Each queue has nodes of 8 GPUs to itself, and quota for all of them.

python -m benchmarks.moves philly-week1.csv [--variations]
"""

import argparse
import random
from pathlib import Path

from kuota.api.topology import HOSTNAME
from kuota.simulate.engine import Simulation
from kuota.simulate.setups import build_setups
from kuota.simulate.summary import figures_of
from kuota.simulate.trace import read_trace
from tests.builders import GPU, cluster_queue, kueue
from tests.scheduling.placement.racks import flavor, topology

POLICIES = ("No nodes", "Best fit", "Best fit and moves")


def objects_of(queue, nodes, policy):
    quota = cluster_queue(queue, 8 * nodes, queue)
    yield from (quota, kueue("LocalQueue", queue, spec={"clusterQueue": queue}))
    if policy == "No nodes":
        yield kueue("ResourceFlavor", queue)
        return
    if policy == "Best fit and moves":
        quota["metadata"]["annotations"] = {"kuota.dev/defragment": "true"}
    yield from (topology([HOSTNAME]), flavor(queue, {"pool": queue}))
    for index in range(nodes):
        metadata = {"name": f"{queue}-{index:02}", "labels": {"pool": queue}}
        yield {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": {"allocatable": {GPU: 8}}}


def play(trace, nodes, policy):
    jobs = [job._replace(resumable=True, pods=job.pods._replace(gpus_each=8)) for job in trace.jobs]
    objects = [obj for queue in sorted({job.queue for job in jobs}) for obj in objects_of(queue, nodes, policy)]
    return Simulation(*build_setups({policy: objects}), trace._replace(jobs=jobs), 300, True).run()


def mean_wait(result, large):
    return figures_of([run for run in result.runs if (run.job.gpus >= 8) == large]).mean_wait / 60


def variations(jobs):
    """Inputs that the policy was not tuned to: a title, the nodes of each queue, and the jobs."""
    yield from ((f"{nodes} nodes", nodes, jobs) for nodes in (10, 12, 16, 20))
    middle = (min(job.submit for job in jobs) + max(job.submit for job in jobs)) / 2
    yield "First half of the week", 14, [job for job in jobs if job.submit < middle]
    yield "Second half", 14, [job for job in jobs if job.submit >= middle]
    for seed in (1, 2, 3):
        yield f"Jobs drawn again, seed {seed}", 14, resampled(jobs, random.Random(seed))


def resampled(jobs, rng):
    """Each arrival gets the size and duration of a random job of its queue."""
    by_queue = {}
    for job in jobs:
        by_queue.setdefault(job.queue, []).append(job)
    drawn = (rng.choice(by_queue[job.queue]) for job in jobs)
    return [job._replace(gpus=other.gpus, duration=other.duration) for job, other in zip(jobs, drawn, strict=True)]


def print_row(*cells):
    print("|", " | ".join(cell if isinstance(cell, str) else f"{cell:,.0f}" for cell in cells), "|", flush=True)


def compare_policies(trace):
    print_row("Minutes", "Mean wait, 8+ GPUs", "Smaller jobs", "All jobs", "Mean to end", "Moves", "Stranded GPU-hours")
    for policy in POLICIES:
        result = play(trace, 14, policy)
        overall = figures_of(result.runs)
        times = (mean_wait(result, True), mean_wait(result, False), overall.mean_wait / 60, overall.mean_to_end / 60)
        moves = sum(run.moves for run in result.runs)
        print_row(policy, *times, moves, result.nodes.stranded_hours if result.nodes else "")


def compare_variations(trace):
    print_row("Mean wait, 8+ GPUs", *POLICIES, "Against no nodes")
    for title, nodes, jobs in variations(trace.jobs):
        waits = [mean_wait(play(trace._replace(jobs=jobs), nodes, policy), True) for policy in POLICIES]
        print_row(title, *waits, f"{waits[2] / waits[0]:.2f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path)
    parser.add_argument("--variations", action="store_true", help="other node counts, halves, and resampled jobs")
    options = parser.parse_args()
    compare = compare_variations if options.variations else compare_policies
    compare(read_trace(options.trace.read_bytes(), options.trace.name))
