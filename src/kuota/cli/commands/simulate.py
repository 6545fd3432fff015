"""`kuota simulate`."""

import sys
from pathlib import Path

import click
from rich.console import Console
from rich.progress import Progress
from rich.table import Column, Table
from rich.text import Text

from kuota.api.documents import Json
from kuota.api.errors import InvalidError
from kuota.api.manifests import read_manifests
from kuota.api.times import parse_duration
from kuota.cli.output.terminal import printable
from kuota.files import read_file, write_file
from kuota.simulate import summary, trace
from kuota.simulate.conclusions import conclusions
from kuota.simulate.engine import Simulation
from kuota.simulate.report import html_report
from kuota.simulate.setups import build_setups


@click.command("simulate")
@click.argument("queues", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--trace", "trace_file", required=True, type=click.Path(path_type=Path), help="The jobs, as CSV.")
@click.option("--restart-cost", default="5m", show_default=True, help="Time lost at each restart of a resumable job.")
@click.option("--resize/--no-resize", default=True, help="Whether jobs may take their gpu_options.")
@click.option("--estimates", is_flag=True, help="Estimate each waiting job's start, and report the error. Slower.")
@click.option("--jobs-out", type=click.Path(path_type=Path), help="Write one CSV row for each job.")
@click.option("--html", type=click.Path(path_type=Path), help="Write a report with charts.")
def command(
    queues: tuple[Path, ...],
    trace_file: Path,
    restart_cost: str,
    resize: bool,
    estimates: bool,
    jobs_out: Path | None,
    html: Path | None,
) -> None:
    """Play a trace of jobs against queues, with no cluster.

    Each file or folder in QUEUES that holds ClusterQueues is one set-up, and the set-ups are compared.
    What the other files hold, such as flavors, LocalQueues and Nodes, is common to all of them.
    """
    try:
        cost = parse_duration(restart_cost)
    except InvalidError as error:
        raise InvalidError(f"--restart-cost: {error}") from None
    for output in filter(None, (jobs_out, html)):
        if output.exists() and any(path.exists() and output.samefile(path) for path in (trace_file, *queues)):
            raise InvalidError(f"{output} is one of the inputs, and would be overwritten")
    setups = build_setups({str(path): _objects_in(path) for path in queues})
    jobs = trace.read_trace(read_file(trace_file, trace.MAX_BYTES), str(trace_file))
    simulations = [Simulation(setup, jobs, cost, resize, estimates) for setup in setups]
    errors = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    if jobs.unused_columns:
        errors.print(printable(f"These columns are not used: {', '.join(jobs.unused_columns)}"))
    with Progress(console=errors, transient=True, disable=not errors.is_terminal) as progress:
        bar = progress.add_task("Simulating", total=len(jobs.jobs) * len(setups))
        results = [simulation.run(lambda: progress.advance(bar)) for simulation in simulations]
    _print_tables(summary.tables_of(results))
    if len(results) > 1:
        print("", *map(printable, conclusions(results)), sep="\n")
    if estimates:
        for note in summary.estimate_notes(results):
            print(printable(note))
    for note in summary.warnings(results):
        errors.print(printable(note))
    if jobs_out:
        write_file(jobs_out, summary.jobs_csv(results))
    if html:
        write_file(html, html_report(results, trace_file.name))


def _objects_in(path: Path) -> list[Json]:
    files = sorted(f for f in path.iterdir() if f.suffix in (".yaml", ".yml", ".json")) if path.is_dir() else [path]
    return [obj for file in files for obj in read_manifests(read_file(file), str(file))]


def _print_tables(tables: list[summary.Table]) -> None:
    console = Console(highlight=False, width=None if sys.stdout.isatty() else 1000)
    for table in tables:
        if table is not tables[0]:
            console.print()
        labels = [Column(title, overflow="fold") for title in table.labels]
        numbers = [Column(title, justify="right", overflow="fold") for title in table.columns]
        shown = Table(*labels, *numbers, box=None, pad_edge=False)
        for row in table.rows:
            shown.add_row(*(Text(printable(cell)) for cell in row), style="bold" if row[0] == summary.TOTAL else None)
        console.print(shown)
        if table.note:
            console.print(table.note, style="dim")
