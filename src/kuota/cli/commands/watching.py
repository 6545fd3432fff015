"""Seeing what the queue does."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kuota.api.names import is_dns_label
from kuota.cli import completion
from kuota.cli.commands.options import cluster_options

if TYPE_CHECKING:
    from kuota.cli.asking import Oracle
    from kuota.kube.client import Client


def _check_namespace(context: click.Context, parameter: click.Parameter, value: str | None) -> str | None:
    if value and not is_dns_label(value):
        raise click.BadParameter(f"{value[:63]!r} is not the name of a namespace")
    return value or None


_namespace = click.option(
    "-n", "--namespace", callback=_check_namespace, shell_complete=completion.namespaces, help="The namespace."
)
_everywhere = click.option(
    "-A", "--all-namespaces", is_flag=True, help="All of them. This is the default for those who may see all."
)
_output = click.option("-o", "--output", type=click.Choice(["json", "yaml"]), help="Print data instead of text.")
_config = click.option(
    "--config",
    "config_file",
    type=click.Path(path_type=Path),
    help="Kueue's Configuration, for a cluster where no kuota controller answers.",
)


def _ask(
    question: Callable[["Oracle"], Awaitable[None]],
    follow: bool,
    config_file: Path | None,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    from kuota.cli import asking, files, runtime

    config = files.load_configuration(config_file)

    async def ask() -> None:
        async with (
            runtime.connect(kubeconfig, context) as client,
            asking.oracle(client, config if config_file else None, follow) as oracle,
        ):
            await question(oracle)

    if not runtime.run(ask()) and not follow:
        raise click.Abort


@click.command()
@_namespace
@_everywhere
@click.option("-w", "--watch", "watching", is_flag=True, help="Keep it up to date.")
@click.option("--limit", type=click.IntRange(0, 10_000), default=20, show_default=True, help="The most jobs to list.")
@_output
@_config
@cluster_options
def status(
    namespace: str | None, all_namespaces: bool, watching: bool, limit: int, output: str | None, **cluster: Any
) -> None:
    """Show the cohort tree, the quota that is used, borrowed and lent, and who waits."""
    from kuota.cli import watch

    scope = "" if all_namespaces else namespace
    _ask(lambda oracle: watch.status(oracle, scope, limit, output, watching), watching, **cluster)


@click.command()
@click.argument("job", nargs=-1, metavar="[KIND/NAME]", shell_complete=completion.jobs)
@click.option("-f", "--filename", type=click.Path(allow_dash=True), help="A job that is not submitted yet; - is stdin.")
@_namespace
@_output
@_config
@cluster_options
def explain(
    job: tuple[str, ...], filename: str | None, namespace: str | None, output: str | None, **cluster: Any
) -> None:
    """Say why a job waits and what would start it, or how it runs."""
    if bool(job) == bool(filename) or len(job) > 2:
        raise click.UsageError("name one job, such as job/train, or give -f FILE")
    from kuota.cli import lookup, watch

    manifests = watch.read_jobs(filename, namespace) if filename else []
    if job:
        lookup.parse_reference("/".join(job))

    async def answer(oracle: "Oracle") -> None:
        answers = [await oracle.preview(own or oracle.namespace, manifest) for own, manifest in manifests]
        watch.print_explanations(
            answers or [await oracle.explain(namespace or oracle.namespace, "/".join(job))], output
        )

    _ask(answer, False, **cluster)


@click.command()
@_namespace
@_everywhere
@click.option("--port", type=click.IntRange(0, 65535), default=8642, show_default=True, help="0 picks a free one.")
@_config
@cluster_options
def dashboard(namespace: str | None, all_namespaces: bool, port: int, **cluster: Any) -> None:
    """Serve a live, read-only web page on this machine."""
    from kuota.cli.dashboard.server import serve

    _ask(lambda oracle: serve(oracle, "" if all_namespaces else namespace, port), True, **cluster)


@click.command()
@click.argument("job", metavar="KIND/NAME", shell_complete=completion.jobs)
@_namespace
@cluster_options
def where(job: str, namespace: str | None, kubeconfig: str | None, context: str | None) -> None:
    """Print the worker cluster that a job runs on."""
    from kuota.cli import lookup, runtime

    async def show(client: "Client") -> None:
        click.echo(await lookup.cluster_of(client, namespace or client.default_namespace, job))

    runtime.connected(kubeconfig, context, show)


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def print_completion(context: click.Context, shell: str) -> None:
    """Print a completion script. Use it as: source <(kuota completion bash)"""
    click.echo(completion.script(context.find_root().command, shell))


COMMANDS: list[click.Command] = [status, explain, dashboard, where, print_completion]
