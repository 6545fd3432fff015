"""Runs the yardstick's benchmarks for Kueue and kuota in turn, and prints the median of each figure over the seeds.

    python -m benchmarks.side_by_side burst latency backlog contention

`kuota+all` has every integration on, and the operators' CRDs installed.
"""

import argparse
import asyncio
import random
import statistics
import sys

import yaml

from benchmarks.yardstick import SHARED, load, running
from kuota.api.config import Configuration
from kuota.jobs.registry import frameworks_of

OPERATORS = ("jobset.x-k8s.io", "kubeflow.org", "ray.io", "trainer.kubeflow.org")


async def measure(benchmark, controller, seed):
    program, _, everything = controller.partition("+")
    async with running(None) as plane:
        settings = {}
        if everything:
            for path in (path for group in OPERATORS for path in SHARED.glob(f"crds/{group}_*.yaml")):
                await plane.create(yaml.load(path.read_text(), yaml.CSafeLoader))
            names = sorted({kind.framework for kind in frameworks_of(Configuration()).known})
            settings = {"integrations": {"frameworks": names}}
        await plane.attach(program, settings)
        driver = load.Driver(plane)
        await driver.quiet()
        figures = await load.BENCHMARKS[benchmark](driver, 1, random.Random(seed))
    print(benchmark, controller, seed, {name: round(value, 2) for name, value in figures.items()}, file=sys.stderr)
    return figures


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmarks", nargs="+", choices=load.BENCHMARKS)
    parser.add_argument("--controllers", nargs="+", default=["kueue", "kuota"], help="also: kuota+all")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    options = parser.parse_args()
    for benchmark in options.benchmarks:
        runs = {controller: [] for controller in options.controllers}
        for seed in options.seeds:
            for controller, results in runs.items():
                results.append(await measure(benchmark, controller, seed))
        print(f"{benchmark:28}", *(f"{controller:>10}" for controller in runs))
        for name in results[0]:
            medians = (statistics.median(figures[name] for figures in each) for each in runs.values())
            print(f"{name:28}", *(f"{median:10.1f}" for median in medians), flush=True)


if __name__ == "__main__":
    asyncio.run(main())
