"""`kuota where`."""

import click

from kuota.api.errors import KuotaError
from kuota.cli import completers, lookup, runtime
from kuota.cli.options import checked_namespace_option, cluster_options
from kuota.kube.client import Client


@click.command("where")
@click.argument("job", metavar="KIND/NAME", shell_complete=completers.jobs)
@checked_namespace_option
@cluster_options
def command(job: str, namespace: str | None, kubeconfig: str | None, context: str | None) -> None:
    """Print the worker cluster that a job runs on."""

    async def show(client: Client) -> None:
        click.echo(await _cluster_of(client, namespace or client.default_namespace, job))

    runtime.connected(kubeconfig, context, show)


async def _cluster_of(client: Client, namespace: str, reference: str) -> str:
    resource, name = lookup.parse_reference(reference)
    workload = await lookup.find_workload(
        client, resource, (await lookup.find_job(client, resource, namespace, name)).metadata
    )
    if workload is None or not workload.status.cluster_name:
        raise KuotaError(f"{reference} is on no worker cluster")
    return workload.status.cluster_name
