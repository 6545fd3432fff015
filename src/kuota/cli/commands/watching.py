"""Seeing what the queue does."""

import click

from kuota.cli.commands.options import cluster_options


@click.command()
@click.argument("job", metavar="KIND/NAME")
@click.option("-n", "--namespace")
@cluster_options
def where(job: str, namespace: str | None, kubeconfig: str | None, context: str | None) -> None:
    """Print the worker cluster that a job runs on."""
    from kuota.cli import files, lookup, runtime

    async def show() -> None:
        async with runtime.connect(kubeconfig, context, files.load_configuration(None)) as client:
            click.echo(await lookup.cluster_of(client, namespace or client.default_namespace, job))

    runtime.run(show())


COMMANDS: list[click.Command] = [where]
