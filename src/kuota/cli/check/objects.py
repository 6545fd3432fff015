"""Checks each object by itself, and reads those that matter into their types."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from kuota.api import names, validation
from kuota.api.conversion import to_stored
from kuota.api.documents import clone, without_nulls
from kuota.api.meta import Model, Object
from kuota.api.pods import LimitRange, ResourceList, RuntimeClass
from kuota.cli.check.findings import Finding, Item, Key
from kuota.cli.check.schemas import KINDS, schema_problems


class _NodeStatus(Model):
    allocatable: ResourceList = {}


class Node(Object):
    status: _NodeStatus = msgspec.field(default_factory=_NodeStatus)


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
    item.obj = _as_sent(without_nulls(item.obj))
    if item.key.kind in _CLUSTER_SCOPED and isinstance(item.obj.get("metadata"), dict):
        item.obj["metadata"].pop("namespace", None)


def _as_sent(value: Any) -> Any:
    """kubectl sends 2.0 and 1e3 as integers, and every key as text."""
    if isinstance(value, dict):
        return {key if isinstance(key, str) else str(key).lower(): _as_sent(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_as_sent(inner) for inner in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def is_supporting(key: Key) -> bool:
    """Whether it is of a kind that jobs or queues depend on."""
    return key.group == names.GROUP or key[:2] in _BUILT_IN or key.kind.endswith("TrainingRuntime")


def read(item: Item) -> tuple[Read, list[Finding]]:
    group, kind, _, _ = item.key
    if not all(isinstance(item.obj.get(field), str) for field in ("apiVersion", "kind")):
        return Read(item, None), [item.error("an object needs apiVersion and kind")]
    ours = group == names.GROUP
    typed: Any = None
    obj = {key: value for key, value in item.obj.items() if not (ours and key == "status")}
    try:
        problems = list(_metadata_problems(msgspec.convert(obj, Object)))
        if ours and not item.live:
            problems += schema_problems(obj)
        problems += validation.old_version_problems(obj)
        if not problems:
            model = KINDS[kind].model if ours else _BUILT_IN.get((group, kind), Object)
            typed = msgspec.json.decode(msgspec.json.encode(to_stored(clone(obj))), type=model)
            problems += validation.object_problems(typed)
    except msgspec.ValidationError as error:
        problem, _, field = str(error).partition(" - at `$.")
        problems = [f"{field.rstrip('`').replace('[...]', '')}: {problem}" if field else problem]
    return Read(item, None if problems else typed), [item.error(problem) for problem in problems]


def _metadata_problems(obj: Object) -> Iterator[str]:
    meta = obj.metadata
    if meta.name and not names.is_subdomain(meta.name):
        yield f"metadata.name: {meta.name[:63]!r} is not a name of lower-case letters, digits, dashes and dots"
    for key, value in meta.labels.items():
        if not (names.is_qualified_name(key) and names.is_label_value(value)):
            yield f"metadata.labels[{key}]: is not a valid label"
