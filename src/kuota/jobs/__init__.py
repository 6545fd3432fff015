"""One adapter for each kind of job. The names here are the public interface; see docs/job-kinds.md."""

from kuota.api.meta import Resource
from kuota.jobs.base import Job, Outcome, Progress, Reference, Role, SuspendableJob, UnqueueableError
from kuota.jobs.templates import Placement

__all__ = [
    "Job",
    "Outcome",
    "Placement",
    "Progress",
    "Reference",
    "Resource",
    "Role",
    "SuspendableJob",
    "UnqueueableError",
]
