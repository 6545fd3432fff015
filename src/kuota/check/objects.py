"""Checks each object by itself, and reads those that matter into their types."""

from typing import NamedTuple

from kuota.api import names
from kuota.api.acceptance import accept, as_sent
from kuota.api.annotations import ignored_annotations
from kuota.api.crds import KINDS
from kuota.api.meta import Object
from kuota.api.nodes import Node
from kuota.api.pods import LimitRange, RuntimeClass
from kuota.check.findings import Finding, Item, Key

_BUILT_IN: dict[tuple[str, str], type[Object]] = {
    ("", "LimitRange"): LimitRange,
    ("", "Namespace"): Object,
    ("", "Node"): Node,
    ("node.k8s.io", "RuntimeClass"): RuntimeClass,
}
_CLUSTER_SCOPED = {"Namespace", "Node", "RuntimeClass", "ClusterTrainingRuntime"}
_CLUSTER_SCOPED |= {kind for kind, definition in KINDS.items() if not definition.resource.namespaced}


class Read(NamedTuple):
    item: Item
    typed: Object | None  # None if it would be refused


def normalise(item: Item) -> None:
    """As the API server would: it drops nulls, and the namespace of an object that can have none."""
    item.obj = as_sent(item.obj)
    if item.key.kind in _CLUSTER_SCOPED and isinstance(item.obj.get("metadata"), dict):
        item.obj["metadata"].pop("namespace", None)


def is_supporting(key: Key) -> bool:
    """Whether it is of a kind that jobs or queues depend on."""
    return key.group == names.GROUP or key[:2] in _BUILT_IN or key.kind.endswith("TrainingRuntime")


def read(item: Item) -> tuple[Read, list[Finding]]:
    typed, problems = accept(item.obj, _BUILT_IN.get(item.key[:2], Object), stored=item.live)
    tolerated = ignored_annotations(item.obj) if item.live and typed else ()
    return Read(item, typed), [*map(item.error, problems), *map(item.warning, tolerated)]
