"""Tables, documents and names as kubectl prints them."""

import json
from collections.abc import Iterable, Sequence

import click
import yaml

from kuota.api.documents import Json
from kuota.cli.output.terminal import printable


def print_table(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [[printable(str(cell)).replace("\n", " ") for cell in row] for row in (titles, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        click.echo("   ".join(map(str.ljust, line, widths)).rstrip())


def print_document(document: object, output: str) -> None:
    text = json.dumps(document, indent=2) if output == "json" else yaml.safe_dump(document, sort_keys=False)
    click.echo(text.rstrip("\n"))


def qualified_name(obj: Json) -> str:
    kind = ".".join(filter(None, (obj["kind"].lower(), obj["apiVersion"].rpartition("/")[0])))
    return f"{kind}/{obj['metadata']['name']}"
