"""What kuota reads of a Node."""

from msgspec import field

from kuota.api.meta import Model, Object
from kuota.api.pods import ResourceList
from kuota.api.selectors import Taint


class NodeSpec(Model):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class NodeCondition(Model):
    type: str
    status: str


class NodeStatus(Model):
    allocatable: ResourceList = {}
    conditions: list[NodeCondition] = []


class Node(Object):
    spec: NodeSpec = field(default_factory=NodeSpec)
    status: NodeStatus = field(default_factory=NodeStatus)


READY = NodeCondition("Ready", "True")
