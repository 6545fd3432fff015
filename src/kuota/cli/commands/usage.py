"""`kuota usage`."""

import csv
import json
import sys
from collections.abc import Iterable
from datetime import UTC, date, datetime

import click
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from kuota.api.usage import UsageRecord
from kuota.cli import runtime
from kuota.cli.options import cluster_options
from kuota.cli.output.terminal import printable
from kuota.controller.budgets.usage_records import stored_records
from kuota.kube.client import Client
from kuota.simulate.summary import spreadsheet_safe

_DAY = click.DateTime(["%Y-%m-%d"])
_TITLES = {"clusterQueue": "ClusterQueue", "namespace": "Namespace", "localQueue": "LocalQueue"}
_GROUPS = {"queue": tuple(_TITLES), "clusterqueue": ("clusterQueue",), "namespace": ("namespace",)}


@click.command("usage")
@click.option("--since", type=_DAY, help="The first day, in UTC.  [default: the first of the month]")
@click.option("--until", type=_DAY, help="The last day.  [default: today]")
@click.option("--by", type=click.Choice(["queue", "clusterqueue", "namespace"]), default="queue", show_default=True)
@click.option("-o", "--output", type=click.Choice(["table", "csv", "json"]), default="table", show_default=True)
@click.option("--kuota-namespace", "home", default="kueue-system", show_default=True, help="Where kuota runs.")
@cluster_options
def command(
    since: datetime | None,
    until: datetime | None,
    by: str,
    output: str,
    home: str,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    """Report resource-hours by queue and namespace."""
    last = (until or datetime.now(UTC)).date()
    first = since.date() if since else last.replace(day=1)
    if first > last:
        raise click.BadParameter(f"{first} is after the last day, {last}", param_hint="--since")

    runtime.connected(kubeconfig, context, lambda client: _report(client, home, first, last, by, output))


async def _report(client: Client, home: str, since: date, until: date, by: str, output: str) -> None:
    records = await stored_records(client, home)
    keys = (*_GROUPS[by], "resource", "unit", "amount")
    totals = _totals((found.record() for found in records), since, until, _GROUPS[by])
    rows = [(*group, round(amount, 3)) for group, amount in sorted(totals.items())]
    if output == "json":
        items = [dict(zip(keys, row, strict=True)) for row in rows]
        print(json.dumps({"since": str(since), "until": str(until), "items": items}, indent=2))
    elif output == "csv":
        cells = ([spreadsheet_safe(str(cell)) for cell in row] for row in rows)
        csv.writer(sys.stdout, lineterminator="\n").writerows([keys, *cells])
    else:
        titles = (_TITLES.get(key, key.title()) for key in keys[:-1])
        table = Table(*titles, Column("Amount", justify="right"), box=None, pad_edge=False)
        for *group, amount in rows:
            table.add_row(*(Text(printable(str(cell))) for cell in group), f"{amount:,.2f}")
        console = Console(highlight=False, width=None if sys.stdout.isatty() else 1000)
        console.print(table if rows else f"Namespace {home} has no record of any use.", markup=False)
        console.print(f"From {since} to {until}, in UTC.", style="dim")


def _totals(
    records: Iterable[UsageRecord], since: date, until: date, by: tuple[str, ...]
) -> dict[tuple[str, ...], float]:
    totals: dict[tuple[str, ...], float] = {}
    for record in records:
        fields = dict(zip(_TITLES, (record.cluster_queue, *record.local_queue.split("/", 1)), strict=True))
        for used in (used for day, used in record.days.items() if since <= day <= until):
            for resource, seconds in used.items():
                in_bytes = resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-")
                unit, size = ("GiB-hours", 2**30) if in_bytes else ("hours", 1)
                key = (*(fields[name] for name in by), resource, unit)
                totals[key] = totals.get(key, 0) + seconds / 3600 / size
    return totals
