"""`kuota check`."""

from collections.abc import Callable, Sequence
from pathlib import Path

import click

from kuota import files
from kuota.api.config import Configuration
from kuota.api.errors import InvalidError
from kuota.check.checker import findings_in, relevant
from kuota.check.configuration import configuration_in
from kuota.check.live import Cluster
from kuota.check.sources import Sources
from kuota.cli.options import cluster_options, config_option, output_option
from kuota.cli.output.tables import print_document
from kuota.cli.output.terminal import printable
from kuota.cli.runtime import connected
from kuota.kube.client import Client


@click.command("check")
@click.argument("paths", nargs=-1, metavar="[PATH]...", type=click.Path(path_type=Path, allow_dash=True))
@click.option("--live", is_flag=True, help="Check the cluster, as it would be with PATH applied.")
@click.option("--complete/--partial", default=None, help="Whether an object that is not in PATH is an error.")
@config_option
@output_option
@cluster_options
def command(
    paths: Sequence[Path],
    live: bool,
    complete: bool | None,
    config_file: tuple[Path, ...],
    output: str | None,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    """Find mistakes in manifests or in a cluster.

    PATH is a file, a folder, a kustomization, or - for standard input. Exits 1 if there is an error.
    """
    if not (paths or live):
        raise click.UsageError("Give a PATH, or --live.")
    sources, cluster = Sources(paths), Cluster()
    findings = sources.findings
    if paths and not (sources.items or findings):  # As when the command before it in a pipe has failed.
        raise InvalidError(f"there are no Kubernetes objects in {', '.join(map(str, paths))}")
    config = configuration_in(sources.items, findings)
    config = files.load_configuration(config_file) if config_file else config

    async def read_cluster(client: Client) -> None:
        nonlocal config
        config = config or await cluster.configuration(client) or Configuration()
        await cluster.read(client, config)

    if live:
        connected(kubeconfig, context, read_cluster)
        findings += cluster.findings
    whole: Callable[[str], bool | None] = (lambda kind: kind not in cluster.unread) if live else lambda _: complete
    checked = relevant([*sources.items, *cluster.items], config := config or Configuration())
    findings += findings_in(checked, config, whole)
    findings = sorted(set(findings), key=lambda found: (found.file, found.line or 0, found.object, found.message))
    errors = sum(found.severity == "error" for found in findings)
    if output:
        counts = {"objects": len(checked), "errors": errors, "warnings": len(findings) - errors}
        print_document(counts | {"findings": [found._asdict() for found in findings]}, output)
    else:
        for found in findings:
            click.echo(printable(str(found)).replace("\n", " "))
        tally = [_count(len(checked), "object"), _count(errors, "error"), _count(len(findings) - errors, "warning")]
        click.echo("Checked {}: {}, {}.".format(*tally))
    if errors:
        raise SystemExit(1)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
