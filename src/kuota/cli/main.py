"""The commands. Each imports what it needs when it runs, so that `--help` answers at once."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from kuota.api.errors import KuotaError
from kuota.cli.terminal import printable

_config_option = click.option(
    "--config",
    "config_file",
    type=click.Path(path_type=Path),
    help="A Kueue Configuration file, v1beta1 or v1beta2.",
)


def _cluster_options(command: Callable[..., Any]) -> Callable[..., Any]:
    command = click.option("--context", help="The kubeconfig context to use.")(command)
    return click.option("--kubeconfig", help="Instead of $KUBECONFIG or ~/.kube/config.")(command)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="kuota")
def kuota() -> None:
    """A job queue and GPU quota controller for Kubernetes that serves Kueue's API."""


@kuota.command()
def demo() -> None:
    """Watch jobs queue for 8 GPUs on a local cluster."""
    from kuota.cli import runtime
    from kuota.cli.demo import play

    if not runtime.run(play()):
        raise click.Abort


@kuota.command()
@_config_option
def sandbox(config_file: Path | None) -> None:
    """Run a local cluster with kuota and simulated GPU nodes."""
    from kuota.cli import runtime
    from kuota.cli.sandbox import serve

    runtime.run(serve(config_file))


@kuota.command()
@_config_option
@click.option("--webhook-url", help="Where the API server can reach `kuota run`, if not through its Service.")
@_cluster_options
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


@kuota.command()
@_config_option
@click.option("--log-level", type=click.Choice(["info", "warning", "error"]), default="info", show_default=True)
@_cluster_options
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


@kuota.command()
@click.argument("queues", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--trace", "trace_file", required=True, type=click.Path(path_type=Path), help="The jobs, as CSV.")
@click.option("--restart-cost", default="5m", show_default=True, help="Time lost at each restart of a resumable job.")
@click.option("--resize/--no-resize", default=True, help="Whether jobs may take their gpu_options.")
@click.option("--jobs-out", type=click.Path(path_type=Path), help="Write one CSV row for each job.")
@click.option("--html", type=click.Path(path_type=Path), help="Write a report with charts.")
def simulate(**options: Any) -> None:
    """Play a trace of jobs against queues, with no cluster.

    Each file or folder in QUEUES that holds ClusterQueues is one set-up, and the set-ups are compared.
    What the other files hold, such as flavors and LocalQueues, is common to all of them.
    """
    from kuota.cli.simulate import simulate

    simulate(**options)


def main() -> None:
    try:
        kuota(prog_name="kuota")
    except KuotaError as error:
        sys.exit(f"Error: {printable(str(error))}")
