"""Reporting what was used."""

from datetime import UTC, datetime

import click

from kuota.cli.commands.options import cluster_options

_DAY = click.DateTime(["%Y-%m-%d"])


@click.command()
@click.option("--since", type=_DAY, help="The first day, in UTC.  [default: the first of the month]")
@click.option("--until", type=_DAY, help="The last day.  [default: today]")
@click.option("--by", type=click.Choice(["queue", "clusterqueue", "namespace"]), default="queue", show_default=True)
@click.option("-o", "--output", type=click.Choice(["table", "csv", "json"]), default="table", show_default=True)
@click.option("--kuota-namespace", "home", default="kueue-system", show_default=True, help="Where kuota runs.")
@cluster_options
def usage(
    since: datetime | None,
    until: datetime | None,
    by: str,
    output: str,
    home: str,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    """Report resource-hours by queue and namespace."""
    from kuota.cli import runtime
    from kuota.cli.usage import report

    last = (until or datetime.now(UTC)).date()
    first = since.date() if since else last.replace(day=1)
    if first > last:
        raise click.BadParameter(f"{first} is after the last day, {last}", param_hint="--since")

    runtime.connected(kubeconfig, context, lambda client: report(client, home, first, last, by, output))


COMMANDS: list[click.Command] = [usage]
