"""Trying kuota with no cluster of your own."""

from pathlib import Path
from typing import Any

import click

from kuota.cli.commands.options import config_option


@click.command()
def demo() -> None:
    """Watch jobs queue for 8 GPUs on a local cluster."""
    from kuota.cli import runtime
    from kuota.cli.demo import play

    if not runtime.run(play()):
        raise click.Abort


@click.command()
@config_option
@click.option("--workers", type=click.IntRange(0, 4), default=0, help="Also start this many worker clusters.")
def sandbox(config_file: Path | None, workers: int) -> None:
    """Run a local cluster with kuota and simulated GPU nodes."""
    from kuota.cli import runtime
    from kuota.cli.sandbox import serve

    runtime.run(serve(config_file, workers))


@click.command()
@click.argument("queues", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--trace", "trace_file", required=True, type=click.Path(path_type=Path), help="The jobs, as CSV.")
@click.option("--restart-cost", default="5m", show_default=True, help="Time lost at each restart of a resumable job.")
@click.option("--resize/--no-resize", default=True, help="Whether jobs may take their gpu_options.")
@click.option("--estimates", is_flag=True, help="Estimate each waiting job's start, and report the error. Slower.")
@click.option("--jobs-out", type=click.Path(path_type=Path), help="Write one CSV row for each job.")
@click.option("--html", type=click.Path(path_type=Path), help="Write a report with charts.")
def simulate(**options: Any) -> None:
    """Play a trace of jobs against queues, with no cluster.

    Each file or folder in QUEUES that holds ClusterQueues is one set-up, and the set-ups are compared.
    What the other files hold, such as flavors and LocalQueues, is common to all of them.
    """
    from kuota.cli.simulate import simulate

    simulate(**options)


COMMANDS: list[click.Command] = [demo, sandbox, simulate]
