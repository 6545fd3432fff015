"""Flags that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

config_option = click.option(
    "--config",
    "config_file",
    type=click.Path(path_type=Path),
    multiple=True,
    help="A Kueue Configuration, OpenShift's Kueue resource, or a folder of them. Later ones go over earlier ones.",
)


def cluster_options(command: Callable[..., Any]) -> Callable[..., Any]:
    command = click.option("--context", help="The kubeconfig context to use.")(command)
    return click.option("--kubeconfig", help="Instead of $KUBECONFIG or ~/.kube/config.")(command)
