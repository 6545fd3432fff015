"""The writes that keep a Workload in step with its job."""

import time
from collections.abc import Callable

from kuota.api import names, resources
from kuota.api.config import Configuration
from kuota.api.documents import to_json
from kuota.api.workload import ReclaimablePods, Workload
from kuota.controller.cluster.caches import Caches
from kuota.controller.jobs.workload_builder import WorkloadBuilder, mismatch
from kuota.controller.workloads.status import StatusUpdate
from kuota.jobs.base import Job, Progress, UnqueueableError
from kuota.jobs.pod_groups import PodGroup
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
        if patch := self._builder.update(job, workload):
            await self._workloads.patch(workload.metadata, patch)
        return bool(patch)

    async def follow_while_running(self, job: Job, workload: Workload) -> None:
        ref = workload.spec.priority_class_ref
        named = job.meta.labels.get(names.PRIORITY_CLASS)
        relabelled = named != (ref.name if ref and ref.of_workloads else None)
        prebuilt = job.meta.tag(names.PREBUILT_WORKLOAD)
        if isinstance(job, PodGroup) or (relabelled and not prebuilt):
            await (self.adopt(job, prebuilt) if prebuilt else self.follow(job, workload))

    async def adopt(self, job: Job, name: str) -> None:
        workload = self._workloads.get(job.meta.namespace, name)
        if workload is None:
            raise UnqueueableError(f"Its prebuilt Workload, {name}, does not exist")
        owner, for_group = workload.metadata.controller, names.IS_GROUP_WORKLOAD in workload.metadata.annotations
        if owner is None and for_group == isinstance(job, PodGroup):
            if new := [ref for ref in job.owners() if ref not in workload.metadata.owner_references]:
                labels = {} if for_group else {names.JOB_UID: job.meta.uid}
                link = {"ownerReferences": [*workload.metadata.owner_references, *new], "labels": labels}
                await self._workloads.patch(workload.metadata, {"metadata": link})
        elif owner is None or owner.uid != job.meta.uid:
            raise UnqueueableError(f"Its prebuilt Workload, {name}, belongs to another job")
        elif not workload.finished and (difference := mismatch(job, workload, Progress())):
            await self.update(workload, lambda update: update.finish("OutOfSync", f"Unlike its job: {difference}"))

    async def report_remaining(self, workload: Workload, progress: Progress, readiness: bool = False) -> bool:
        def report(update: StatusUpdate) -> None:
            update.status.reclaimable_pods = [
                ReclaimablePods(pods.name, pods.count - left)
                for pods in workload.spec.pod_sets
                if (left := progress.remaining.get(pods.name, pods.count)) < pods.count
            ]
            if readiness:
                update.report_readiness(progress.ready)

        return await self.update(workload, report)

    async def update(self, workload: Workload, change: Callable[[StatusUpdate], None]) -> bool:
        update = StatusUpdate(workload, time.time())
        change(update)
        if update.changed:
            await self._workloads.replace_status(workload.metadata, update.status)
        return update.changed
