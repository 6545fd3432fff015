"""`kuota demo`: plays a story on the sandbox, and shows the Workloads as they change."""

import asyncio
from typing import NamedTuple

from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from kuota.api import resizing
from kuota.api.errors import KuotaError
from kuota.api.resizing import requested_pod_sets, total_gpus
from kuota.api.resources import WORKLOADS
from kuota.api.workload import EVICTED, QUOTA_RESERVED, Workload
from kuota.cli.demo_story import GPUS, NAMESPACE, QUEUES, SCENES, Manifest
from kuota.kube.client import Client
from kuota.kube.informer import Informer
from kuota.sandbox.sandbox import sandbox

_COLOURS = {"Running": "green", "Shrunk": "cyan", "Waiting": "yellow", "Stopping": "red", "Finished": "dim"}
_SCENE_SECONDS = 60
_READING_SECONDS = 1.5


class _Row(NamedTuple):
    job: str
    kind: str
    gpus: int
    state: str
    why: str


def _row(workload: Workload) -> _Row:
    owner = workload.metadata.owner_references[0]
    gpus = total_gpus(workload.spec.pod_sets)
    if workload.finished:
        return _Row(owner.name, owner.kind, gpus, "Finished", "")
    state = "Running" if workload.may_run else "Stopping" if workload.reservation else "Waiting"
    if state == "Running" and workload.status.true(resizing.CONDITION):
        return _Row(owner.name, owner.kind, gpus, "Shrunk", f"It asked for {total_gpus(requested_pod_sets(workload))}")
    condition = workload.status.condition(EVICTED if state == "Stopping" else QUOTA_RESERVED)
    return _Row(owner.name, owner.kind, gpus, state, condition.message if condition else "")


def _picture(rows: list[_Row]) -> Group:
    table = Table("Job", "Kind", "GPUs", "State", "Why", box=None, pad_edge=False)
    for row in rows:
        table.add_row(row.job, row.kind, str(row.gpus), Text(row.state, _COLOURS[row.state]), Text(row.why, "dim"))
    used = sum(row.gpus for row in rows if row.state in ("Running", "Shrunk", "Stopping"))
    bar = Text.assemble("\nGPUs ", ("██" * used, "green"), ("░░" * (GPUS - used), "dim"), f" {used} of {GPUS}\n")
    return Group(bar, table)


async def _create(client: Client, manifests: list[Manifest], pause: float) -> None:
    for resource, body in manifests:
        await client.create(resource, NAMESPACE, body)
        await asyncio.sleep(pause)


async def play() -> None:
    console = Console(highlight=False)
    console.print("Starting a real Kubernetes control plane with simulated GPU nodes...")
    async with sandbox() as box:
        await _create(box.client, QUEUES, 0)
        workloads = Informer(box.client, WORKLOADS, Workload)
        rows: dict[str, _Row] = {}
        with Live(console=console, auto_refresh=False) as live:

            def show(_: Workload | None, workload: Workload | None) -> None:
                if not (workload and workload.metadata.owner_references):
                    return
                if (row := _row(workload)).state == "Waiting" and not row.why:  # It has not had its turn yet.
                    return
                before, rows[row.job] = rows.get(row.job), row
                live.update(_picture(list(rows.values())), refresh=True)
                if not console.is_terminal and (before is None or before.state != row.state):
                    console.print(
                        f"  {row.job:13} {row.gpus} GPUs  {row.state:9}{row.why}", markup=False, soft_wrap=True
                    )

            workloads.listeners.append(show)
            watch = asyncio.create_task(workloads.run())
            try:
                for scene in SCENES:
                    console.print(f"\n{scene.caption}", style="bold")
                    await _create(box.client, scene.submit, 0.3)
                    await _reach(scene.until, rows)
                    await asyncio.sleep(_READING_SECONDS)
            finally:
                watch.cancel()
    console.print("\nNext: `kuota sandbox` keeps such a cluster running for your own manifests.")


async def _reach(states: dict[str, str], rows: dict[str, _Row]) -> None:
    for _ in range(_SCENE_SECONDS * 20):
        if all(job in rows and rows[job].state == state for job, state in states.items()):
            return
        await asyncio.sleep(0.05)
    raise KuotaError(f"the demo waited in vain for {states}")
