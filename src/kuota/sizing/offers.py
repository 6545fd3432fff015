"""Puts the question to a sizer, and turns its answer into pod sets that the job can really take."""

import math
import re
from collections.abc import Mapping
from typing import NamedTuple, Protocol

from kuota.api import names, quantity, resizing
from kuota.api.errors import InvalidError
from kuota.api.resizing import Freedom, ResizeLimits, containers_of, is_gpu, main_index
from kuota.api.workload import PodSet
from kuota.sizing import ranges
from kuota.sizing.interface import (
    MAX_GPUS,
    MAX_SHAPES,
    Answer,
    FlavorInfo,
    PodSetInfo,
    PodSetShape,
    Question,
    Shape,
    Sizer,
)
from kuota.sizing.llm import sizer as llm

DEFAULT_SIZER = "range"
BUILT_IN: dict[str, Sizer] = {DEFAULT_SIZER: ranges.size, "llm": llm.size}
_MOST_NOTES = 8
# Each shape is tried on a copy of the job, so the cost is their number times the size of its pod templates.
_LARGEST_TEMPLATES = 256 * 1024
_MOST_CONTAINERS = 64
_MOST_COPIED = 1024 * 1024


class Trial(Protocol):
    """The job's own say on a shape. See kuota.jobs.trial."""

    requested: list[PodSet]

    def obstacle(self, wanted: list[PodSet]) -> str | None: ...


class Offer(NamedTuple):
    pod_sets: list[PodSet]
    flavors: frozenset[str] | None
    expected_seconds: float | None = None


def question_for(
    annotations: Mapping[str, str], pod_sets: list[PodSet], resize_limits: ResizeLimits, flavors: list[FlavorInfo]
) -> Question:
    infos = []
    for pods in pod_sets:
        template, freedom = pods.unpack(), resize_limits.pod_sets.get(pods.name, Freedom())
        requests = resizing.requests_of(containers_of(template)[main_index(template)])
        infos.append(
            PodSetInfo(
                pods.name,
                pods.count,
                {name: resizing.spell(name, amount) for name, amount in requests.items()},
                resizing.pod_gpus(template),
                None if resize_limits.count_fixed_by else freedom.fewest,
                freedom.step,
                freedom.resources,
                freedom.resources and not resize_limits.gpus_fixed_by,
                template,
            )
        )
    return Question(
        {k: v for k, v in annotations.items() if k not in resizing.RECORDS}, infos, flavors, resize_limits.accumulation
    )


def check_templates(pod_sets: list[PodSet]) -> None:
    """Raises InvalidError if they are too large to be copied for each shape."""
    if _bytes_of(pod_sets) > _LARGEST_TEMPLATES:
        raise InvalidError(f"a job that is resized may have at most {_LARGEST_TEMPLATES // 1024} KiB of pod templates")
    if sum(len(containers_of(pods.unpack())) for pods in pod_sets) > _MOST_CONTAINERS:
        raise InvalidError(f"a job that is resized may have at most {_MOST_CONTAINERS} containers in its templates")


def check_sizable(question: Question, pod_sets: list[PodSet], resize_limits: ResizeLimits) -> None:
    """Raises InvalidError, before any sizer is asked, for a job that must keep its request."""
    check_templates(pod_sets)
    ranges.check_limits(question)
    if resize_limits.count_unsafe:
        for key in (resizing.RESIZE_TO, resizing.SIZER, resizing.GPUS, resizing.SHAPES):
            if key in question.annotations and (key != resizing.SHAPES or _changes_counts(question)):
                raise InvalidError(
                    f"metadata.annotations[{key}]: {question.annotations[key][:40]!r}: {resize_limits.count_unsafe}"
                )


def _changes_counts(question: Question) -> bool:
    counts = {pods.name: pods.count for pods in question.pod_sets}
    parts = (part for shape in ranges.explicit_shapes(question) for part in shape.pod_sets.items())
    return any(part.count not in (None, counts.get(name)) for name, part in parts)


def _bytes_of(pod_sets: list[PodSet]) -> int:
    return sum(len(pods.template) for pods in pod_sets)


def vet(question: Question, answer: Answer, resize_limits: ResizeLimits, trial: Trial | None = None) -> Answer:
    """Drop the shapes that the job cannot take, and say so. Raises InvalidError if the answer is nonsense.

    Only a caller that starts no job may leave out `trial`.
    """
    if resizing.RESIZE_TO in question.annotations:
        return _pinned(question, answer, resize_limits, trial)
    answer = _takeable(question, answer, resize_limits, trial)
    return Answer(answer.shapes or [Shape()], answer.notes)


def _pinned(question: Question, answer: Answer, resize_limits: ResizeLimits, trial: Trial | None) -> Answer:
    """Only the size that `kuota resize` asked for, whether or not the sizer offers it."""
    field, text = f"metadata.annotations[{resizing.RESIZE_TO}]", question.annotations[resizing.RESIZE_TO]
    if not re.fullmatch("[1-9][0-9]{0,4}", text) or int(text) > MAX_GPUS:
        raise InvalidError(f'{field}: must be a number of GPUs up to {MAX_GPUS}, such as "4"')
    if not question.gpus:
        raise InvalidError(f"{field}: the job asks for no GPUs")
    wanted = int(text)
    matching = [
        shape for shape in _takeable(question, answer, resize_limits, None).shapes if gpus_in(question, shape) == wanted
    ]
    if (offered := _takeable(question, Answer(matching, answer.notes), resize_limits, trial)).shapes:
        return offered
    possible = ranges.shapes_by_gpus(question, wanted)
    forced = _takeable(question, Answer([possible[wanted]] if wanted in possible else []), resize_limits, trial)
    if not forced.shapes:
        nearest = sorted(sorted(possible, key=lambda total: abs(total - wanted))[:8])
        cause = ". ".join(forced.notes) or f"the nearest sizes are {', '.join(map(str, nearest))}"
        raise InvalidError(f"{field}: this job cannot run on {wanted} GPUs; {cause}")
    overruled = f"It will run on {wanted} GPUs, which its sizer did not offer"
    return Answer(forced.shapes, [overruled] if resizing.SIZER in question.annotations else [])


def _takeable(question: Question, answer: Answer, resize_limits: ResizeLimits, trial: Trial | None) -> Answer:
    if len(answer.shapes) > MAX_SHAPES:
        raise InvalidError(f"there are more than {MAX_SHAPES} shapes")
    notes = [note[:500] for note in answer.notes[:_MOST_NOTES]]
    for words, what in (
        (resize_limits.count_fixed_by, "number of pods"),
        (resize_limits.gpus_fixed_by, "GPUs in each pod"),
    ):
        if words:
            notes.append(f"`{words}` fixes the {what}, so kuota does not change that")
    shapes, inexact = [], []
    for shape in answer.shapes:
        if problem := obstacle(question, shape):
            notes.append(f"A shape is left out: {problem}")
        elif (
            (total := gpus_in(question, shape))
            and resize_limits.accumulation
            and resize_limits.accumulation * question.gpus % total
        ):
            inexact.append(str(total))
        else:
            shapes.append(shape)
    if inexact:
        notes.append(f"{', '.join(inexact[:16])} GPUs are left out, since the global batch size would change")
    if trial:
        shapes = _tried(shapes, trial, notes)
    return Answer(shapes, list(dict.fromkeys(notes))[: 2 * _MOST_NOTES])


def _tried(shapes: list[Shape], trial: Trial, notes: list[str]) -> list[Shape]:
    if len(shapes) > (most := max(2, _MOST_COPIED // _bytes_of(trial.requested))):
        notes.append(f"Its pod templates are large, so only {most} of its {len(shapes)} shapes are used")
    kept = []
    for shape in ranges.thinned(shapes, most):
        if shape.pod_sets and (problem := trial.obstacle(offer(trial.requested, shape).pod_sets)):
            notes.append(f"A shape is left out: {problem}")
        else:
            kept.append(shape)
    return kept


def obstacle(question: Question, shape: Shape) -> str | None:
    """Why the job cannot take a shape. Raises InvalidError if no job could."""
    if shape.expected_seconds is not None and not 0 < shape.expected_seconds < math.inf:
        raise InvalidError(f"{shape.expected_seconds} is not a run time")
    infos = {pods.name: pods for pods in question.pod_sets}
    for name, (count, resources) in ((name, (s.count, s.resources)) for name, s in shape.pod_sets.items()):
        if (pods := infos.get(name)) is None:
            raise InvalidError(f"there is no pod set {name[:63]!r}, only {', '.join(infos)}")
        changed = _changed_resources(pods, resources)
        if count is not None and not 0 <= count < 2**31:
            raise InvalidError(f"{count} is not a number of pods")
        if count not in (None, pods.count):
            if pods.fewest is None:
                return f"the number of pods in {name} cannot change"
            if count is not None and (count < pods.fewest or count % pods.step):
                return f"{name} needs at least {pods.fewest} pods, in steps of {pods.step}"
        if changed and not pods.resizable:
            return f"the resources of {name} cannot change"
        if any(map(is_gpu, changed)) and not pods.gpus_resizable:
            return f"the GPUs in each pod of {name} cannot change"
    return None


def _changed_resources(pods: PodSetInfo, resources: dict[str, str]) -> list[str]:
    for name, amount in resources.items():
        value = quantity.parse(amount)
        native = name in ("cpu", "memory", "ephemeral-storage") or name.startswith("hugepages-")
        if not native and not ("/" in name and names.is_qualified_name(name)):
            raise InvalidError(f"{name[:63]!r} is not a resource, such as cpu or nvidia.com/gpu")
        if value < 0 or (not native and value.denominator > 1):
            raise InvalidError(f"{amount} is not an amount of {name}")
    return [
        name
        for name, amount in resources.items()
        if quantity.parse(amount) != quantity.parse(pods.resources.get(name, 0))
    ]


def gpus_in(question: Question, shape: Shape) -> int:
    total = 0
    for pods in question.pod_sets:
        part = shape.pod_sets.get(pods.name, PodSetShape())
        more = sum(
            quantity.units(n, v) - quantity.units(n, pods.resources.get(n, 0))
            for n, v in part.resources.items()
            if is_gpu(n)
        )
        total += (pods.count if part.count is None else part.count) * (pods.gpus + more)
    return total


def offer(pod_sets: list[PodSet], shape: Shape) -> Offer:
    sized = []
    for pods in pod_sets:
        part, template = shape.pod_sets.get(pods.name, PodSetShape()), pods.unpack()
        wanted = {name: quantity.parse(amount) for name, amount in part.resources.items()}
        resizing.set_requests(containers_of(template)[main_index(template)], wanted)
        sized.append(resizing.with_template(pods, template, pods.count if part.count is None else part.count))
    return Offer(sized, None if shape.flavors is None else frozenset(shape.flavors), shape.expected_seconds)
