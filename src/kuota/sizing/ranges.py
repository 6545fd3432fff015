"""The default sizer: the GPU totals in kuota.dev/gpus, and the alternatives in kuota.dev/shapes."""

import math
import re
from collections.abc import Container, Iterator
from fractions import Fraction

import msgspec

from kuota.api import quantity
from kuota.api.errors import InvalidError
from kuota.api.manifests import read_yaml
from kuota.api.resizing import GPUS, SHAPES, is_gpu, spell
from kuota.sizing.interface import (
    MAX_GPUS,
    MAX_GPUS_PER_POD,
    MAX_SHAPES,
    Answer,
    PodSetInfo,
    PodSetShape,
    Question,
    Shape,
)

_MOST_VARIANTS = 2 * MAX_GPUS
_LONGEST_SHAPES = 16 * 1024
_SHAPES_EXAMPLE = "[{worker: {count: 2, cpu: 8, nvidia.com/gpu: 2}}]"
_MEBIBYTE = 2**20


class Totals(Container[int]):
    def __init__(self, ranges: list[range]) -> None:
        self.ranges = ranges
        self.most = max(part[-1] for part in ranges)

    def __contains__(self, total: object) -> bool:
        return any(total in part for part in self.ranges)


def accepted_totals(question: Question) -> Totals | None:
    """The GPU totals that the job's owner accepts, if they have said."""
    if (text := question.annotations.get(GPUS)) is None:
        return None
    written = text.split(",", MAX_SHAPES)
    if len(written) > MAX_SHAPES:
        raise InvalidError(
            f'metadata.annotations[{GPUS}]: has more than {MAX_SHAPES} parts; use a range, such as "4-16"'
        )
    parts = [re.fullmatch(r"\s*+([0-9]{1,6})\s*+(?:-\s*+([0-9]{1,6})\s*+)?", part) for part in written]
    bounds = [sorted((int(part[1]), int(part[2] or part[1]))) for part in parts if part]
    if len(bounds) < len(parts) or not all(low for low, _ in bounds):
        raise InvalidError(
            f'metadata.annotations[{GPUS}]: {text[:40]!r} is not a list of GPU counts, such as "16,8,4" or "4-16"'
        )
    return Totals([range(low, high + 1) for low, high in bounds])


def size(question: Question) -> Answer:
    shapes, notes = [Shape()], []
    if totals := accepted_totals(question):
        if not question.gpus:
            raise InvalidError(f"metadata.annotations[{GPUS}]: the job asks for no GPUs")
        if totals.most > question.gpus:
            notes.append(
                f"{GPUS} goes up to {totals.most}, but the job gets no more than the {question.gpus} that it asks for"
            )
        smaller = [
            shape for total, shape in shapes_by_gpus(question).items() if total < question.gpus and total in totals
        ]
        shapes += thinned(smaller, MAX_SHAPES // 2)
    return Answer([*shapes, *explicit_shapes(question)], notes)


def unreachable_totals(question: Question) -> list[str]:
    """The parts of kuota.dev/gpus, below the request, that no shape has."""
    totals = accepted_totals(question)
    if not totals:
        return []
    possible = shapes_by_gpus(question).keys() - {question.gpus}
    return [
        f"{part[0]}-{part[-1]}" if len(part) > 1 else str(part[0])
        for part in totals.ranges
        if part[0] < question.gpus and possible.isdisjoint(range(part[0], min(part.stop, question.gpus)))
    ]


def check_limits(question: Question) -> None:
    """Raises InvalidError for a job that is too large to be sized quickly."""
    for pods in question.pod_sets:
        if pods.gpus > MAX_GPUS_PER_POD:
            raise InvalidError(
                f"a job that is resized may have at most {MAX_GPUS_PER_POD} GPUs in a pod, not {pods.gpus}"
            )
    if question.gpus > MAX_GPUS:
        raise InvalidError(f"a job that is resized may ask for at most {MAX_GPUS} GPUs, not {question.gpus}")


def shapes_by_gpus(question: Question, most: int = 0) -> dict[int, Shape]:
    """A shape for each total of GPUs that the job can have, largest first, up to its request or `most`.

    Whole pods go first. GPUs within a pod go only for totals that need it, with CPU and memory in proportion.
    """
    check_limits(question)
    most = min(max(most, question.gpus), MAX_GPUS)
    sets = [pods for pods in question.pod_sets if pods.gpus > 0]
    shrinking = [pods for pods in sets if pods.gpus_resizable]
    alike = len({pods.gpus for pods in shrinking}) == 1
    found: dict[int, Shape] = {}
    variants = list(_counts(sets, most))
    for fewer in range(min(shrinking[0].gpus, _MOST_VARIANTS // len(variants) + 1) if alike else 1):
        each = [pods.gpus - fewer * pods.gpus_resizable for pods in sets]
        resources = [_scaled(pods, gpus) for pods, gpus in zip(sets, each, strict=True)]
        for counts in variants:
            if (total := sum(count * gpus for count, gpus in zip(counts, each, strict=True))) not in found:
                parts = zip(sets, counts, resources, strict=True)
                found[total] = Shape({pods.name: PodSetShape(count, amounts) for pods, count, amounts in parts})
    return {total: found[total] for total in sorted(found, reverse=True) if total <= most}


def _counts(sets: list[PodSetInfo], most_gpus: int) -> Iterator[tuple[int, ...]]:
    """The request, then one step fewer at a time, then one step more at a time."""
    counts = [pods.count for pods in sets]
    yield tuple(counts)
    for _ in range(_MOST_VARIANTS):
        spare = [i for i, pods in enumerate(sets) if pods.fewest is not None and counts[i] - pods.step >= pods.fewest]
        if not spare:
            break
        index = max(spare, key=lambda i: counts[i] / sets[i].count)
        counts[index] -= sets[index].step
        yield tuple(counts)
    counts = [pods.count for pods in sets]
    room = most_gpus - sum(pods.count * pods.gpus for pods in sets)
    for index, pods in [(i, pods) for i, pods in enumerate(sets) if pods.fewest is not None][:1]:
        for _ in range(min(room // (pods.gpus * pods.step), _MOST_VARIANTS)):
            counts[index] += pods.step
            yield tuple(counts)


def _scaled(pods: PodSetInfo, gpus: int) -> dict[str, str]:
    ratio = Fraction(gpus, pods.gpus)
    if ratio == 1:
        return {}
    scaled = {}
    for name, amount in pods.resources.items():
        value = quantity.parse(amount) * ratio
        if name == "memory" and value.denominator > 1:
            value = Fraction(math.ceil(value / _MEBIBYTE) * _MEBIBYTE)
        if name in ("cpu", "memory") or is_gpu(name):
            scaled[name] = spell(name, value)
    return scaled


def thinned(shapes: list[Shape], most: int) -> list[Shape]:
    if len(shapes) <= most:
        return shapes
    return [shapes[index * (len(shapes) - 1) // (most - 1)] for index in range(most)]


def explicit_shapes(question: Question) -> list[Shape]:
    """Those in kuota.dev/shapes."""
    if (text := question.annotations.get(SHAPES)) is None:
        return []
    if len(text) > _LONGEST_SHAPES:
        raise InvalidError(f"metadata.annotations[{SHAPES}]: is longer than {_LONGEST_SHAPES // 1024} KiB")
    try:
        (written,) = read_yaml(text.encode(), "it")
        shapes = []
        for entry in msgspec.convert(written, list[dict[str, dict[str, int | float | str]]]):
            counts = {name: msgspec.convert(sizes.pop("count", None), int | None) for name, sizes in entry.items()}
            amounts = {name: {key: str(value) for key, value in sizes.items()} for name, sizes in entry.items()}
            shapes.append(Shape({name.lower(): PodSetShape(counts[name], amounts[name]) for name in entry}))
    except (ValueError, msgspec.ValidationError):
        raise InvalidError(
            f"metadata.annotations[{SHAPES}]: must list shapes by pod set, such as {_SHAPES_EXAMPLE}"
        ) from None
    return shapes
