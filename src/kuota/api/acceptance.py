"""Takes in a manifest as kubectl, the API server and kuota's webhook would, with no cluster."""

from collections.abc import Iterator
from typing import Any

import msgspec

from kuota.api import names, validation
from kuota.api.annotations import ignored_annotations
from kuota.api.conversion import to_stored
from kuota.api.crds import KINDS
from kuota.api.documents import Json, clone
from kuota.api.meta import Metadata, Object
from kuota.api.schema_check import schema_problems


def as_sent(value: Any) -> Any:
    """A copy in which nulls are dropped, 2.0 and 1e3 are integers, and every key is text."""
    if isinstance(value, dict):
        kept = ((key, inner) for key, inner in value.items() if inner is not None)
        return {key if isinstance(key, str) else str(key).lower(): as_sent(inner) for key, inner in kept}
    if isinstance(value, list):
        return [as_sent(inner) for inner in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def accept(sent: Json, model: type[Object] = Object, stored: bool = False) -> tuple[Object | None, list[str]]:
    """The object in its type, or else None and why it would be refused.

    `model` is for a kind that is not Kueue's. One that is `stored` has passed its schema already.
    """
    if not all(isinstance(sent.get(field), str) for field in ("apiVersion", "kind")):
        return None, ["an object needs apiVersion and kind"]
    ours = sent["apiVersion"].rpartition("/")[0] == names.GROUP
    obj = {key: value for key, value in sent.items() if not (ours and key == "status")}
    try:
        problems = list(_metadata_problems(msgspec.convert(obj, Object).metadata))
        if ours and not stored:
            problems += schema_problems(obj)
        problems += validation.old_version_problems(obj)
        if problems:
            return None, problems
        encoded = msgspec.json.encode(to_stored(clone(obj)))
        typed: Object = msgspec.json.decode(encoded, type=KINDS[obj["kind"]].model if ours else model)
    except msgspec.ValidationError as error:
        problem, _, field = str(error).partition(" - at `$.")
        return None, [f"{field.rstrip('`').replace('[...]', '')}: {problem}" if field else problem]
    problems = [*validation.object_problems(typed), *(() if stored else ignored_annotations(obj))]
    return None if problems else typed, problems


def _metadata_problems(meta: Metadata) -> Iterator[str]:
    if meta.name and not names.is_subdomain(meta.name):
        yield f"metadata.name: {meta.name[:63]!r} is not a name of lower-case letters, digits, dashes and dots"
    for key, value in meta.labels.items():
        if not (names.is_qualified_name(key) and names.is_label_value(value)):
            yield f"metadata.labels[{key}]: is not a valid label"
