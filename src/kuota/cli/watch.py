"""The work of `kuota status` and `kuota explain`."""

import asyncio
import sys
import time
from pathlib import Path

import click
from rich.live import Live
from rich.text import Text

from kuota.api.documents import Json, dig
from kuota.api.errors import InvalidError, KuotaError
from kuota.api.manifests import MAX_BYTES, read_manifests
from kuota.api.names import is_dns_label
from kuota.cli import lookup, views
from kuota.cli.asking import Oracle
from kuota.cli.files import read_file
from kuota.cli.terminal import printable
from kuota.insight.answers import Explanation, Overview

_REFRESH_SECONDS = 2


async def status(oracle: Oracle, namespace: str | None, limit: int, output: str | None, watch: bool) -> None:
    screen, answer = views.console(), await oracle.overview(namespace, limit=limit)
    fancy, redrawn = views.draws_blocks(screen), watch and screen.is_terminal and not output
    live = Live(console=screen, auto_refresh=False, screen=True)
    shown: tuple[object, ...] = ()
    trouble = ""
    try:
        while True:
            if redrawn:
                lines = [Text(trouble, "bold red")] * bool(trouble) + views.overview_lines(answer, fancy)
                live.start()
                live.update(Text("\n", no_wrap=True, overflow="ellipsis").join(lines), refresh=True)
            elif shown != (shown := (answer.trees, answer.waiting, answer.running)):
                _print(answer, output, fancy, watch)
            if not watch:
                return
            await asyncio.sleep(_REFRESH_SECONDS)
            try:
                answer, trouble = await oracle.overview(answer.metadata.namespace, limit=limit), ""
            except KuotaError as error:
                if trouble != (trouble := printable(f"Stale since {answer.time}: {error}")) and not redrawn:
                    click.echo(trouble, err=True)
    finally:
        live.stop()


def _print(answer: Overview, output: str | None, fancy: bool, watch: bool) -> None:
    if output:
        click.echo("---\n" * (watch and output == "yaml") + views.as_data([answer], output))
        return
    screen = views.console()
    for line in views.overview_lines(answer, fancy) + [Text()] * watch:
        screen.print(line, soft_wrap=True)


def print_explanations(answers: list[Explanation], output: str | None) -> None:
    if output:
        click.echo(views.as_data(answers, output))
        return
    lines = [line for answer in answers for line in (Text(), *views.explanation_lines(answer, time.time()))]
    views.show(views.console(), lines[1:])


def read_jobs(filename: str, namespace: str | None) -> list[tuple[str | None, Json]]:
    """The jobs in a file, each with its namespace if it or the flag names one. Other objects are passed over."""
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
