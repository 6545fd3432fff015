"""Compares policies on a trace, with one ClusterQueue of 112 GPUs for each of its queues.

python -m benchmarks.policies philly-week1.csv
"""

import random
import sys
from pathlib import Path
from statistics import fmean

from kuota.simulate.summary import estimate_notes
from kuota.simulate.trace import read_trace
from tests.scheduling.policies.test_time import BACKFILL, STRICT, queue, simulation


def report(title, trace, change, settings, estimate=False):
    trace = trace._replace(jobs=[change(job) for job in trace.jobs])
    objects = [obj for name in {job.queue for job in trace.jobs} for obj in queue(name, 112, **settings)]
    result = simulation(trace, objects, restart_cost=300, estimate=estimate).run()
    waits = [((run.first_start - run.job.submit) / 60, run) for run in result.runs]
    several = [(wait, (run.end - run.job.submit) / 60) for wait, run in waits if run.job.gpus > 1]
    longest = max(wait for wait, run in waits if run.job.gpus >= 8)
    figures = (fmean(wait for wait, _ in waits), longest, *map(fmean, zip(*several, strict=True)))
    print(f"| {title} |", *(f"{figure:,.1f} |" for figure in figures), *(estimate_notes([result]) if estimate else ()))


def halving(job):
    options = ",".join(str(max(1, job.gpus >> times)) for times in range(3))
    return job._replace(gpu_options=options, resumable=True) if job.gpus > 1 else job


if __name__ == "__main__":
    week, rng = read_trace(Path(sys.argv[1]).read_bytes(), sys.argv[1]), random.Random(1)
    print("| Minutes | Mean wait | Longest wait, 8+ GPUs | Mean wait, 2+ GPUs | Mean to end, 2+ GPUs |")
    report("BestEffortFIFO", week, lambda job: job, {})
    report("The same, resizing", week, halving, {})
    report("StrictFIFO", week, lambda job: job, STRICT)
    report("Backfill, exact run times", week, lambda job: job._replace(expected=job.duration), {"notes": BACKFILL})
    overstated = lambda job: job._replace(expected=job.duration * rng.uniform(1, 3))  # noqa: E731
    report("Backfill, overstated up to 3x", week, overstated, {"notes": BACKFILL})
    report("StrictFIFO, learned run times", week, lambda job: job, STRICT, estimate=True)
