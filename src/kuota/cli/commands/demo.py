"""`kuota demo`."""

import asyncio
from typing import NamedTuple

import click
from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from kuota.api import names, resizing, resources
from kuota.api.documents import Json
from kuota.api.errors import KuotaError
from kuota.api.meta import Resource
from kuota.api.resizing import requested_pod_sets, total_gpus
from kuota.api.resources import WORKLOADS
from kuota.api.topology import HOSTNAME
from kuota.api.topology_request import REQUIRED
from kuota.api.workload import EVICTED, QUOTA_RESERVED, Workload
from kuota.cli import runtime
from kuota.jobs.kubeflow import PyTorchJob
from kuota.kube.client import Client
from kuota.kube.informer import Informer
from kuota.kube.listing import list_objects
from kuota.sandbox.nodes import RUN_FOR, STOP_AFTER
from kuota.sandbox.racks import RACK
from kuota.sandbox.sandbox import sandbox

GPU = "nvidia.com/gpu"
GPUS = 8
RACKS_GPUS = 32  # all of the sandbox's: two racks of two nodes
NAMESPACE = "default"
Manifest = tuple[Resource, Json]


class Step(NamedTuple):
    caption: str
    submit: list[Manifest]
    until: dict[str, str]  # the state that each of these jobs must reach before the next step
    ending: tuple[str, ...] = ()  # Jobs run until a step lets them end, so a slow machine tells the same story.
    afresh: int = 0  # If set, the earlier jobs are deleted first, and there are this many GPUs from now on.


def _pod(gpus: int) -> Json:
    container = {"name": "train", "image": "example.com/fine-tune", "resources": {"limits": {GPU: gpus}}}
    return {
        "metadata": {"annotations": {RUN_FOR: "1h", STOP_AFTER: "1s"}},
        "spec": {"restartPolicy": "Never", "containers": [container]},
    }


def _queued(resource: Resource, name: str, spec: Json, labels: Json | None = None, **annotations: str) -> Manifest:
    job = resource.new(name, NAMESPACE, spec=spec)
    job["metadata"]["labels"] = {names.QUEUE: "team", **(labels or {})}
    job["metadata"]["annotations"] = annotations
    return resource, job


def _job(name: str, gpus: int, urgent: bool = False) -> Manifest:
    labels = {names.PRIORITY_CLASS: "urgent"} if urgent else {}
    return _queued(resources.JOBS, name, {"template": _pod(gpus)}, labels)


def _in_one_rack(name: str, pods: int, gpus: int) -> Manifest:
    template = _pod(gpus)
    template["metadata"]["annotations"][REQUIRED] = RACK
    spec = {"parallelism": pods, "completions": pods, "template": template}
    return _queued(resources.JOBS, name, spec, {names.QUEUE: "racks"})


def _shrinkable(name: str) -> Manifest:
    roles = {role: {"replicas": count, "template": _pod(2)} for role, count in (("Master", 1), ("Worker", 3))}
    asks = {resizing.GPUS: "8,4,2", resizing.RESUMABLE: "true", resizing.GROW_AFTER: "3s"}
    return _queued(PyTorchJob.resource, name, {"pytorchReplicaSpecs": roles}, None, **asks)


def _queue(name: str, local: str, flavor: str, gpus: int) -> list[Manifest]:
    quota = {"name": flavor, "resources": [{"name": GPU, "nominalQuota": gpus}]}
    rules = {
        "namespaceSelector": {},
        "preemption": {"withinClusterQueue": "LowerPriority"},
        "resourceGroups": [{"coveredResources": [GPU], "flavors": [quota]}],
    }
    return [
        (resources.CLUSTER_QUEUES, resources.CLUSTER_QUEUES.new(name, spec=rules)),
        (resources.LOCAL_QUEUES, resources.LOCAL_QUEUES.new(local, NAMESPACE, spec={"clusterQueue": name})),
    ]


_LEVELS = [{"nodeLabel": RACK}, {"nodeLabel": HOSTNAME}]
_RACKED = {"nodeLabels": {"nvidia.com/gpu.present": "true"}, "topologyName": "racks"}
QUEUES: list[Manifest] = [
    (resources.TOPOLOGIES, resources.TOPOLOGIES.new("racks", spec={"levels": _LEVELS})),
    (resources.FLAVORS, resources.FLAVORS.new("racked", spec=_RACKED)),
    (resources.FLAVORS, resources.FLAVORS.new("gpu")),
    (resources.WORKLOAD_PRIORITIES, resources.WORKLOAD_PRIORITIES.new("urgent", value=100)),
    *_queue("gpus", "team", "gpu", GPUS),
    *_queue("racks", "racks", "racked", RACKS_GPUS),
]
_FIRST_JOBS = ("tune-llama", "tune-granite", "tune-mistral", "urgent-eval")
STEPS = [
    Step(
        "Three jobs ask for 4 GPUs each, and the queue has 8. Two run; one waits.",
        [_job("tune-llama", 4), _job("tune-granite", 4), _job("tune-mistral", 4)],
        {"tune-llama": "Running", "tune-granite": "Running", "tune-mistral": "Waiting"},
    ),
    Step(
        "An urgent job arrives, and preempts the newest one.",
        [_job("urgent-eval", 4, urgent=True)],
        {"urgent-eval": "Running", "tune-granite": "Waiting"},
    ),
    Step(
        "Each job that finishes gives its GPUs back, and the next in line starts.",
        [],
        dict.fromkeys(_FIRST_JOBS, "Finished"),
        ending=_FIRST_JOBS,
    ),
    Step(
        "A PyTorchJob asks for 8 GPUs while 4 are taken. It accepts 4, so it shrinks and starts now.",
        [_job("short-eval", 4), _shrinkable("tune-qwen")],
        {"tune-qwen": "Shrunk"},
    ),
    Step(
        "It resumes from checkpoints, so when the rest come free it is restarted at its full size.",
        [],
        {"tune-qwen": "Running"},
        ending=("short-eval",),
    ),
    Step(
        "Another queue knows its nodes: two racks, each with two nodes of 8 GPUs. Two jobs are placed, a rack each.",
        [_in_one_rack("embed", 2, 5), _in_one_rack("distill", 2, 5)],
        {"embed": "Running", "distill": "Running"},
        afresh=RACKS_GPUS,
    ),
    Step(
        "There is quota for a pod of 8 GPUs, but no node could run it. So it waits, and holds nothing.",
        [_in_one_rack("pretrain", 1, 8)],
        {"pretrain": "Waiting"},
    ),
    Step("When a whole node comes free, it is placed there.", [], {"pretrain": "Running"}, ending=("embed",)),
]


_COLOURS = {"Running": "green", "Shrunk": "cyan", "Waiting": "yellow", "Stopping": "red", "Finished": "dim"}
_STEP_SECONDS = 60
_READING_SECONDS = 1.5
_POLL_SECONDS = 0.1
_LAST_RUN = "3s"


@click.command("demo")
def command() -> None:
    """Watch jobs queue for GPUs on a local cluster."""
    if not runtime.run(_play()):
        raise click.Abort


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
    admission = workload.status.admission
    if state == "Running" and admission and (placed := admission.pod_set_assignments[0].topology_assignment):
        return _Row(owner.name, owner.kind, gpus, state, f"On {', '.join(path[-1] for path, _ in placed.domains())}")
    condition = workload.status.condition(EVICTED if state == "Stopping" else QUOTA_RESERVED)
    return _Row(owner.name, owner.kind, gpus, state, condition.message if condition else "")


def _picture(rows: list[_Row], gpus: int) -> Group:
    table = Table("Job", "Kind", "GPUs", "State", "Why", box=None, pad_edge=False)
    for row in rows:
        table.add_row(row.job, row.kind, str(row.gpus), Text(row.state, _COLOURS[row.state]), Text(row.why, "dim"))
    used = sum(row.gpus for row in rows if row.state in ("Running", "Shrunk", "Stopping"))
    bar = Text.assemble("\nGPUs ", ("██" * used, "green"), ("░░" * (gpus - used), "dim"), f" {used} of {gpus}\n")
    return Group(bar, table)


async def _play() -> None:
    console = Console(highlight=False)
    console.print("Starting a real Kubernetes control plane with simulated GPU nodes...")
    async with sandbox() as box:
        for resource, body in QUEUES:
            await box.client.create(resource, NAMESPACE, body)
        workloads = Informer(box.client, WORKLOADS, Workload)
        rows: dict[str, _Row] = {}
        gpus, clearing = GPUS, False
        with Live(console=console, auto_refresh=False) as live:

            def show(_: Workload | None, workload: Workload | None) -> None:
                if clearing or not (workload and workload.metadata.owner_references):
                    return
                if (row := _row(workload)).state == "Waiting" and not row.why:  # It has not had its turn yet.
                    return
                before, rows[row.job] = rows.get(row.job), row
                live.update(_picture(list(rows.values()), gpus), refresh=True)
                if not console.is_terminal and (before is None or before.state != row.state):
                    console.print(
                        f"  {row.job:13} {row.gpus:2} GPUs  {row.state:9}{row.why}", markup=False, soft_wrap=True
                    )

            workloads.listeners.append(show)
            watch = asyncio.create_task(workloads.run())
            try:
                for step in STEPS:
                    if step.afresh:
                        clearing = True
                        await _clear(box.client, workloads)
                        rows.clear()
                        gpus, clearing = step.afresh, False
                    console.print(f"\n{step.caption}", style="bold")
                    await _take(step, box.client, rows)
                    await asyncio.sleep(_READING_SECONDS)
            finally:
                watch.cancel()
    console.print("\nNext: `kuota sandbox` keeps such a cluster running for your own manifests.")


async def _clear(client: Client, workloads: Informer[Workload]) -> None:
    """Deletes every job, and waits until its Workload and pods have gone too."""
    for resource in (resources.JOBS, PyTorchJob.resource):
        await client.request("DELETE", resource.path(NAMESPACE), {"propagationPolicy": "Background"})
    async with asyncio.timeout(_STEP_SECONDS):
        while workloads.items or await list_objects(client, resources.PODS, NAMESPACE, {}):
            await asyncio.sleep(0.1)


async def _take(step: Step, client: Client, rows: dict[str, _Row]) -> None:
    try:
        async with asyncio.timeout(_STEP_SECONDS):
            for resource, body in step.submit:
                await client.create(resource, NAMESPACE, body)
                while body["metadata"]["name"] not in rows:  # One at a time, so that their order is certain.
                    await asyncio.sleep(_POLL_SECONDS)
            while not all(job in rows and rows[job].state == state for job, state in step.until.items()):
                await _let_end(step.ending, client)
                await asyncio.sleep(_POLL_SECONDS)
    except TimeoutError:
        seen = {job: row.state for job, row in rows.items()}
        raise KuotaError(f"the demo waited in vain for {step.until}, and has {seen}") from None


async def _let_end(jobs: tuple[str, ...], client: Client) -> None:
    for pod in await list_objects(client, resources.PODS, NAMESPACE, {}):
        meta = pod["metadata"]
        if (
            meta["labels"].get("job-name") in jobs
            and meta["annotations"][RUN_FOR] != _LAST_RUN
            and "deletionTimestamp" not in meta
        ):
            await client.patch(
                resources.PODS, NAMESPACE, meta["name"], {"metadata": {"annotations": {RUN_FOR: _LAST_RUN}}}
            )
