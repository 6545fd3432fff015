"""Flags that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from kuota.api.names import is_dns_label
from kuota.cli import completers

config_option = click.option(
    "--config",
    "config_file",
    type=click.Path(path_type=Path),
    multiple=True,
    help="A Kueue Configuration, OpenShift's Kueue resource, or a folder of them. Later ones go over earlier ones.",
)
output_option = click.option("-o", "--output", type=click.Choice(["json", "yaml"]))
namespace_option = click.option("-n", "--namespace", shell_complete=completers.namespaces)
object_output_option = click.option("-o", "--output", type=click.Choice(["json", "yaml", "name"]))
image_option = click.option("--image", help="kuota's container image, built from its Containerfile.")
yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask.")
timeout_option = click.option(
    "--timeout", type=click.IntRange(1), default=300, show_default=True, help="Seconds to wait for each step."
)


def cluster_options(command: Callable[..., Any]) -> Callable[..., Any]:
    command = click.option("--context", help="The kubeconfig context to use.")(command)
    return click.option("--kubeconfig", help="Instead of $KUBECONFIG or ~/.kube/config.")(command)


def write_options(command: Callable[..., Any]) -> Callable[..., Any]:
    dry_run = click.option(
        "--dry-run", type=click.Choice(["none", "client", "server"]), default="none", help="Change nothing."
    )
    return namespace_option(dry_run(object_output_option(cluster_options(command))))


def _check_namespace(context: click.Context, parameter: click.Parameter, value: str | None) -> str | None:
    if value and not is_dns_label(value):
        raise click.BadParameter(f"{value[:63]!r} is not the name of a namespace")
    return value or None


# For the commands that show what the queue does.
checked_namespace_option = click.option(
    "-n", "--namespace", callback=_check_namespace, shell_complete=completers.namespaces, help="The namespace."
)
everywhere_option = click.option(
    "-A", "--all-namespaces", is_flag=True, help="All of them. This is the default for those who may see all."
)
data_option = click.option("-o", "--output", type=click.Choice(["json", "yaml"]), help="Print data instead of text.")
kueue_config_option = click.option(
    "--config",
    "config_file",
    type=click.Path(path_type=Path),
    help="Kueue's Configuration, for a cluster where no kuota controller answers.",
)
