"""The steps of a move in each direction. Each step can be repeated, so an interrupted move is simply run again.

Throughout, one of the two has webhooks registered, so that no new job starts outside quota; and one
controller's pods are gone and its Lease is silent before the other's are created.
"""

from collections.abc import Awaitable, Callable

from msgspec import Struct, json

from kuota.api import resources
from kuota.api.config_file import Settings
from kuota.api.crds import DEFINITIONS, crd_name
from kuota.api.documents import Json, dig
from kuota.api.errors import KuotaError
from kuota.api.meta import Resource
from kuota.install import controllers, installer, kinds, objects, removal
from kuota.install.hooks import VALIDATING_NAME
from kuota.install.inventory import Say, edit_each, for_each, listed
from kuota.install.migration import descriptions, ownership
from kuota.install.migration.kueue import Kueue
from kuota.kube.client import ApiError, Client
from kuota.kube.retry import COMMAND, retry

_RECORD = ("kube-system", "kuota-migration")


class Move(Struct):
    """What a second run needs. Kueue is incomplete by then, and must not be saved over the first backup."""

    backup: str
    deployment: Json
    kueue_settings: Json
    kuota_settings: Json


async def begun(client: Client) -> Move | None:
    record = await client.get_json(resources.CONFIG_MAPS, *_RECORD)
    return json.decode(record["data"]["move"], type=Move) if record else None


async def begin(client: Client, kueue: Kueue, settings: Settings, backup: str) -> None:
    _, namespace, name = kinds.address(kueue.deployment)
    outline = kinds.DEPLOYMENTS.new(name, namespace, spec={"selector": kueue.deployment["spec"]["selector"]})
    move = json.encode(Move(backup, outline, kueue.settings, settings.document)).decode()
    record = resources.CONFIG_MAPS.new(_RECORD[1], _RECORD[0], data={"move": move})
    record["metadata"]["labels"] = kinds.LABELS
    await client.apply(resources.CONFIG_MAPS, record)


async def take_over(client: Client, kueue: Kueue, settings: Settings, image: str, seconds: float, say: Say) -> None:
    config = settings.config
    controller = objects.controller(config, settings.document, image)
    say("Guarding the CRDs against deletion")
    await installer.apply_all(client, objects.guard(config.namespace))
    say(f"Stopping {kinds.title(kueue.deployment)}; new jobs are refused until kuota is up")
    await controllers.stop(client, kueue.deployment, seconds)
    if not await controllers.kuota_deployments(client):  # After that, the Lease may rightly be kuota's.
        await controllers.await_no_leader(client, *kueue.lease, seconds)
        await removal.delete_all(client, kueue.api_services)
    say("Pointing webhooks, conversion and the visibility API at kuota")
    await installer.install_apis(client, config, objects.service(config))
    await removal.delete_all(client, kueue.hooks)
    say("Starting kuota")
    await installer.apply_all(client, controller)
    election = config.leader_election
    lease = (election.resource_namespace or config.namespace, election.resource_name)
    await controllers.await_leader(client, controller[-1], *lease, seconds)
    await _with_retries(lambda: _store_as_newest(client), seconds)


async def _with_retries(step: Callable[[], Awaitable[None]], seconds: float) -> None:
    """The API server takes a moment to learn of a webhook that has come or gone."""
    await retry(step, COMMAND, lambda error: error.status in (409, 429, 500), seconds=seconds)


async def _store_as_newest(client: Client) -> None:
    """Objects that are stored as v1beta1 could not be read while the controller is down."""
    for resource in (definition.resource for definition in DEFINITIONS):
        name, newest = crd_name(resource), [resources.STORED_VERSION]
        if dig(await client.get_json(resources.CRDS, "", name), "status.storedVersions") == newest:
            continue

        async def rewrite(obj: Json, resource: Resource = resource) -> None:
            try:
                await client.patch(resource, obj["metadata"].get("namespace", ""), obj["metadata"]["name"], {})
            except ApiError as error:
                if error.status != 404:
                    raise

        await for_each(await listed(client, resource), rewrite)
        await client.patch(resources.CRDS, "", name, {"status": {"storedVersions": newest}}, "status")


async def give_back(client: Client, kueue: Kueue, crds: list[Json], seconds: float, say: Say) -> None:
    if not await begun(client):
        raise KuotaError("this cluster has no move from Kueue to undo")
    ours = {crd_name(definition.resource) for definition in DEFINITIONS}
    crds = [crd for crd in crds if crd["metadata"]["name"] in ours]
    for crd in crds:
        if resources.STORED_VERSION not in (version["name"] for version in crd["spec"]["versions"]):
            raise KuotaError(f"that Kueue lacks {resources.STORED_VERSION}, in which the objects are now stored")
    if await client.get(*kinds.address(kueue.deployment)) is None:
        raise KuotaError(f"{kinds.title(kueue.deployment)} is gone; apply Kueue's manifests with 0 replicas first")
    if deployments := await controllers.kuota_deployments(client):
        say("Stopping kuota; new jobs are refused until Kueue is up")
        for deployment in deployments:
            await controllers.stop(client, deployment, seconds)
        await controllers.await_no_leader(client, *kueue.lease, seconds)
        await removal.delete_all(client, deployments)
    await client.delete(resources.VALIDATING_HOOKS, "", VALIDATING_NAME)
    if not await controllers.kueue_hooks(client):  # Or else this is done, or kuota never started.
        say("Preparing the Workloads for Kueue")
        await _with_retries(lambda: _prepare_workloads(client), seconds)
    say("Restoring Kueue's webhooks, CRDs and visibility API")
    own = await removal.own_objects(client)
    for obj in (*kueue.hooks, *crds):
        await installer.replace(client, obj, whole=True)
    called = {kind.kind for kind in (*kinds.HOOKS, kinds.API_SERVICES)}
    await removal.delete_all(client, [obj for obj in own if obj["kind"] in called])
    await removal.lift_quota_gates(client)
    for obj in kueue.api_services:
        await installer.replace(client, obj, whole=True)
    say("Starting Kueue")
    await controllers.scale(client, kueue.deployment, dig(kueue.deployment, "spec.replicas") or 1)
    if dig(kueue.settings, "leaderElection.leaderElect"):
        await controllers.await_leader(client, kueue.deployment, *kueue.lease, seconds)
    await _with_retries(lambda: _hand_back_workloads(client), seconds)
    await removal.delete_all(client, own)


async def _prepare_workloads(client: Client) -> None:
    try:
        workloads = await listed(client, resources.WORKLOADS)
    except ApiError as error:
        if "conversion webhook" not in str(error):
            raise
        return  # The move never finished. Kueue can convert them, and then they are handed back.
    await descriptions.align(client, workloads)
    await _hand_back_workloads(client)


async def _hand_back_workloads(client: Client) -> None:
    await edit_each(client, resources.WORKLOADS, await listed(client, resources.WORKLOADS), ownership.hand_back)
