"""The two ways in which a TrainJob patches its runtime's pod templates, as {replicated job: patch}."""

from collections.abc import Iterator
from typing import Protocol

from kuota.api import names
from kuota.api.documents import Json, dig, put

_MANAGER = f"{names.GROUP}/manager"
_JOBS = "trainingRuntimeSpec.template.spec.replicatedJobs"


class PatchStyle(Protocol):
    def others(self, replicated_job: str) -> Iterator[Json]: ...

    def ours(self) -> dict[str, Json]: ...

    def set_ours(self, patches: dict[str, Json]) -> None: ...


class RuntimePatches:
    """Trainer 2.2 and later."""

    def __init__(self, spec: Json) -> None:
        self._spec = spec
        self._entries: list[Json] = dig(spec, "runtimePatches", [])

    def others(self, replicated_job: str) -> Iterator[Json]:
        for entry in self._entries:
            if entry.get("manager") != _MANAGER and replicated_job in (patches := self._patches(entry)):
                yield patches[replicated_job]

    def ours(self) -> dict[str, Json]:
        return next((self._patches(entry) for entry in self._entries if entry.get("manager") == _MANAGER), {})

    def set_ours(self, patches: dict[str, Json]) -> None:
        # Ours comes last, so that no other entry overrides the flavor's node selector.
        entries = [entry for entry in self._entries if entry.get("manager") != _MANAGER]
        if patches:
            entries.append({"manager": _MANAGER})
            put(
                entries[-1],
                _JOBS,
                [{"name": n, "template": {"spec": {"template": p}}} for n, p in patches.items()],
            )
        put(self._spec, "runtimePatches", entries or None)

    @staticmethod
    def _patches(entry: Json) -> dict[str, Json]:
        return {job["name"]: dig(job, "template.spec.template", {}) for job in dig(entry, _JOBS, [])}


class Overrides:
    """Trainer 2.1, whose entries have no manager. Ours are those that carry the pod set's label."""

    def __init__(self, spec: Json) -> None:
        self._spec = spec
        entries: list[Json] = dig(spec, "podTemplateOverrides", [])
        self._ours = [entry for entry in entries if names.POD_SET in dig(entry, "metadata.labels", {})]
        self._others = [entry for entry in entries if entry not in self._ours]

    def others(self, replicated_job: str) -> Iterator[Json]:
        return (entry for entry in self._others if {"name": replicated_job} in dig(entry, "targetJobs", []))

    def ours(self) -> dict[str, Json]:
        return {e["targetJobs"][0]["name"]: {key: dig(e, key, {}) for key in ("metadata", "spec")} for e in self._ours}

    def set_ours(self, patches: dict[str, Json]) -> None:
        entries = [{"targetJobs": [{"name": name}], **patch} for name, patch in patches.items()]
        put(self._spec, "podTemplateOverrides", [*self._others, *entries] or None)
