"""`kuota uninstall`."""

import shlex

import click

from kuota.api.errors import KuotaError
from kuota.cli import runtime
from kuota.cli.options import cluster_options, timeout_option, yes_option
from kuota.cli.output.terminal import confirm, say
from kuota.install import removal
from kuota.install.migration import handover
from kuota.kube.client import Client


@click.command("uninstall")
@click.option("--dry-run", is_flag=True, help="Only say what would be removed.")
@yes_option
@timeout_option
@cluster_options
def command(dry_run: bool, yes: bool, timeout: int, kubeconfig: str | None, context: str | None) -> None:
    """Remove kuota and its queues from a cluster. Jobs stay."""
    runtime.connected(kubeconfig, context, lambda client: _uninstall(client, dry_run, yes, timeout))


async def _uninstall(client: Client, dry_run: bool, yes: bool, seconds: float) -> None:
    plan = await removal.plan(client)
    if not plan.crds and (move := await handover.begun(client)):
        raise KuotaError(f"a move is half done; finish it, or run: kuota migrate --back {shlex.quote(move.backup)}")
    if not plan.own:
        say(f"kuota is not installed in {client.destination}.")
        return
    say(f"From {client.destination}, this removes:")
    for line in plan.lines:
        say(f"  {line}")
    say("No job is deleted. Those that wait stay suspended." if plan.crds else "The queues stay, for Kueue.")
    if not dry_run:
        confirm(client.destination, "Remove them?", yes)
        await removal.uninstall(client, plan, seconds)
        say("Removed.")
