"""The nodes of one flavor, as the tree of blocks and racks that its Topology describes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from kuota.api.topology import HOSTNAME
from kuota.scheduling.capacity.nodes import Node, Nodes
from kuota.scheduling.model.nodes import NodeInfo, Path


class Layout(NamedTuple):
    """What decides whether a node is in a flavor, and where."""

    node_labels: Mapping[str, str]
    levels: tuple[str, ...]

    @property
    def names_nodes(self) -> bool:
        return self.levels[-1] == HOSTNAME

    def depth(self, level: str) -> int:
        return self.levels.index(level) + 1

    def path_of(self, node: NodeInfo | None) -> Path | None:
        """It always ends with the hostname, since pods must fit node by node whatever the levels are."""
        if node is None or not self.node_labels.items() <= node.labels.items():
            return None
        path = tuple([node.labels[level] for level in self.levels if level in node.labels])
        if len(path) < len(self.levels):
            return None
        return path if self.names_nodes else (*path, node.hostname)

    def may_overlap(self, other: "Layout") -> bool:
        return all(other.node_labels.get(key, value) == value for key, value in self.node_labels.items())


@dataclass(slots=True, eq=False)
class Domain:
    """A node, a rack, a block; or, at depth 0, the whole flavor."""

    index: int  # in the order of their paths
    depth: int
    path: Path
    parent: "Domain | None" = field(repr=False)
    children: list["Domain"] = field(default_factory=list, repr=False)

    def below(self, depth: int) -> list["Domain"]:
        domains = [self]
        for _ in range(self.depth, depth):
            domains = [child for domain in domains for child in domain.children]
        return domains

    def above(self, depth: int) -> "Domain":
        domain = self
        while domain.parent and domain.depth > depth:
            domain = domain.parent
        return domain


class DomainTree:
    """It is built anew when a node joins, leaves or moves. Those that are not schedulable stay, and have no room."""

    def __init__(self, layout: Layout, nodes: Nodes) -> None:
        self.layout, self.nodes = layout, nodes
        self.node_depth = len(layout.levels) + (not layout.names_nodes)
        self.root = Domain(0, 0, (), None)
        self.by_path: dict[Path, Domain] = {(): self.root}
        self.domains = [self.root]
        self.leaves: dict[str, Domain] = {}  # by hostname
        for path in sorted(filter(None, (layout.path_of(node.info) for node in nodes.accounts.values()))):
            self.leaves[path[-1]] = self._add(path)

    def node(self, leaf: Domain) -> Node:
        return self.nodes.accounts[leaf.path[-1]]

    def changed_since(self, version: int) -> Iterator[tuple[Domain, Node]]:
        leaves = self.leaves
        return ((leaves[node.hostname], node) for node in self.nodes.changed_since(version) if node.hostname in leaves)

    def _add(self, path: Path) -> Domain:
        parent = self.by_path.get(path[:-1]) or self._add(path[:-1])
        domain = self.by_path[path] = Domain(len(self.domains), len(path), path, parent)
        parent.children.append(domain)
        self.domains.append(domain)
        return domain
