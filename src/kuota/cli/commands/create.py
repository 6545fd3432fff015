"""`kuota create`."""

from collections.abc import Iterator, Sequence
from typing import Any

import click
from msgspec import json

from kuota.api import resources
from kuota.api.acceptance import accept
from kuota.api.conversion import convert
from kuota.api.documents import Json, without_nulls
from kuota.api.errors import InvalidError, KuotaError
from kuota.api.meta import Resource
from kuota.cli.lookup import checked_name
from kuota.cli.options import write_options
from kuota.cli.runtime import connected
from kuota.cli.writes import report, write_params
from kuota.kube.client import Client
from kuota.kube.listing import served

_QUOTA = "FLAVOR:RESOURCE=AMOUNT;...,..."


class _Kinds(click.Group):
    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        short = {"cq": "clusterqueue", "lq": "localqueue", "rf": "resourceflavor"}
        return super().get_command(ctx, short.get(cmd_name, cmd_name))


@click.group("create", cls=_Kinds)
def create() -> None:
    """Create a ClusterQueue (cq), LocalQueue (lq) or ResourceFlavor (rf)."""


@create.command()
@click.argument("name")
@click.option("--cohort")
@click.option("--queuing-strategy", type=click.Choice(["BestEffortFIFO", "StrictFIFO"]))
@click.option("--namespace-selector", multiple=True, metavar="KEY=VALUE,...", help="[default: all namespaces]")
@click.option("--reclaim-within-cohort", type=click.Choice(["Never", "LowerPriority", "Any"]))
@click.option(
    "--preemption-within-cluster-queue", type=click.Choice(["Never", "LowerPriority", "LowerOrNewerEqualPriority"])
)
@click.option("--nominal-quota", multiple=True, metavar=_QUOTA, help='Such as "a100:cpu=64;nvidia.com/gpu=8".')
@click.option("--borrowing-limit", multiple=True, metavar=_QUOTA)
@click.option("--lending-limit", multiple=True, metavar=_QUOTA)
@write_options
def clusterqueue(
    cohort: str | None,
    queuing_strategy: str | None,
    namespace_selector: Sequence[str],
    reclaim_within_cohort: str | None,
    preemption_within_cluster_queue: str | None,
    nominal_quota: Sequence[str],
    borrowing_limit: Sequence[str],
    lending_limit: Sequence[str],
    **common: Any,
) -> None:
    """Create a pool of quota."""
    labels = _pairs("--namespace-selector", _entries(namespace_selector))
    preemption = {"reclaimWithinCohort": reclaim_within_cohort, "withinClusterQueue": preemption_within_cluster_queue}
    spec = {
        "cohortName": cohort,
        "queueingStrategy": queuing_strategy,
        "namespaceSelector": {"matchLabels": labels or None},
        "preemption": without_nulls(preemption) or None,
        "resourceGroups": resource_groups(nominal_quota, borrowing_limit, lending_limit) or None,
    }
    _create(resources.CLUSTER_QUEUES, spec, **common)


@create.command()
@click.argument("name")
@click.option("-c", "--clusterqueue", required=True)
@click.option("-i", "--ignore-unknown-cq", is_flag=True, help="Go on if the ClusterQueue does not exist.")
@write_options
def localqueue(clusterqueue: str, ignore_unknown_cq: bool, **common: Any) -> None:
    """Create a namespace's queue, which leads to a ClusterQueue."""
    needs = None if ignore_unknown_cq else clusterqueue
    _create(resources.LOCAL_QUEUES, {"clusterQueue": clusterqueue}, needs_queue=needs, **common)


@create.command()
@click.argument("name")
@click.option("--node-labels", multiple=True, metavar="KEY=VALUE,...")
@click.option("--node-taints", multiple=True, metavar="KEY[=VALUE]:EFFECT,...")
@click.option("--tolerations", multiple=True, metavar="[KEY[=VALUE]][:EFFECT],...")
@write_options
def resourceflavor(
    node_labels: Sequence[str], node_taints: Sequence[str], tolerations: Sequence[str], **common: Any
) -> None:
    """Create a variety of hardware."""
    spec = {
        "nodeLabels": _pairs("--node-labels", _entries(node_labels)),
        "nodeTaints": [_taint(entry) for entry in _entries(node_taints)],
        "tolerations": [
            {**(taint := _taint(entry)), "operator": "Equal" if "value" in taint else "Exists"}
            for entry in _entries(tolerations)
        ],
    }
    _create(resources.FLAVORS, {key: value for key, value in spec.items() if value}, **common)


command = create


def resource_groups(nominal: Sequence[str], borrowing: Sequence[str], lending: Sequence[str]) -> list[Json]:
    """Flavors that list the same resources form one group."""
    flavors = {
        name: {resource: {"name": resource, "nominalQuota": amount} for resource, amount in amounts.items()}
        for name, amounts in _quotas("--nominal-quota", nominal).items()
    }
    for flag, field, texts in (
        ("--borrowing-limit", "borrowingLimit", borrowing),
        ("--lending-limit", "lendingLimit", lending),
    ):
        for name, amounts in _quotas(flag, texts).items():
            for resource, amount in amounts.items():
                if resource not in flavors.get(name, ()):
                    raise InvalidError(f"{flag}: flavor {name} has no --nominal-quota of {resource}")
                flavors[name][resource][field] = amount
    groups: dict[frozenset[str], Json] = {}
    for name, quotas in flavors.items():
        group = groups.setdefault(frozenset(quotas), {"coveredResources": list(quotas), "flavors": []})
        group["flavors"].append({"name": name, "resources": [quotas[each] for each in group["coveredResources"]]})
    return list(groups.values())


def _quotas(flag: str, texts: Sequence[str]) -> dict[str, dict[str, str]]:
    quotas = {}
    for entry in _entries(texts):
        name, _, amounts = entry.partition(":")
        if not (name and amounts.strip("; ")):
            raise InvalidError(f'{flag}: {entry[:63]!r} is not of the form "FLAVOR:cpu=9;memory=36Gi"')
        if name in quotas:
            raise InvalidError(f"{flag}: flavor {name} is given twice")
        quotas[name] = _pairs(flag, _entries([amounts], ";"))
    return quotas


def _entries(texts: Sequence[str], separator: str = ",") -> Iterator[str]:
    return (entry.strip() for text in texts for entry in text.split(separator) if entry.strip())


def _pairs(flag: str, entries: Iterator[str]) -> dict[str, str]:
    pairs = {}
    for entry in entries:
        key, equals, value = entry.partition("=")
        if not equals or key in pairs:
            raise InvalidError(f"{flag}: {entry[:63]!r} " + ("repeats its key" if equals else "is not KEY=VALUE"))
        pairs[key] = value
    return pairs


def _taint(entry: str) -> Json:
    rest, _, effect = entry.partition(":")
    key, _, value = rest.partition("=")
    return {field: text for field, text in (("key", key), ("value", value), ("effect", effect)) if text}


def _create(
    resource: Resource,
    spec: Json,
    name: str,
    namespace: str | None,
    dry_run: str,
    output: str | None,
    kubeconfig: str | None,
    context: str | None,
    needs_queue: str | None = None,
) -> None:
    written = namespace if namespace and resource.namespaced else ""
    obj = resource.new(checked_name(name), written, spec=without_nulls(spec))
    if problems := accept(obj)[1]:
        raise InvalidError("; ".join(problems))

    async def create(client: Client) -> None:
        target = await served(client, resource)
        queues = resources.CLUSTER_QUEUES._replace(version=target.version)
        if needs_queue and not await client.get(queues, "", needs_queue):
            raise KuotaError(f"there is no ClusterQueue {needs_queue}; --ignore-unknown-cq goes on without it")
        path = target.path(checked_name(namespace or client.default_namespace))
        made = await client.request("POST", path, convert(obj, target.api_version), write_params(dry_run))
        report(json.decode(made), "created", dry_run, output)

    if dry_run == "client":
        report(obj, "created", dry_run, output)
    else:
        connected(kubeconfig, context, create)
