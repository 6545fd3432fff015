"""How a feature, such as resizing, has its say about a job and its Workload. Plugins do no I/O and keep no state."""

from collections.abc import Iterator

from kuota.api.workload import Workload
from kuota.controller.jobs.steps import Change, Plan
from kuota.jobs.base import Job, Progress


class JobPlugin:
    copied_annotations: tuple[str, ...] = ()  # prefixes of those that go from the job to its Workload
    own_annotations: tuple[str, ...] = ()  # those that `describe` adds

    def problems(self, job: Job) -> Iterator[str]:
        """Why the job can never be queued, each starting with the field."""
        yield from ()

    def describe(self, job: Job, workload: Workload) -> None:
        """Add to the Workload that the job should have. May raise InvalidError."""

    def mismatch(self, job: Job, workload: Workload) -> str | None:
        """How the job differs from what was admitted, if it does."""
        return None

    def progress(self, job: Job, progress: Progress) -> Progress:
        return progress

    def while_reserved(self, job: Job, workload: Workload) -> Plan | None:
        """What to do instead of starting the job, or of letting it run."""
        return None

    def while_stopping(self, job: Job, workload: Workload, deleted: bool) -> Plan:
        """What to do between stopping the job and waiting for its pods."""
        return []

    def undo(self, job: Job) -> list[Change]:
        """What a job without quota must have taken out again."""
        return []

    def without_job(self, workload: Workload) -> Plan | None:
        """What to do instead of finishing a Workload whose job is gone."""
        return None
