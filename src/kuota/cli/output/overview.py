"""Prints an overview once, or keeps it up to date."""

import asyncio
from collections.abc import Awaitable, Callable

import click
from msgspec.structs import replace
from rich.live import Live
from rich.text import Text

from kuota.api.errors import KuotaError
from kuota.cli.output import answers
from kuota.cli.output.terminal import printable
from kuota.insight.answers import NodeOverview, Overview

AnyOverview = Overview | NodeOverview
_REFRESH_SECONDS = 2


def print_once(answer: AnyOverview, output: str | None) -> None:
    if output:
        click.echo(answers.as_data([answer], output))
        return
    screen = answers.console()
    for line in _lines(answer, answers.draws_blocks(screen)):
        screen.print(line, soft_wrap=True)


async def watch(answer: AnyOverview, refresh: Callable[[], Awaitable[AnyOverview]], output: str | None) -> None:
    """A terminal is redrawn. A pipe gets the overview again whenever it has changed."""
    screen = answers.console()
    redrawn = screen.is_terminal and not output
    live = Live(console=screen, auto_refresh=False, screen=True)
    printed: AnyOverview | None = None
    trouble = ""
    try:
        while True:
            content = replace(answer, time="")
            if redrawn:
                lines = _lines(answer, answers.draws_blocks(screen))
                if trouble:
                    lines.insert(0, Text(trouble, "bold red"))
                live.start()
                live.update(Text("\n", no_wrap=True, overflow="ellipsis").join(lines), refresh=True)
            elif content != printed:
                printed = content
                _print_next(answer, output)
            await asyncio.sleep(_REFRESH_SECONDS)
            try:
                answer, trouble = await refresh(), ""
            except KuotaError as error:
                before, trouble = trouble, printable(f"Stale since {answer.time}: {error}")
                if trouble != before and not redrawn:
                    click.echo(trouble, err=True)
    finally:
        live.stop()


def _print_next(answer: AnyOverview, output: str | None) -> None:
    if output == "yaml":
        click.echo("---")
    print_once(answer, output)
    if not output:
        click.echo()


def _lines(answer: AnyOverview, fancy: bool) -> list[Text]:
    return answers.overview_lines(answer, fancy) if isinstance(answer, Overview) else answers.node_lines(answer, fancy)
