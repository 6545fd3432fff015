"""The optional interface of kinds that MultiKueue can send to a worker cluster."""

from abc import abstractmethod
from typing import ClassVar

from msgspec.structs import replace

from kuota.api.checks import MULTIKUEUE_CONTROLLER
from kuota.api.documents import Json, clone, dig, put
from kuota.api.workload import PodSet
from kuota.jobs.base import Job, SuspendableJob


class DispatchableJob(Job):
    @property
    @abstractmethod
    def dispatched(self) -> bool:
        """Whether it is meant to run on a worker cluster, not here."""

    @abstractmethod
    def copies_for_worker(self) -> list[Json]:
        """The objects to create there, once the job has been started here."""

    @abstractmethod
    def mirror(self, statuses: dict[str, Json]) -> None:
        """Take on the status of the copies, which come by name."""

    @abstractmethod
    def forget_worker(self) -> None:
        """The copy is gone, and so are its pods."""

    def pod_sets_on_worker(self, counts: list[int]) -> list[PodSet]:
        """For the copy of its Workload, at the admitted counts, which a worker may not change."""
        return [replace(pods, count=count, min_count=None) for pods, count in zip(self.pod_sets(), counts, strict=True)]


class ManagedJob(SuspendableJob, DispatchableJob):
    """A kind with a `managedBy` field, which keeps the local operator off a job that runs on a worker."""

    managed_by_path: ClassVar[str] = "spec.managedBy"
    local_manager: ClassVar[str]  # the field's usual value
    expiry_paths: ClassVar[tuple[str, ...]] = ("spec.ttlSecondsAfterFinished", "spec.runPolicy.ttlSecondsAfterFinished")

    @property
    def dispatched(self) -> bool:
        return bool(dig(self.obj, self.managed_by_path) == MULTIKUEUE_CONTROLLER)

    @property
    def managed_locally(self) -> bool:
        return bool(dig(self.obj, self.managed_by_path, self.local_manager) == self.local_manager)

    def dispatch(self) -> None:
        put(self.obj, self.managed_by_path, MULTIKUEUE_CONTROLLER)

    def copies_for_worker(self) -> list[Json]:
        copy = clone(self.obj)
        # With a time to live, it could vanish there before its last status has been copied.
        for path in (self.managed_by_path, *self.expiry_paths):
            put(copy, path, None)
        put(copy, self.suspend_path, True)
        return [copy]

    def mirror(self, statuses: dict[str, Json]) -> None:
        self.obj["status"] = statuses.get(self.meta.name) or self.obj["status"]

    def forget_worker(self) -> None:
        self.obj["status"] = {}


def why_not_dispatchable(job: Job) -> str | None:
    if not isinstance(job, DispatchableJob):
        return f"a {job.resource.kind} cannot be dispatched"
    if isinstance(job, ManagedJob) and not job.dispatched:
        return f"{job.managed_by_path} is not {MULTIKUEUE_CONTROLLER}; create the job again"
    return None
