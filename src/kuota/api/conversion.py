"""Converts objects between v1beta1 and the stored v1beta2, in place."""

from collections.abc import Callable

from msgspec import DecodeError, json

from kuota.api.documents import Json, dig, put, reach
from kuota.api.names import GROUP, V1BETA1_SPELLING
from kuota.api.resources import OLD_VERSION, STORED_VERSION
from kuota.api.topology_assignment import to_compact, to_plain

# Fields that were only renamed, as (v1beta1, v1beta2).
RENAMED = {
    "ClusterQueue": [("spec.cohort", "spec.cohortName")],
    "MultiKueueCluster": [(f"spec.{key}", f"spec.clusterSource.{key}") for key in ("kubeConfig", "clusterProfileRef")],
    "LocalQueue": [("status.flavorUsage", "status.flavorsUsage")],
    "Workload": [("status.accumulatedPastExexcutionTimeSeconds", "status.accumulatedPastExecutionTimeSeconds")],
}
# v1beta1's words for MayStopSearch.
OLD_SEARCH_WORDS = {
    "spec.flavorFungibility.whenCanBorrow": "Borrow",
    "spec.flavorFungibility.whenCanPreempt": "Preempt",
}
PRIORITY_SOURCES = {
    f"{GROUP}/workloadpriorityclass": {"group": GROUP, "kind": "WorkloadPriorityClass"},
    "scheduling.k8s.io/priorityclass": {"group": "scheduling.k8s.io", "kind": "PriorityClass"},
}
ASSIGNMENTS = "status.admission.podSetAssignments"
_CHECKS, _STRATEGY = "spec.admissionChecks", "spec.admissionChecksStrategy"
_RETRY_DELAY = "spec.retryDelayMinutes"


def convert(obj: Json, api_version: str) -> Json:
    if obj["apiVersion"] != api_version:
        if api_version.endswith(STORED_VERSION):
            _upgrade(obj)
        else:
            _downgrade(obj)
        obj["apiVersion"] = api_version
    return obj


def to_stored(obj: Json) -> Json:
    return convert(obj, f"{GROUP}/{STORED_VERSION}") if obj["apiVersion"] == f"{GROUP}/{OLD_VERSION}" else obj


def _upgrade(obj: Json) -> None:
    for old, new in RENAMED.get(obj["kind"], ()):
        put(obj, new, _take(obj, old))
    # What v1beta2 cannot spell is noted on the object. Otherwise a v1beta1 manifest would read
    # back in other words, and kubectl and Argo CD would apply it again for ever.
    spelling: Json = {}
    if obj["kind"] in _SPECIAL:
        _SPECIAL[obj["kind"]][0](obj, spelling)
    if spelling:
        reach(obj, "metadata.annotations")[V1BETA1_SPELLING] = json.encode(spelling, order="sorted").decode()


def _downgrade(obj: Json) -> None:
    for old, new in RENAMED.get(obj["kind"], ()):
        put(obj, old, _take(obj, new))
    put(obj, "spec.clusterSource", None)
    note = dig(obj, "metadata.annotations", {}).pop(V1BETA1_SPELLING, None)
    try:
        spelling = json.decode(note, type=dict[str, int]) if note else {}
    except DecodeError:  # Anyone can edit the note, and a failed conversion would break every list.
        spelling = {}
    if obj["kind"] in _SPECIAL:
        _SPECIAL[obj["kind"]][1](obj, spelling)


def _take(obj: Json, path: str) -> object:
    value = dig(obj, path)
    put(obj, path, None)
    return value


def _queue_up(obj: Json, spelling: Json) -> None:
    for path, word in OLD_SEARCH_WORDS.items():
        if dig(obj, path) == word:
            put(obj, path, "MayStopSearch")
            spelling[path] = 1
    if isinstance(names := _take(obj, _CHECKS), list) and dig(obj, _STRATEGY) is None:
        spelling[_CHECKS] = 1
        if names:
            put(obj, _STRATEGY, {"admissionChecks": [{"name": name} for name in dict.fromkeys(names)]})


def _queue_down(obj: Json, spelling: Json) -> None:
    for path, word in OLD_SEARCH_WORDS.items():
        if path in spelling and dig(obj, path) == "MayStopSearch":
            put(obj, path, word)
    rules = dig(obj, f"{_STRATEGY}.admissionChecks", [])
    if _CHECKS in spelling and not any(rule.get("onFlavors") for rule in rules):
        put(obj, _STRATEGY, None)
        put(obj, _CHECKS, [rule["name"] for rule in rules])


def _respell_placements(obj: Json, respell: Callable[[Json], Json]) -> None:
    for pods in dig(obj, ASSIGNMENTS, []):
        if placed := pods.get("topologyAssignment"):
            pods["topologyAssignment"] = respell(placed)


def _workload_up(obj: Json, _: Json) -> None:
    _respell_placements(obj, to_compact)
    name, source = _take(obj, "spec.priorityClassName"), _take(obj, "spec.priorityClassSource")
    if name:
        origin = PRIORITY_SOURCES.get(str(source), PRIORITY_SOURCES["scheduling.k8s.io/priorityclass"])
        put(obj, "spec.priorityClassRef", {**origin, "name": name})


def _workload_down(obj: Json, _: Json) -> None:
    _respell_placements(obj, to_plain)
    if isinstance(ref := _take(obj, "spec.priorityClassRef"), dict):
        put(obj, "spec.priorityClassName", ref["name"])
        put(obj, "spec.priorityClassSource", f"{ref['group']}/{ref['kind'].lower()}")


def _check_up(obj: Json, spelling: Json) -> None:
    if (minutes := _take(obj, _RETRY_DELAY)) is not None:
        spelling[_RETRY_DELAY] = minutes


def _check_down(obj: Json, spelling: Json) -> None:
    put(obj, _RETRY_DELAY, spelling.get(_RETRY_DELAY))


_Step = Callable[[Json, Json], None]
_SPECIAL: dict[str, tuple[_Step, _Step]] = {
    "ClusterQueue": (_queue_up, _queue_down),
    "Workload": (_workload_up, _workload_down),
    "AdmissionCheck": (_check_up, _check_down),
}
CONVERTED_KINDS = frozenset({*RENAMED, *_SPECIAL})
