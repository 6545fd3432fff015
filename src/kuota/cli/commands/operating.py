"""Installing and running the controller."""

from pathlib import Path

import click

from kuota.cli.commands.options import cluster_options, config_option


@click.command()
@config_option
@click.option("--webhook-url", help="Where the API server can reach `kuota run`, if not through its Service.")
@cluster_options
def install(config_file: Path | None, webhook_url: str | None, kubeconfig: str | None, context: str | None) -> None:
    """Create or update kuota's CRDs and webhooks in a cluster."""
    from kuota.cli import files, runtime
    from kuota.install import installer

    config = files.load_configuration(config_file)

    async def apply() -> None:
        async with runtime.connect(kubeconfig, context, config) as client:
            await installer.install(client, config, webhook_url)

    if not runtime.run(apply()):
        raise click.Abort
    click.echo("Installed the CRDs and webhooks. Labelled jobs are refused until `kuota run` is up.")


@click.command()
@config_option
@click.option("--log-level", type=click.Choice(["info", "warning", "error"]), default="info", show_default=True)
@cluster_options
def run(config_file: Path | None, log_level: str, kubeconfig: str | None, context: str | None) -> None:
    """Run the controller in the foreground."""
    from kuota.cli import files, logs, runtime
    from kuota.controller.app import run_controller

    logs.configure_logging(log_level)
    config = files.load_configuration(config_file)

    async def control() -> None:
        async with runtime.connect(kubeconfig, context, config) as client:
            await run_controller(client, config)

    runtime.run(control())


COMMANDS: list[click.Command] = [install, run]
