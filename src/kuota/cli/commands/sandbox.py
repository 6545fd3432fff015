"""`kuota sandbox`."""

import asyncio
import shlex
from contextlib import AsyncExitStack
from pathlib import Path

import click

from kuota.cli import runtime
from kuota.cli.options import config_option
from kuota.files import Paths, load_settings
from kuota.jobs.registry import frameworks_of
from kuota.sandbox import multicluster
from kuota.sandbox.racks import DEFAULT_NODES
from kuota.sandbox.sandbox import sandbox

_WELCOME = """
The sandbox is ready. Kubernetes and kuota are real. The GPU nodes, the autoscaler
and the Kubeflow, JobSet and Ray operators are simulated. In another terminal:

  export KUBECONFIG={kubeconfig}
  export PATH="$PATH":{binaries}
  kubectl get nodes
"""


@click.command("sandbox")
@config_option
@click.option("--workers", type=click.IntRange(0, 4), default=0, help="Also start this many worker clusters.")
@click.option(
    "--nodes", type=click.IntRange(0, 5000), default=DEFAULT_NODES, show_default=True, help="Nodes of 8 GPUs each."
)
def command(config_file: Path | None, workers: int, nodes: int) -> None:
    """Run a local cluster with kuota and simulated GPU nodes."""
    runtime.run(_serve(config_file, workers, nodes))


async def _serve(config_files: Paths, workers: int, nodes: int) -> None:
    config, settings = load_settings(config_files)
    frameworks_of(config)  # A mistake in the file is worth hearing of before the wait.
    click.echo("Starting a local Kubernetes control plane...", err=True)
    async with AsyncExitStack() as stack:
        box = await stack.enter_async_context(sandbox(settings, nodes=nodes))
        others = {
            f"worker{n + 1}": await stack.enter_async_context(sandbox(settings, nodes=nodes)) for n in range(workers)
        }
        if others:
            await multicluster.connect(box, config.namespace, others)
        click.echo(_WELCOME.format(kubeconfig=_quoted(box.plane.kubeconfig()), binaries=_quoted(box.binaries)))
        if others:
            click.echo(
                f"A ClusterQueue with the AdmissionCheck `{multicluster.CHECK}` sends its jobs to these workers:\n"
            )
            for name, worker in others.items():
                click.echo(f"  {name}: kubectl --kubeconfig {_quoted(worker.plane.kubeconfig())}")
            click.echo()
        click.echo(f"kuota's log is {box.processes.log('kuota')}. Ctrl-C removes everything.")
        while True:
            for each in (box, *others.values()):
                each.processes.check()
            await asyncio.sleep(1)


def _quoted(path: Path) -> str:
    return shlex.quote(str(path))
