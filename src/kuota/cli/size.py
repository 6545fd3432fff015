"""`kuota size`."""

from pathlib import Path

import click

from kuota.api.documents import Json
from kuota.api.errors import InvalidError
from kuota.cli.files import read_file
from kuota.cli.listings import print_document, print_table
from kuota.sizing.llm import gpus, models
from kuota.sizing.llm.estimates import GIB, MARGIN, Memory, fits, memory_per_gpu, run_seconds
from kuota.sizing.llm.gpus import Gpu
from kuota.sizing.llm.training import Training, read_training


def size(
    config: Path | None,
    gpu: tuple[str, ...],
    gpu_memory: str | None,
    gpu_tflops: str | None,
    max_gpus: int,
    output: str | None,
    **settings: str | None,
) -> None:
    written = {key.replace("_", "-"): text for key, text in settings.items() if text is not None}
    if written.get("model", "").endswith(".json") and not config:
        config = Path(written.pop("model"))
    if config and "model" in written:
        raise InvalidError("give --model or a config.json, not both")
    if config and config.is_dir():
        config /= "config.json"
    model = models.from_config(read_file(config, models.MAX_CONFIG_BYTES), str(config)) if config else None
    training = read_training(written, lambda key: f"--{key}", model)
    rows = [_row(training, *named, max_gpus) for named in _hardware(gpu, gpu_memory, gpu_tflops).items()]
    if not output:
        _print(training, rows, max_gpus)
        return
    shape = {key: getattr(training.model, key) for key in ("hidden", "layers", "vocab")}
    answer = {"model": {"params": round(training.model.params), **shape}, "margin": MARGIN}
    print_document(answer | (rows[0] if len(rows) == 1 else {"gpuTypes": rows}), output)


def _hardware(names: tuple[str, ...], memory: str | None, tflops: str | None) -> dict[str, Gpu]:
    hardware = {name: gpus.of_product(name) for name in names or (() if memory else gpus.COMMON_TYPES)}
    for flag, text, field, read in (
        ("--gpu-memory", memory, "memory", gpus.read_memory),
        ("--gpu-tflops", tflops, "tflops", gpus.read_speed),
    ):
        if text is not None:
            try:
                stated = {field: read(text)}
            except InvalidError as error:
                raise InvalidError(f"{flag}: {error}") from None
            hardware = {name: gpu._replace(**stated) for name, gpu in (hardware or {text: Gpu()}).items()}
    for name in (name for name, gpu in hardware.items() if not gpu.memory):
        raise InvalidError(f"--gpu: {name[:63]!r} is not known. Give --gpu-memory, or one of {', '.join(gpus.TYPES)}")
    return hardware


def _row(training: Training, name: str, gpu: Gpu, most: int) -> Json:
    assert gpu.memory
    counts = [count for count in range(1, most + 1) if training.divides_among(count)]
    sizes = []
    for count in counts:
        memory, seconds = memory_per_gpu(training, count), run_seconds(training, count, gpu.tflops)
        parts = memory._asdict() | {"estimate": memory.estimate, "needed": memory.needed}
        sizes.append(
            {
                "gpus": count,
                "memoryGiB": {part: round(amount / GIB, 2) for part, amount in parts.items()},
                "expectedSeconds": None if seconds is None else round(seconds),
            }
        )
    fitting = [count for count in counts if fits(training, count, gpu.memory)]
    return {"gpu": name, "gpuMemoryGiB": round(gpu.memory / GIB, 2), "fits": fitting, "sizes": sizes}


def _print(training: Training, rows: list[Json], most: int) -> None:
    model, parts = training.model, (*Memory._fields, "needed")
    click.echo(
        f"{model.params / 1e9:.3g}B parameters, {training.method}, batches of {training.batch} x {training.seq_len}"
        f" tokens; {training.precision}, {training.optimizer}, {training.sharding},"
        f" {'with' if training.checkpointing else 'no'} checkpointing\n"
    )
    lines = []
    for row in rows:
        shown = next((size for size in row["sizes"] if size["gpus"] in row["fits"]), row["sizes"][-1])
        seconds = shown["expectedSeconds"] if row["fits"] else None
        cells = [row["gpu"], f"{row['gpuMemoryGiB']:.0f}", ",".join(map(str, row["fits"])) or "none", shown["gpus"]]
        cells += [f"{shown['memoryGiB'][part]:.1f}" for part in parts]
        lines.append(cells + [_rough(seconds)] * bool(training.tokens))
    print_table(["GPU", "GiB", "FITS ON", "AT", *map(str.upper, parts), *["TIME"] * bool(training.tokens)], lines)
    click.echo(f"\nMemory is in GiB on each GPU, at the count under AT. NEEDED is the sum plus a {MARGIN:.0%} margin.")
    if training.tokens:
        click.echo("Times are rough. They need a known --gpu, or --gpu-tflops.")
    if not all(row["fits"] for row in rows):
        click.echo(f"Where none of up to {most} GPUs fit, try --micro-batch, shorter sequences or a lighter method.")


def _rough(seconds: int | None) -> str:
    if seconds is None:
        return "-"
    return f"~{max(1, round(seconds / 60))}m" if seconds < 5400 else f"~{seconds / 3600:.1f}h"
