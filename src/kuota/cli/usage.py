"""`kuota usage`."""

import csv
import json
import sys
from collections.abc import Iterable
from datetime import date

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from kuota.api.usage import UsageRecord
from kuota.cli.terminal import printable
from kuota.controller.budgets.usage_records import stored_records
from kuota.kube.client import Client
from kuota.simulate.summary import inert

_TITLES = {"clusterQueue": "ClusterQueue", "namespace": "Namespace", "localQueue": "LocalQueue"}
_GROUPS = {"queue": tuple(_TITLES), "clusterqueue": ("clusterQueue",), "namespace": ("namespace",)}


async def report(client: Client, home: str, since: date, until: date, by: str, output: str) -> None:
    records = await stored_records(client, home)
    keys = (*_GROUPS[by], "resource", "unit", "amount")
    totals = _totals((found.record() for found in records), since, until, _GROUPS[by])
    rows = [(*group, round(amount, 3)) for group, amount in sorted(totals.items())]
    if output == "json":
        items = [dict(zip(keys, row, strict=True)) for row in rows]
        print(json.dumps({"since": str(since), "until": str(until), "items": items}, indent=2))
    elif output == "csv":
        cells = ([inert(str(cell)) for cell in row] for row in rows)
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
