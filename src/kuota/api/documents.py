"""Plain JSON documents: paths into them, copies, and patches between them."""

from typing import Any, TypeVar

import msgspec

Json = dict[str, Any]
T = TypeVar("T")


def dig(document: Any, path: str, default: Any = None) -> Any:
    """The value at a dotted path. A null counts as absent, as it does for Kubernetes."""
    for key in path.split("."):
        if not isinstance(document, dict) or (document := document.get(key)) is None:
            return default
    return document


def reach(document: Json, path: str) -> Json:
    """The object at a dotted path, made if it is absent."""
    for key in path.split("."):
        if document.get(key) is None:
            document[key] = {}
        document = document[key]
    return document


def put(document: Json, path: str, value: Any) -> None:
    """Set the value at a dotted path; None removes it."""
    parent, _, key = path.rpartition(".")
    if value is not None:
        (reach(document, parent) if parent else document)[key] = value
    else:
        (dig(document, parent, {}) if parent else document).pop(key, None)


def clone(document: T) -> T:
    copy: T = msgspec.json.decode(msgspec.json.encode(document))
    return copy


def without_nulls(value: Any) -> Any:
    """A key with nothing after it is unset, as when all of its children are commented out."""
    if isinstance(value, dict):
        return {key: without_nulls(inner) for key, inner in value.items() if inner is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value


def to_json(value: object) -> Json:
    document: Json = msgspec.json.decode(msgspec.json.encode(value))
    return document


def merge_patch(old: Json, new: Json) -> Json:
    """The RFC 7386 patch that turns `old` into `new`."""
    patch: Json = {key: None for key, value in old.items() if key not in new and value is not None}
    for key, value in new.items():
        before = old.get(key)
        if isinstance(before, dict) and isinstance(value, dict):
            if inner := merge_patch(before, value):
                patch[key] = inner
        elif before != value:
            patch[key] = value
    return patch


def json_patch(old: Json, new: Json, at: str = "") -> list[Json]:
    """The same difference as RFC 6902 operations, which is the form that webhooks must answer in."""
    operations: list[Json] = []
    for key, change in merge_patch(old, new).items():
        path = f"{at}/{key.replace('~', '~0').replace('/', '~1')}"
        if change is None:
            operations.append({"op": "remove", "path": path})
        elif isinstance(change, dict) and isinstance(old.get(key), dict):
            operations += json_patch(old[key], new[key], path)
        else:
            operations.append({"op": "add", "path": path, "value": new[key]})
    return operations
