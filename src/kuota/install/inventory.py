"""Reading and editing whatever a cluster holds of a kind, for the commands that go through all of it."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable

from msgspec import json

from kuota.api import resources
from kuota.api.conversion import to_stored
from kuota.api.crds import crd_name
from kuota.api.documents import Json, clone, dig, merge_patch, put
from kuota.api.errors import KuotaError
from kuota.api.meta import Resource
from kuota.kube.client import ApiError, Client
from kuota.kube.informer import pages

_AT_ONCE = 16
_ATTEMPTS = 10

Say = Callable[[str], None]


async def listed(client: Client, resource: Resource, labels: str = "", namespace: str = "") -> list[Json]:
    """Empty if the cluster does not serve the kind."""
    found: list[Json] = []
    try:
        async for page in pages(client, resource, {"labelSelector": labels}, namespace=namespace):
            kind = {"apiVersion": resource.api_version, "kind": resource.kind}
            found += [kind | json.decode(raw) for raw in page.items or ()]
    except ApiError as error:
        if error.status != 404:
            raise
    return found


async def listed_as_stored(client: Client, resource: Resource) -> list[Json]:
    """Objects of Kueue's group in v1beta2's words, even from a Kueue that serves only v1beta1."""
    versions = dig(await client.get_json(resources.CRDS, "", crd_name(resource)), "spec.versions", [])
    version = next((version["name"] for version in versions if version["storage"]), resource.version)
    return [to_stored(obj) for obj in await listed(client, resource._replace(version=version))]


async def edit_each(client: Client, resource: Resource, found: list[Json], change: Callable[[Json], None]) -> None:
    """`change` edits an object in place. It is tried again on one that has changed meanwhile."""

    async def edit(obj: Json | None) -> None:
        for _ in range(_ATTEMPTS):
            if obj is None:
                return
            meta = obj["metadata"]
            change(wanted := clone(obj))
            if not (patch := merge_patch(obj, wanted)):
                return
            put(patch, "metadata.resourceVersion", meta["resourceVersion"])
            try:
                await client.patch(resource, meta.get("namespace", ""), meta["name"], patch)
                return
            except ApiError as error:
                if error.status not in (404, 409):
                    raise
            obj = await client.get_json(resource, meta.get("namespace", ""), meta["name"])
        raise KuotaError(f"{resource.kind} {meta['name']} keeps changing; run the command again")

    await for_each(found, edit)


async def for_each(found: list[Json], act: Callable[[Json], Awaitable[None]]) -> None:
    for start in range(0, len(found), _AT_ONCE):
        await asyncio.gather(*map(act, found[start : start + _AT_ONCE]))


def drop_finalizers(obj: Json, unwanted: Iterable[str]) -> None:
    present = dig(obj, "metadata.finalizers", [])
    if (kept := [name for name in present if name not in unwanted]) != present:
        put(obj, "metadata.finalizers", kept or None)


async def until(done: Callable[[], Awaitable[bool]], seconds: float, failure: str) -> None:
    deadline = time.monotonic() + seconds
    while not await done():
        if time.monotonic() > deadline:
            raise KuotaError(failure)
        await asyncio.sleep(0.25)
