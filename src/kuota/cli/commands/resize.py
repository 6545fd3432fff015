"""`kuota resize`."""

import asyncio

import click

from kuota.api import resizing
from kuota.api.config import Configuration
from kuota.api.documents import dig
from kuota.api.errors import InvalidError, KuotaError
from kuota.api.resources import WORKLOADS
from kuota.cli import completers, lookup
from kuota.cli.lookup import checked_name
from kuota.cli.options import write_options
from kuota.cli.runtime import connected
from kuota.cli.writes import patch_object, report
from kuota.jobs.registry import frameworks_of
from kuota.jobs.resizable import ResizableJob
from kuota.kube.client import Client

_TIMEOUT_SECONDS = 15


@click.command("resize")
@click.argument("job", metavar="KIND/NAME", shell_complete=completers.jobs)
@click.option("--gpus", required=True, type=click.IntRange(1, 99_999), help="Over all of its pods.")
@write_options
def command(
    job: str,
    gpus: int,
    namespace: str | None,
    dry_run: str,
    output: str | None,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    """Make a waiting job start with another number of GPUs."""
    # The controller does the resizing, when it admits the job. This records the request.
    resource, name = lookup.parse_reference(job)
    resizable = [kind.resource for kind in frameworks_of(Configuration()).known if issubclass(kind, ResizableJob)]
    if resource not in resizable:
        raise InvalidError(f"a {resource.kind} cannot be resized, only {', '.join(each.kind for each in resizable)}")

    async def change(client: Client) -> None:
        where = checked_name(namespace or client.default_namespace)
        meta = (await lookup.find_job(client, resource, where, name)).metadata
        if (workload := await lookup.find_workload(client, resource, meta)) is None:
            raise KuotaError(f"{job} has no Workload, so it is in no queue")
        if workload.finished:
            raise KuotaError(f"{job} has finished")
        if workload.reservation or resizing.RESIZED in meta.annotations:
            raise KuotaError(f"{job} holds quota, and only a waiting job can be resized; `kuota stop {job}` stops it")
        # The version makes this fail if the job has started meanwhile.
        patch = {"metadata": {"resourceVersion": meta.resource_version, "annotations": {resizing.RESIZE_TO: str(gpus)}}}
        changed = await patch_object(client, resource, where, name, patch, dry_run)
        if dry_run == "none":
            await _await_controller(client, where, workload.metadata.name, str(gpus))
        report(changed, f"will start with {gpus} GPU{'' if gpus == 1 else 's'}", dry_run, output)

    connected(kubeconfig, context, change)


async def _await_controller(client: Client, namespace: str, workload: str, gpus: str) -> None:
    for _ in range(_TIMEOUT_SECONDS * 5):
        found = await client.get_json(WORKLOADS, namespace, workload)
        if dig(found, "metadata.annotations", {}).get(resizing.RESIZE_TO) == gpus:
            return
        await asyncio.sleep(0.2)
    raise KuotaError(f"the job now has {resizing.RESIZE_TO}={gpus}, but no kuota controller has taken that up")
