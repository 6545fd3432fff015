"""Flags that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

config_option = click.option(
    "--config",
    "config_file",
    type=click.Path(path_type=Path),
    help="A Kueue Configuration file, v1beta1 or v1beta2.",
)


def cluster_options(command: Callable[..., Any]) -> Callable[..., Any]:
    command = click.option("--context", help="The kubeconfig context to use.")(command)
    return click.option("--kubeconfig", help="Instead of $KUBECONFIG or ~/.kube/config.")(command)
