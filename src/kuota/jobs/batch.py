"""batch/v1 Job."""

from collections.abc import Iterator, Sequence
from typing import Self

from kuota.api import names, resizing
from kuota.api.documents import Json, dig, put
from kuota.api.resizing import Freedom
from kuota.api.resources import JOBS
from kuota.api.workload import MAIN, PodSet
from kuota.jobs import templates
from kuota.jobs.base import Progress, Role
from kuota.jobs.resizable import ResizableJob, Resize
from kuota.jobs.templates import Placement

# The API server puts these on the template. They stay on the Job, and out of its Workload.
_GENERATED_LABELS = ("job-name", "controller-uid", "batch.kubernetes.io/controller-uid")


def pods_at_once(job_spec: Json) -> int:
    parallelism: int = dig(job_spec, "parallelism", 1)
    return min(parallelism, int(dig(job_spec, "completions", parallelism)))


def count_indexes(ranges: str) -> int:
    """The size of a set of indexes written as `1,3-5`."""
    bounds = (part.split("-") for part in ranges.split(",") if part)
    return sum(int(pair[-1]) - int(pair[0]) + 1 for pair in bounds)


class BatchJob(ResizableJob):
    resource = JOBS
    framework = "batch/job"
    managed_by_path, local_manager = "spec.managedBy", "kubernetes.io/job-controller"

    def roles(self) -> list[Role]:
        return [Role(MAIN, pods_at_once(self.obj["spec"]), self.obj["spec"]["template"])]

    def pod_sets(self) -> list[PodSet]:
        (role,) = self.roles()
        metadata = {**dig(role.template, "metadata", {})}
        labels = {k: v for k, v in dig(metadata, "labels", {}).items() if k not in _GENERATED_LABELS}
        put(metadata, "labels", labels or None)
        least = self._min_parallelism and min(self._min_parallelism, role.replicas)
        return [templates.pod_set(MAIN, role.replicas, {**role.template, "metadata": metadata}, least or None)]

    def progress(self) -> Progress:
        spec, status = self.obj["spec"], self.obj["status"]
        succeeded = done = dig(status, "succeeded", 0)
        if status.get("completedIndexes") or status.get("failedIndexes"):
            done = sum(count_indexes(dig(status, key, "")) for key in ("completedIndexes", "failedIndexes"))
        wanted = pods_at_once(spec)
        left = max(0, dig(spec, "completions", wanted) - done)
        settled = succeeded + len(dig(status, "uncountedTerminatedPods.succeeded", ())) + dig(status, "ready", 0)
        return Progress(
            self.outcome("Complete"),
            active=bool(status.get("active") or status.get("terminating")),
            ready=settled + done - succeeded >= wanted,
            # A Job with one pod keeps its quota until it is complete, which spares a write.
            remaining={MAIN: left} if wanted > 1 and left < wanted else {},
        )

    def start(self, placements: list[Placement]) -> None:
        if not self._thaw():
            super().start(placements)
            if self._min_parallelism and placements[0].replicas < pods_at_once(self.obj["spec"]):
                self._scale(placements[0].replicas)

    def restore(self, original: Sequence[PodSet]) -> None:
        if self._thaw():
            return
        template = self.obj["spec"]["template"]
        before = original[0].unpack()
        generated = {k: v for k, v in dig(template, "metadata.labels", {}).items() if k in _GENERATED_LABELS}
        put(before, "metadata.labels", (dig(before, "metadata.labels", {}) | generated) or None)
        templates.unplace(template, before)
        if original[0].min_count and pods_at_once(self.obj["spec"]) < original[0].count:
            self._scale(original[0].count)
        dig(self.obj, "metadata.annotations", {}).pop(names.STOPPING, None)

    def guard(self, before: Self) -> None:
        super().guard(before)
        # A partly admitted Job runs at the size that it was given, whatever its manifest says.
        if before.running and before._min_parallelism:
            self._scale(before.obj["spec"]["parallelism"])

    def copies_for_worker(self) -> list[Json]:
        (copy,) = super().copies_for_worker()
        if not copy["spec"].get("manualSelector"):
            del copy["spec"]["selector"]
            for label in (*_GENERATED_LABELS, "batch.kubernetes.io/job-name"):
                dig(copy, "spec.template.metadata.labels", {}).pop(label, None)
        return [copy]

    def mirror(self, statuses: dict[str, Json]) -> None:
        own = self.obj["status"]
        super().mirror(statuses)
        # The API server lets neither a start time change nor these counts fall, as they do on a second worker.
        for key, kept in (("startTime", min), ("failed", max), ("succeeded", max)):
            if key in own:
                self.obj["status"][key] = kept(own[key], self.obj["status"].get(key, own[key]))

    def forget_worker(self) -> None:
        self.obj["status"] = {
            key: self.obj["status"][key] for key in ("failed", "succeeded") if key in self.obj["status"]
        }

    def freedom(self) -> dict[str, Freedom]:
        return {MAIN: Freedom(fewest=1, resources=self.mutable_job_resources)}

    def frozen_env(self, role: Role) -> bool:
        return True

    def update_size(self) -> None:
        if not (self.awaits_resize() and self._thaw()):
            super().update_size()

    def revert_size(self) -> None:
        if not (resizing.RESIZED in self.meta.annotations and self._thaw()):
            super().revert_size()

    def resize(self, resizes: dict[str, Resize]) -> None:
        spec, (_, before, after) = self.obj["spec"], resizes[MAIN]
        # The ranks of an Indexed Job must all meet. Run in waves, they would wait for each other for ever.
        gang = spec.get("completionMode") == "Indexed" and spec["completions"] == spec["parallelism"]
        if after.replicas != before.replicas:
            spec["parallelism"] = after.replicas
            if gang and self.meta.annotations.get(names.COMPLETIONS_FOLLOW, "").lower() != "false":
                spec["completions"] = after.replicas

    def problems(self) -> Iterator[str]:
        spec = self.obj["spec"]
        least = self.meta.annotations.get(names.MIN_PARALLELISM)
        if least is not None and not 0 < self._min_parallelism <= pods_at_once(spec):
            yield f"metadata.annotations[{names.MIN_PARALLELISM}]: must be a number from 1 to {pods_at_once(spec)}"
        field = f"metadata.annotations[{names.COMPLETIONS_FOLLOW}]"
        if self.meta.annotations.get(names.COMPLETIONS_FOLLOW, "true").lower() not in ("true", "false"):
            yield f'{field}: must be "true" or "false"'
        elif self._completions_follow and (
            spec.get("completionMode") != "Indexed" or spec.get("completions") != spec.get("parallelism")
        ):
            yield f"{field}: needs an Indexed Job whose completions equal its parallelism"

    @property
    def _min_parallelism(self) -> int:
        text = self.meta.annotations.get(names.MIN_PARALLELISM, "")
        return int(text) if text.isdecimal() and len(text) < 10 else 0

    @property
    def _completions_follow(self) -> bool:
        return self.meta.annotations.get(names.COMPLETIONS_FOLLOW, "").lower() == "true"

    def _scale(self, pods: int) -> None:
        self.obj["spec"]["parallelism"] = pods
        if self._completions_follow:
            self.obj["spec"]["completions"] = pods

    def _thaw(self) -> bool:
        """The API server refuses edits to the template while a start time is set."""
        return self.obj["status"].pop("startTime", None) is not None
