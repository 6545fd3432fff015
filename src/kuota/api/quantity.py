"""Kubernetes quantities, read exactly and written canonically."""

import math
import re
from fractions import Fraction
from functools import lru_cache

from kuota.api.errors import InvalidError

Quantity = int | str
MAX_LENGTH = 64
LARGEST = 2**63  # 8Ei, where Kubernetes caps a quantity

_BINARY = {suffix: 1024**power for power, suffix in enumerate(("Ki", "Mi", "Gi", "Ti", "Pi", "Ei"), 1)}
_DECIMAL = {suffix: 1000**power for power, suffix in enumerate("kMGTPE", 1)}
_FACTORS: dict[str, Fraction | int] = {
    "n": Fraction(1, 10**9),
    "u": Fraction(1, 10**6),
    "m": Fraction(1, 10**3),
    "": 1,
    **_DECIMAL,
    **_BINARY,
}
PATTERN = r"^([+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+))(?:([KMGTPE]i|[numkMGTPE]?)|[eE]([+-]?[0-9]{1,3}))$"
_QUANTITY = re.compile(PATTERN)


@lru_cache(maxsize=4096)
def parse(quantity: Quantity | float) -> Fraction:
    if abs(value := _parse_unbounded(quantity)) > LARGEST:
        raise InvalidError(f"{quantity} is above the largest quantity, 8Ei or about 9.2e18")
    return value


def _parse_unbounded(quantity: Quantity | float) -> Fraction:
    text = str(quantity)
    match = _QUANTITY.fullmatch(text) if len(text) <= MAX_LENGTH else None
    if match is None:
        raise InvalidError(f"{text[:MAX_LENGTH]!r} is not a quantity, such as 2, 500m or 16Gi")
    number, suffix, exponent = match.groups()
    return Fraction(number) * (Fraction(10) ** int(exponent) if exponent else _FACTORS[suffix])


def to_units(resource: str, value: Fraction) -> int:
    """Quota's integers: thousandths of a CPU and whole units of all else, rounded up."""
    return math.ceil(value * 1000 if resource == "cpu" else value)


@lru_cache(maxsize=4096)
def units(resource: str, quantity: Quantity | float) -> int:
    """For quantities that have been checked, and for sums of them, which may be above `LARGEST`."""
    return to_units(resource, _parse_unbounded(quantity))


@lru_cache(maxsize=4096)
def render(resource: str, amount: int) -> str:
    """The inverse of `units`, in the form that Kubernetes would print again unchanged."""
    if resource == "cpu":
        return render_millis(amount)
    in_bytes = resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-")
    return _shortest(amount, _BINARY if in_bytes and amount % 1024 == 0 else _DECIMAL)


def render_millis(millis: int) -> str:
    return f"{millis}m" if millis % 1000 else _shortest(millis // 1000, _DECIMAL)


def _shortest(amount: int, suffixes: dict[str, int]) -> str:
    for suffix, factor in reversed(suffixes.items()):
        if amount and amount % factor == 0:
            return f"{amount // factor}{suffix}"
    return str(amount)
