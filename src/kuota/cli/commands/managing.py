"""Sizing, checking and changing jobs and queues."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from kuota.cli import completion
from kuota.cli.commands.options import cluster_options, config_option

_output_option = click.option("-o", "--output", type=click.Choice(["json", "yaml"]))
_namespace_option = click.option("-n", "--namespace", shell_complete=completion.namespaces)
_object_output_option = click.option("-o", "--output", type=click.Choice(["json", "yaml", "name"]))


def _write_options(command: Callable[..., Any]) -> Callable[..., Any]:
    dry_run = click.option(
        "--dry-run", type=click.Choice(["none", "client", "server"]), default="none", help="Change nothing."
    )
    return _namespace_option(dry_run(_object_output_option(cluster_options(command))))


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
@_output_option
def size(**options: Any) -> None:
    """Work out how many GPUs a fine-tuning job needs, with no cluster.

    Give the model as CONFIG (a Hugging Face config.json), as --model, or as --params, --hidden, --layers and --vocab.

    \b
    kuota size --model llama-3.1-8b --method lora --seq-len 4096 --batch 32
    """
    from kuota.cli.size import size

    size(**options)


@click.command()
@click.argument("paths", nargs=-1, metavar="[PATH]...", type=click.Path(path_type=Path, allow_dash=True))
@click.option("--live", is_flag=True, help="Check the cluster, as it would be with PATH applied.")
@click.option("--complete/--partial", default=None, help="Whether an object that is not in PATH is an error.")
@config_option
@_output_option
@cluster_options
def check(**options: Any) -> None:
    """Find mistakes in manifests or in a cluster.

    PATH is a file, a folder, a kustomization, or - for standard input. Exits 1 if there is an error.
    """
    if not (options["paths"] or options["live"]):
        raise click.UsageError("Give a PATH, or --live.")
    from kuota.cli.check.command import check

    if not check(**options):
        raise SystemExit(1)


class _Kinds(click.Group):
    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        short = {"cq": "clusterqueue", "lq": "localqueue", "rf": "resourceflavor"}
        return super().get_command(ctx, short.get(cmd_name, cmd_name))


@click.group(cls=_Kinds)
def create() -> None:
    """Create a ClusterQueue (cq), LocalQueue (lq) or ResourceFlavor (rf)."""


_QUOTA = "FLAVOR:RESOURCE=AMOUNT;...,..."


@create.command()
@click.argument("name")
@click.option("--cohort")
@click.option("--queuing-strategy", type=click.Choice(["BestEffortFIFO", "StrictFIFO"]))
@click.option("--namespace-selector", multiple=True, metavar="KEY=VALUE,...", help="[default: all namespaces]")
@click.option("--reclaim-within-cohort", type=click.Choice(["Never", "LowerPriority", "Any"]))
@click.option(
    "--preemption-within-cluster-queue", type=click.Choice(["Never", "LowerPriority", "LowerOrNewerEqualPriority"])
)
@click.option("--nominal-quota", multiple=True, metavar=_QUOTA, help='Such as "a100:cpu=64;nvidia.com/gpu=8".')
@click.option("--borrowing-limit", multiple=True, metavar=_QUOTA)
@click.option("--lending-limit", multiple=True, metavar=_QUOTA)
@_write_options
def clusterqueue(**options: Any) -> None:
    """Create a pool of quota."""
    from kuota.cli.manage.create import cluster_queue

    cluster_queue(**options)


@create.command()
@click.argument("name")
@click.option("-c", "--clusterqueue", required=True)
@click.option("-i", "--ignore-unknown-cq", is_flag=True, help="Go on if the ClusterQueue does not exist.")
@_write_options
def localqueue(**options: Any) -> None:
    """Create a namespace's door to a ClusterQueue."""
    from kuota.cli.manage.create import local_queue

    local_queue(**options)


@create.command()
@click.argument("name")
@click.option("--node-labels", multiple=True, metavar="KEY=VALUE,...")
@click.option("--node-taints", multiple=True, metavar="KEY[=VALUE]:EFFECT,...")
@click.option("--tolerations", multiple=True, metavar="[KEY[=VALUE]][:EFFECT],...")
@_write_options
def resourceflavor(**options: Any) -> None:
    """Create a variety of hardware."""
    from kuota.cli.manage.create import flavor

    flavor(**options)


@click.command("list")
@click.argument("kind")
@_namespace_option
@click.option("-A", "--all-namespaces", is_flag=True)
@click.option("-l", "--selector", default="", help="By label, as for kubectl.")
@click.option("--field-selector", default="")
@click.option("--active", type=click.Choice(["true", "false"]), help="For ClusterQueues.")
@click.option("-c", "--clusterqueue", help="For LocalQueues and Workloads.")
@click.option("-q", "--localqueue", help="For Workloads.")
@click.option("--status", multiple=True, help="For Workloads: all, pending, quotareserved, admitted or finished.")
@click.option("--for", metavar="KIND/NAME", help="The Workloads or pods of one job.")
@_object_output_option
@cluster_options
def list_kind(**options: Any) -> None:
    """List queues, flavors, Workloads or a job's pods.

    KIND is clusterqueue (cq), localqueue (lq), resourceflavor (rf), workload (kwl) or pods.
    """
    from kuota.cli.manage.listing import list_kind

    list_kind(**options)


@click.command()
@click.argument("kind")
@click.argument("name", required=False)
@click.option("--keep-already-running", is_flag=True, help="Let a queue's running jobs go on.")
@_write_options
def stop(**options: Any) -> None:
    """Stop a queue or a job, and evict what is running.

    KIND is clusterqueue (cq), localqueue (lq), workload (kwl) or a kind of job. KIND/NAME works too.
    """
    from kuota.cli.manage.change import set_stopped

    set_stopped(True, **options)


@click.command()
@click.argument("kind")
@click.argument("name", required=False)
@_write_options
def resume(**options: Any) -> None:
    """Undo `kuota stop`."""
    from kuota.cli.manage.change import set_stopped

    set_stopped(False, **options)


@click.command()
@click.argument("job", metavar="KIND/NAME", shell_complete=completion.jobs)
@click.option("--gpus", required=True, type=click.IntRange(1, 99_999), help="Over all of its pods.")
@_write_options
def resize(**options: Any) -> None:
    """Make a waiting job start with another number of GPUs."""
    from kuota.cli.manage.change import resize

    resize(**options)


COMMANDS: list[click.Command] = [size, check, create, list_kind, stop, resume, resize]
