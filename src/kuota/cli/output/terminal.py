"""Lines and questions for a terminal, which users' text must not drive."""

import re
import signal

import click


def printable(text: str) -> str:
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "?", text)


def say(line: str) -> None:
    click.echo(printable(line))


def confirm(cluster: str, question: str, yes: bool) -> None:
    """Names the cluster even when it does not ask, for the log of a script."""
    say(f"Cluster: {cluster}")
    if not yes:
        # The loop cannot act on Ctrl-C while this blocks it.
        loop_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            click.confirm(printable(question), abort=True)
        finally:
            signal.signal(signal.SIGINT, loop_handler)
