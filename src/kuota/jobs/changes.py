"""A record of edits to a JSON document, with which they can be undone and redone field by field."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from kuota.api import quantity
from kuota.api.documents import Json, clone
from kuota.api.errors import InvalidError


class Change(NamedTuple):
    path: list[str]  # an item of a list goes by its name
    before: Any  # None stands for absent
    after: Any


def changes_between(old: Any, new: Any, path: tuple[str, ...] = ()) -> Iterator[Change]:
    if old == new:
        return
    one, other = _by_key(old), _by_key(new)
    if one is None or other is None or type(old) is not type(new):
        yield Change(list(path), old, new)
        return
    for key in one | other:
        yield from changes_between(one.get(key), other.get(key), (*path, key))


def undo(document: Json, changes: list[Change]) -> None:
    for change in changes:
        _swap(document, change.path, change.after, change.before)


def redo(document: Json, changes: list[Change]) -> None:
    for change in changes:
        _swap(document, change.path, change.before, change.after)


def _swap(document: Json, path: list[str], expected: Any, value: Any) -> None:
    """A field that somebody has since given another value keeps it."""
    holder: Any = document
    for key in path[:-1]:
        holder = (_by_key(holder) or {}).get(key)
    if not path or (items := _by_key(holder)) is None or not _same(items.get(path[-1]), expected, path):
        return
    if isinstance(holder, dict):
        holder.pop(path[-1], None)
        holder.update({} if value is None else {path[-1]: clone(value)})
    else:
        holder[:] = [item for item in (items | {path[-1]: clone(value)}).values() if item is not None]


def _same(one: Any, other: Any, path: list[str]) -> bool:
    """Quantities go by their value, since an operator may respell them: KubeRay writes 4 back as "4"."""
    if one == other or "resources" not in path:
        return bool(one == other)
    if isinstance(one, dict) and isinstance(other, dict):
        return all(_same(one.get(key), other.get(key), path) for key in one | other)
    try:
        return quantity.parse(one) == quantity.parse(other)
    except InvalidError:
        return False


def _by_key(value: Any) -> Json | None:
    if isinstance(value, list) and all(isinstance(item, dict) for item in value):
        named = {item.get("name") or item.get("groupName"): item for item in value}
        return named if None not in named and len(named) == len(value) else None
    return value if isinstance(value, dict) else None
