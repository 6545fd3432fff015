"""batch/v1 Job."""

import re
from collections.abc import Iterator, Sequence
from typing import Self

from kuota.api import names, resizing
from kuota.api.documents import Json, dig, put
from kuota.api.errors import InvalidError
from kuota.api.resizing import Freedom
from kuota.api.resources import JOBS
from kuota.api.topology_request import JOB_RANKS
from kuota.api.workload import MAIN, PodSet
from kuota.jobs import templates
from kuota.jobs.base import Progress, Role
from kuota.jobs.dispatchable import ManagedJob
from kuota.jobs.resizable import ResizableJob
from kuota.jobs.sizes import Resize
from kuota.jobs.templates import Placement

# The API server puts these on the template. They stay on the Job, and out of its Workload.
_GENERATED_LABELS = ("job-name", "controller-uid", "batch.kubernetes.io/controller-uid")
_RANKS_OR_TRIALS = (
    f'kuota cannot tell what the indexes of this Job are. Annotate it with {names.COMPLETIONS_FOLLOW}: "true" if they'
    ' are the ranks of one gang, so that completions follows parallelism, or "false" if they are independent and must'
    " all run"
)
_OWN_BATCHES = (
    f"{resizing.GRAD_ACCUM_ENV} would change the batch of each pod, since all of this Job's completions run whatever"
    f' its size. Remove it or, if the pods are the ranks of one Indexed Job, set {names.COMPLETIONS_FOLLOW}: "true"'
)


def pods_at_once(job_spec: Json) -> int:
    parallelism: int = dig(job_spec, "parallelism", 1)
    return min(parallelism, int(dig(job_spec, "completions", parallelism)))


def count_indexes(ranges: str) -> int:
    """The size of a set of indexes written as `1,3-5`."""
    bounds = (part.split("-") for part in ranges.split(",") if part)
    return sum(int(pair[-1]) - int(pair[0]) + 1 for pair in bounds)


class BatchJob(ResizableJob, ManagedJob):
    resource = JOBS
    framework = "batch/job"
    local_manager = "kubernetes.io/job-controller"

    def roles(self) -> list[Role]:
        return [Role(MAIN, pods_at_once(self.obj["spec"]), self.obj["spec"]["template"])]

    def pod_sets(self) -> list[PodSet]:
        (role,) = self.roles()
        metadata = {**dig(role.template, "metadata", {})}
        labels = {k: v for k, v in dig(metadata, "labels", {}).items() if k not in _GENERATED_LABELS}
        put(metadata, "labels", labels or None)
        least = self._min_parallelism
        if least and self.narrowed_by_progress:  # The ranks that are left must still meet.
            least = max(least, self.progress().remaining.get(MAIN, role.replicas))
        least = least and min(max(least, self._fewest), role.replicas)
        template = {**role.template, "metadata": metadata}
        return [templates.pod_set(MAIN, role.replicas, template, JOB_RANKS, least or None)]

    def progress(self) -> Progress:
        spec, status = self.obj["spec"], self.obj["status"]
        succeeded = done = dig(status, "succeeded", 0)
        if status.get("completedIndexes") or status.get("failedIndexes"):
            done = sum(count_indexes(dig(status, key, "")) for key in ("completedIndexes", "failedIndexes"))
        wanted = pods_at_once(spec)
        left = max(0, dig(spec, "completions", wanted) - done)
        settled = succeeded + len(dig(status, "uncountedTerminatedPods.succeeded", ())) + dig(status, "ready", 0)
        # No pod is created once the outcome is decided, nor in a work queue once one has succeeded.
        no_more_pods = self.condition("SuccessCriteriaMet") or self.condition("FailureTarget")
        drained = succeeded and "completions" not in spec and dig(status, "ready", 0) >= dig(status, "active", 0)
        # Its last pods may end just as it is stopped. Without the start time, which a restore clears, it cannot finish.
        concluding = status.get("startTime") and (no_more_pods or status.get("uncountedTerminatedPods"))
        return Progress(
            self.outcome("Complete"),
            active=bool(status.get("active") or status.get("terminating") or concluding),
            ready=bool(no_more_pods or drained) or settled + done - succeeded >= wanted,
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
            self.obj["spec"]["parallelism"] = before.obj["spec"]["parallelism"]
            if before._is_gang:
                self.obj["spec"]["completions"] = before.obj["spec"]["completions"]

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
        return {MAIN: Freedom(self._fewest, resources=self.mutable_job_resources)}

    def fixed_dimensions(self) -> tuple[str, str]:
        count, gpus = super().fixed_dimensions()
        return count or ("status.completedIndexes" if self.narrowed_by_progress else ""), gpus

    def why_count_is_unsafe(self) -> str:
        spec = self.obj["spec"]
        if self._is_gang or (completions := dig(spec, "completions", 1)) <= 1:
            return ""
        all_at_once = spec.get("completionMode") == "Indexed" and completions <= dig(spec, "parallelism", 1)
        if all_at_once and names.COMPLETIONS_FOLLOW not in self.meta.annotations:
            return _RANKS_OR_TRIALS
        return _OWN_BATCHES if resizing.GRAD_ACCUM_ENV in self.meta.annotations else ""

    @property
    def narrowed_by_progress(self) -> bool:
        return self._is_gang and self._index_ended

    def why_wrongly_sized(self) -> str | None:
        if not self._is_gang and any(change.path == ["completions"] for change in self.recorded_changes() or ()):
            return f'its completions were resized, which needs {names.COMPLETIONS_FOLLOW}: "true"'
        return None

    @property
    def settling(self) -> bool:
        """Kubernetes 1.36.0 refuses edits to the template until the Job controller has seen the suspension."""
        return not (self.dispatched or self.condition("Suspended"))

    def frozen_env(self, role: Role) -> bool:
        return True

    def update_size(self) -> None:
        if not (self.awaits_resize() and self._thaw()):
            super().update_size()

    def revert_size(self) -> None:
        if not (resizing.RESIZED in self.meta.annotations and self._thaw()):
            super().revert_size()

    def resize(self, resizes: dict[str, Resize]) -> None:
        _, before, after = resizes[MAIN]
        if after.replicas != before.replicas:
            if unsafe := self.why_count_is_unsafe():
                raise InvalidError(unsafe)
            self._scale(after.replicas)

    def problems(self) -> Iterator[str]:
        spec = self.obj["spec"]
        indexed, parallelism = spec.get("completionMode") == "Indexed", dig(spec, "parallelism", 1)
        least = self.meta.annotations.get(names.MIN_PARALLELISM)
        if least is not None and not 0 < self._min_parallelism <= pods_at_once(spec):
            yield f"metadata.annotations[{names.MIN_PARALLELISM}]: must be a number from 1 to {pods_at_once(spec)}"
        field = f"metadata.annotations[{names.COMPLETIONS_FOLLOW}]"
        if self.meta.annotations.get(names.COMPLETIONS_FOLLOW, "true").lower() not in ("true", "false"):
            yield f'{field}: must be "true" or "false"'
        elif self._is_gang and not (self._index_ended or (indexed and spec.get("completions") == parallelism)):
            yield f"{field}: needs an Indexed Job whose completions equal its parallelism"

    @property
    def _min_parallelism(self) -> int:
        text = self.meta.annotations.get(names.MIN_PARALLELISM, "")
        return int(text) if text.isdecimal() and len(text) < 10 else 0

    @property
    def _is_gang(self) -> bool:
        """Whether its indexes are ranks that must all meet. Run in waves, they would wait for each other for ever."""
        return self.meta.annotations.get(names.COMPLETIONS_FOLLOW, "").lower() == "true"

    @property
    def _index_ended(self) -> bool:
        paths = ("completedIndexes", "failedIndexes", "uncountedTerminatedPods.succeeded")
        return any(dig(self.obj["status"], path) for path in paths)

    @property
    def _fewest(self) -> int:
        """The API server refuses fewer completions than the Job's policies refer to."""
        spec, named = self.obj["spec"], [1]
        if self._is_gang:
            named.append(dig(spec, "maxFailedIndexes", 0))
            for rule in dig(spec, "successPolicy.rules", []):
                last_index = re.split("[,-]", dig(rule, "succeededIndexes", "0"))[-1]
                named += [dig(rule, "succeededCount", 0), int(last_index) + 1 if last_index.isdecimal() else 1]
        return max(named)

    def _scale(self, pods: int) -> None:
        """Indexes that have ended count towards any lower `completions`, so that others would never run."""
        spec = self.obj["spec"]
        spec["parallelism"] = pods
        if self._is_gang and not (self._index_ended and pods < spec["completions"]):
            spec["completions"] = pods

    def _thaw(self) -> bool:
        """The API server refuses edits to the template while a start time is set."""
        return self.obj["status"].pop("startTime", None) is not None
