"""Holds an object of Kueue's API against its CRD, as the API server does."""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from functools import cache
from typing import Any

from kuota.api.crds import KINDS, crd
from kuota.api.documents import Json

_TYPES: dict[str, tuple[tuple[type, ...], str]] = {
    "object": ((dict,), "a mapping"),
    "array": ((list,), "a list"),
    "string": ((str,), "a string"),
    "integer": ((int,), "a whole number"),
    "boolean": ((bool,), "true or false"),
    "": ((int, str), 'a whole number or a quoted quantity, such as "0.5"'),
}


def schema_problems(obj: Json) -> Iterator[str]:
    """`obj` has no nulls and no status."""
    if obj["kind"] not in KINDS:
        yield f"kind: kuota does not serve {obj['kind']}{_guess(obj['kind'], list(KINDS))}"
    elif (schema := _schemas(obj["kind"]).get(obj["apiVersion"].rpartition("/")[2])) is None:
        yield f"apiVersion: the version must be {' or '.join(_schemas(obj['kind']))}"
    else:
        yield from _problems(obj | {"metadata": {}}, schema, "")


def _guess(written: str, known: list[str]) -> str:
    return "".join(f"; did you mean {near}?" for near in get_close_matches(written, known, 1))


@cache
def _schemas(kind: str) -> dict[str, Json]:
    return {
        version["name"]: version["schema"]["openAPIV3Schema"] for version in crd(KINDS[kind], {})["spec"]["versions"]
    }


def _problems(value: Any, schema: Json, path: str) -> Iterator[str]:
    types, description = _TYPES[schema.get("type", "")]
    if type(value) not in types:
        yield f"{path}: must be {description}"
        return
    if "enum" in schema and value not in schema["enum"]:
        yield f"{path}: {value!r} is not one of {', '.join(schema['enum'])}"
    if isinstance(value, int):
        if value < schema.get("minimum", value):
            yield f"{path}: must be at least {schema['minimum']}"
        return
    unit = {"object": "Properties", "array": "Items"}.get(schema.get("type", ""), "Length")
    if len(value) < schema.get(f"min{unit}", 0):
        yield f"{path}: must not be empty"
    elif len(value) > schema.get(f"max{unit}", len(value)):
        yield f"{path}: must have at most {schema[f'max{unit}']} {'characters' if unit == 'Length' else 'entries'}"
    elif isinstance(value, str):
        if not re.search(schema.get("pattern", ""), value):
            expected = "a valid name" if "type" in schema else "a quantity, such as 2, 500m or 16Gi"
            yield f"{path}: {value[:63]!r} is not {expected}"
    elif isinstance(value, list):
        yield from _list_problems(value, schema, path)
    elif not schema.get("x-kubernetes-preserve-unknown-fields"):
        yield from _field_problems(value, schema, f"{path}." if path else "")


def _list_problems(items: list[Any], schema: Json, path: str) -> Iterator[str]:
    keys, seen = schema.get("x-kubernetes-list-map-keys"), set()
    for index, item in enumerate(items):
        yield from _problems(item, schema["items"], f"{path}[{index}]")
        if keys and isinstance(item, dict):
            if (identity := ", ".join(str(item.get(key)) for key in keys)) in seen:
                yield f"{path}[{index}]: {identity} is listed twice"
            seen.add(identity)


def _field_problems(fields: Json, schema: Json, prefix: str) -> Iterator[str]:
    known = schema.get("properties", {})
    for key in schema.get("required", ()):
        if key not in fields:
            yield f"{prefix}{key}: is required"
    for key, value in fields.items():
        if key in known:
            yield from _problems(value, known[key], f"{prefix}{key}")
        elif "additionalProperties" in schema:
            yield from _problems(value, schema["additionalProperties"], f"{prefix[:-1]}[{key}]")
        else:
            yield f"{prefix}{key}: there is no such field{_guess(str(key), list(known))}"
