"""One account for each node, over all flavors and cohort trees."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import takewhile

from kuota.scheduling.capacity.quota import PLANNED, RESERVED
from kuota.scheduling.model.nodes import NodeInfo, OtherPods, Placement
from kuota.scheduling.model.shapes import Footprint

IDLE = 2  # beside PLANNED and RESERVED: as if no Workload were running

# The kinds of usage beside which pods must fit.
Horizon = tuple[int, ...]
NOW: Horizon = (PLANNED, RESERVED)
SOON: Horizon = (PLANNED,)  # once those that are stopping have gone
EVER: Horizon = (IDLE,)


class Node:
    """It goes by its hostname label, as placements do. It can be charged before it is known, and after it has gone."""

    __slots__ = ("free", "hostname", "info", "named", "offered")

    def __init__(self, hostname: str) -> None:
        self.hostname = hostname
        self.named: dict[str, NodeInfo] = {}  # a node that is being replaced may share its hostname for a while
        self.info: NodeInfo | None = None  # the one of those that counts
        self.offered: tuple[Mapping[str, int], ...] = ({}, {}, {})  # by kind: allocatable, less other pods
        self.free: tuple[dict[str, int], ...] = ({}, {}, {})  # by kind: that, less placements

    def room(self, footprint: Footprint, horizon: Horizon) -> int:
        """For how many such pods."""
        return max(0, min([self.free[kind].get(name, 0) // each for kind in horizon for name, each in footprint]))


class Nodes:
    def __init__(self) -> None:
        self.accounts: dict[str, Node] = {}  # by hostname
        self.infos: dict[str, NodeInfo] = {}  # by name
        self.other_pods: dict[str, OtherPods] = {}  # by the node's name
        self.version = 0
        self._versions: dict[Node, int] = {}  # in the order of their last change

    def changed_since(self, version: int) -> Iterator[Node]:
        return (node for node, _ in takewhile(lambda pair: pair[1] > version, reversed(self._versions.items())))

    def info(self, hostname: str) -> NodeInfo | None:
        node = self.accounts.get(hostname)
        return node.info if node else None

    def set_node(self, name: str, info: NodeInfo | None) -> None:
        """None is for one that has been deleted."""
        if old := self.infos.pop(name, None):
            del self.accounts[old.hostname].named[name]
        if info:
            self.infos[name] = self._account(info.hostname).named[name] = info
        for hostname in {each.hostname for each in (old, info) if each}:
            self._update_offer(self.accounts[hostname])

    def set_other_pods(self, name: str, pods: OtherPods) -> None:
        self.other_pods[name] = pods
        if not any(pods):
            del self.other_pods[name]
        if info := self.infos.get(name):
            self._update_offer(self.accounts[info.hostname])

    def charge(self, placement: Placement, kind: int, sign: int = 1) -> None:
        """Only for Capacity, through which all usage changes."""
        footprint = placement.pods.footprint
        for hostname, pods in placement.nodes:
            node = self._account(hostname)
            free = node.free[kind]
            for name, each in footprint:
                free[name] = free.get(name, 0) - sign * pods * each
            self._note_change(node)

    def fits(self, placements: Iterable[Placement], kind: int) -> bool:
        wanted: dict[tuple[str, str], int] = {}
        for placement in placements:
            for name, each in placement.pods.footprint:
                for hostname, pods in placement.nodes:
                    wanted[hostname, name] = wanted.get((hostname, name), 0) + pods * each
        return all(
            (node := self.accounts.get(hostname)) and amount <= node.free[kind].get(name, 0)
            for (hostname, name), amount in wanted.items()
        )

    def holds(self, placement: Placement) -> bool:
        """Whether the nodes of one that is charged in PLANNED are there, and are not overbooked."""
        nodes, footprint = [self.accounts.get(hostname) for hostname, _ in placement.nodes], placement.pods.footprint
        return all(node and node.free[PLANNED].get(name, 0) >= 0 for node in nodes for name, _ in footprint)

    def _account(self, hostname: str) -> Node:
        if hostname not in self.accounts:
            self.accounts[hostname] = Node(hostname)
        return self.accounts[hostname]

    def _update_offer(self, node: Node) -> None:
        node.info = max(node.named.values(), key=lambda info: (info.schedulable, info.name), default=None)
        lasting, now = Counter[str](), Counter[str]()
        if node.info:
            others = self.other_pods.get(node.info.name, OtherPods())
            lasting.update(node.info.allocatable)
            lasting.subtract(others.staying)
            now = lasting.copy() if others.leaving else lasting
            now.subtract(others.leaving)
        before, node.offered = node.offered, (lasting, now, lasting)
        for free, old, new in zip(node.free, before, node.offered, strict=True):
            for name in {*old, *new}:
                free[name] = free.get(name, 0) + new.get(name, 0) - old.get(name, 0)
        self._note_change(node)

    def _note_change(self, node: Node) -> None:
        self._versions.pop(node, None)
        if node.info or any(any(free.values()) for free in node.free):
            self._versions[node] = self.version = self.version + 1
        else:
            del self.accounts[node.hostname]
