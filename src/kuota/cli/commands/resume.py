"""`kuota resume`."""

from typing import Any

import click

from kuota.cli.commands.stop import set_stopped
from kuota.cli.options import write_options


@click.command("resume")
@click.argument("kind")
@click.argument("name", required=False)
@write_options
def command(**options: Any) -> None:
    """Undo `kuota stop`."""
    set_stopped(False, **options)
