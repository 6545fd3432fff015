"""A set-up: the queues, and perhaps nodes and a Configuration, that a trace is played against."""

from dataclasses import dataclass, field

import msgspec

from kuota.api import quantity
from kuota.api.acceptance import accept, as_sent
from kuota.api.checks import AdmissionCheck
from kuota.api.config import Configuration
from kuota.api.config_file import parse_configuration
from kuota.api.crds import KINDS
from kuota.api.documents import Json, dig
from kuota.api.errors import InvalidError
from kuota.api.meta import Object
from kuota.api.names import GROUP
from kuota.api.nodes import READY, Node
from kuota.api.queues import ClusterQueue, Cohort, LocalQueue, ResourceFlavor, WorkloadPriorityClass
from kuota.api.resources import OLD_VERSION, STORED_VERSION
from kuota.api.topology import HOSTNAME, Topology
from kuota.scheduling.model.nodes import NodeInfo

_SIMULATED = (ResourceFlavor, Topology, ClusterQueue, Cohort, LocalQueue, AdmissionCheck, WorkloadPriorityClass)
_WITHOUT_EFFECT = ("ProvisioningRequestConfig",)
_KUBELET_MAX_PODS = 110


@dataclass
class Setup:
    name: str
    config: Configuration = field(default_factory=Configuration)
    objects: list[Object] = field(default_factory=list)
    namespaces: dict[str, dict[str, str]] = field(default_factory=dict)  # their labels
    nodes: dict[str, NodeInfo] = field(default_factory=dict)  # by name
    unused_kinds: set[str] = field(default_factory=set)


def build_setups(sources: dict[str, list[Json]]) -> list[Setup]:
    """Each source with ClusterQueues is a set-up. What the other sources hold is common to all of them."""
    own = [name for name, objects in sources.items() if any(obj.get("kind") == "ClusterQueue" for obj in objects)]
    if not own:
        raise InvalidError(f"{', '.join(sources)}: there is no ClusterQueue")
    setups = []
    for name in own:
        setups.append(setup := Setup(name))
        for source in (*(source for source in sources if source not in own), name):
            for obj in sources[source]:
                try:
                    _add(setup, as_sent(obj))
                except (InvalidError, msgspec.ValidationError) as error:
                    title = f"{obj.get('kind')} {dig(obj, 'metadata.name', '')}".strip()
                    raise InvalidError(f"{source}: {title}: {str(error).replace('`$.', '`')}") from None
    return setups


def _add(setup: Setup, obj: Json) -> None:
    kind, api_version = obj.get("kind"), obj.get("apiVersion")
    if not (isinstance(kind, str) and isinstance(api_version, str)):
        raise InvalidError("an object needs apiVersion and kind")
    if kind == "Configuration":
        setup.config = parse_configuration(obj)
    elif kind == "Namespace":
        meta = msgspec.convert(obj, Object).metadata
        setup.namespaces[meta.name] = meta.labels
    elif (api_version, kind) == ("v1", "Node"):
        node = _node(obj)
        setup.nodes[node.name] = node
    elif kind in KINDS or api_version.startswith(f"{GROUP}/"):
        if api_version not in (f"{GROUP}/{OLD_VERSION}", f"{GROUP}/{STORED_VERSION}"):
            raise InvalidError(f"apiVersion must be {GROUP}/{STORED_VERSION} or {OLD_VERSION}")
        if kind not in _WITHOUT_EFFECT:
            setup.objects.append(_typed(obj))
    else:
        setup.unused_kinds.add(f"{kind[:63]!r} of {api_version[:63]!r}")


def _node(obj: Json) -> NodeInfo:
    """One that was written by hand may leave out what a kubelet fills in."""
    node, problems = accept(obj, Node)
    if not isinstance(node, Node):
        raise InvalidError("; ".join(problems))
    meta, status = node.metadata, node.status
    if not meta.name:
        raise InvalidError("metadata.name is missing")
    if not status.allocatable and not status.conditions:
        raise InvalidError("status.allocatable is missing")
    for resource, amount in status.allocatable.items():
        if quantity.parse(amount) < 0:
            raise InvalidError(f"status.allocatable[{resource}] must not be negative")
    meta.labels.setdefault(HOSTNAME, meta.name)
    status.allocatable = {"pods": _KUBELET_MAX_PODS, **status.allocatable}
    status.conditions = status.conditions or [READY]
    return NodeInfo.of(node)


def _typed(obj: Json) -> Object:
    typed, problems = accept(obj)
    if typed is None:
        raise InvalidError("; ".join(problems))
    if not isinstance(typed, _SIMULATED):
        raise InvalidError("this kind cannot be simulated")
    if not typed.metadata.name:
        raise InvalidError("metadata.name is missing")
    typed.metadata.namespace = (typed.metadata.namespace or "default") if isinstance(typed, LocalQueue) else ""
    return typed
