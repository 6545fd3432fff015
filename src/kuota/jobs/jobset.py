"""JobSet."""

from kuota.api.documents import Json, dig
from kuota.api.meta import Resource
from kuota.jobs.base import Progress, Role
from kuota.jobs.batch import pods_at_once
from kuota.jobs.dispatchable import ManagedJob
from kuota.jobs.job_object import Outcome


def replicated_roles(replicated_jobs: list[Json]) -> list[Role]:
    return [
        Role(
            job["name"],
            dig(job, "replicas", 1) * pods_at_once(dig(job, "template.spec", {})),
            dig(job, "template.spec.template", {}),
        )
        for job in replicated_jobs
    ]


def replicated_progress(outcome: Outcome | None, replicated_jobs: list[Json], statuses: list[Json]) -> Progress:
    """The statuses count Jobs, not pods."""
    by_name = {status["name"]: status for status in statuses}
    ready, remaining = True, {}
    for job in replicated_jobs:
        status, replicas = by_name.get(job["name"], {}), dig(job, "replicas", 1)
        succeeded = dig(status, "succeeded", 0)
        ready = ready and dig(status, "ready", 0) + succeeded >= replicas
        if succeeded:
            remaining[job["name"].lower()] = max(0, replicas - succeeded) * pods_at_once(dig(job, "template.spec", {}))
    return Progress(outcome, any(status.get("active") for status in statuses), ready, remaining)


class JobSet(ManagedJob):
    resource = Resource("jobset.x-k8s.io", "v1alpha2", "JobSet", "jobsets")
    framework = "jobset.x-k8s.io/jobset"
    local_manager = "jobset.sigs.k8s.io/jobset-controller"

    def roles(self) -> list[Role]:
        return replicated_roles(dig(self.obj, "spec.replicatedJobs", []))

    def progress(self) -> Progress:
        return replicated_progress(
            self.outcome("Completed"),
            dig(self.obj, "spec.replicatedJobs", []),
            dig(self.obj, "status.replicatedJobsStatus", []),
        )
