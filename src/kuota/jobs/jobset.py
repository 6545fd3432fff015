"""JobSet."""

from kuota.api.documents import Json, dig
from kuota.api.meta import Resource
from kuota.api.topology_request import JOB_RANKS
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
            JOB_RANKS._replace(job="jobset.sigs.k8s.io/job-index", jobs=dig(job, "replicas", 1)),
        )
        for job in replicated_jobs
    ]


def replicated_progress(
    outcome: Outcome | None, replicated_jobs: list[Json], statuses: list[Json], startup_policy: Json
) -> Progress:
    """The statuses count Jobs, not pods."""
    by_name = {status["name"]: status for status in statuses}
    ready, remaining = True, {}
    in_order = startup_policy.get("startupPolicyOrder") == "InOrder"
    due = _due_to_start(replicated_jobs, by_name, in_order)
    for job in replicated_jobs:
        status, replicas = by_name.get(job["name"], {}), dig(job, "replicas", 1)
        succeeded = dig(status, "succeeded", 0)
        ready = ready and (job["name"] not in due or dig(status, "ready", 0) + succeeded >= replicas)
        if succeeded:
            remaining[job["name"].lower()] = max(0, replicas - succeeded) * pods_at_once(dig(job, "template.spec", {}))
    stage = len(due) - len(_due_to_start(replicated_jobs, {}, in_order))
    return Progress(outcome, any(status.get("active") for status in statuses), ready, remaining, stage)


def _due_to_start(replicated_jobs: list[Json], statuses: dict[str, Json], in_order: bool) -> set[str]:
    """The names of those that wait for no other."""
    replicas = {job["name"]: dig(job, "replicas", 1) for job in replicated_jobs}

    def reached(name: str, state: str) -> bool:
        counted = ("succeeded",) if state == "Complete" else ("ready", "succeeded", "failed")
        return bool(sum(dig(statuses.get(name), key, 0) for key in counted) >= replicas.get(name, 1))

    due = set()
    for job in replicated_jobs:
        if all(reached(other["name"], other["status"]) for other in dig(job, "dependsOn", [])):
            due.add(job["name"])
        if in_order and not reached(job["name"], "Ready"):
            break
    return due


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
            dig(self.obj, "spec.startupPolicy", {}),
        )
