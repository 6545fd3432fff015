"""`kuota completion`."""

import click
from click.shell_completion import get_completion_class

from kuota.cli.completers import VARIABLE


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def command(context: click.Context, shell: str) -> None:
    """Print a completion script. Use it as: source <(kuota completion bash)"""
    completer = get_completion_class(shell)
    assert completer
    click.echo(completer(context.find_root().command, {}, "kuota", VARIABLE).source())
