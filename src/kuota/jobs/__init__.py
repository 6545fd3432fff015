"""One adapter for each kind of job. The names here are the public interface; see docs/job-kinds.md."""

from kuota.api.meta import Resource
from kuota.api.resizing import Freedom
from kuota.jobs.base import Job, Progress, Role, SuspendableJob, UnqueueableError
from kuota.jobs.job_object import Outcome, Reference
from kuota.jobs.resizable import ResizableJob
from kuota.jobs.sizes import Resize, Size
from kuota.jobs.templates import Placement

__all__ = [
    "Freedom",
    "Job",
    "Outcome",
    "Placement",
    "Progress",
    "Reference",
    "ResizableJob",
    "Resize",
    "Resource",
    "Role",
    "Size",
    "SuspendableJob",
    "UnqueueableError",
]
