"""Reads YAML and JSON files the way that kubectl does."""

import re
from collections.abc import Hashable
from itertools import repeat
from typing import Any

import yaml

from kuota.api.documents import Json
from kuota.api.errors import InvalidError

MAX_BYTES = 32 * 2**20
MAX_DEPTH = 100
MAX_VALUES = 5_000_000

_TAG = "tag:yaml.org,2002:"
_TRUE = ("y", "yes", "true", "on")
_BOOLEANS = [spell(w) for w in (*_TRUE, "n", "no", "false", "off") for spell in (str, str.title, str.upper)]
# Go's YAML 1.1 differs from PyYAML's: y, n and 1e3 are typed; dates and 1:30 are text.
_SCALARS = {
    "bool": "|".join(_BOOLEANS),
    "int": r"[-+]?(?:0b[01_]+|0o?[0-7_]+|0x[0-9a-fA-F_]+|0|[1-9][0-9_]*)",
    "float": r"[-+]?(?:\.[0-9]+|[0-9][0-9_]*(?:\.[0-9_]*)?)(?:[eE][-+]?[0-9]+)?",
    "null": "~|null|Null|NULL|",
    "merge": "<<",
}


class _Loader(yaml.CSafeLoader):
    yaml_implicit_resolvers = {
        None: [(_TAG + tag, re.compile(f"(?:{pattern})\\Z")) for tag, pattern in _SCALARS.items()]
    }
    bool_values = {word.lower(): word.lower() in _TRUE for word in _BOOLEANS}

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key in (key for key, _ in node.value if key.tag == _TAG + "str"):
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"key {key.value!r} is repeated", problem_mark=key.start_mark)
            seen.add(key.value)
        return super().construct_mapping(node, deep)


def read_yaml(data: bytes, source: str) -> list[Any]:
    """The documents that are not empty. `source` names the file in errors."""
    if len(data) > MAX_BYTES:
        raise InvalidError(f"{source}: larger than {MAX_BYTES // 2**20} MiB")
    try:
        _check_extent(data)
        return [document for document in yaml.load_all(data, _Loader) if document is not None]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InvalidError(f"{source}:{line}: {error.problem}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InvalidError(f"{source}: {str(error).splitlines()[0]}") from None


def read_manifests(data: bytes, source: str) -> list[Json]:
    """Every object in a file, with Lists flattened."""
    objects: list[Any] = []
    for document in read_yaml(data, source):
        objects += document["items"] if _is_list(document) else [document]
    if not all(isinstance(obj, dict) for obj in objects):
        raise InvalidError(f"{source}: expected Kubernetes objects, with apiVersion and kind")
    return objects


def read_located(data: bytes, source: str) -> list[tuple[Any, yaml.Node]]:
    """Each document, or item of a List, with its node for `line_of`."""
    documents = read_yaml(data, source)
    nodes = (node for node in yaml.compose_all(data, _Loader) if node.tag != _TAG + "null")
    located: list[tuple[Any, yaml.Node]] = []
    for document, node in zip(documents, nodes, strict=True):
        if _is_list(document):
            items = _child(node, "items")
            located += zip(document["items"], items[1].value if items else repeat(node), strict=False)
        else:
            located.append((document, node))
    return located


def line_of(node: yaml.Node, field: str) -> int:
    """Of as much of a path such as spec.groups[0].labels[a/b] as is written. Text after a colon is ignored."""
    line: int = node.start_mark.line
    for bracketed, plain in re.findall(r"\[([^]]*)\]|([^.[]+)", field.partition(": ")[0]):
        if (found := _child(node, bracketed or plain)) is None:
            break
        line, node = found[0].start_mark.line, found[1]
    return line + 1


def _child(node: yaml.Node, key: str) -> tuple[yaml.Node, yaml.Node] | None:
    """Where it starts, and its value."""
    if isinstance(node, yaml.MappingNode):
        return next((pair for pair in node.value if pair[0].value == key), None)
    if isinstance(node, yaml.SequenceNode):
        return next(((item, item) for index, item in enumerate(node.value) if str(index) == key), None)
    return None


def _is_list(document: Any) -> bool:
    named = isinstance(document, dict) and str(document.get("kind")).endswith("List")
    return named and isinstance(document.get("items"), list)


def _check_extent(data: bytes) -> None:
    """Refuse deep nesting and alias bombs before anything is built from them."""
    values = 0
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(data, _Loader):
        values += sizes.get(event.anchor, MAX_VALUES) if isinstance(event, yaml.AliasEvent) else 1
        if isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = 1
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = values - before
        if len(opened) > MAX_DEPTH:
            raise InvalidError(f"nested more than {MAX_DEPTH} deep")
        if values > MAX_VALUES:
            raise InvalidError(f"an alias is undefined, or the file expands past {MAX_VALUES:,} values")
