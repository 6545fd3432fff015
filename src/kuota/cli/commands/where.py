"""`kuota where`."""

import click

from kuota.api.errors import KuotaError
from kuota.cli import completers
from kuota.cli.options import checked_namespace_option, cluster_options


@click.command("where")
@click.argument("job", metavar="KIND/NAME", shell_complete=completers.jobs)
@checked_namespace_option
@cluster_options
def command(job: str, namespace: str | None, kubeconfig: str | None, context: str | None) -> None:
    """Print the worker cluster that a job runs on."""
    from kuota.cli import lookup, runtime
    from kuota.kube.client import Client

    async def show(client: Client) -> None:
        resource, name = lookup.parse_reference(job)
        found = await lookup.find_job(client, resource, namespace or client.default_namespace, name)
        workload = await lookup.find_workload(client, resource, found.metadata)
        if workload is None or not workload.status.cluster_name:
            raise KuotaError(f"{job} is on no worker cluster")
        click.echo(workload.status.cluster_name)

    runtime.connected(kubeconfig, context, show)
