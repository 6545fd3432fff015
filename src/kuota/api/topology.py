"""How nodes are arranged in blocks and racks."""

from typing import Annotated

from msgspec import Meta, field

from kuota.api.meta import Model, Object

HOSTNAME = "kubernetes.io/hostname"


class TopologyLevel(Model):
    """One level of the hierarchy, such as the rack."""

    node_label: str
    """The label whose value names a node's domain at this level."""


class TopologySpec(Model):
    """The hierarchy."""

    levels: Annotated[list[TopologyLevel], Meta(min_length=1, max_length=16)] = []
    """From the widest to the narrowest."""


class Topology(Object):
    """The node labels by which the pods of a flavor are placed close together."""

    spec: TopologySpec = field(default_factory=TopologySpec)

    @property
    def levels(self) -> tuple[str, ...]:
        return tuple(level.node_label for level in self.spec.levels)
