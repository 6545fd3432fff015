"""Offers the GPU counts at which a fine-tuning job fits, flavor by flavor."""

from msgspec.structs import replace

from kuota.sizing import (
    MAX_SHAPES,
    Answer,
    FlavorInfo,
    InvalidError,
    Question,
    Shape,
    accepted_totals,
    is_gpu,
    shapes_by_gpus,
)
from kuota.sizing.llm import gpus
from kuota.sizing.llm.estimates import GIB, fits, memory_per_gpu, run_seconds
from kuota.sizing.llm.gpus import Gpu
from kuota.sizing.llm.training import Training, read_training

PREFIX = "kuota.dev/llm-"
_MOST_GPUS = 4096  # that a job is raised to
_UNKNOWN = (
    f"it has no known {gpus.MEMORY_LABEL} or {gpus.PRODUCT_LABEL} label, nor a {gpus.MEMORY_ANNOTATION} annotation"
)


def size(question: Question) -> Answer:
    if not (asked := question.gpus):
        raise InvalidError("the llm sizer needs a job that asks for GPUs")
    if "kuota.dev/shapes" in question.annotations:
        raise InvalidError("metadata.annotations[kuota.dev/shapes]: the llm sizer does not read it; use kuota.dev/gpus")
    training, accepted = _training(question), accepted_totals(question)
    shapes = shapes_by_gpus(question, min(accepted.most, _MOST_GPUS) if accepted else 0) | {asked: Shape()}
    others = [n for n in shapes if n != asked and training.divides_among(n) and (accepted is None or n in accepted)]
    needed = memory_per_gpu(training, asked).needed
    hardware, notes = _hardware(question)
    if not training.divides_among(asked):
        notes.append(f"The {asked} GPUs that it asks for do not divide its batch of {training.batch}")

    suited: dict[int, list[str]] = {}
    for flavor, gpu in hardware.items():
        counts = [asked]
        if gpu.memory:
            fitting = [count for count in others if fits(training, count, gpu.memory)]
            counts += [count for count in fitting if count < asked]
            if needed > gpu.memory:
                counts = sorted(count for count in fitting if count > asked)[:1]
                outcome = f"There it is raised to {counts[0]}" if counts else _remedy(training, gpu.memory)
                notes.append(
                    f"{asked} GPUs look too few on flavor {flavor}: each would need {needed / GIB:.0f} GiB"
                    f" and has {gpu.memory / GIB:.0f}. {outcome}"
                )
        for count in counts:
            suited.setdefault(count, []).append(flavor)
    if not suited:  # An estimate is no ground for refusing to run what its owner asked for.
        suited = {asked: list(hardware)}
        notes.insert(0, "It keeps its request, and may run out of memory" if hardware else "It keeps its request")

    def offer(count: int) -> Shape:
        times = [run_seconds(training, count, hardware[flavor].tflops) for flavor in suited[count]]
        slowest = max(filter(None, times)) if times and all(times) else None
        return replace(shapes[count], flavors=suited[count] or None, expected_seconds=slowest)

    # The request, then the raised sizes, then ever smaller ones.
    order = sorted(suited, key=lambda count: (count < asked, abs(count - asked)))
    return Answer([offer(count) for count in order[:MAX_SHAPES]], notes)


def _training(question: Question) -> Training:
    written = {key.removeprefix(PREFIX): text for key, text in question.annotations.items() if key.startswith(PREFIX)}
    training = read_training(written, lambda key: f"metadata.annotations[{PREFIX}{key}]")
    if not question.accumulation:
        return training
    # kuota scales the steps with the GPUs, so each GPU's share of a step stays as it is.
    micro_batch, rest = divmod(training.batch, question.gpus * question.accumulation)
    if rest or training.micro_batch not in (None, micro_batch):
        raise InvalidError(
            f"metadata.annotations[{PREFIX}batch]: {training.batch} is not {question.gpus} GPUs"
            f" x {question.accumulation} accumulation steps x {training.micro_batch or 'a whole number of'} sequences"
        )
    return training._replace(micro_batch=micro_batch)


def _hardware(question: Question) -> tuple[dict[str, Gpu], list[str]]:
    """The GPUs of each flavor that the job could get, and notes on those that are unknown."""
    hardware, notes = {}, []
    resources = {name for pods in question.pod_sets for name in pods.resources if is_gpu(name)}
    for flavor in question.flavors:
        if (covered := resources.intersection(flavor.resources)) and _selectable(question, flavor):
            try:
                hardware[flavor.name], why = gpus.of_flavor(flavor, min(covered)), _UNKNOWN
            except InvalidError as error:
                hardware[flavor.name], why = Gpu(), str(error)
            if not hardware[flavor.name].memory:
                notes.append(f"On flavor {flavor.name} it keeps its request, since the GPU memory is unknown: {why}")
    return hardware, notes if hardware else ["The GPU memory is unknown, since its queue has no flavor for its GPUs"]


def _selectable(question: Question, flavor: FlavorInfo) -> bool:
    selectors = (pods.template.get("spec", {}).get("nodeSelector") or {} for pods in question.pod_sets if pods.gpus)
    return all(flavor.node_labels.get(key, value) == value for selector in selectors for key, value in selector.items())


def _remedy(training: Training, gpu_memory: float) -> str:
    counts = range(1, min(training.batch, _MOST_GPUS) + 1)
    if fewest := next((count for count in counts if fits(training, count, gpu_memory)), None):
        return f"It needs {fewest} there: ask for them, or allow them in kuota.dev/gpus"
    return "No number of them is enough: try shorter sequences or a lighter method"
