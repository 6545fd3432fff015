"""Where a Workload's pods stand: behind the topology gate, pinned to a place, or bound to a node. No I/O."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from kuota.api.topology import HOSTNAME
from kuota.controller.pods.account import PodAccount
from kuota.controller.pods.queued_pod import QueuedPod
from kuota.controller.topology.node_caches import NodeCaches
from kuota.scheduling.model.nodes import Path


class LocatedPod(NamedTuple):
    pod: QueuedPod
    hostname: str  # empty while kube-scheduler has the choice
    labels: Mapping[str, str]  # of its node, or else its selector

    def domain(self, levels: tuple[str, ...]) -> Path:
        return tuple(self.hostname if level == HOSTNAME else self.labels.get(level, "") for level in levels)


@dataclass(slots=True)
class PodSetPods:
    gated: list[QueuedPod] = field(default_factory=list)  # those that wait for nothing but a place
    located: list[LocatedPod] = field(default_factory=list)


@dataclass(slots=True)
class Ungating:
    """A write to one version of a pod. It holds the pod's place until another version is seen."""

    version: str
    selector: dict[str, str]
    answered: bool = False


class PlacedPods:
    def __init__(self, account: PodAccount, caches: NodeCaches) -> None:
        self._account, self._caches = account, caches
        self.ungatings: dict[str, Ungating] = {}  # by the pod's key

    def of(self, workload_key: str) -> defaultdict[str, PodSetPods]:
        """By the name of the pod set."""
        found = defaultdict[str, PodSetPods](PodSetPods)
        for pod in pods.pods.values() if (pods := self._account.get(workload_key)) else ():
            if pod.awaits_place and not self.ungating(pod):
                found[pod.demand.pod_set].gated.append(pod)
            elif pod.started:
                found[pod.demand.pod_set].located.append(self._locate(pod))
        return found

    def ungating(self, pod: QueuedPod) -> Ungating | None:
        sent = self.ungatings.get(pod.metadata.key)
        return sent if sent and sent.version == pod.metadata.resource_version else None

    def _locate(self, pod: QueuedPod) -> LocatedPod:
        if node := self._caches.node(pod.node):
            return LocatedPod(pod, node.hostname, node.labels)
        if sent := self.ungating(pod):
            return LocatedPod(pod, sent.selector.get(HOSTNAME, ""), sent.selector)
        return LocatedPod(pod, pod.pinned_to or pod.node, dict(pod.demand.node_selector))
