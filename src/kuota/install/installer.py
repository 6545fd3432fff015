"""Puts kuota's CRDs and webhooks into a cluster."""

import asyncio
from base64 import b64encode
from urllib.parse import urlsplit

from kuota.api import resources
from kuota.api.config import Configuration
from kuota.api.documents import Json, dig
from kuota.api.errors import InvalidError, KuotaError
from kuota.api.meta import Resource
from kuota.install import aggregation
from kuota.install.crds import DEFINITIONS, crd
from kuota.install.hooks import CONVERT_PATH, Endpoint, Registrations
from kuota.install.serving_certificate import ensure_certificate, read_certificate
from kuota.jobs.registry import frameworks_of
from kuota.kube.access import own_username
from kuota.kube.client import ApiError, Client

_ESTABLISH_SECONDS = 60


async def install(client: Client, config: Configuration, webhook_url: str | None) -> None:
    """Without a URL, the webhooks are reached through the Service that the Configuration names."""
    frameworks = frameworks_of(config)
    service = config.internal_cert_management.webhook_service_name
    host = f"{service}.{config.namespace}.svc" if webhook_url is None else _host_of(webhook_url)
    if await client.get(resources.NAMESPACES, "", config.namespace) is None:
        await client.create(resources.NAMESPACES, "", resources.NAMESPACES.new(config.namespace))
    await ensure_certificate(client, config, host)
    (authority,) = await read_certificate(client, config, "ca.crt")
    endpoint = Endpoint(webhook_url, config.namespace, service, b64encode(authority).decode())

    await install_crds(client, [crd(d, endpoint.client_config(CONVERT_PATH)) for d in DEFINITIONS])
    registrations = Registrations(config, frameworks, endpoint, await own_username(client))
    await _replace(client, resources.VALIDATING_HOOKS, registrations.validating())
    await _replace(client, resources.MUTATING_HOOKS, registrations.mutating())
    await aggregation.register(client, endpoint)


async def install_crds(client: Client, crds: list[Json]) -> None:
    """Returns once all of them are established."""
    for definition in crds:
        await _replace(client, resources.CRDS, definition)
    for name in (definition["metadata"]["name"] for definition in crds):
        for _ in range(_ESTABLISH_SECONDS * 20):
            conditions = dig(await client.get_json(resources.CRDS, "", name), "status.conditions", [])
            if any(c["type"] == "Established" and c["status"] == "True" for c in conditions):
                break
            await asyncio.sleep(0.05)
        else:
            raise KuotaError(f"CRD {name} was not established: " + "; ".join(c["message"] for c in conditions))


async def _replace(client: Client, resource: Resource, wanted: Json) -> None:
    """Unlike an apply, this leaves nothing of the body that another manager, such as Kueue, wrote."""
    name = wanted["metadata"]["name"]
    for retries_left in reversed(range(5)):
        try:
            if (present := await client.get_json(resource, "", name)) is None:
                await client.create(resource, "", wanted)
            else:
                await client.request("PUT", resource.path("", name), wanted | {"metadata": present["metadata"]})
            return
        except ApiError as error:
            if error.status != 409 or not retries_left:
                raise


def _host_of(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme != "https" or not parts.hostname:
        raise InvalidError(f"--webhook-url: {url!r} is not an https URL, such as https://127.0.0.1:9443")
    return parts.hostname
