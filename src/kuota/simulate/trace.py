"""Reads a trace of jobs from CSV, as people and spreadsheets save it."""

import csv
import io
import math
import re
from difflib import get_close_matches
from itertools import islice
from typing import NamedTuple

from kuota.api import names, quantity
from kuota.api.errors import InvalidError
from kuota.api.resizing import is_gpu

MAX_BYTES = 2**30
DEFAULT_GPU = "nvidia.com/gpu"
REQUIRED = ("name", "queue", "submit_s", "duration_s", "gpus")
_OPTIONAL = ("priority", "gpu_options", "resumable", "expected_s", "shrink_after_s", "grow_after_s")
_OF_PODS = ("gpus_per_pod", "gpu_resource", "cpu_pods", "node_selector", "tolerations")
_TOPOLOGY = ("required_topology", "preferred_topology")
COLUMNS = (*REQUIRED, *_OPTIONAL, *_OF_PODS, *_TOPOLOGY, "duration_is")  # The last is for people.
_MOST_TITLE_ROWS = 50
_MOST = {"seconds": 10**11, "gpus": 100_000, "pods": 100_000}
_TRUTH = {**dict.fromkeys(("true", "yes", "y", "1"), True), **dict.fromkeys(("false", "no", "n", "0", ""), False)}


class TracePods(NamedTuple):
    """What a row says of its pods."""

    gpus_each: int = 1  # at the most
    gpu_resource: str = DEFAULT_GPU
    cpu_pods: int = 1  # how many there are, if the job has no GPUs
    resources: tuple[tuple[str, str], ...] = ()  # of each, beside its GPUs
    node_selector: tuple[tuple[str, str], ...] = ()
    tolerations: tuple[str, ...] = ()  # the keys of taints, or * for all
    required_topology: str = ""
    preferred_topology: str = ""


class TraceJob(NamedTuple):
    line: int
    name: str
    queue: str
    submit: float
    duration: float
    gpus: int
    priority: str
    gpu_options: str
    resumable: bool
    expected: float | None
    shrink_after: float | None
    grow_after: float | None
    pods: TracePods


class Trace(NamedTuple):
    source: str
    jobs: list[TraceJob]
    unused_columns: list[str]


def read_trace(data: bytes, source: str) -> Trace:
    if len(data) > MAX_BYTES:
        raise InvalidError(f"{source}: larger than {MAX_BYTES // 2**20} MiB")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidError(f"{source}: not UTF-8 text; save it as CSV UTF-8") from None
    try:
        return _read(text, source)
    except csv.Error as error:
        raise InvalidError(f"{source}: not valid CSV: {error}") from None


def is_resource_column(name: str) -> bool:
    return name in ("cpu", "memory", "ephemeral-storage") or "/" in name


def read_row(cells: dict[str, str]) -> TraceJob:
    """Raises InvalidError, as it would for a row of a file."""
    return _Row(cells, ",").job(0, list(filter(is_resource_column, cells)))


def _read(text: str, source: str) -> Trace:
    separator, header_line, header = _find_header(text, source)
    resources = list(filter(is_resource_column, header))
    unused = [name for name in header if name and name not in (*COLUMNS, *resources)]
    for name in unused:
        if meant := get_close_matches(name, set(_OPTIONAL) - set(header), n=1, cutoff=0.8):
            raise InvalidError(f"{source}:{header_line}: there is no column {name!r}; did you mean {meant[0]}?")
    jobs: dict[str, TraceJob] = {}
    rows = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=False)
    for cells in rows:
        cells = [cell.strip() for cell in cells]
        if rows.line_num <= header_line or not any(cells) or _names(cells) == header:
            continue
        try:
            if any(cells[len(header) :]):
                raise InvalidError(f'more cells than columns; quote a value that holds {separator!r}, as in "8,4"')
            job = _Row(dict(zip(header, cells, strict=False)), separator).job(rows.line_num, resources)
            if job.name in jobs:
                raise InvalidError(f"the name {job.name!r} is used on line {jobs[job.name].line} too")
        except InvalidError as error:
            raise InvalidError(f"{source}:{rows.line_num}: {error}") from None
        jobs[job.name] = job
    if not jobs:
        raise InvalidError(f"{source}: there are no jobs below the header")
    return Trace(source, list(jobs.values()), unused)


def _names(cells: list[str]) -> list[str]:
    return [cell.strip().lower() if "/" in cell else re.sub(r"\s+", "_", cell.strip().lower()) for cell in cells]


def _find_header(text: str, source: str) -> tuple[str, int, list[str]]:
    """The separator, the line and the names of the first row that has all the required columns."""
    missing = list(REQUIRED)
    for separator in ",;\t|":
        rows = csv.reader(io.StringIO(text[:100_000], newline=""), delimiter=separator, skipinitialspace=True)
        for header in map(_names, islice(rows, _MOST_TITLE_ROWS)):
            missing = min(missing, [name for name in REQUIRED if name not in header], key=len)
            if repeated := [name for name in header if name and header.count(name) > 1 and not missing]:
                raise InvalidError(f"{source}:{rows.line_num}: there are two columns named {repeated[0]!r}")
            if not missing:
                return separator, rows.line_num, header
    noun = "columns" if len(missing) > 1 else "column"
    raise InvalidError(f"{source}: no header row with the {noun} {', '.join(missing)}")


class _Row:
    def __init__(self, cells: dict[str, str], separator: str) -> None:
        self._cells, self._separator = cells, separator

    def job(self, line: int, resources: list[str]) -> TraceJob:
        cells = self._cells
        if empty := [name for name in REQUIRED if not cells.get(name)]:
            raise InvalidError(f"{empty[0]} is empty")
        if (resumable := _TRUTH.get(cells.get("resumable", "").lower())) is None:
            raise InvalidError(f"resumable is {cells['resumable'][:40]!r}, not true or false")
        gpus = self._count("gpus", "gpus")
        submit, duration = self._number("submit_s"), self._number("duration_s")
        expected, shrink_after, grow_after = (self._number(name) if cells.get(name) else None for name in _OPTIONAL[3:])
        return TraceJob(
            line,
            cells["name"],
            cells["queue"],
            submit,
            duration,
            gpus,
            cells.get("priority", ""),
            cells.get("gpu_options", ""),
            resumable,
            expected,
            shrink_after,
            grow_after,
            self._pods(gpus, resources),
        )

    def _pods(self, gpus: int, resources: list[str]) -> TracePods:
        cells = self._cells
        for name in resources:
            if cells.get(name) and quantity.parse(cells[name]) < 0:
                raise InvalidError(f"{name} must not be negative")
        each, cpu_pods = self._count("gpus_per_pod", "gpus"), self._count("cpu_pods", "pods")
        if not (each if gpus else cpu_pods):
            raise InvalidError(f"{'gpus_per_pod' if gpus else 'cpu_pods'} must be 1 or more")
        if not is_gpu(resource := cells.get("gpu_resource", "").lower() or DEFAULT_GPU):
            raise InvalidError(f"gpu_resource is {resource[:63]!r}, not a GPU such as amd.com/gpu")
        required, preferred = (self._key(name, cells[name]) if cells.get(name) else "" for name in _TOPOLOGY)
        if required and preferred:
            raise InvalidError("a job has required_topology or preferred_topology, not both")
        return TracePods(
            each,
            resource,
            cpu_pods,
            tuple((name, cells[name]) for name in resources if cells.get(name)),
            tuple(map(self._label, self._list("node_selector"))),
            tuple(key if key == "*" else self._key("tolerations", key) for key in self._list("tolerations")),
            required,
            preferred,
        )

    def _list(self, column: str) -> list[str]:
        return self._cells.get(column, "").replace(",", " ").split()

    def _key(self, column: str, text: str) -> str:
        if not names.is_qualified_name(text):
            raise InvalidError(f"{column} has {text[:63]!r}, which is not a key such as example.com/rack")
        return text

    def _label(self, text: str) -> tuple[str, str]:
        key, equals, value = text.partition("=")
        if not (equals and names.is_qualified_name(key) and names.is_label_value(value)):
            raise InvalidError(f"node_selector has {text[:63]!r}, which is not a label such as pool=a100")
        return key, value

    def _count(self, column: str, unit: str) -> int:
        if not self._cells.get(column):
            return 1
        if (number := self._number(column, unit)) != int(number):
            raise InvalidError(f"{column} is {self._cells[column]!r}, not a whole number")
        return int(number)

    def _number(self, column: str, unit: str = "seconds") -> float:
        text = self._cells[column]
        # Spreadsheets that separate cells by semicolons group thousands with a point.
        grouping = ",." if self._separator == ";" else ","
        if re.fullmatch(rf"[1-9][0-9]{{0,2}}[{grouping}][0-9]{{3}}", text):
            raise InvalidError(f"{column} is {text!r}, which may be a fraction or thousands; write it without grouping")
        try:
            number = float(text.replace(",", "."))
        except ValueError:
            number = math.nan
        if not 0 <= number <= _MOST[unit]:
            raise InvalidError(f"{column} is {text[:40]!r}, not a plain number of {unit} from 0 to {_MOST[unit]}")
        return number
