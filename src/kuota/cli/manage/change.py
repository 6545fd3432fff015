"""`kuota stop`, `kuota resume` and `kuota resize`."""

import asyncio

from msgspec import json

from kuota.api import resizing
from kuota.api.config import Configuration
from kuota.api.documents import Json, dig
from kuota.api.errors import InvalidError, KuotaError
from kuota.api.meta import Resource
from kuota.api.resources import CLUSTER_QUEUES, LOCAL_QUEUES, WORKLOADS
from kuota.cli import lookup
from kuota.cli.manage.objects import checked_name, is_called, report, served, write_params
from kuota.cli.runtime import connected
from kuota.jobs.registry import frameworks_of
from kuota.jobs.resizable import ResizableJob
from kuota.kube.client import MERGE_PATCH, Client

_UPTAKE_SECONDS = 15


def set_stopped(
    stopped: bool,
    kind: str,
    name: str | None,
    namespace: str | None,
    dry_run: str,
    output: str | None,
    kubeconfig: str | None,
    context: str | None,
    keep_already_running: bool = False,
) -> None:
    if name is None:
        kind, _, name = kind.partition("/")
    if not name:
        raise InvalidError("give a kind and a name, such as `clusterqueue main` or `job/train`")
    resource = next((each for each in (CLUSTER_QUEUES, LOCAL_QUEUES, WORKLOADS) if is_called(each, kind)), None)
    resource, name = (resource, checked_name(name)) if resource else lookup.parse_reference(f"{kind}/{name}")
    spec: Json = {"active": not stopped}
    if resource in (CLUSTER_QUEUES, LOCAL_QUEUES):
        spec = {"stopPolicy": ("Hold" if keep_already_running else "HoldAndDrain") if stopped else "None"}
    elif keep_already_running:
        raise InvalidError("--keep-already-running is only for queues")

    async def change(client: Client) -> None:
        target, where, called = resource, checked_name(namespace or client.default_namespace), name
        if target not in (CLUSTER_QUEUES, LOCAL_QUEUES, WORKLOADS):
            job = await lookup.find_job(client, target, where, called)
            if (workload := await lookup.find_workload(client, target, job.metadata)) is None:
                raise KuotaError(f"{target.kind} {called} has no Workload, so it is in no queue")
            target, called = WORKLOADS, workload.metadata.name
        changed = await _patch(client, await served(client, target), where, called, {"spec": spec}, dry_run)
        report(changed, "stopped" if stopped else "resumed", dry_run, output)

    connected(kubeconfig, context, change)


def resize(
    job: str,
    gpus: int,
    namespace: str | None,
    dry_run: str,
    output: str | None,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    """The controller does the resizing, when it admits the job. This records the wish."""
    resource, name = lookup.parse_reference(job)
    resizable = [kind.resource for kind in frameworks_of(Configuration()).known if issubclass(kind, ResizableJob)]
    if resource not in resizable:
        raise InvalidError(f"a {resource.kind} cannot be resized, only {', '.join(each.kind for each in resizable)}")

    async def change(client: Client) -> None:
        where = checked_name(namespace or client.default_namespace)
        meta = (await lookup.find_job(client, resource, where, name)).metadata
        if (workload := await lookup.find_workload(client, resource, meta)) is None:
            raise KuotaError(f"{job} has no Workload, so it is in no queue")
        if workload.finished:
            raise KuotaError(f"{job} has finished")
        if workload.reservation or resizing.RESIZED in meta.annotations:
            raise KuotaError(f"{job} holds quota, and only a waiting job can be resized; `kuota stop {job}` stops it")
        # The version makes this fail if the job has started meanwhile.
        patch = {"metadata": {"resourceVersion": meta.resource_version, "annotations": {resizing.RESIZE_TO: str(gpus)}}}
        changed = await _patch(client, resource, where, name, patch, dry_run)
        if dry_run == "none":
            await _await_uptake(client, where, workload.metadata.name, str(gpus))
        report(changed, f"will start with {gpus} GPU{'s' * (gpus != 1)}", dry_run, output)

    connected(kubeconfig, context, change)


async def _await_uptake(client: Client, namespace: str, workload: str, wish: str) -> None:
    for _ in range(_UPTAKE_SECONDS * 5):
        found = await client.get_json(WORKLOADS, namespace, workload)
        if dig(found, "metadata.annotations", {}).get(resizing.RESIZE_TO) == wish:
            return
        await asyncio.sleep(0.2)
    raise KuotaError(f"the job now has {resizing.RESIZE_TO}={wish}, but no kuota controller has taken that up")


async def _patch(client: Client, resource: Resource, namespace: str, name: str, patch: Json, dry_run: str) -> Json:
    path = resource.path(namespace, name)
    if dry_run != "client":
        changed: Json = json.decode(await client.request("PATCH", path, patch, write_params(dry_run), MERGE_PATCH))
        return changed
    return _merged(json.decode(await client.request("GET", path)), patch)


def _merged(obj: Json, patch: Json) -> Json:
    return obj | {
        k: _merged(obj.get(k) or {}, value) if isinstance(value, dict) else value for k, value in patch.items()
    }
