"""The figures of a simulation, by ClusterQueue, by the size of job, and by job."""

import csv
import io
from collections.abc import Iterator
from itertools import groupby
from statistics import fmean, median
from typing import NamedTuple

from kuota.simulate.engine import JobRun, Result

TOTAL = "all queues"
COLUMNS = ("Jobs", "Mean wait", "95% wait", "Longest wait", "Mean to end", "GPU use", "Preempted", "Resized")
UNITS = "Times are in minutes. A wait lasts until the job's first start."
_STRANDED = "A GPU is stranded while it is free on a node that has others in use."


class Table(NamedTuple):
    """The terminal and the report show the same ones."""

    title: str
    labels: tuple[str, ...]  # the titles of the columns that name a row
    columns: tuple[str, ...]
    rows: list[list[str]]
    note: str = ""


class Figures(NamedTuple):
    jobs: int
    mean_wait: float | None  # until the first start
    wait_95: float | None
    longest_wait: float | None
    mean_to_end: float | None  # from submission
    utilisation: float | None  # of the nominal GPU quota, from the first submission to the last end
    preemptions: int
    resizes: int

    def cells(self) -> list[str]:
        times = ["-" if seconds is None else f"{seconds / 60:,.1f}" for seconds in self[1:5]]
        use = "-" if self.utilisation is None else f"{self.utilisation:.0%}"
        return [f"{self.jobs:,}", *times, use, f"{self.preemptions:,}", f"{self.resizes:,}"]


def figures_by_queue(result: Result) -> dict[str, Figures]:
    by_queue: dict[str, list[JobRun]] = {}
    for run in result.runs:
        by_queue.setdefault(run.cluster_queue, []).append(run)
    span = max(run.end or 0 for run in result.runs) - min(run.job.submit for run in result.runs)
    figures = {name: figures_of(by_queue[name], result.gpu_quota[name] * span) for name in sorted(by_queue)}
    return figures | {TOTAL: figures_of(result.runs, sum(result.gpu_quota.values()) * span)}


def tables_of(results: list[Result]) -> list[Table]:
    """The rows of different set-ups are next to each other. A lone set-up goes without its name."""
    tables = [
        Table("By ClusterQueue", ("Queue", "Set-up"), COLUMNS, list(_queue_rows(results)), UNITS),
        Table("By size of job", ("GPUs", "Set-up"), COLUMNS[:5], list(_size_rows(results))),
    ]
    if len(results) == 1:
        tables = [t._replace(labels=t.labels[:1], rows=[[row[0], *row[2:]] for row in t.rows]) for t in tables]
    if rows := list(_node_rows(results)):
        tables.append(Table("On nodes", ("Set-up",), ("Nodes", "GPUs", "Stranded GPU-hours", "Moves"), rows, _STRANDED))
    return tables


def _queue_rows(results: list[Result]) -> Iterator[list[str]]:
    tables = {result.name: figures_by_queue(result) for result in results}
    queues = sorted({queue for table in tables.values() for queue in table} - {TOTAL})
    if len(queues) > 1:
        queues.append(TOTAL)
    for queue in queues:
        yield from ([queue, name, *table[queue].cells()] for name, table in tables.items() if queue in table)


def _size_rows(results: list[Result]) -> Iterator[list[str]]:
    """Requests are grouped from each power of two up to the next."""
    for _, group in groupby(sorted({run.job.gpus for run in results[0].runs}), int.bit_length):
        sizes = list(group)
        label = f"{sizes[0]}-{sizes[-1]}" if len(sizes) > 1 else str(sizes[0])
        for result in results:
            runs = [run for run in result.runs if sizes[0] <= run.job.gpus <= sizes[-1]]
            yield [label, result.name, *figures_of(runs).cells()[:5]]


def _node_rows(results: list[Result]) -> Iterator[list[str]]:
    for result in results:
        if nodes := result.nodes:
            moves = sum(run.moves for run in result.runs)
            figures = (len(nodes.gpus), sum(nodes.gpus.values()), nodes.stranded_hours, moves)
            yield [result.name, *(f"{figure:,.0f}" for figure in figures)]


def warnings(results: list[Result]) -> Iterator[str]:
    for result in results:
        yield from (f"{result.name}: {note}" for note in result.notes)
        if stuck := [run for run in result.runs if run.end is None]:
            example = f"{stuck[0].job.name}: {stuck[0].stuck_because}"
            yield f"{result.name}: {len(stuck):,} of the jobs never ended, and are in no mean. The first is {example}"


def estimate_notes(results: list[Result]) -> Iterator[str]:
    for result in results:
        waited = [(r.first_start, r.estimated_start) for r in result.runs if r.first_start not in (None, r.job.submit)]
        errors = [abs(start - guess) / 60 for start, guess in waited if start is not None and guess is not None]
        off = (
            f", off by {median(errors):,.1f} minutes at the median and {fmean(errors):,.1f} on average"
            if errors
            else ""
        )
        yield f"{result.name}: {len(errors):,} of the {len(waited):,} jobs that waited had an estimated start{off}."


def jobs_csv(results: list[Result]) -> str:
    text = io.StringIO()
    rows = csv.writer(text, lineterminator="\n")
    rows.writerow(
        ("name", "queue", "gpus", "submit_s", "first_start_s", "end_s", "preemptions", "resizes", "setup", "moves")
    )
    for result in results:
        for run in result.runs:
            times = (
                "" if at is None else f"{at:.3f}".rstrip("0").rstrip(".")
                for at in (run.job.submit, run.first_start, run.end)
            )
            job = run.job
            rows.writerow(
                (
                    spreadsheet_safe(job.name),
                    spreadsheet_safe(job.queue),
                    job.gpus,
                    *times,
                    run.preemptions,
                    run.resizes,
                    spreadsheet_safe(result.name),
                    run.moves,
                )
            )
    return text.getvalue()


def spreadsheet_safe(text: str) -> str:
    """A spreadsheet would run these as formulas."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text


def figures_of(runs: list[JobRun], gpu_seconds: float = 0) -> Figures:
    waits = sorted(run.first_start - run.job.submit for run in runs if run.first_start is not None)
    to_end = [run.end - run.job.submit for run in runs if run.end is not None]
    return Figures(
        len(runs),
        fmean(waits) if waits else None,
        waits[(95 * len(waits) - 1) // 100] if waits else None,
        waits[-1] if waits else None,
        fmean(to_end) if to_end else None,
        sum(run.gpu_seconds for run in runs) / gpu_seconds if gpu_seconds > 0 else None,
        sum(run.preemptions for run in runs),
        sum(run.resizes for run in runs),
    )
