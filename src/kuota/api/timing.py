"""The annotations that let the scheduler reckon with time."""

import re
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from kuota.api.errors import InvalidError
from kuota.api.resizing import is_gpu
from kuota.api.times import parse_duration

EXPECTED_RUNTIME = "kuota.dev/expected-runtime"
BACKFILL = "kuota.dev/backfill"
MIN_RUNTIME = "kuota.dev/min-runtime"
PROTECT_BORROWERS = "kuota.dev/protect-borrowers"
BUDGET = "kuota.dev/budget"
DEFRAGMENT = "kuota.dev/defragment"
MOVE_INTERVAL = "kuota.dev/move-interval"
RESTART_TIME = "kuota.dev/restart-time"
DEADLINE = "kuota.dev/deadline-seconds"  # on a Workload, the controller's record of its job's activeDeadlineSeconds

_BUDGET = re.compile(
    r"\s*([0-9]{1,12}(?:\.[0-9]{1,6})?)\s*(gpu|cpu)[- ]hours?(?:\s*/\s*|\s+(?:a|per)\s+)(day|week|month)\s*",
    re.IGNORECASE | re.ASCII,
)


class Budget(NamedTuple):
    hours: float
    unit: str  # GPU or CPU
    period: str  # a calendar day, week or month, in UTC

    def __str__(self) -> str:
        return f"{self.hours:.15g} {self.unit}-hours a {self.period}"

    def counts(self, resource: str) -> bool:
        return is_gpu(resource) if self.unit == "GPU" else resource == "cpu"

    def bounds(self, now: float) -> tuple[float, float]:
        """Of the period that `now` is in."""
        start = datetime.fromtimestamp(now, UTC).replace(hour=0, minute=0, second=0, microsecond=0)
        if self.period == "month":
            start = start.replace(day=1)
            return start.timestamp(), (start + timedelta(days=32)).replace(day=1).timestamp()
        days = 7 if self.period == "week" else 1
        start -= timedelta(days=start.weekday() % days)
        return start.timestamp(), (start + timedelta(days=days)).timestamp()


class Timing(NamedTuple):
    """What the annotations of a queue or cohort say."""

    backfill: bool = False
    min_runtime: float = 0
    protect_borrowers: bool = False
    budget: Budget | None = None
    defragment: bool = False
    move_interval: float = 3600  # the least time between two moves of one job
    restart_time: float = 300  # no job is moved for room that is due sooner than this


def parse_budget(text: str) -> Budget:
    if not (match := _BUDGET.fullmatch(text)):
        raise InvalidError(f'{text[:40]!r} is not a budget, such as "500 GPU-hours a week" (or a day, or a month)')
    return Budget(float(match[1]), match[2].upper(), match[3].lower())


def _parse_switch(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise InvalidError('must be "true" or "false"')
    return text.lower() == "true"


def _parse_run_time(text: str) -> float:
    if (seconds := parse_duration(text)) < 1:
        raise InvalidError("must be a second or more, such as 2h30m")
    return seconds


_RULES: dict[str, tuple[Callable[[str], object], tuple[str, ...]]] = {
    EXPECTED_RUNTIME: (_parse_run_time, ("job",)),
    BACKFILL: (_parse_switch, ("ClusterQueue",)),
    MIN_RUNTIME: (parse_duration, ("ClusterQueue",)),
    PROTECT_BORROWERS: (_parse_switch, ("Cohort",)),
    BUDGET: (parse_budget, ("ClusterQueue", "LocalQueue")),
    DEFRAGMENT: (_parse_switch, ("ClusterQueue",)),
    MOVE_INTERVAL: (_parse_run_time, ("ClusterQueue",)),
    RESTART_TIME: (parse_duration, ("ClusterQueue",)),
}


def timing_problems(field: str, annotations: Mapping[str, str], kind: str) -> Iterator[str]:
    for key in (key for key in _RULES if key in annotations):
        parse, kinds = _RULES[key]
        try:
            if kind not in kinds:
                raise InvalidError(f"has no effect here; put it on a {' or '.join(kinds)}")
            parse(annotations[key])
        except InvalidError as error:
            yield f"{field}[{key}]: {error}"


def defragments(annotations: Mapping[str, str]) -> bool:
    return annotations.get(DEFRAGMENT, "").lower() == "true"


def timing_of(annotations: Mapping[str, str]) -> Timing:
    """Raises InvalidError."""
    return Timing(
        _parse_switch(annotations.get(BACKFILL, "false")),
        parse_duration(annotations.get(MIN_RUNTIME, "0")),
        _parse_switch(annotations.get(PROTECT_BORROWERS, "false")),
        parse_budget(annotations[BUDGET]) if BUDGET in annotations else None,
        defragments(annotations),
        parse_duration(annotations[MOVE_INTERVAL]) if MOVE_INTERVAL in annotations else Timing().move_interval,
        parse_duration(annotations[RESTART_TIME]) if RESTART_TIME in annotations else Timing().restart_time,
    )
