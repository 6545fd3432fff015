"""`kuota sandbox`."""

import shlex
from pathlib import Path

import click

from kuota.api.manifests import read_manifests
from kuota.cli.files import load_configuration, read_file
from kuota.jobs.registry import frameworks_of
from kuota.sandbox.sandbox import sandbox


async def serve(config_file: Path | None) -> None:
    frameworks_of(load_configuration(config_file))  # A mistake in the file is worth hearing of before the wait.
    settings = read_manifests(read_file(config_file), str(config_file))[0] if config_file else {}
    click.echo("Starting a local Kubernetes control plane...", err=True)
    async with sandbox(settings) as box:
        click.echo(
            "\nThe sandbox is ready. Kubernetes and kuota are real; the GPU nodes, and the\n"
            "autoscaler and the Kubeflow, JobSet and Ray operators, are simulated.\n"
            "In another terminal:\n\n"
            f"  export KUBECONFIG={shlex.quote(str(box.plane.kubeconfig()))}\n"
            f'  export PATH="$PATH":{shlex.quote(str(box.binaries))}\n'
            "  kubectl get nodes\n\n"
            f"kuota's log is {box.processes.log('kuota')}. Ctrl-C removes everything."
        )
        await box.wait()
