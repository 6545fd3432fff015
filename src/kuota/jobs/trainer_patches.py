"""The two ways in which a TrainJob patches its runtime's pod templates, as {replicated job: patch}."""

from abc import ABC, abstractmethod
from typing import ClassVar

from kuota.api import names
from kuota.api.documents import Json, dig, put

_MANAGER = f"{names.GROUP}/manager"
_JOBS = "trainingRuntimeSpec.template.spec.replicatedJobs"


class PatchList(ABC):
    field: ClassVar[str]

    def __init__(self, spec: Json) -> None:
        self._spec = spec
        entries: list[Json] = dig(spec, self.field, [])
        self.our_entries = [entry for entry in entries if self._is_ours(entry)]
        self._others = [entry for entry in entries if not self._is_ours(entry)]

    def others(self, replicated_job: str) -> list[Json]:
        return [patches[replicated_job] for patches in map(self._read, self._others) if replicated_job in patches]

    def ours(self) -> dict[str, Json]:
        return {name: patch for entry in self.our_entries for name, patch in self._read(entry).items()}

    def replace_ours(self, entries: list[Json]) -> None:
        """Ours come last, so that no other entry overrides the flavor's node selector."""
        put(self._spec, self.field, [*self._others, *entries] or None)

    @abstractmethod
    def entries_for(self, patches: dict[str, Json], now: str) -> list[Json]: ...

    @abstractmethod
    def _is_ours(self, entry: Json) -> bool: ...

    @abstractmethod
    def _read(self, entry: Json) -> dict[str, Json]: ...


class RuntimePatches(PatchList):
    """Trainer 2.2 and later."""

    field = "runtimePatches"

    def entries_for(self, patches: dict[str, Json], now: str) -> list[Json]:
        # Without a time, Trainer's webhook adds one and respells the whole job as it does so. It turns
        # `nvidia.com/gpu: 1` into "1", and the CRD then refuses that as a change to spec.trainer.
        entry = {"manager": _MANAGER, "time": now}
        put(entry, _JOBS, [{"name": name, "template": {"spec": {"template": pod}}} for name, pod in patches.items()])
        return [entry]

    def _is_ours(self, entry: Json) -> bool:
        return entry.get("manager") == _MANAGER

    def _read(self, entry: Json) -> dict[str, Json]:
        return {job["name"]: dig(job, "template.spec.template", {}) for job in dig(entry, _JOBS, [])}


class Overrides(PatchList):
    """Trainer 2.1, whose entries have no manager. Ours are those that carry the pod set's label."""

    field = "podTemplateOverrides"

    def entries_for(self, patches: dict[str, Json], now: str) -> list[Json]:
        return [{"targetJobs": [{"name": name}], **patch} for name, patch in patches.items()]

    def _is_ours(self, entry: Json) -> bool:
        return names.POD_SET in dig(entry, "metadata.labels", {})

    def _read(self, entry: Json) -> dict[str, Json]:
        patch = {key: dig(entry, key, {}) for key in ("metadata", "spec")}
        return {target["name"]: patch for target in dig(entry, "targetJobs", [])}
