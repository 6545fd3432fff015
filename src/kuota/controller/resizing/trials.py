"""Finds the job behind a Workload, so that its shapes can be tried on it."""

import asyncio

from kuota.api.errors import InvalidError
from kuota.api.resizing import requested_pod_sets
from kuota.api.workload import Workload
from kuota.controller.cluster.job_store import JobStore
from kuota.controller.resizing.training_runtimes import TrainingRuntimes
from kuota.jobs.base import Job, UnqueueableError
from kuota.jobs.private_runtime import TrainJob
from kuota.jobs.resizable import ResizableJob
from kuota.jobs.templates import same_sizes
from kuota.jobs.trial import Trial
from kuota.kube.client import ApiError

_RETRY_SECONDS = 1


class Trials:
    """Each method gives None unless it finds a job that asks for what the Workload says."""

    def __init__(self, jobs: JobStore, runtimes: TrainingRuntimes) -> None:
        self._jobs, self._runtimes = jobs, runtimes

    def cached(self, workload: Workload) -> Trial | None:
        """This takes no turn of the event loop, in which a later job could pass the Workload."""
        ref = self._jobs.job_of(workload)
        packed = self._jobs.cached(ref.kind.resource, ref.namespace, ref.name) if ref else None
        if ref is None or packed is None:
            return None
        job = ref.kind(packed.metadata, packed.unpack())
        if isinstance(job, TrainJob) and (runtime := self._runtimes.cached(ref.namespace, job.runtime_reference)):
            job.related[job.runtime_reference] = runtime
        return _trial(job, workload)

    async def loaded(self, workload: Workload) -> Trial | None:
        """For a job whose size is in objects that are not cached."""
        ref = self._jobs.job_of(workload)
        while ref:
            try:
                return _trial(await self._jobs.load(ref, look_further=True), workload)
            except ApiError as error:
                if error.refused:
                    raise InvalidError(f"its job cannot be read: {error}") from None
                await asyncio.sleep(_RETRY_SECONDS)
        return None


def _trial(job: Job | None, workload: Workload) -> Trial | None:
    if not isinstance(job, ResizableJob):
        return None
    try:
        trial = Trial(job)
    except UnqueueableError:
        return None
    return trial if same_sizes(trial.requested, requested_pod_sets(workload)) else None
