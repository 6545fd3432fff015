"""The state of the places that one pod set holds: which are taken, which are free, and which are lost. No I/O."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from kuota.api.queues import FlavorSpec
from kuota.api.topology import HOSTNAME
from kuota.api.topology_assignment import Domain
from kuota.api.topology_request import PodSetTopologyRequest
from kuota.controller.pods.queued_pod import QueuedPod
from kuota.controller.topology.placed_pods import PodSetPods
from kuota.controller.topology.ranks import choose_places, rank_of
from kuota.scheduling.model.nodes import Path, Placement
from kuota.scheduling.view import SchedulerView


class Places:
    def __init__(
        self,
        placement: Placement,
        pods: PodSetPods,
        flavors: Sequence[FlavorSpec],
        unhealthy: Collection[str],
        view: SchedulerView,
    ) -> None:
        """`placement` is as the scheduler holds it, with its nodes. `unhealthy` are those that its Workload names."""
        self.placement, self.pods, self._view = placement, pods, view
        added = tuple(toleration for flavor in flavors for toleration in flavor.tolerations)
        rules = placement.pods.rules._replace(tolerations=(*placement.pods.rules.tolerations, *added))
        # A taint that is tolerated for a while counts once it has driven a pod away.
        lasting = rules._replace(tolerations=tuple(t for t in rules.tolerations if t.toleration_seconds is None))
        left = {*unhealthy, *(each.hostname for each in pods.located if each.pod.stopping)}
        held = Counter(dict(placement.nodes))
        self._running = Counter(each.hostname for each in pods.located if each.pod.node and not each.pod.stopping)
        self._untaken = held - Counter(each.hostname for each in pods.located)
        self._unbound = [each for each in pods.located if each.hostname and not each.pod.node]
        self._unfilled = held - self._running
        hostnames = {*held, *(each.hostname for each in self._unbound)}
        self._gone = {hostname for hostname in hostnames if view.node(hostname) is None}
        self._closed = {host for host in hostnames if not view.suits(host, lasting if host in left else rules)}
        self._overbooked = {h for h in self._unfilled.keys() - self._closed if view.is_overbooked(h, placement.pods)}

    @property
    def failed_nodes(self) -> set[str]:
        """Those that are gone, and those that take no new pod where it has none running, or one that needs a place."""
        pinned = {each.hostname for each in self._unbound}
        return {
            hostname
            for hostname, _ in self.placement.nodes
            if hostname in self._gone
            or (
                hostname in self._closed
                and hostname in self._unfilled
                and (not self._running[hostname] or hostname in pinned or self.pods.gated)
            )
        }

    @property
    def taken_nodes(self) -> set[str]:
        """Those whose room another pod has taken, and to which none of these has been sent yet."""
        return self._overbooked - {each.hostname for each in self.pods.located}

    @property
    def is_crowded_out(self) -> bool:
        """Whether a pod waits for room that another has taken."""
        pinned_there = any(each.hostname in self._overbooked for each in self._unbound)
        return pinned_there or bool(self.pods.gated and self._overbooked & self._untaken.keys())

    @property
    def stranded(self) -> list[QueuedPod]:
        """Pods that are pinned to a node that they can never bind to."""
        return [each.pod for each in self._unbound if each.hostname in self._closed and not each.pod.awaits_place]

    def selectors(
        self, recorded: Sequence[Domain], request: PodSetTopologyRequest | None, count: int
    ) -> Iterator[tuple[QueuedPod, dict[str, str]]]:
        """For each gated pod that can have a place now.

        A pod is pinned to a node even if its Topology ends at the rack. Left to itself, kube-scheduler would spread
        small pods over the nodes that are held for large ones.
        """
        levels, gated = self.placement.levels, self.pods.gated
        usable: dict[Path, list[str]] = {}
        for hostname in self._untaken.keys() - self._closed - self._overbooked:
            usable.setdefault(self._domain_of(hostname), []).extend([hostname] * self._untaken[hostname])
        untaken = Counter(dict(self.placement.domains)) - Counter(each.domain(levels) for each in self.pods.located)
        free = untaken & Counter({path: len(hostnames) for path, hostnames in usable.items()})
        awaited = {*(untaken - free), *(each.domain(levels) for each in self.pods.located if each.pod.stopping)}
        for hostnames in usable.values():
            hostnames.sort(reverse=True)
        for index, path in choose_places(
            [rank_of(pod.numbers, request, count) for pod in gated], recorded, free, awaited
        ):
            node = self._view.node(usable[path].pop())
            pin = {HOSTNAME: node.hostname} if node and HOSTNAME in node.labels else {}
            yield gated[index], dict(zip(levels, path, strict=True)) | pin

    def _domain_of(self, hostname: str) -> Path:
        node = self._view.node(hostname)
        assert node
        return tuple(hostname if level == HOSTNAME else node.labels.get(level, "") for level in self.placement.levels)
