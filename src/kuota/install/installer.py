"""Puts kuota into a cluster."""

import asyncio
from base64 import b64encode
from collections.abc import Callable, Iterable
from pathlib import Path
from urllib.parse import urlsplit

from kuota.api import resources
from kuota.api.config import Configuration
from kuota.api.documents import Json, dig
from kuota.api.errors import InvalidError, KuotaError
from kuota.install import aggregation, kinds, objects, rbac
from kuota.install.controllers import kueue_hooks
from kuota.install.hooks import FORMER_MUTATING_NAME, VALIDATING_NAME, Endpoint, Registrations, default_queue_namespaces
from kuota.install.serving_certificate import ensure_certificate, publish_authority, read_certificate
from kuota.jobs.registry import frameworks_of
from kuota.kube.access import own_username
from kuota.kube.client import ApiError, Client

_ESTABLISH_SECONDS = 60


async def install_in_cluster(client: Client, config: Configuration, settings: Json, image: str) -> None:
    controller = objects.controller(config, settings, image)
    await _refuse_beside_kueue(client)
    await install_apis(client, config, objects.service(config))
    await apply_all(client, [*objects.guard(config.namespace), *controller])


async def install_apis(client: Client, config: Configuration, service: Json) -> None:
    """All but the pods, for a controller that runs under its ServiceAccount behind `service`."""
    await apply_all(client, [*objects.foundation(config), service])
    endpoint = objects.endpoint_of(config, None, await _bundle(client, config))
    await _register_hooks(client, config, endpoint, rbac.username(config.namespace))
    await install_crds(client, objects.definitions(endpoint))
    await aggregation.register(client, endpoint, config.visibility_server.bind_port)


async def install_outside(client: Client, config: Configuration, url: str) -> None:
    """For a controller that runs outside the cluster, with the caller's own credentials."""
    host = _host_of(url)
    await _refuse_beside_kueue(client)
    await apply_all(client, [objects.namespace(config)])
    await ensure_certificate(client, config, host)
    (authority,) = await read_certificate(client, config, "ca.crt")
    endpoint = objects.endpoint_of(config, url, b64encode(authority).decode())
    await install_crds(client, objects.definitions(endpoint))
    await _register_hooks(client, config, endpoint, await own_username(client))
    await aggregation.register(client, endpoint, config.visibility_server.bind_port)


async def register_self(client: Client, config: Configuration) -> None:
    """Each pod does this as it starts, so that the webhooks follow a Configuration that came from Git."""
    endpoint = objects.endpoint_of(config, None, await _bundle(client, config))
    await _register_hooks(client, config, endpoint, await own_username(client))
    if not config.internal_cert_management.enable and Path(config.webhook.cert_dir, "ca.crt").exists():
        await publish_authority(client, config, *await read_certificate(client, config, "ca.crt", "tls.crt"))


async def _refuse_beside_kueue(client: Client) -> None:
    if hooks := await kueue_hooks(client):
        raise KuotaError(f"Kueue is installed here, with {kinds.title(hooks[0])}; use `kuota migrate`")


async def _bundle(client: Client, config: Configuration) -> str:
    """kuota's own CA, or else whichever has been published so far."""
    if files := await ensure_certificate(client, config, *filter(None, [config.webhook.host])):
        return b64encode(files["ca.crt"]).decode()
    hooks = dig(await client.get_json(resources.VALIDATING_HOOKS, "", VALIDATING_NAME), "webhooks", [{}])
    return str(dig(hooks[0], "clientConfig.caBundle", ""))


async def _register_hooks(client: Client, config: Configuration, endpoint: Endpoint, username: str) -> None:
    registrations = Registrations(config, frameworks_of(config), endpoint, username)
    former = await client.get_json(resources.MUTATING_HOOKS, "", FORMER_MUTATING_NAME)

    def mutating(present: Json | None) -> Json:
        return registrations.mutating(default_queue_namespaces(present) | default_queue_namespaces(former))

    await replace(client, mutating(None), given=mutating)
    await replace(client, registrations.validating())
    if former:
        await client.delete(resources.MUTATING_HOOKS, "", FORMER_MUTATING_NAME)


async def apply_all(client: Client, wanted: Iterable[Json]) -> None:
    for obj in wanted:
        await client.apply(kinds.address(obj)[0], obj)


async def install_crds(client: Client, crds: list[Json]) -> None:
    """Returns once all of them are established."""
    for definition in crds:
        await replace(client, definition)
    for name in (definition["metadata"]["name"] for definition in crds):
        for _ in range(_ESTABLISH_SECONDS * 20):
            conditions = dig(await client.get_json(resources.CRDS, "", name), "status.conditions", [])
            if any(c["type"] == "Established" and c["status"] == "True" for c in conditions):
                break
            await asyncio.sleep(0.05)
        else:
            raise KuotaError(f"CRD {name} was not established: " + "; ".join(c["message"] for c in conditions))


async def replace(
    client: Client, wanted: Json, whole: bool = False, given: Callable[[Json], Json] | None = None
) -> None:
    """Unlike an apply, this leaves nothing of the body that another manager, such as Kueue, wrote.

    Others' labels, annotations and owners stay, unless the `whole` object is to be replaced.
    Where the body depends on the object that is there, `given` works it out from that.
    """
    resource, namespace, name = kinds.address(wanted)
    for retries_left in reversed(range(5)):
        try:
            if (present := await client.get_json(resource, namespace, name)) is None:
                await client.create(resource, namespace, wanted)
                return
            meta, wanted = present["metadata"], given(present) if given else wanted
            annotations = meta.get("annotations", {}) | wanted["metadata"].get("annotations", {})
            kept = {"resourceVersion": meta["resourceVersion"]} if whole else meta | {"annotations": annotations}
            await client.request(
                "PUT", resource.path(namespace, name), wanted | {"metadata": wanted["metadata"] | kept}
            )
            return
        except ApiError as error:
            if error.status != 409 or not retries_left:
                raise


def _host_of(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme != "https" or not parts.hostname:
        raise InvalidError(f"--webhook-url: {url!r} is not an https URL, such as https://127.0.0.1:9443")
    return parts.hostname
