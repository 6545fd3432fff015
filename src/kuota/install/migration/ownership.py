"""Hands the fields that kuota wrote in a Workload's status to Kueue's field managers.

Kueue clears a field by leaving it out of a server-side apply, which removes it only if nobody else owns it.
Without this, it could never take back the quota of a Workload that kuota admitted.
"""

from kuota.api import names, resources
from kuota.api.documents import Json, dig
from kuota.install.inventory import drop_finalizers

_ADMISSION = "kueue-admission"
_OTHER_HEIRS = {"f:reclaimablePods": "kueue-reclaimable-pods"}
_VERSION = resources.WORKLOADS.api_version


def hand_back(workload: Json) -> None:
    drop_finalizers(workload, [names.DISPATCHED])
    entries = dig(workload, "metadata.managedFields", [])
    ours = [entry for entry in entries if _wrote_status(entry, names.FIELD_MANAGER)]
    if not ours:
        return
    # One version throughout, so that the API server needs no converter to accept the list.
    kept = [entry | {"apiVersion": _VERSION} for entry in entries if entry not in ours]
    for entry in ours:
        for field, inner in dig(entry, "fieldsV1.f:status", {}).items():
            if field != ".":
                heir = _entry_of(_OTHER_HEIRS.get(field, _ADMISSION), kept)
                _unite(heir["fieldsV1"], {"f:status": {field: inner}})
    workload["metadata"]["managedFields"] = kept or [{}]  # An empty list would mean "unchanged".


def _wrote_status(entry: Json, manager: str) -> bool:
    return entry.get("manager") == manager and entry.get("subresource") == "status"


def _entry_of(manager: str, entries: list[Json]) -> Json:
    for entry in entries:
        if _wrote_status(entry, manager) and entry["operation"] == "Apply":
            return entry
    new = {"manager": manager, "operation": "Apply", "apiVersion": _VERSION, "subresource": "status"}
    entries.append(new | {"fieldsType": "FieldsV1", "fieldsV1": {}})
    return entries[-1]


def _unite(fields: Json, more: Json) -> None:
    for key, inner in more.items():
        _unite(fields.setdefault(key, {}), inner)
