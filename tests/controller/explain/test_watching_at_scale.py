"""Thousands of waiting jobs. It runs only with, say, KUOTA_WAITING_JOBS=5000; add -s to see the figures."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.builders import job, workload
from tests.dashboard.test_dashboard import browser_page, dashboard
from tests.harness import eventually

JOBS = int(os.environ.get("KUOTA_WAITING_JOBS", 0))
pytestmark = pytest.mark.skipif(not JOBS, reason="set KUOTA_WAITING_JOBS=5000")


def median_seconds(command):
    def once():
        began = time.monotonic()
        command()
        return time.monotonic() - began

    return sorted(once() for _ in range(3))[1]


def test_explain_is_no_slower_than_kubectl_and_the_page_stays_smooth(cluster, space):
    def submit(index):
        made = workload(f"waits-{index}", count=3 + index % 4, gpus=1)
        made["metadata"]["annotations"] = {"kuota.dev/expected-runtime": "10m"}
        cluster.create(made, space.name)

    space.queue(8)
    space.create(job("runs", gpus=6, annotations={"kuota.dev/expected-runtime": "1h"}))
    eventually(space.running, {"runs"})
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(submit, range(JOBS - 1)))
    space.create(job("last", pods=4, gpus=1))
    eventually(lambda: space.state("last"), ("False", "WaitingForQuota"), seconds=240)

    explain = lambda: cluster.kuota("explain", "job/last", "-n", space.name)
    assert f"place {JOBS:,} of {JOBS:,}" in explain()
    ours, theirs = median_seconds(explain), median_seconds(lambda: cluster.kubectl("get", "workloads", "-A"))
    print(f"explain {ours:.2f} s, kubectl get workloads -A {theirs:.2f} s\n{explain()}")

    with browser_page() as page, dashboard(cluster) as url:
        page.goto(url)
        page.get_by_text(f"first 100 of {JOBS:,}").wait_for()
        page.evaluate(
            """() => { window.stalls = [];
            new PerformanceObserver((seen) => stalls.push(...seen.getEntries().map((task) => task.duration)))
                .observe({ type: "longtask" }); }"""
        )
        page.wait_for_timeout(6000)
        page.fill("#search", "job/last")
        page.get_by_role("link", name="job/last").wait_for()
        stalls = page.evaluate("stalls")
        print(f"tasks of the page over 50 ms: {stalls}")
    assert ours <= theirs and max(stalls, default=0) < 200
