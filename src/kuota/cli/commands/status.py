"""`kuota status`."""

import asyncio
from typing import Any

import click
from rich.live import Live
from rich.text import Text

from kuota.api.errors import KuotaError
from kuota.cli.insight_client import InsightClient, ask
from kuota.cli.options import (
    checked_namespace_option,
    cluster_options,
    data_option,
    everywhere_option,
    kueue_config_option,
)
from kuota.cli.output import answers
from kuota.cli.output.terminal import printable
from kuota.insight.answers import Overview

_REFRESH_SECONDS = 2


@click.command("status")
@checked_namespace_option
@everywhere_option
@click.option("-w", "--watch", "watching", is_flag=True, help="Keep it up to date.")
@click.option("--limit", type=click.IntRange(0, 10_000), default=20, show_default=True, help="The most jobs to list.")
@data_option
@kueue_config_option
@cluster_options
def command(
    namespace: str | None, all_namespaces: bool, watching: bool, limit: int, output: str | None, **cluster: Any
) -> None:
    """Show the cohort tree, the quota that is used, borrowed and lent, and who waits."""
    scope = "" if all_namespaces else namespace
    ask(lambda insight: _show(insight, scope, limit, output, watching), watching, **cluster)


async def _show(insight: InsightClient, namespace: str | None, limit: int, output: str | None, watch: bool) -> None:
    screen, answer = answers.console(), await insight.overview(namespace, limit=limit)
    fancy, redrawn = answers.draws_blocks(screen), watch and screen.is_terminal and not output
    live = Live(console=screen, auto_refresh=False, screen=True)
    shown: tuple[object, ...] = ()
    trouble = ""
    try:
        while True:
            if redrawn:
                lines = [Text(trouble, "bold red")] * bool(trouble) + answers.overview_lines(answer, fancy)
                live.start()
                live.update(Text("\n", no_wrap=True, overflow="ellipsis").join(lines), refresh=True)
            elif shown != (shown := (answer.trees, answer.waiting, answer.running)):
                _print(answer, output, fancy, watch)
            if not watch:
                return
            await asyncio.sleep(_REFRESH_SECONDS)
            try:
                answer, trouble = await insight.overview(answer.metadata.namespace, limit=limit), ""
            except KuotaError as error:
                if trouble != (trouble := printable(f"Stale since {answer.time}: {error}")) and not redrawn:
                    click.echo(trouble, err=True)
    finally:
        live.stop()


def _print(answer: Overview, output: str | None, fancy: bool, watch: bool) -> None:
    if output:
        click.echo("---\n" * (watch and output == "yaml") + answers.as_data([answer], output))
        return
    screen = answers.console()
    for line in answers.overview_lines(answer, fancy) + [Text()] * watch:
        screen.print(line, soft_wrap=True)
