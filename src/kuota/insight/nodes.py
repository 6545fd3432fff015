"""The blocks, racks and nodes of the flavors that have a Topology, cut to a size that people can read."""

from collections import Counter

from kuota.api.errors import InvalidError
from kuota.api.meta import Metadata
from kuota.api.resizing import is_gpu
from kuota.api.times import render_time
from kuota.insight.answers import CURRENT, Domain, NodeOverview
from kuota.scheduling.reasons import level_name
from kuota.scheduling.view import DomainUsage, SchedulerView

_NO_TOPOLOGY = "No flavor has a Topology, so kuota admits by quota alone and does not watch nodes."


def node_overview(scheduler: SchedulerView, now: float, within: str, limit: int) -> NodeOverview:
    """`within` is the path of a domain, or empty for all. Each level but the first is listed whole or not at all."""
    flavor, *path = within.split("/")
    flavors = [flavor] if within else scheduler.placed_flavors
    tops = [_Builder(name, scheduler.topology(name), path) for name in flavors]
    level, depth, rows = [top.start for top in tops], 0, 0
    while (level := [child for usage in level for child in usage.children]) and (rows := rows + len(level)) <= limit:
        depth += 1
    domains = [top.domain(top.start, max(depth, 1), limit if depth else limit // len(tops)) for top in tops]
    return NodeOverview(
        metadata=Metadata(CURRENT), time=render_time(now), domains=domains, note="" if tops else _NO_TOPOLOGY
    )


class _Builder:
    def __init__(self, flavor: str, whole: DomainUsage | None, path: list[str]) -> None:
        if whole is None:
            raise InvalidError(f"there is no flavor {flavor[:253]} with a Topology")
        self._flavor, self.start = flavor, whole
        for name in path:
            if (found := next((child for child in self.start.children if child.path[-1] == name), None)) is None:
                raise InvalidError(f"{self._path(self.start)} has no {name[:253]} in it")
            self.start = found
        self._counted = sorted(filter(is_gpu, whole.allocatable)) or ["cpu"]

    def domain(self, usage: DomainUsage, depth: int, most: int) -> Domain:
        """Where there are too many children, those with the most stranded are kept."""
        kept = sorted(usage.children, key=lambda child: -child.stranded)[: most if depth else 0]
        return Domain(
            level_name(usage.level) if usage.level else "flavor",
            usage.path[-1] if usage.path else self._flavor,
            self._path(usage),
            usage.nodes,
            usage.schedulable,
            self._counted[0] if len(self._counted) == 1 else "GPUs",
            self._sum(usage.allocatable),
            self._sum(usage.used),
            self._sum(usage.free),
            usage.stranded,
            [self.domain(child, depth - 1, most) for child in sorted(kept, key=_natural_order)],
            len(usage.children) - len(kept),
        )

    def _path(self, usage: DomainUsage) -> str:
        return "/".join((self._flavor, *usage.path))

    def _sum(self, amounts: Counter[str]) -> int:
        return sum(amounts[name] for name in self._counted)


def _natural_order(usage: DomainUsage) -> tuple[str, int, str]:
    """So that r2 comes before r10."""
    name = usage.path[-1]
    return name.rstrip("0123456789"), len(name), name
