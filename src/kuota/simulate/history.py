"""Writes the Workloads that a cluster still has as a trace."""

import csv
import io
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from typing import NamedTuple

import msgspec

from kuota.api import names, quantity, resizing, timing
from kuota.api.documents import Json, dig
from kuota.api.errors import InvalidError
from kuota.api.pods import PodSpec, PodTemplate, pod_requests
from kuota.api.times import parse_duration
from kuota.api.topology_request import PodSetTopologyRequest
from kuota.api.workload import ADMITTED, FINISHED, PodSet, Workload
from kuota.simulate.summary import spreadsheet_safe
from kuota.simulate.trace import COLUMNS, DEFAULT_GPU, REQUIRED, is_resource_column, read_row
from kuota.sizing.interface import Question
from kuota.sizing.ranges import accepted_totals

_MEASURED, _SO_FAR, _DECLARED = "measured", "so far", "declared"
_NUMBERS = ("priority",)  # A minus sign here starts no formula.
# Each is followed by the number of Workloads that it is true of.
_NOTES = {
    _SO_FAR: "Not ended, so the duration is only the time run so far",
    _DECLARED: "Not started, so the duration is the declared run time",
    "unstarted": "Left out, having neither run nor declared a run time",
    "unlike": "With pods of several kinds, which are all written as the kind with the most GPUs",
    "constrained": "With node affinity, slices, partial admission or other shapes, which a trace cannot express",
}
_ALWAYS = (
    "A Workload goes when its job is deleted, or its retention ends. Those jobs are missing, "
    "so simulated waits may be shorter than the real ones were."
)


class _Pods(NamedTuple):
    pod_set: PodSet
    spec: PodSpec
    requests: dict[str, Fraction]

    def each(self, resource: str) -> int:
        return quantity.to_units(resource, self.requests.get(resource, Fraction(0)))


class History:
    def __init__(self, now: float, since: float = 0) -> None:
        self._now, self._since = now, since
        self.rows: list[dict[str, str]] = []
        self._counts = Counter[str]()  # by the keys of _NOTES
        self._unreadable: list[str] = []

    def add(self, obj: Json) -> None:
        try:
            self._add(msgspec.json.decode(msgspec.json.encode(obj), type=Workload))
        except (InvalidError, msgspec.DecodeError) as error:
            self._unreadable.append(f"{dig(obj, 'metadata.namespace')}/{dig(obj, 'metadata.name')}: {error}")

    def csv(self) -> str:
        """With only the columns that some job needs."""
        used = {column for row in self.rows for column in row}
        header = [column for column in COLUMNS if column in used or column in REQUIRED] + sorted(used - set(COLUMNS))
        text = io.StringIO()
        writer = csv.DictWriter(text, header, lineterminator="\n")
        writer.writeheader()
        for row in sorted(self.rows, key=lambda row: int(row["submit_s"])):
            writer.writerow({key: cell if key in _NUMBERS else spreadsheet_safe(cell) for key, cell in row.items()})
        return text.getvalue()

    def notes(self) -> Iterator[str]:
        yield f"Jobs in the trace: {len(self.rows):,}."
        yield from (f"{note}: {self._counts[key]:,}." for key, note in _NOTES.items() if self._counts[key])
        if self._unreadable:
            yield f"Left out as unreadable: {len(self._unreadable):,}. The first is {self._unreadable[0]}"
        yield _ALWAYS

    def _add(self, workload: Workload) -> None:
        meta = workload.metadata
        ended = workload.status.true(FINISHED)
        if ended and ended.since < self._since:
            return
        if not workload.spec.queue_name:
            raise InvalidError("it names no LocalQueue")
        settings = _settings(meta.annotations)
        seconds, basis = self._time_run(workload, "resumable" in settings)
        if seconds is None and not ended and "expected_s" in settings:
            seconds, basis = float(settings["expected_s"]), _DECLARED
        if seconds is None:
            self._counts["unstarted"] += 1
            return
        asked = _measured(resizing.requested_pod_sets(workload))
        gpu = min((name for pods in asked for name in pods.requests if resizing.is_gpu(name)), default=DEFAULT_GPU)
        gpus = sum(pods.pod_set.count * pods.each(gpu) for pods in asked)
        if gpus and basis != _DECLARED:  # The trace has the time at the full size.
            given = zip(workload.admitted_counts(), _measured(workload.spec.pod_sets), strict=True)
            seconds *= sum(count * pods.each(gpu) for count, pods in given) / gpus
        if not gpus:
            settings.pop("gpu_options", None)
        cells = {
            "name": meta.key,
            "queue": f"{meta.namespace}/{workload.spec.queue_name}",
            "submit_s": int(meta.created),
            "duration_s": round(seconds),
            "duration_is": basis,
            "gpus": gpus,
            "priority": workload.spec.priority or None,
            **settings,
            **_pod_cells(asked, gpu),
        }
        row = {column: str(cell) for column, cell in cells.items() if cell not in (None, "")}
        read_row(row)
        self.rows.append(row)
        self._counts[basis] += 1
        self._counts["unlike"] += any(pods.requests != asked[0].requests for pods in asked)
        self._counts["constrained"] += any(map(_is_constrained, asked)) or any(
            key in meta.annotations for key in (resizing.SHAPES, resizing.SIZER)
        )

    def _time_run(self, workload: Workload, resumable: bool) -> tuple[float | None, str]:
        """A job that cannot resume did all its work in its last run."""
        status = workload.status
        ended, admitted = status.true(FINISHED), status.true(ADMITTED)
        earlier = status.accumulated_past_execution_time_seconds
        basis = _MEASURED if ended else _SO_FAR
        if not admitted:
            return earlier, basis
        last = max(0, (ended.since if ended else self._now) - admitted.since)
        return last + earlier if resumable and earlier else last, basis


def _settings(annotations: dict[str, str]) -> dict[str, str]:
    """Kueue has not checked these annotations, so those that make no sense are passed over."""
    cells = {"resumable": "true"} if annotations.get(resizing.RESUMABLE, "").lower() == "true" else {}
    with suppress(InvalidError):
        if accepted_totals(Question(annotations, [], [])):
            cells["gpu_options"] = "".join(annotations[resizing.GPUS].split())
    for column, key in (
        ("expected_s", timing.EXPECTED_RUNTIME),
        ("shrink_after_s", resizing.SHRINK_AFTER),
        ("grow_after_s", resizing.GROW_AFTER),
    ):
        with suppress(InvalidError, KeyError):
            cells[column] = str(round(parse_duration(annotations[key])))
    return cells


def _measured(pod_sets: list[PodSet]) -> list[_Pods]:
    specs = [msgspec.json.decode(pods.template, type=PodTemplate).spec for pods in pod_sets]
    return [_Pods(pods, spec, pod_requests(spec)) for pods, spec in zip(pod_sets, specs, strict=True)]


def _pod_cells(asked: list[_Pods], gpu: str) -> dict[str, object]:
    main = max(asked, key=lambda pods: (pods.pod_set.count * pods.each(gpu), pods.pod_set.count))
    topology = main.pod_set.topology_request or PodSetTopologyRequest()
    return {
        "gpus_per_pod": main.each(gpu) or None,
        "gpu_resource": None if gpu == DEFAULT_GPU else gpu,
        "cpu_pods": None if main.each(gpu) else sum(pods.pod_set.count for pods in asked),
        "node_selector": " ".join(f"{key}={value}" for key, value in (main.spec.node_selector or {}).items()),
        "tolerations": " ".join(dict.fromkeys(each.key or "*" for each in main.spec.tolerations or ())),
        "required_topology": topology.required,
        "preferred_topology": topology.preferred,
        **{
            name.lower(): resizing.spell(name, amount)
            for name, amount in main.requests.items()
            if amount and name != gpu and is_resource_column(name) and names.is_qualified_name(name)
        },
    }


def _is_constrained(pods: _Pods) -> bool:
    topology = pods.pod_set.topology_request
    return bool(pods.spec.required_terms or pods.pod_set.min_count or (topology and topology.layers))
