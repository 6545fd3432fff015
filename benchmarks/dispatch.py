"""Dispatches Jobs from a manager to two workers, and times that until all have run and reported back.

    python -m benchmarks.dispatch kueue kuota kuota:kueue kueue:kuota

Each argument is a fleet, as MANAGER[:WORKERS]. This builds on the yardstick, which KUOTA_SHARED must hold.
"""

import argparse
import asyncio
import base64
import json
import time
from contextlib import AsyncExitStack

from benchmarks.yardstick import load, running
from kuota.sandbox.processes import free_port

GROUP = "kueue.x-k8s.io"
QUEUE = "c0-q0"


def kueue(kind, name, **spec):
    return {"apiVersion": f"{GROUP}/v1beta2", "kind": kind, "metadata": {"name": name}, "spec": spec}


class WorkerDriver(load.Driver):
    """Completes each Job as soon as it starts."""

    def _on_job(self, event, obj):
        name = obj["metadata"]["name"]
        self.jobs.setdefault(name, load.Job(name, QUEUE, seconds=0))
        super()._on_job(event, obj)


async def connect(manager, workers):
    for name, worker in workers.items():
        kubeconfig = json.loads(worker.kubeconfig.read_text())
        authority = base64.b64encode((worker.certs / "ca.crt").read_bytes()).decode()
        kubeconfig["clusters"][0]["cluster"] = {"server": worker.url, "certificate-authority-data": authority}
        metadata, data = {"name": name, "namespace": "kueue-system"}, {"kubeconfig": json.dumps(kubeconfig)}
        await manager.create({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data})
        source = {"kubeConfig": {"locationType": "Secret", "location": name}}
        await manager.create(kueue("MultiKueueCluster", name, clusterSource=source))
    await manager.create(kueue("MultiKueueConfig", "fleet", clusters=list(workers)))
    parameters = {"apiGroup": GROUP, "kind": "MultiKueueConfig", "name": "fleet"}
    await manager.create(kueue("AdmissionCheck", "fleet", controllerName=f"{GROUP}/multikueue", parameters=parameters))
    checks = {"admissionChecksStrategy": {"admissionChecks": [{"name": "fleet"}]}}
    await manager.call("PATCH", f"/apis/{GROUP}/v1beta2/clusterqueues/{QUEUE}", {"spec": checks})
    await asyncio.sleep(3)


def own_port():
    """The three controllers share this host."""
    return {"visibilityServer": {"bindPort": free_port()}}


async def measure(fleet, count):
    boss, _, hands = fleet.partition(":")
    async with AsyncExitStack() as stack:
        manager = load.Driver(await stack.enter_async_context(running(boss, own_port())))
        workers = [WorkerDriver(await stack.enter_async_context(running(hands or boss, own_port()))) for _ in range(2)]
        await asyncio.gather(*(each.queues(cohorts=1, each=1, gpus=100_000) for each in (manager, *workers)))
        await connect(manager.cluster, {f"worker{n}": worker.cluster for n, worker in enumerate(workers)})
        began = time.monotonic()
        await load.in_parallel(manager.submit, [load.Job(f"job-{n}", QUEUE) for n in range(count)])
        await manager.cluster.until(lambda: sum(w.started for w in workers) >= count, 600, "every Job started")
        dispatched = time.monotonic() - began
        await manager.cluster.until(lambda: manager.finished_workloads() == count, 600, "every Job reported back")
        runs = sum(job.starts for worker in workers for job in worker.jobs.values())
        print(f"{fleet:12} started {dispatched:6.1f} s, reported {time.monotonic() - began:6.1f} s, {runs} runs")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fleets", nargs="+")
    parser.add_argument("--jobs", type=int, default=500)
    arguments = parser.parse_args()
    for fleet in arguments.fleets:
        asyncio.run(measure(fleet, arguments.jobs))
