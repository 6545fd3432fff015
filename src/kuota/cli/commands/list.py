"""`kuota list`."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import click
from msgspec import convert, json

from kuota.api import names
from kuota.api.documents import Json, dig
from kuota.api.errors import InvalidError
from kuota.api.meta import Metadata, Resource
from kuota.api.resources import CLUSTER_QUEUES, FLAVORS, LOCAL_QUEUES, PODS, STORED_VERSION, WORKLOADS
from kuota.api.times import parse_time
from kuota.api.workload import ADMITTED, FINISHED, Workload
from kuota.cli import lookup
from kuota.cli.lookup import checked_name, is_called
from kuota.cli.options import cluster_options, namespace_option, object_output_option
from kuota.cli.output.tables import print_document, print_table, qualified_name
from kuota.cli.runtime import connected
from kuota.install.aggregation import VISIBILITY_GROUP
from kuota.jobs.job_object import true_condition
from kuota.kube.client import ApiError, Client
from kuota.kube.listing import list_objects

_FILTERS = {
    CLUSTER_QUEUES: ("active",),
    LOCAL_QUEUES: ("clusterqueue",),
    FLAVORS: (),
    WORKLOADS: ("clusterqueue", "localqueue", "status", "for"),
    PODS: ("for",),
}
_FILTERED_COLUMNS = ("ACTIVE", "CLUSTERQUEUE", "LOCALQUEUE")
_STATES = ("pending", "quotareserved", "admitted", "finished")
_PENDING_IN = Resource(VISIBILITY_GROUP, STORED_VERSION, "LocalQueue", "localqueues")
_QUESTIONS_AT_ONCE = 8
_Row = dict[str, object]  # by column


@click.command("list")
@click.argument("kind")
@namespace_option
@click.option("-A", "--all-namespaces", is_flag=True)
@click.option("-l", "--selector", default="", help="By label, as for kubectl.")
@click.option("--field-selector", default="")
@click.option("--active", type=click.Choice(["true", "false"]), help="For ClusterQueues.")
@click.option("-c", "--clusterqueue", help="For LocalQueues and Workloads.")
@click.option("-q", "--localqueue", help="For Workloads.")
@click.option("--status", multiple=True, help="For Workloads: all, pending, quotareserved, admitted or finished.")
@click.option("--for", metavar="KIND/NAME", help="The Workloads or pods of one job.")
@object_output_option
@cluster_options
def command(
    kind: str,
    namespace: str | None,
    all_namespaces: bool,
    selector: str,
    field_selector: str,
    output: str | None,
    kubeconfig: str | None,
    context: str | None,
    **filters: Any,
) -> None:
    """List queues, flavors, Workloads or a job's pods.

    KIND is clusterqueue (cq), localqueue (lq), resourceflavor (rf), workload (kwl) or pods.
    """
    if (resource := next((each for each in _FILTERS if is_called(each, kind)), None)) is None:
        raise InvalidError(f"{kind[:63]!r} is not one of {', '.join(each.kind.lower() for each in _FILTERS)}")
    filters = {key: value for key, value in filters.items() if value not in (None, ())}
    if misplaced := filters.keys() - set(_FILTERS[resource]):
        raise InvalidError(f"--{min(misplaced)} does not apply to {resource.plural}")
    if resource == PODS and "for" not in filters:
        raise InvalidError("pods are listed by job; give --for KIND/NAME")
    if "for" in filters and all_namespaces:
        raise InvalidError("--for names a job in one namespace, so it cannot be combined with --all-namespaces")
    states = _states(filters.get("status", ()))

    async def show(client: Client) -> None:
        where = "" if all_namespaces or not resource.namespaced else checked_name(namespace or client.default_namespace)
        params = {"labelSelector": selector, "fieldSelector": field_selector}
        found = await list_objects(client, resource, where, params)
        if "for" in filters:
            found = await _of_job(client, where, filters["for"], resource, found)
        if resource == WORKLOADS:
            rows = await _workload_rows(client, where, found, with_positions=not output)
        else:
            rows = [_row(obj) for obj in found]
        wanted = {column: {filters[column.lower()]} for column in _FILTERED_COLUMNS if column.lower() in filters}
        wanted |= {"STATUS": states} if states else {}
        kept = [(obj, row) for obj, row in zip(found, rows, strict=True) if all(row[c] in wanted[c] for c in wanted)]
        _print(kept, where, all_namespaces and resource.namespaced, output)

    connected(kubeconfig, context, show)


def _states(written: Sequence[str]) -> set[str]:
    states = {word.strip().lower() for text in written for word in text.split(",")}
    if unknown := states - {"all", *_STATES}:
        raise InvalidError(f"--status: {min(unknown)[:63]!r} is not one of all, {', '.join(_STATES)}")
    return set() if "all" in states else {state.upper() for state in states}


def _print(found: list[tuple[Json, _Row]], namespace: str, with_namespaces: bool, output: str | None) -> None:
    if output == "name":
        click.echo("".join(f"{qualified_name(obj)}\n" for obj, _ in found), nl=False)
    elif output:
        print_document({"apiVersion": "v1", "kind": "List", "items": [obj for obj, _ in found]}, output)
    elif not found:
        click.echo(f"No resources found in {namespace} namespace." if namespace else "No resources found.", err=True)
    else:
        rows = []
        for obj, row in found:
            meta = obj["metadata"]
            age = _rough(time.time() - parse_time(meta["creationTimestamp"]))
            rows.append(
                ({"NAMESPACE": meta["namespace"]} if with_namespaces else {})
                | {"NAME": meta["name"], **row, "AGE": age}
            )
        print_table(list(rows[0]), [list(row.values()) for row in rows])


def _row(obj: Json) -> _Row:
    counts = {f"{word.upper()} WORKLOADS": dig(obj, f"status.{word}Workloads", 0) for word in ("pending", "admitted")}
    match obj["kind"]:
        case "ClusterQueue":
            active = "true" if true_condition(obj, "Active") else "false"
            return {"COHORT": dig(obj, "spec.cohortName", ""), **counts, "ACTIVE": active}
        case "LocalQueue":
            return {"CLUSTERQUEUE": dig(obj, "spec.clusterQueue", ""), **counts}
        case "ResourceFlavor":
            return {"NODE LABELS": ", ".join(map("=".join, sorted(dig(obj, "spec.nodeLabels", {}).items())))}
    statuses = dig(obj, "status.containerStatuses", [])
    return {
        "READY": f"{sum(bool(status.get('ready')) for status in statuses)}/{len(obj['spec']['containers'])}",
        "STATUS": "Terminating" if dig(obj, "metadata.deletionTimestamp") else dig(obj, "status.phase", ""),
        "RESTARTS": sum(status.get("restartCount", 0) for status in statuses),
    }


async def _workload_rows(client: Client, namespace: str, found: list[Json], with_positions: bool) -> list[_Row]:
    workloads = [json.decode(json.encode(obj), type=Workload) for obj in found]
    behind = {}
    # A caller who may not read these still gets the other columns.
    with suppress(ApiError):
        for local in await list_objects(client, LOCAL_QUEUES, namespace, {}):
            behind[local["metadata"]["namespace"], local["metadata"]["name"]] = dig(local, "spec.clusterQueue", "")
    waiting = [each for each in workloads if _state(each) == "PENDING"]
    queues = {(each.metadata.namespace, each.spec.queue_name) for each in waiting} & behind.keys()
    positions = await _positions(client, queues) if with_positions else {}
    rows: list[_Row] = []
    for workload in workloads:
        meta, status, queue = workload.metadata, workload.status, workload.spec.queue_name
        admitted, finished = status.true(ADMITTED), status.true(FINISHED)
        rows.append(
            {
                "JOB TYPE": ", ".join(sorted({owner.kind.lower() for owner in meta.owner_references})),
                "JOB NAME": ", ".join(owner.name for owner in meta.owner_references[:3]),
                "LOCALQUEUE": queue,
                "CLUSTERQUEUE": status.admission.cluster_queue
                if status.admission
                else behind.get((meta.namespace, queue), ""),
                "STATUS": _state(workload),
                "POSITION IN QUEUE": positions.get((meta.namespace, meta.name), ""),
                "EXEC TIME": _rough((finished.since if finished else time.time()) - admitted.since) if admitted else "",
            }
        )
    return rows


async def _positions(client: Client, local_queues: set[tuple[str, str]]) -> dict[tuple[str, str], int]:
    """By namespace and name. Each LocalQueue has to be asked."""
    positions, unasked = {}, iter(local_queues)

    async def ask() -> None:
        for namespace, queue in unasked:
            with suppress(ApiError):
                path = _PENDING_IN.path(namespace, queue, "pendingworkloads")
                summary = json.decode(await client.request("GET", path, None, {"limit": "100000"}))
                for item in summary.get("items") or ():
                    positions[namespace, item["metadata"]["name"]] = item["positionInLocalQueue"]

    await asyncio.gather(*(ask() for _ in range(_QUESTIONS_AT_ONCE)))
    return positions


def _state(workload: Workload) -> str:
    if workload.finished:
        return "FINISHED"
    return "ADMITTED" if workload.status.true(ADMITTED) else "QUOTARESERVED" if workload.reservation else "PENDING"


async def _of_job(client: Client, namespace: str, reference: str, resource: Resource, found: list[Json]) -> list[Json]:
    kind, name = lookup.parse_reference(reference)
    job = (await lookup.find_job(client, kind, namespace, name)).metadata
    group = job.tag(names.POD_GROUP) if kind == PODS else ""
    prebuilt = job.tag(names.PREBUILT_WORKLOAD) if resource == WORKLOADS else ""

    def belongs(meta: Metadata) -> bool:
        uids = (meta.uid, meta.labels.get(names.POD_OF), *(owner.uid for owner in meta.owner_references))
        return job.uid in uids or meta.name == prebuilt or bool(group and meta.tag(names.POD_GROUP) == group)

    return [obj for obj in found if belongs(convert(obj["metadata"], Metadata))]


def _rough(seconds: float) -> str:
    size, unit = next((pair for pair in ((86400, "d"), (3600, "h"), (60, "m")) if seconds >= 2 * pair[0]), (1, "s"))
    return f"{max(0, int(seconds // size))}{unit}"
