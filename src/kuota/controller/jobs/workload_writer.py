"""The writes that keep a Workload's spec in step with its job."""

from kuota.api import names, resources
from kuota.api.config import Configuration
from kuota.api.documents import to_json
from kuota.api.workload import Workload
from kuota.controller.cluster.caches import Caches
from kuota.controller.jobs.workload_builder import WorkloadBuilder, mismatch
from kuota.controller.workloads.status import StatusUpdate
from kuota.jobs.base import Job, Progress, UnqueueableError
from kuota.kube.client import ApiError


class WorkloadWriter:
    def __init__(self, config: Configuration, caches: Caches) -> None:
        self._workloads = caches.workloads
        self._builder = WorkloadBuilder(config, caches)

    async def create(self, job: Job) -> None:
        wanted = self._builder.workload(job)
        if wanted.metadata.key in self._workloads.items:
            raise UnqueueableError(f"The name of its Workload, {wanted.metadata.name}, is taken by another")
        body = resources.WORKLOADS.new("") | to_json(wanted)
        try:
            await self._workloads.create(job.meta.namespace, body)
        except ApiError as error:
            if error.refused:
                raise UnqueueableError(f"Its Workload was refused: {error}") from None
            raise

    async def follow(self, job: Job, workload: Workload) -> bool:
        """Returns whether there was anything to write, as does `adopt`."""
        if patch := self._builder.update(job, workload):
            await self._workloads.patch(workload.metadata, patch)
        return bool(patch)

    async def adopt(self, job: Job, name: str) -> bool:
        workload = self._workloads.get(job.meta.namespace, name)
        if workload is None:
            raise UnqueueableError(f"Its prebuilt Workload, {name}, does not exist")
        owner, for_group = workload.metadata.controller, names.IS_GROUP_WORKLOAD in workload.metadata.annotations
        if owner is None and for_group == job.is_group:
            if new := [ref for ref in job.owners() if ref not in workload.metadata.owner_references]:
                labels = {} if for_group else {names.JOB_UID: job.meta.uid}
                link = {"ownerReferences": [*workload.metadata.owner_references, *new], "labels": labels}
                await self._workloads.patch(workload.metadata, {"metadata": link})
            return bool(new)
        if owner is None or owner.uid != job.meta.uid:
            raise UnqueueableError(f"Its prebuilt Workload, {name}, belongs to another job")
        async with StatusUpdate.writing(self._workloads, workload) as update:
            if not workload.finished and (difference := mismatch(job, workload, Progress())):
                update.finish("OutOfSync", f"Unlike its job: {difference}")
        return update.changed
