"""`kuota size`."""

from pathlib import Path

import click

from kuota.api.documents import Json
from kuota.api.errors import InvalidError
from kuota.cli.options import output_option
from kuota.cli.output.tables import print_document, print_table
from kuota.files import read_file
from kuota.sizing.llm import gpus, models
from kuota.sizing.llm.estimates import GIB, MARGIN, Memory, fits, memory_per_gpu, run_seconds
from kuota.sizing.llm.gpus import Gpu
from kuota.sizing.llm.training import Training, read_training


@click.command("size")
@click.argument("config", required=False, type=click.Path(path_type=Path))
@click.option("--model", help="A name such as llama-3.1-8b.")
@click.option("--params", help="The number of parameters, such as 8.1B.")
@click.option("--hidden", metavar="N", help="The hidden size.")
@click.option("--layers", metavar="N")
@click.option("--vocab", metavar="N", help="The size of the vocabulary.")
@click.option("--method", metavar="full|lora|qlora", help="Required.")
@click.option("--seq-len", metavar="N", help="Tokens in the longest sequence. Required.")
@click.option("--batch", metavar="N", help="Sequences in each optimizer step, over all GPUs. Required.")
@click.option("--micro-batch", metavar="N", help="Sequences on one GPU at a time, if gradients are accumulated.")
@click.option("--precision", metavar="bf16|mixed|fp32", help="[default: bf16]")
@click.option("--optimizer", metavar="adamw|adamw-8bit|adafactor|sgd", help="[default: adamw]")
@click.option("--sharding", metavar="fsdp|zero3|zero2|zero1|ddp", help="[default: fsdp]")
@click.option("--checkpointing", metavar="true|false", help="Gradient checkpointing.  [default: true]")
@click.option("--tokens", help="The size of the dataset, such as 500M, for a rough run time.")
@click.option("--epochs", metavar="N", help="[default: 1]")
@click.option("--gpu", multiple=True, help="A type such as H100. May be repeated.  [default: common types]")
@click.option("--gpu-memory", help="The memory of one GPU, such as 80Gi.")
@click.option("--gpu-tflops", metavar="N", help="The speed that one GPU sustains.")
@click.option("--max-gpus", type=click.IntRange(1, 4096), default=64, show_default=True)
@output_option
def command(
    config: Path | None,
    gpu: tuple[str, ...],
    gpu_memory: str | None,
    gpu_tflops: str | None,
    max_gpus: int,
    output: str | None,
    **settings: str | None,
) -> None:
    """Work out how many GPUs a fine-tuning job needs, with no cluster.

    Give the model as CONFIG (a Hugging Face config.json), as --model, or as --params, --hidden, --layers and --vocab.

    \b
    kuota size --model llama-3.1-8b --method lora --seq-len 4096 --batch 32
    """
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
    if unknown := [name for name, gpu in hardware.items() if not gpu.memory]:
        name = unknown[0]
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
        lines.append([*cells, _rough(seconds)] if training.tokens else cells)
    titles = ["GPU", "GiB", "FITS ON", "AT", *map(str.upper, parts)]
    print_table([*titles, "TIME"] if training.tokens else titles, lines)
    click.echo(f"\nMemory is in GiB on each GPU, at the count under AT. NEEDED is the sum plus a {MARGIN:.0%} margin.")
    if training.tokens:
        click.echo("Times are rough. They need a known --gpu, or --gpu-tflops.")
    if not all(row["fits"] for row in rows):
        click.echo(f"Where none of up to {most} GPUs fit, try --micro-batch, shorter sequences or a lighter method.")


def _rough(seconds: int | None) -> str:
    if seconds is None:
        return "-"
    return f"~{max(1, round(seconds / 60))}m" if seconds < 5400 else f"~{seconds / 3600:.1f}h"
