"""Puts the checks together, and prints what they find."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import click

from kuota.api import names
from kuota.api.config import Configuration
from kuota.api.errors import InvalidError
from kuota.api.queues import ClusterQueue
from kuota.cli import files
from kuota.cli.check import objects, queues
from kuota.cli.check.configuration import configuration_in
from kuota.cli.check.findings import Finding, Item, Key
from kuota.cli.check.inventory import Inventory
from kuota.cli.check.jobs import JobChecker
from kuota.cli.check.live import Cluster
from kuota.cli.check.objects import Read
from kuota.cli.check.sources import Sources
from kuota.cli.listings import print_document
from kuota.cli.runtime import connected
from kuota.cli.terminal import printable
from kuota.jobs.registry import LACKING, frameworks_of
from kuota.kube.client import Client

_MOST_VARIANTS = 32


def check(
    paths: Sequence[Path],
    live: bool,
    complete: bool | None,
    config_file: tuple[Path, ...],
    output: str | None,
    kubeconfig: str | None,
    context: str | None,
) -> bool:
    """Returns whether there was no error."""
    sources, cluster = Sources(paths), Cluster()
    findings = sources.findings
    if paths and not (sources.items or findings):  # As when the command before it in a pipe has failed.
        raise InvalidError(f"there are no Kubernetes objects in {', '.join(map(str, paths))}")
    config = configuration_in(sources.items, findings)
    config = files.load_configuration(config_file) if config_file else config

    async def read_cluster(client: Client) -> None:
        nonlocal config
        config = config or await cluster.configuration(client) or Configuration()
        await cluster.read(client, config)

    if live:
        connected(kubeconfig, context, read_cluster)
        findings += cluster.findings
    whole: Callable[[str], bool | None] = (lambda kind: kind not in cluster.unread) if live else lambda _: complete
    checked = _relevant([*sources.items, *cluster.items], config := config or Configuration())
    findings += _findings(checked, config, whole)
    findings = sorted(set(findings), key=lambda found: (found.file, found.line or 0, found.object, found.message))
    errors = sum(found.severity == "error" for found in findings)
    if output:
        counts = {"objects": len(checked), "errors": errors, "warnings": len(findings) - errors}
        print_document(counts | {"findings": [found._asdict() for found in findings]}, output)
    else:
        for found in findings:
            click.echo(printable(str(found)).replace("\n", " "))
        tally = [_count(len(checked), "object"), _count(errors, "error"), _count(len(findings) - errors, "warning")]
        click.echo("Checked {}: {}, {}.".format(*tally))
    return not errors


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _relevant(items: list[Item], config: Configuration) -> list[Item]:
    """An object in a file stands in for the one in the cluster."""
    job_kinds = [*(kind.resource for kind in frameworks_of(config).known), *LACKING.values()]
    jobs = {(resource.group, resource.kind) for resource in job_kinds}
    kept = []
    for item in items:
        objects.normalise(item)
        if objects.is_supporting(key := item.key) or key[:2] in jobs or not (key.kind and "apiVersion" in item.obj):
            kept.append(item)
    written = {item.key for item in kept if not item.live}
    return [item for item in kept if not (item.live and item.key in written)]


def _findings(items: list[Item], config: Configuration, complete: Callable[[str], bool | None]) -> Iterator[Finding]:
    variants: dict[Key, list[Read]] = {}
    jobs = []
    for item in items:
        read, problems = objects.read(item)
        yield from problems
        if not item.key.name and not problems:
            yield item.error("metadata.name: is required")
        if not objects.is_supporting(item.key):
            jobs += [read] if read.typed else []
        elif all(item.obj != other.item.obj for other in variants.setdefault(item.key, [])):
            if variants[item.key] and item.key.group == names.GROUP and item.place != variants[item.key][0].item.place:
                yield item.warning(f"is defined otherwise at {variants[item.key][0].item.place}; each is checked")
            variants[item.key].append(read)
    # Overlays and old copies define an object several times. Each definition gets its turn.
    turns = min(max(map(len, variants.values()), default=1), _MOST_VARIANTS)
    inventories = [
        Inventory(config, (reads[min(turn, len(reads) - 1)] for reads in variants.values()), complete)
        for turn in range(turns)
    ]
    checkers = [JobChecker(inventory) for inventory in inventories]
    used: set[Key] = set()
    dangling = []
    for inventory, checker in zip(inventories, checkers, strict=True):
        inventory.used = used
        for ref in (*queues.references(inventory), *(ref for job in jobs for ref in checker.references(job))):
            if found := inventory.find(ref.kind, ref.name, ref.namespace):
                used.add(found.item.key)
            else:
                dangling.append((inventory, ref))
        yield from queues.queue_findings(inventory)
        for item, queue in inventory.all(ClusterQueue):
            if fault := checker.trial.fault(queue.metadata.name):
                yield item.error(f"would be inactive: {fault}", "spec")
        for job in jobs:
            yield from checker.findings(job)
    yield from (inventory.missing(*ref) for inventory, ref in dangling)
