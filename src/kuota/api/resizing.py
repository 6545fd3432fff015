"""What users write to let a job be resized, and how a size is read from and written to a pod template."""

import math
import re
from collections.abc import Iterator, Mapping
from fractions import Fraction

from msgspec import Raw, json
from msgspec.structs import replace

from kuota.api import names, quantity
from kuota.api.documents import Json, dig, reach
from kuota.api.errors import InvalidError
from kuota.api.meta import Model
from kuota.api.times import parse_duration
from kuota.api.workload import PodSet, Workload

SETTINGS = (
    GPUS := "kuota.dev/gpus",
    SHAPES := "kuota.dev/shapes",
    SIZER := "kuota.dev/sizer",
    SHRINK_AFTER := "kuota.dev/shrink-after",
    RESUMABLE := "kuota.dev/resumable",
    GROW_AFTER := "kuota.dev/grow-after",
    GRAD_ACCUM_ENV := "kuota.dev/grad-accum-env",
    RESIZE_TO := "kuota.dev/resize-to",
)
# The controller's records: on a Workload, what can change, what was asked for, the first shape left to try after a
# step down, and its last move; on a job, what a resize changed, and what was moved into a private runtime.
RECORDS = (
    RESIZE_LIMITS := "kuota.dev/leeway",
    REQUESTED := "kuota.dev/requested",
    RESIZED := "kuota.dev/resized",
    AS_WRITTEN := "kuota.dev/as-written",
    STEPPED_DOWN := "kuota.dev/stepped-down-to",
    MOVE := "kuota.dev/move",
)
_OPT_INS = (GPUS, SHAPES, SIZER, RESIZE_TO)
LLM_PREFIX = "kuota.dev/llm-"
DEFAULT_GROW_AFTER = "10m"
CONDITION = "Resized"


class Freedom(Model):
    """What a kind of job lets change in one pod set."""

    fewest: int | None = None  # pods; None means that the count is fixed
    step: int = 1  # the count must be a multiple of this
    resources: bool = False  # whether those of its main container can change


class ResizeLimits(Model):
    pod_sets: dict[str, Freedom] = {}
    # The field, or the words of a command line, that fix the number of pods, or of GPUs in a pod.
    count_fixed_by: str = ""
    gpus_fixed_by: str = ""
    accumulation: int | None = None  # the value of the variable that grad-accum-env names
    count_unsafe: str = ""  # why another number of pods could change its result, and what its owner can do
    revision: str = ""  # a hash of the job's spec, so that its shapes are tried again after any edit


class Requested(Model):
    """One pod set as it was asked for."""

    name: str
    count: int
    container: int
    resources: Json


def opted_in(annotations: Mapping[str, str]) -> bool:
    """A job with a prebuilt Workload has been sized already, as by the manager that sent it here."""
    asks = any(key in annotations for key in _OPT_INS)
    return asks and names.PREBUILT_WORKLOAD not in annotations


def is_resumable(annotations: Mapping[str, str]) -> bool:
    return annotations.get(RESUMABLE, "").lower() == "true"


def grow_after(annotations: Mapping[str, str]) -> float | None:
    """None for a job that is never restarted to grow."""
    return parse_duration(annotations.get(GROW_AFTER, DEFAULT_GROW_AFTER)) if is_resumable(annotations) else None


def setting_problems(annotations: Mapping[str, str]) -> Iterator[str]:
    """Of the settings that no sizer reads."""
    for key in (SHRINK_AFTER, GROW_AFTER):
        try:
            parse_duration(annotations.get(key, "0"))
        except InvalidError as error:
            yield f"metadata.annotations[{key}]: {error}"
    if annotations.get(RESUMABLE, "true").lower() not in ("true", "false"):
        yield f'metadata.annotations[{RESUMABLE}]: must be "true" or "false"'
    if not re.fullmatch("[A-Za-z]([A-Za-z0-9_]{0,61}[A-Za-z0-9])?", annotations.get(GRAD_ACCUM_ENV, "X")):
        yield f"metadata.annotations[{GRAD_ACCUM_ENV}]: must name an environment variable, such as GRAD_ACCUM_STEPS"
    if (
        SIZER not in annotations
        and names.ORIGIN not in annotations
        and any(k.startswith(LLM_PREFIX) for k in annotations)
    ):
        yield f"metadata.annotations[{SIZER}]: must be llm, or the {LLM_PREFIX}* annotations would have no effect"
    if names.ORIGIN not in annotations and not annotations.keys().isdisjoint(_OPT_INS):
        for other in annotations.keys() & {names.MIN_PARALLELISM, names.PREBUILT_WORKLOAD}:
            yield f"metadata.annotations[{other}]: cannot be combined with resizing"


def is_gpu(resource: str) -> bool:
    return resource.endswith("/gpu") or resource.startswith("nvidia.com/mig-")


def requests_of(container: Json) -> dict[str, Fraction]:
    written = dig(container, "resources.limits", {}) | dig(container, "resources.requests", {})
    return {name: quantity.parse(amount) for name, amount in written.items()}


def gpus_of(container: Json) -> int:
    return sum(math.ceil(amount) for name, amount in requests_of(container).items() if is_gpu(name))


def containers_of(template: Json) -> list[Json]:
    containers: list[Json] = dig(template, "spec.containers", [])
    return containers


def pod_gpus(template: Json) -> int:
    return sum(map(gpus_of, containers_of(template)))


def total_gpus(pod_sets: list[PodSet]) -> int:
    return sum(pods.count * pod_gpus(pods.unpack()) for pods in pod_sets)


def main_index(template: Json) -> int:
    """Of the container that a resize changes: the first with GPUs, or else the first."""
    return next((index for index, container in enumerate(containers_of(template)) if gpus_of(container)), 0)


def spell(resource: str, amount: Fraction) -> str:
    return quantity.render(resource, quantity.to_units(resource, amount))


def set_requests(container: Json, wanted: Mapping[str, Fraction]) -> None:
    """A limit keeps its ratio to its request."""
    before = requests_of(container)
    for name, amount in wanted.items():
        if amount == before.get(name):
            continue
        requests, limits = (dig(container, f"resources.{part}", {}) for part in ("requests", "limits"))
        if name in limits or "/" in name:  # Kubernetes wants a limit for every device.
            ratio = quantity.parse(limits[name]) / before[name] if name in limits and before[name] else 1
            reach(container, "resources.limits")[name] = spell(name, amount * ratio)
        if name in requests or name not in dig(container, "resources.limits", {}):
            reach(container, "resources.requests")[name] = spell(name, amount)


def with_template(pods: PodSet, template: Json, count: int) -> PodSet:
    return replace(pods, template=Raw(json.encode(template, order="sorted")), count=count)


def record_request(pod_sets: list[PodSet]) -> str:
    records = []
    for pods in pod_sets:
        index = main_index(template := pods.unpack())
        records.append(Requested(pods.name, pods.count, index, dig(containers_of(template)[index], "resources", {})))
    return json.encode(records).decode()


def requested_pod_sets(workload: Workload) -> list[PodSet]:
    """Its pod sets as they were before it was resized."""
    if (record := workload.metadata.annotations.get(REQUESTED)) is None:
        return workload.spec.pod_sets
    restored = []
    for pods, asked in zip(workload.spec.pod_sets, json.decode(record, type=list[Requested]), strict=True):
        container = containers_of(template := pods.unpack())[asked.container]
        container.pop("resources", None)
        container.update({"resources": asked.resources} if asked.resources else {})
        restored.append(with_template(pods, template, asked.count))
    return restored


def describe(pod_sets: list[PodSet]) -> str:
    def one(pods: PodSet) -> str:
        main = containers_of(template := pods.unpack())[main_index(template)]
        each = ", ".join(f"{spell(name, amount)} {name}" for name, amount in sorted(requests_of(main).items()))
        return f"{pods.name}: {pods.count} x {each or 'nothing'}"

    return f"{total_gpus(pod_sets)} GPUs ({'; '.join(map(one, pod_sets))})"
