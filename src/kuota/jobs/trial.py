"""Tries a size on a copy of a job, so that quota is reserved only for what the job will really ask."""

from collections.abc import Sequence
from copy import copy
from typing import TYPE_CHECKING

from kuota.api.documents import clone
from kuota.api.errors import InvalidError
from kuota.api.resizing import pod_gpus
from kuota.api.workload import PodSet
from kuota.jobs import templates

if TYPE_CHECKING:
    from kuota.jobs.resizable import ResizableJob


class Trial:
    """The job is left as it is, whether it waits or runs, and whatever size it has now."""

    def __init__(self, job: "ResizableJob") -> None:
        """May raise UnqueueableError."""
        self._job = _copy_of(job)
        self._job.stop()
        self._job.undo_resize()
        self.requested = self._job.pod_sets()
        self._count_fixed_by, self._gpus_fixed_by = self._job.fixed_dimensions()

    def obstacle(self, wanted: Sequence[PodSet]) -> str | None:
        """Why the job cannot have these pod sets."""
        for asked, pods in zip(self.requested, wanted, strict=True):
            if self._count_fixed_by and pods.count != asked.count:
                return f"`{self._count_fixed_by}` fixes the number of pods"
            if self._gpus_fixed_by and pod_gpus(pods.unpack()) != pod_gpus(asked.unpack()):
                return f"`{self._gpus_fixed_by}` fixes the GPUs in each pod"
            layers = asked.topology_request.layers if asked.topology_request else ()
            if layers and pods.count != asked.count and pods.count % layers[0].size:
                return f"the pods of {pods.name} come in slices of {layers[0].size}"
        job = _copy_of(self._job)
        try:
            job.apply_resize(self.requested, wanted)
        except InvalidError as error:
            return str(error)
        for got, pods in zip(job.pod_sets(), wanted, strict=True):
            if got.count != pods.count:
                return f"given {pods.count} pods in {pods.name}, the job would run {got.count}"
            if not templates.same_size(got, pods):
                return f"the pods of {pods.name} would not get those resources"
        return None


def _copy_of(job: "ResizableJob") -> "ResizableJob":
    twin = copy(job)
    twin.obj, twin.doomed = clone(job.obj), []
    twin.related = {reference: clone(obj) for reference, obj in job.related.items()}
    return twin
