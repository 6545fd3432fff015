"""Runs the yardstick's backlog, then times webhooks and Lease renewals while kuota starts on it once more.

    python -m benchmarks.growth --scale 10

This builds on the yardstick, which KUOTA_SHARED must hold.
"""

import argparse
import asyncio
import json
import random
import statistics
import time
from datetime import datetime
from itertools import pairwise

from benchmarks.yardstick import load, running

LEASES = "/apis/coordination.k8s.io/v1/namespaces/kueue-system/leases"


async def start_up(driver):
    """Until a Job starts, and for five seconds more, since every job is looked at then."""
    cluster, renewals, calls = driver.cluster, [], []
    cluster.kill("controller")
    config = cluster.folder / "config.yaml"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"leaderElection": {"leaderElect": True}}))
    await cluster.follow(LEASES, lambda _, lease: renewals.append(datetime.fromisoformat(lease["spec"]["renewTime"])))
    await driver.complete(next(job for job in driver.jobs.values() if job.running))
    started, last_idle = driver.started, time.monotonic()
    await cluster.start_controller()
    while time.monotonic() < last_idle + 5:
        began = time.monotonic()
        await cluster.call("POST", f"{load.JOBS}?dryRun=All", load.Job("probe", "c0-q0").manifest())
        calls.append(1000 * (time.monotonic() - began))
        last_idle = time.monotonic() if driver.started == started else last_idle
        await asyncio.sleep(0.05)
    return {
        "start_up_webhook_median_ms": statistics.median(calls),
        "start_up_webhook_worst_ms": max(calls),
        "start_up_longest_between_renewals_s": max((b - a).total_seconds() for a, b in pairwise(renewals)),
        "start_up_rss_mib": cluster.rss_mib("controller"),
    }


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=10, help="times 5,000 Jobs")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    async with running("kuota") as cluster:
        driver = load.Driver(cluster)
        for phase in (load.backlog(driver, options.scale, random.Random(options.seed)), start_up(driver)):
            for name, figure in (await phase).items():
                print(f"{name:38}{figure:10.1f}", flush=True)


if __name__ == "__main__":
    asyncio.run(main())
