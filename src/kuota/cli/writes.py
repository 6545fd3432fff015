"""What the commands that change objects share: dry runs, and saying what was done."""

import click
from msgspec import json

from kuota.api.documents import Json, put
from kuota.api.meta import Resource
from kuota.cli.output.tables import print_document, qualified_name
from kuota.kube.client import MERGE_PATCH, Client


def write_params(dry_run: str) -> dict[str, str]:
    return {"dryRun": "All"} if dry_run == "server" else {}


async def patch_object(
    client: Client, resource: Resource, namespace: str, name: str, patch: Json, dry_run: str
) -> Json:
    path = resource.path(namespace, name)
    if dry_run != "client":
        changed: Json = json.decode(await client.request("PATCH", path, patch, write_params(dry_run), MERGE_PATCH))
        return changed
    return _merged(json.decode(await client.request("GET", path)), patch)


def _merged(obj: Json, patch: Json) -> Json:
    return obj | {
        k: _merged(obj.get(k) or {}, value) if isinstance(value, dict) else value for k, value in patch.items()
    }


def report(obj: Json, done: str, dry_run: str, output: str | None) -> None:
    put(obj, "metadata.managedFields", None)
    if output == "name":
        click.echo(qualified_name(obj))
    elif output:
        print_document(obj, output)
    else:
        suffix = "" if dry_run == "none" else f" ({dry_run} dry run)"
        click.echo(f"{qualified_name(obj)} {done}{suffix}")
