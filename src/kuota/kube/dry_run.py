"""Waits for a change to reach the API server's admission chain, which learns of it through caches."""

import asyncio
from collections.abc import Callable

from kuota.api.documents import Json
from kuota.api.meta import Resource
from kuota.kube.client import ApiError, Client

_PATIENCE_SECONDS = 5  # The callers are webhooks, which get 10 s.
_POLL_SECONDS = 0.02


async def dry_run_until(
    client: Client, resource: Resource, namespace: str, obj: Json, settled: Callable[[str], bool]
) -> bool:
    """Repeat a dry-run create until `settled` accepts its error, which is empty on success. False if it never does."""
    try:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            while not settled(await _refusal(client, resource, namespace, obj)):
                await asyncio.sleep(_POLL_SECONDS)
    except TimeoutError:
        return False
    return True


async def _refusal(client: Client, resource: Resource, namespace: str, obj: Json) -> str:
    try:
        await client.request("POST", resource.path(namespace), obj, {"dryRun": "All"})
    except ApiError as error:
        return str(error)
    return ""
