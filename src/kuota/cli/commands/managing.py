"""Sizing, checking and changing jobs and queues."""

from pathlib import Path
from typing import Any

import click

output_option = click.option("-o", "--output", type=click.Choice(["json", "yaml"]))


@click.command()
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
def size(**options: Any) -> None:
    """Work out how many GPUs a fine-tuning job needs, with no cluster.

    Give the model as CONFIG (a Hugging Face config.json), as --model, or as --params, --hidden, --layers and --vocab.

    \b
    kuota size --model llama-3.1-8b --method lora --seq-len 4096 --batch 32
    """
    from kuota.cli.size import size

    size(**options)


COMMANDS: list[click.Command] = [size]
