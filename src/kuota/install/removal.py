"""Takes kuota out of a cluster, and leaves every job in it."""

from typing import NamedTuple

from kuota.api import names, resources, topology_request
from kuota.api.crds import DEFINITIONS, crd_name
from kuota.api.documents import Json, dig
from kuota.install import aggregation, controllers, kinds, objects
from kuota.install.hooks import CONFIGURATIONS, FORMER_MUTATING_NAME
from kuota.install.inventory import drop_finalizers, edit_each, listed, listed_as_stored, until
from kuota.jobs.pods import live
from kuota.jobs.templates import remove_gate
from kuota.kube.client import ApiError, Client

_OUR_FINALIZERS = (names.IN_USE, names.MANAGED, names.DISPATCHED)
_GUARD = (kinds.POLICY_BINDINGS, kinds.POLICIES)
_LABELLED = (
    kinds.DEPLOYMENTS,
    kinds.DISRUPTION_BUDGETS,
    kinds.SERVICES,
    resources.CONFIG_MAPS,
    resources.SECRETS,
    kinds.ROLE_BINDINGS,
    kinds.ROLES,
    kinds.CLUSTER_ROLE_BINDINGS,
    kinds.CLUSTER_ROLES,
    kinds.SERVICE_ACCOUNTS,
    *_GUARD,
)


class Plan(NamedTuple):
    own: list[Json]
    crds: list[Json]  # none while Kueue is using them
    lines: list[str]


async def own_objects(client: Client) -> list[Json]:
    """In the order in which to delete them: first what the API server would go on calling."""
    registered = (*CONFIGURATIONS, (resources.MUTATING_HOOKS, FORMER_MUTATING_NAME))
    found = [hooks for kind, name in registered if (hooks := await client.get_json(kind, "", name))]
    insight = await client.get_json(kinds.API_SERVICES, "", aggregation.NAMES[-1])
    for name in aggregation.NAMES:  # Kueue's have the same names, but lead elsewhere.
        service = await client.get_json(kinds.API_SERVICES, "", name)
        if service and dig(service, "spec.service") == dig(insight, "spec.service"):
            found.append(service)
    return found + [obj for kind in _LABELLED for obj in await listed(client, kind, objects.SELECTOR)]


async def plan(client: Client) -> Plan:
    own = await own_objects(client)
    lines = [kinds.title(obj) for obj in own]
    if not own or await controllers.kueue_hooks(client):
        return Plan(own, [], lines)
    crds = []
    for resource in (definition.resource for definition in DEFINITIONS):
        if crd := await client.get_json(resources.CRDS, "", crd_name(resource)):
            crds.append(crd)
            try:
                count = str(len(await listed_as_stored(client, resource)))
            except ApiError:  # Their conversion is down with the controller.
                count = "all"
            lines.append(f"{kinds.title(crd)}, with its objects ({count})")
    if gated := sum(map(_is_gated, await _managed_pods(client))):
        lines.append(f"the gates of waiting Pods ({gated}), which then start without quota")
    if placed := {_workload_of(pod) for pod in await _started_pods(client) if _was_placed(pod)}:
        lines.append(
            f"the placement of running jobs ({len(placed)}), whose later pods keep the gate {names.TOPOLOGY_GATE}"
        )
    return Plan(own, crds, lines)


async def uninstall(client: Client, chosen: Plan, seconds: float) -> None:
    """An interrupted run can be repeated, since some of kuota's own objects go last."""
    for deployment in (deployments := await controllers.kuota_deployments(client)):
        await controllers.stop(client, deployment, seconds)
    # One that went on running would take the loss of each Workload as a reason to stop its job.
    await controllers.await_no_answer(client, seconds if deployments else 0)
    called_or_guarding = {kind.kind for kind in (*kinds.HOOKS, kinds.API_SERVICES, *_GUARD)}
    await delete_all(client, [obj for obj in chosen.own if obj["kind"] in called_or_guarding])
    await lift_quota_gates(client)
    if chosen.crds:
        for pods in (_managed_pods, _started_pods):
            await edit_each(client, resources.PODS, await pods(client), _release)
    for crd in chosen.crds:
        await _remove_kind(client, crd["metadata"]["name"], seconds)
    await delete_all(client, chosen.own)


async def lift_quota_gates(client: Client) -> None:
    """Call once kuota's webhooks are gone. Nobody else knows this gate, so its pods would wait for ever."""
    await edit_each(client, resources.PODS, await _started_pods(client), lambda pod: remove_gate(pod, names.QUOTA_GATE))


async def delete_all(client: Client, doomed: list[Json]) -> None:
    for obj in doomed:
        await client.delete(*kinds.address(obj), obj["metadata"].get("uid", ""))


async def _remove_kind(client: Client, name: str, seconds: float) -> None:
    resource = next(d.resource for d in DEFINITIONS if crd_name(d.resource) == name)
    # Nobody is left to convert, and only metadata matters from here on.
    await client.patch(resources.CRDS, "", name, {"spec": {"conversion": {"strategy": "None", "webhook": None}}})

    async def gone() -> bool:
        try:
            found = await listed(client, resource)
            await edit_each(client, resource, found, lambda obj: drop_finalizers(obj, _OUR_FINALIZERS))
            await client.delete(resources.CRDS, "", name)
        except ApiError as error:  # The API server takes a moment to forget the converter and the guard.
            if error.status not in (403, 405, 422, 429, 500):
                raise
        return await client.get(resources.CRDS, "", name) is None

    await until(gone, seconds, f"CRD {name} is still there; another controller's finalizer may hold one of its objects")


async def _managed_pods(client: Client) -> list[Json]:
    return await listed(client, resources.PODS, f"{names.MANAGED}=true")


async def _started_pods(client: Client) -> list[Json]:
    return await listed(client, resources.PODS, names.POD_SET)


def _was_placed(pod: Json) -> bool:
    """For a job that has the gate in its template, from which nobody can take it while the job runs."""
    asked = dig(pod, "metadata.annotations", {}).keys() & topology_request.ANNOTATIONS
    return bool(asked) and live(pod) and names.MANAGED not in pod["metadata"]["labels"]


def _workload_of(pod: Json) -> tuple[str, str]:
    return pod["metadata"]["namespace"], pod["metadata"]["annotations"].get(names.WORKLOAD, "")


def _is_gated(pod: Json) -> bool:
    return {"name": names.ADMISSION_GATE} in dig(pod, "spec.schedulingGates", [])


def _release(pod: Json) -> None:
    drop_finalizers(pod, _OUR_FINALIZERS)
    remove_gate(pod, names.ADMISSION_GATE)
    remove_gate(pod, names.TOPOLOGY_GATE)
