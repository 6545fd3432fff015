"""The entry points, and the list of commands."""

import sys
from importlib import import_module
from pathlib import Path

import click
from click.shell_completion import ShellComplete

from kuota.api.errors import KuotaError
from kuota.cli.completers import VARIABLE
from kuota.cli.output.terminal import printable

# Each is the `command` of the file of its name in commands/. The text is the first line of its help.
COMMANDS = {
    "check": "Find mistakes in manifests or in a cluster.",
    "completion": "Print a completion script. Use it as: source <(kuota completion bash)",
    "create": "Create a ClusterQueue (cq), LocalQueue (lq) or ResourceFlavor (rf).",
    "dashboard": "Serve a live, read-only web page on this machine.",
    "demo": "Watch jobs queue for GPUs on a local cluster.",
    "explain": "Say why a job waits and what would start it, or how it runs.",
    "install": "Install or upgrade kuota in a cluster.",
    "list": "List queues, flavors, Workloads or a job's pods.",
    "migrate": "Take over from Kueue, or go back to it, while jobs keep running.",
    "resize": "Make a waiting job start with another number of GPUs.",
    "resume": "Undo `kuota stop`.",
    "run": "Run the controller in the foreground.",
    "sandbox": "Run a local cluster with kuota and simulated GPU nodes.",
    "simulate": "Play a trace of jobs against queues, with no cluster.",
    "size": "Work out how many GPUs a fine-tuning job needs, with no cluster.",
    "status": "Show the cohort tree, the quota that is used, borrowed and lent, and who waits.",
    "stop": "Stop a queue or a job, and evict what is running.",
    "trace": "Write a cluster's Workloads as a trace for `kuota simulate`.",
    "uninstall": "Remove kuota and its queues from a cluster. Jobs stay.",
    "usage": "Report resource-hours by queue and namespace.",
    "where": "Print the worker cluster that a job runs on.",
}


class _LazyGroup(click.Group):
    """Imports only the command that is run, so that `--help` and the completion of names answer at once."""

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, listed, rest = super().resolve_command(ctx, args)
        return name, listed and import_module(f"kuota.cli.commands.{name}").command, rest


@click.group(
    cls=_LazyGroup,
    commands=[click.Command(name, help=summary) for name, summary in COMMANDS.items()],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="kuota")
def kuota() -> None:
    """A job queue and GPU quota controller for Kubernetes that serves Kueue's API."""


def main() -> None:
    try:
        name = "kubectl kuota" if Path(sys.argv[0]).name == "kubectl-kuota" else "kuota"
        kuota(prog_name=name, complete_var=VARIABLE)
    except KuotaError as error:
        sys.exit(f"Error: {printable(str(error))}")


def complete_for_kubectl() -> None:
    """The program kubectl_complete-kuota, which kubectl runs to complete `kubectl kuota`."""
    *done, incomplete = sys.argv[1:] or [""]
    items = ShellComplete(kuota, {}, "kuota", VARIABLE).get_completions(done, incomplete)
    plain = [item.value for item in items if item.type == "plain"]
    # The last line is Cobra's directive: 0 lets the shell offer file names, and 4 does not.
    click.echo("\n".join([*plain, ":0" if len(plain) < len(items) else ":4"]))
