"""Sends Jobs through the controller on a real API server, and fails if its memory keeps growing.

    python benchmarks/soak.py --jobs 50000

This script stands in for the Job controller and the garbage collector, so no Pods are made. One Job
in five has a priority that preempts, and one in ten can never fit and is deleted while it waits.
"""

import asyncio
import statistics
import time
from pathlib import Path

import click

from kuota.api import names, resources
from kuota.api.documents import Json
from kuota.api.meta import Object, Packed
from kuota.api.times import render_time
from kuota.api.workload import QUOTA_RESERVED, Workload
from kuota.cli import runtime
from kuota.kube.client import Client
from kuota.kube.informer import Informer
from kuota.kube.workqueue import Lane, WorkQueue
from kuota.sandbox.sandbox import bare_sandbox

NAMESPACE, GPU = "default", "nvidia.com/gpu"
QUOTA, IN_FLIGHT, SAMPLES = 16, 100, 50
STALL_SECONDS = 120


def job(number: int) -> Json:
    gpus = QUOTA + 1 if number % 10 == 1 else 1 + number % 4
    container = {"name": "main", "image": f"example.com/train:{number}", "resources": {"limits": {GPU: gpus}}}
    template = {"spec": {"restartPolicy": "Never", "containers": [container]}}
    manifest = resources.JOBS.new(f"job-{number}", spec={"template": template})
    manifest["metadata"]["labels"] = {names.QUEUE: "soak"} | ({names.PRIORITY_CLASS: "high"} if number % 5 == 0 else {})
    return manifest


async def create_queues(client: Client) -> None:
    group = {
        "coveredResources": [GPU],
        "flavors": [{"name": "soak", "resources": [{"name": GPU, "nominalQuota": QUOTA}]}],
    }
    spec = {"namespaceSelector": {}, "resourceGroups": [group], "preemption": {"withinClusterQueue": "LowerPriority"}}
    for resource, name, fields in (
        (resources.FLAVORS, "soak", {}),
        (resources.WORKLOAD_PRIORITIES, "high", {"value": 100}),
        (resources.CLUSTER_QUEUES, "soak", {"spec": spec}),
        (resources.LOCAL_QUEUES, "soak", {"spec": {"clusterQueue": "soak"}}),
    ):
        await client.create(resource, NAMESPACE, resource.new(name, **fields))


class Churn:
    """Completes each Job as soon as it starts, and deletes it and its Workload once that has finished."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self.jobs = Informer(client, resources.JOBS, Packed)
        self.workloads = Informer(client, resources.WORKLOADS, Workload)
        self.work = WorkQueue(16)
        self.gone = 0
        self._room = asyncio.Semaphore(IN_FLIGHT)
        self.jobs.listeners.append(self._on_job)
        self.workloads.listeners.append(self._on_workload)

    async def submit(self, total: int) -> None:
        for number in range(total):
            await self._room.acquire()
            self.work.add(self._create, number, Lane.INTAKE)

    def _on_job(self, _: Object | None, new: Object | None) -> None:
        if new:
            self.work.add(self._complete, new.metadata.key, Lane.QUOTA)

    def _on_workload(self, _: Object | None, new: Object | None) -> None:
        if new:
            self.work.add(self._collect, new.metadata.key, Lane.QUOTA)
        else:
            self.gone += 1
            self._room.release()

    async def _create(self, number: int) -> None:
        await self._client.create(resources.JOBS, NAMESPACE, job(number))

    async def _complete(self, key: str) -> None:
        packed = self.jobs.items.get(key)
        if packed and not (obj := packed.unpack())["spec"]["suspend"] and not obj["status"]:
            now = render_time(time.time())
            conditions = [{"type": kind, "status": "True"} for kind in ("SuccessCriteriaMet", "Complete")]
            status = {"startTime": now, "completionTime": now, "succeeded": 1, "conditions": conditions}
            await self.jobs.patch(packed.metadata, {"status": status}, "status")

    async def _collect(self, key: str) -> None:
        if (workload := self.workloads.items.get(key)) is None:
            return
        waiting = workload.status.condition(QUOTA_RESERVED)
        if workload.finished or (waiting and waiting.reason == "ExceedsMaxQuota"):
            await self._client.delete(resources.JOBS, NAMESPACE, workload.metadata.owner_references[0].name)
        if workload.finished:
            await self._client.delete(resources.WORKLOADS, NAMESPACE, workload.metadata.name)


def resident_mebibytes(pid: int) -> float:
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(status["VmRSS"].split()[0]) / 1024


async def sample(churn: Churn, total: int, pid: int) -> list[float]:
    samples, started = [], time.monotonic()
    for step in range(1, SAMPLES + 1):
        while (gone := churn.gone) < total * step // SAMPLES:
            deadline = time.monotonic() + STALL_SECONDS
            while churn.gone == gone:
                if time.monotonic() > deadline:
                    raise click.ClickException(f"no job has ended for {STALL_SECONDS} s, after {gone}")
                await asyncio.sleep(0.2)
        samples.append(resident_mebibytes(pid))
        if step % 5 == 0:
            click.echo(f"{gone:>7} jobs {time.monotonic() - started:>6.0f} s {samples[-1]:>7.1f} MiB")
    return samples


async def soak(total: int, tolerance: float) -> None:
    async with bare_sandbox() as box:
        await box.install_kuota({})
        await box.start_kuota()
        await create_queues(box.client)
        churn = Churn(box.client)
        churn.work.open()
        tasks = [asyncio.create_task(loop) for loop in (churn.jobs.run(), churn.workloads.run(), churn.submit(total))]
        try:
            samples = await sample(churn, total, box.processes.running["kuota"].pid)
        finally:
            for task in tasks:
                task.cancel()
            await churn.work.close()
    fifth = SAMPLES // 5  # The first fifth is the warm-up.
    early, late = statistics.median(samples[fifth : 2 * fifth]), statistics.median(samples[-fifth:])
    click.echo(f"Memory went from {early:.1f} MiB in the second fifth to {late:.1f} MiB in the last.")
    if late - early > tolerance:
        raise click.ClickException(f"it grew by more than {tolerance} MiB")


@click.command(help=__doc__)
@click.option("--jobs", type=click.IntRange(SAMPLES), default=50_000, show_default=True)
@click.option("--tolerance", type=float, default=3, show_default=True, help="The growth, in MiB, that still passes.")
def main(jobs: int, tolerance: float) -> None:
    if not runtime.run(soak(jobs, tolerance)):
        raise click.Abort


if __name__ == "__main__":
    main()
