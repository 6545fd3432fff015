"""A note in a pod template of what a start changed, for when the Workload that knew is deleted while kuota is down."""

from msgspec import DecodeError, Raw, Struct, json
from msgspec.structs import replace

from kuota.api import names
from kuota.api.documents import Json, clone, dig, put, reach
from kuota.api.workload import PodSet
from kuota.jobs import templates
from kuota.jobs.templates import Placement


class _Note(Struct, omit_defaults=True):
    spec: Json = {}  # the old value of each field that was changed
    replicas: int = 0  # if it was admitted with fewer


def place_and_note(template: Json, replicas: int, placement: Placement) -> None:
    before = clone({field: dig(template, f"spec.{field}") for field in templates.PLACED_FIELDS})
    templates.place(template, placement)
    changed = {field: old for field, old in before.items() if dig(template, f"spec.{field}") != old}
    if (note := _Note(changed, replicas if placement.replicas < replicas else 0)) != _Note():
        reach(template, "metadata.annotations")[names.BEFORE_START] = json.encode(note).decode()


def has_note(template: Json) -> bool:
    return names.BEFORE_START in dig(template, "metadata.annotations", {})


def as_noted(pod_set: PodSet) -> PodSet:
    template = pod_set.unpack()
    try:
        note = json.decode(dig(template, "metadata.annotations", {}).pop(names.BEFORE_START, "{}"), type=_Note)
    except DecodeError:  # Its owner can edit it.
        note = _Note()
    for field in note.spec.keys() & templates.PLACED_FIELDS:
        put(template, f"spec.{field}", note.spec[field])
    for part, keys in names.POD_ACCOUNT_KEYS.items():
        kept = {key: value for key, value in dig(template, f"metadata.{part}", {}).items() if key not in keys}
        put(template, f"metadata.{part}", kept or None)
    return replace(pod_set, template=Raw(json.encode(template)), count=max(note.replicas, pod_set.count))
