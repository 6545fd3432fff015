"""The entry point."""

import sys
from pathlib import Path

import click

from kuota.api.errors import KuotaError
from kuota.cli.commands import managing, operating, reporting, trying, watching
from kuota.cli.terminal import printable


@click.group(
    commands=[*trying.COMMANDS, *operating.COMMANDS, *watching.COMMANDS, *managing.COMMANDS, *reporting.COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="kuota")
def kuota() -> None:
    """A job queue and GPU quota controller for Kubernetes that serves Kueue's API."""


def main() -> None:
    try:
        name = "kubectl kuota" if Path(sys.argv[0]).name == "kubectl-kuota" else "kuota"
        kuota(prog_name=name, complete_var="_KUOTA_COMPLETE")
    except KuotaError as error:
        sys.exit(f"Error: {printable(str(error))}")
