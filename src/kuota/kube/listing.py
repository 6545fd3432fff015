"""Lists objects in whichever version the cluster serves."""

from collections.abc import AsyncIterator

from msgspec import json

from kuota.api import names, resources
from kuota.api.conversion import to_stored
from kuota.api.documents import Json, put
from kuota.api.meta import Resource
from kuota.kube.client import ApiError, Client
from kuota.kube.informer import pages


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
    return [obj async for obj in each_object(client, resource, namespace, params)]


async def each_object(
    client: Client, resource: Resource, namespace: str, params: dict[str, str]
) -> AsyncIterator[Json]:
    """In the stored version, whichever is served."""
    resource = await served(client, resource)
    async for page in pages(client, resource, params, namespace=namespace):
        for raw in page.items or ():
            obj = {"apiVersion": resource.api_version, "kind": resource.kind} | json.decode(raw)
            put(obj, "metadata.managedFields", None)
            yield to_stored(obj)
