"""`kuota trace`."""

import time
from pathlib import Path

import click

from kuota.api.errors import InvalidError, KuotaError
from kuota.api.resources import WORKLOADS
from kuota.api.times import parse_duration
from kuota.cli import runtime
from kuota.cli.options import checked_namespace_option, cluster_options
from kuota.cli.output.terminal import printable
from kuota.files import write_file
from kuota.kube.client import Client
from kuota.kube.listing import each_object
from kuota.simulate.history import History


@click.command("trace")
@checked_namespace_option
@click.option("-A", "--all-namespaces", is_flag=True, help="All of them. This is the default.")
@click.option("--since", help="Leave out the jobs that ended longer ago than this, such as 168h.")
@click.option("-o", "--output", type=click.Path(path_type=Path), help="Write to this file, not to standard output.")
@cluster_options
def command(
    namespace: str | None,
    all_namespaces: bool,
    since: str | None,
    output: Path | None,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    """Write a cluster's Workloads as a trace for `kuota simulate`.

    It only reads, and works under kuota or Kueue. What it could not know goes to standard error.
    """
    now = time.time()
    try:
        history = History(now, now - parse_duration(since) if since else 0)
    except InvalidError as error:
        raise InvalidError(f"--since: {error}") from None

    async def read(client: Client) -> None:
        async for obj in each_object(client, WORKLOADS, "" if all_namespaces else namespace or "", {}):
            history.add(obj)

    runtime.connected(kubeconfig, context, read)
    for note in history.notes():
        click.echo(printable(note), err=True)
    if not history.rows:
        raise KuotaError("there is no job to write")
    if output:
        write_file(output, history.csv())
    else:
        click.echo(history.csv(), nl=False)
