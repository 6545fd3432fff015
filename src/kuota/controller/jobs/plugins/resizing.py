"""Gives a job the size that its Workload was admitted at, and its own size back afterwards."""

from collections.abc import Iterator

from msgspec import json

from kuota.api import resizing
from kuota.api.workload import Workload
from kuota.controller.jobs.plugins.base import JobPlugin
from kuota.controller.jobs.steps import Change, LookAgain, NoteMatch, Plan, Prepare
from kuota.jobs.base import Job
from kuota.jobs.resizable import ResizableJob


class Resizing(JobPlugin):
    copied_annotations = resizing.SETTINGS
    own_annotations = (resizing.RESIZE_LIMITS,)

    def problems(self, job: Job) -> Iterator[str]:
        meta = job.meta
        if resizing.opted_in(meta.annotations) and not isinstance(job, ResizableJob):
            yield f"metadata.annotations[{resizing.GPUS}]: a {job.resource.kind} cannot be resized, even while it waits"
        yield from resizing.setting_problems(meta.labels | meta.annotations)

    def describe(self, job: Job, workload: Workload) -> None:
        if isinstance(job, ResizableJob) and resizing.opted_in(job.meta.annotations):
            workload.metadata.annotations[resizing.RESIZE_LIMITS] = json.encode(job.resize_limits()).decode()

    def mismatch(self, job: Job, workload: Workload) -> str | None:
        if not isinstance(job, ResizableJob):
            return None
        if job.narrowed_by_progress and not job.running:
            sizes = zip(job.pod_sets(), workload.spec.pod_sets, workload.admitted_counts(), strict=True)
            for own, written, admitted in sizes:
                if written.min_count and written.min_count <= admitted < (own.min_count or 0):
                    return f"pod set {own.name} now needs at least {own.min_count} pods"
        return job.why_wrongly_sized()

    def while_reserved(self, job: Job, workload: Workload) -> Plan | None:
        if not (isinstance(job, ResizableJob) and job.skip_while_updating()):
            return None
        # The size may be in another object, which is not watched.
        return [Prepare(job.update_size, "it cannot be resized"), LookAgain()] if workload.may_run else []

    def while_stopping(self, job: Job, workload: Workload, deleted: bool) -> Plan:
        """The Workload must learn which sizes are left before it is admitted again."""
        return [NoteMatch(False)] if isinstance(job, ResizableJob) and job.narrowed_by_progress else []

    def undo(self, job: Job) -> list[Change]:
        return [job.revert_size] if isinstance(job, ResizableJob) else []
