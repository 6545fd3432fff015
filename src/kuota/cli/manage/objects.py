"""What the verbs share: kinds by their names, a connection, and printing."""

import click
from msgspec import json

from kuota.api import names, resources
from kuota.api.conversion import to_stored
from kuota.api.crds import DEFINITIONS
from kuota.api.documents import Json, put
from kuota.api.errors import InvalidError
from kuota.api.meta import Resource
from kuota.cli.listings import print_document
from kuota.kube.client import ApiError, Client
from kuota.kube.informer import pages

_SHORT_NAMES = {definition.resource: definition.short_names for definition in DEFINITIONS}
_SHORT_NAMES |= {resources.PODS: ["po"], resources.WORKLOADS: [*_SHORT_NAMES[resources.WORKLOADS], "wl"]}


def is_called(resource: Resource, word: str) -> bool:
    return word.lower().partition(".")[0] in (resource.kind.lower(), resource.plural, *_SHORT_NAMES[resource])


def checked_name(name: str) -> str:
    if not names.is_subdomain(name):
        raise InvalidError(f"{name[:63]!r} is not a name of lower-case letters, digits, dashes and dots")
    return name


async def served(client: Client, resource: Resource) -> Resource:
    """In the version that the cluster has, since an older Kueue serves only v1beta1."""
    if resource.group != names.GROUP:
        return resource
    for version in (resource.version, resources.OLD_VERSION):
        try:
            listing = json.decode(await client.request("GET", f"/apis/{names.GROUP}/{version}"))
        except ApiError as error:
            if error.status != 404:
                raise
        else:
            if any(entry["name"] == resource.plural for entry in listing["resources"]):
                return resource._replace(version=version)
    raise ApiError(404, f"this cluster has no CRD {resource.plural}.{names.GROUP}; see `kuota install`")


async def list_objects(client: Client, resource: Resource, namespace: str, params: dict[str, str]) -> list[Json]:
    resource, found = await served(client, resource), []
    async for page in pages(client, resource, params, namespace=namespace):
        for raw in page.items or ():
            found.append(obj := {"apiVersion": resource.api_version, "kind": resource.kind} | json.decode(raw))
            put(obj, "metadata.managedFields", None)
    return [to_stored(obj) for obj in found]


def qualified_name(obj: Json) -> str:
    kind = ".".join(filter(None, (obj["kind"].lower(), obj["apiVersion"].rpartition("/")[0])))
    return f"{kind}/{obj['metadata']['name']}"


def report(obj: Json, done: str, dry_run: str, output: str | None) -> None:
    put(obj, "metadata.managedFields", None)
    if output == "name":
        click.echo(qualified_name(obj))
    elif output:
        print_document(obj, output)
    else:
        click.echo(f"{qualified_name(obj)} {done}" + f" ({dry_run} dry run)" * (dry_run != "none"))


def write_params(dry_run: str) -> dict[str, str]:
    return {"dryRun": "All"} if dry_run == "server" else {}
