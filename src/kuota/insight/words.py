"""Amounts, sizes and lists as people say them."""

from collections.abc import Iterable, Mapping, Sequence

from kuota.api import names, quantity
from kuota.api.resizing import is_gpu
from kuota.api.times import render_duration
from kuota.api.workload import Workload
from kuota.scheduling.model.shapes import WorkloadShape


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def amount(resource: str, units: int) -> str:
    return count(units, "GPU") if resource.endswith("/gpu") else f"{quantity.render(resource, units)} {resource}"


def listing(items: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(items[:-1]), *items[-1:])))


def named(noun: str, items: Sequence[str]) -> str:
    """Such as "flavor a", or "flavors a and b"."""
    return f"{noun}{'s' if len(items) > 1 else ''} {listing(items)}"


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:] + ("" if text.endswith(".") else ".")


def span(seconds: float) -> str:
    """To the second under a minute, to the minute under a day, and then to the hour."""
    seconds = max(0, seconds)
    if seconds >= 86400:
        days, hours = divmod(int(seconds // 3600), 24)
        return f"{days}d{hours}h" if hours else f"{days}d"
    return render_duration(seconds if seconds < 60 else seconds - seconds % 60)


def totals(amounts: Iterable[tuple[str, int]]) -> dict[str, int]:
    summed: dict[str, int] = {}
    for resource, units in amounts:
        summed[resource] = summed.get(resource, 0) + units
    return summed


def demand(shape: WorkloadShape) -> dict[str, int]:
    return totals((resource, each * pods.replicas) for pods in shape for resource, each in pods.requests)


def size(amounts: Mapping[str, int]) -> str:
    """Its GPUs if it has any, since they are what people count."""
    asked = {resource: units for resource, units in amounts.items() if units}
    shown = [resource for resource in asked if is_gpu(resource)] or list(asked)
    return listing([amount(resource, asked[resource]) for resource in shown]) or "no resources"


def job_name(workload: Workload) -> str:
    """The KIND/NAME by which its owner knows it."""
    meta = workload.metadata
    owner = None if names.IS_GROUP_WORKLOAD in meta.annotations else meta.controller
    return f"{owner.kind.lower()}/{owner.name}" if owner else f"workload/{meta.name}"
