"""Puts the checks together."""

from collections.abc import Callable, Iterator

from kuota.api import names
from kuota.api.config import Configuration
from kuota.api.queues import ClusterQueue
from kuota.check import objects, queues
from kuota.check.findings import Finding, Item, Key
from kuota.check.inventory import Inventory
from kuota.check.jobs import JobChecker
from kuota.check.objects import Read
from kuota.jobs.registry import LACKING, frameworks_of

_MOST_VARIANTS = 32


def relevant(items: list[Item], config: Configuration) -> list[Item]:
    """An object in a file stands in for the one in the cluster."""
    frameworks = frameworks_of(config)
    lacking = {(resource.group, resource.kind) for resource in LACKING.values()}
    kept = []
    for item in items:
        objects.normalise(item)
        key = item.key
        is_job = frameworks.known_adapter(key.group, key.kind) or (key.group, key.kind) in lacking
        is_untyped = not (key.kind and "apiVersion" in item.obj)
        if is_job or is_untyped or objects.is_supporting(key):
            kept.append(item)
    written = {item.key for item in kept if not item.live}
    return [item for item in kept if not (item.live and item.key in written)]


def findings_in(items: list[Item], config: Configuration, complete: Callable[[str], bool | None]) -> Iterator[Finding]:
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
    # Overlays and old copies define an object several times. Each definition is checked in one inventory.
    count = min(max(map(len, variants.values()), default=1), _MOST_VARIANTS)
    inventories = [
        Inventory(config, (reads[min(number, len(reads) - 1)] for reads in variants.values()), complete)
        for number in range(count)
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
            if fault := checker.dry_run.fault(queue.metadata.name):
                yield item.error(f"would be inactive: {fault}", "spec")
        for job in jobs:
            yield from checker.findings(job)
    yield from (inventory.missing(*ref) for inventory, ref in dangling)
