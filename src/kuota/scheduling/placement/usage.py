"""What is free, used and stranded in each domain of a flavor, for people to read."""

from collections import Counter
from typing import NamedTuple

from kuota.api.resizing import is_gpu
from kuota.api.topology import HOSTNAME
from kuota.scheduling.capacity.quota import RESERVED
from kuota.scheduling.model.nodes import Path
from kuota.scheduling.placement.domains import Domain, DomainTree


class DomainUsage(NamedTuple):
    level: str | None  # its node label; None for the whole flavor
    path: Path
    nodes: int
    schedulable: int  # how many of those are
    allocatable: Counter[str]
    used: Counter[str]  # by Workloads of any flavor, and by other pods
    free: Counter[str]  # on schedulable nodes
    stranded: int  # free GPUs on nodes that have others in use, so that no pod that needs a whole node can have them
    children: list["DomainUsage"]


def usage_of(tree: DomainTree, domain: Domain) -> DomainUsage:
    if domain.depth == tree.node_depth:
        return _of_node(tree, domain)
    children = [usage_of(tree, child) for child in domain.children]
    return DomainUsage(
        tree.layout.levels[domain.depth - 1] if domain.depth else None,
        domain.path,
        sum(child.nodes for child in children),
        sum(child.schedulable for child in children),
        sum((child.allocatable for child in children), Counter()),
        sum((child.used for child in children), Counter()),
        sum((child.free for child in children), Counter()),
        sum(child.stranded for child in children),
        children,
    )


def _of_node(tree: DomainTree, leaf: Domain) -> DomainUsage:
    node = tree.node(leaf)
    assert node.info
    allocatable, left = Counter(node.info.allocatable), Counter(node.free[RESERVED])
    used, free = allocatable - left, +left if node.info.schedulable else Counter[str]()
    stranded = sum(amount for name, amount in free.items() if is_gpu(name) and used[name])
    return DomainUsage(HOSTNAME, leaf.path, 1, int(node.info.schedulable), allocatable, used, free, stranded, [])
