"""`kuota explain`."""

import sys
from pathlib import Path
from typing import Any

import click

from kuota.api.documents import Json, dig
from kuota.api.errors import InvalidError
from kuota.api.names import is_dns_label
from kuota.cli import completers
from kuota.cli.options import checked_namespace_option, cluster_options, data_option, kueue_config_option


@click.command("explain")
@click.argument("job", nargs=-1, metavar="[KIND/NAME]", shell_complete=completers.jobs)
@click.option("-f", "--filename", type=click.Path(allow_dash=True), help="A job that is not submitted yet; - is stdin.")
@checked_namespace_option
@data_option
@kueue_config_option
@cluster_options
def command(
    job: tuple[str, ...], filename: str | None, namespace: str | None, output: str | None, **cluster: Any
) -> None:
    """Say why a job waits and what would start it, or how it runs."""
    if bool(job) == bool(filename) or len(job) > 2:
        raise click.UsageError("name one job, such as job/train, or give -f FILE")
    from kuota.cli import lookup
    from kuota.cli.insight_client import InsightClient, ask
    from kuota.cli.output.answers import print_explanations

    manifests = _read_jobs(filename, namespace) if filename else []
    if job:
        lookup.parse_reference("/".join(job))

    async def answer(insight: InsightClient) -> None:
        explanations = [await insight.preview(own or insight.namespace, manifest) for own, manifest in manifests]
        print_explanations(
            explanations or [await insight.explain(namespace or insight.namespace, "/".join(job))], output
        )

    ask(answer, False, **cluster)


def _read_jobs(filename: str, namespace: str | None) -> list[tuple[str | None, Json]]:
    """The jobs in a file, each with its namespace if it or the flag names one. Other objects are passed over."""
    from kuota.api.manifests import MAX_BYTES, read_manifests
    from kuota.cli import lookup
    from kuota.files import read_file

    source = "standard input" if filename == "-" else filename
    data = sys.stdin.buffer.read(MAX_BYTES + 1) if filename == "-" else read_file(Path(filename))
    kinds = {resource.kind for resource in lookup.job_kinds()}
    jobs = []
    for manifest in read_manifests(data, source):
        if str(manifest.get("kind")) in kinds:
            own = dig(manifest, "metadata.namespace")
            if own and not (isinstance(own, str) and is_dns_label(own)):
                raise InvalidError(f"{source}: {str(own)[:63]!r} is not the name of a namespace")
            if own and namespace and own != namespace:
                raise InvalidError(f"{source}: the job's namespace, {own}, differs from --namespace {namespace}")
            jobs.append((own or namespace, manifest))
    if not jobs:
        raise InvalidError(f"{source}: holds no job. Kinds: {', '.join(sorted(kinds))}")
    return jobs
