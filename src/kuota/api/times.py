"""Durations as Go writes them, and timestamps as Kubernetes does. Both are seconds in memory."""

import re
from datetime import UTC, datetime
from functools import lru_cache

from kuota.api.errors import InvalidError

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0}
_PART = r"([0-9]{1,18}(?:\.[0-9]{0,18})?|\.[0-9]{1,18})(ns|us|µs|ms|s|m|h)"
LONGEST = 2**63 // 10**9  # Go counts nanoseconds in 64 bits.
_LAST_SECOND = 253402300799  # of the year 9999


def parse_duration(text: str) -> float:
    if not re.fullmatch(f"0|(?:{_PART}){{1,8}}", text):
        raise InvalidError(f"{text[:40]!r} is not a duration, such as 90s, 10m or 1h30m")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_PART, text))
    if seconds > LONGEST:
        raise InvalidError(f"{text[:40]!r} is longer than the longest duration, {LONGEST // 3600}h")
    return seconds


def render_duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    parts = zip((*divmod(minutes, 60), rest), "hms", strict=True)
    return "".join(f"{number}{unit}" for number, unit in parts if number) or "0s"


@lru_cache(maxsize=1024)
def parse_time(text: str) -> float:
    return datetime.fromisoformat(text).timestamp() if text else 0.0


def render_time(seconds: float) -> str:
    return _render_whole(int(min(seconds, _LAST_SECOND)))


@lru_cache(maxsize=16)
def _render_whole(seconds: int) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
