"""Every annotation under kuota.dev/, so that one that would be ignored can be refused.

These rules apply only to what is newly written. An object that is stored with a typo goes on working.
"""

from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any

from kuota.api import names, resizing, timing
from kuota.api.documents import Json, dig

PREFIX = "kuota.dev/"

# Add a new annotation to one of these.
_ON_JOBS = (*resizing.SETTINGS, timing.EXPECTED_RUNTIME)
_ON_QUEUES = (
    timing.BACKFILL,
    timing.MIN_RUNTIME,
    timing.PROTECT_BORROWERS,
    timing.BUDGET,
    timing.DEFRAGMENT,
    timing.MOVE_INTERVAL,
    timing.RESTART_TIME,
)
_ON_FLAVORS = (PREFIX + "gpu-memory", PREFIX + "gpu-tflops")
_WRITTEN_BY_KUOTA = (
    *resizing.RECORDS,
    timing.DEADLINE,
    names.BEFORE_START,
    names.MADE_FOR,
    names.PINNED_BY_JOB,
    names.V1BETA1_SPELLING,
    PREFIX + "config-hash",
    PREFIX + "jobset-awaited-until",
    PREFIX + "trainjob",
)
# The rest of such a name is for the llm sizer or the sandbox to read.
_FAMILIES = (resizing.LLM_PREFIX, PREFIX + "sandbox-")

_JOB, _QUEUE, _FLAVOR = "the job itself", "a queue or Cohort", "a ResourceFlavor"
_PLACES = dict.fromkeys(_ON_JOBS, _JOB) | dict.fromkeys(_ON_QUEUES, _QUEUE) | dict.fromkeys(_ON_FLAVORS, _FLAVOR)
_PLACE_OF_KIND = {
    "Workload": _JOB,
    "ResourceFlavor": _FLAVOR,
    "ClusterQueue": _QUEUE,
    "LocalQueue": _QUEUE,
    "Cohort": _QUEUE,
}


def ignored_annotations(obj: Json, old: Json | None = None) -> Iterator[str]:
    """The problems with an object's annotations and its templates', less those that `old` has too."""
    if _is_derived(obj):
        return
    excused = {(key, why) for _, key, why in _ignored(old or {})}
    for field, key, why in _ignored(obj):
        if (key, why) not in excused:
            yield f"{field}[{key}]: {why}"


def _is_derived(obj: Json) -> bool:
    """A controller made it from an object that may be stored with a typo, and nobody would see it refused."""
    owned = any(owner.get("controller") for owner in dig(obj, "metadata.ownerReferences", []))
    return owned or names.ORIGIN in dig(obj, "metadata.labels", {})


def _ignored(obj: Json) -> Iterator[tuple[str, str, str]]:
    ours = str(obj.get("apiVersion")).startswith(f"{names.GROUP}/")
    places = {"": _PLACE_OF_KIND.get(obj["kind"]) if ours else _JOB, "spec.jobTemplate.": _JOB}
    for path, holder in _annotated(obj, ""):
        field = f"{path}metadata.annotations"
        for key in (key for key in holder["metadata"]["annotations"] if key.startswith(PREFIX)):
            if key in _PLACES and _PLACES[key] != places.get(path):
                yield field, key, f"has no effect here; put it on {_PLACES[key]}"
            elif not (key in _PLACES or key in _WRITTEN_BY_KUOTA or key.startswith(_FAMILIES)):
                yield field, key, f"kuota has no such annotation{_suggestion(key)}"


def _annotated(value: Any, path: str) -> Iterator[tuple[str, Json]]:
    """The object, and each template in its spec, that has annotations."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _annotated(item, f"{path.removesuffix('.')}[{index}].")
    elif isinstance(value, dict):
        if isinstance(dig(value, "metadata.annotations"), dict):
            yield path, value
        for key in value:
            if path or key == "spec":  # At the top, only the spec holds templates.
                yield from _annotated(value[key], f"{path}{key}.")


def _suggestion(key: str) -> str:
    written = key.removeprefix(PREFIX).lower()
    nearest = get_close_matches(written, [name.removeprefix(PREFIX) for name in _PLACES], n=1)
    return f"; did you mean {PREFIX}{nearest[0]}?" if nearest else ""
