"""The Workloads of each job. One that is deleted while it holds quota stays here until its job has stopped."""

from collections.abc import Iterable

from kuota.api.workload import Workload
from kuota.controller.cluster.job_store import JobRef, JobStore
from kuota.kube.informer import Informer


class JobWorkloads:
    def __init__(self, workloads: Informer[Workload], jobs: JobStore) -> None:
        self._jobs = jobs
        self._stored = workloads.index(lambda workload: filter(None, [jobs.job_of(workload)]))
        self._deleted: dict[JobRef, dict[str, Workload]] = {}  # by UID within
        self._deleted_by_key: dict[str, Workload] = {}

    @property
    def jobs(self) -> Iterable[JobRef]:
        return [*self._stored.keys(), *self._deleted]

    @property
    def all_deleted(self) -> list[Workload]:
        return list(self._deleted_by_key.values())

    def of(self, job: JobRef) -> list[Workload]:
        return [*self._deleted.get(job, {}).values(), *self._stored.get(job)]

    def is_deleted(self, workload: Workload) -> bool:
        job = self._jobs.job_of(workload) if self._deleted else None
        return job is not None and workload.metadata.uid in self._deleted.get(job, ())

    def deleted(self, key: str) -> Workload | None:
        return self._deleted_by_key.get(key)

    def keep(self, deleted: Workload) -> bool:
        """Returns whether it is kept, which takes quota and a job that kuota can stop."""
        if job := deleted.reservation and self._jobs.job_of(deleted):
            self._deleted.setdefault(job, {})[deleted.metadata.uid] = deleted
            self._deleted_by_key[deleted.metadata.key] = deleted
        return bool(job)

    def forget(self, deleted: Workload) -> None:
        if self.deleted(deleted.metadata.key) is deleted:
            del self._deleted_by_key[deleted.metadata.key]
        if (job := self._jobs.job_of(deleted)) in self._deleted:
            self._deleted[job].pop(deleted.metadata.uid, None)
            if not self._deleted[job]:
                del self._deleted[job]
