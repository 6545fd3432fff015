"""Stands in for JobSet 0.12, except that a failed JobSet is never restarted."""

from kuota.api.documents import Json, dig, reach
from kuota.api.meta import Resource
from kuota.api.resources import JOBS
from kuota.sandbox.simulated_kinds import (
    Children,
    Controller,
    is_true,
    labels_and_annotations,
    pod_template,
    resume_job,
    set_condition,
)


class JobSet(Controller):
    resource = Resource("jobset.x-k8s.io", "v1alpha2", "JobSet", "jobsets")

    async def reconcile(self, job: Json, children: Children) -> None:
        jobs = children.of(JOBS)
        replicated_jobs = {r["name"]: {"replicas": 1} | r for r in dig(job, "spec.replicatedJobs", [])}
        counts = {
            name: _count([jobs[child] for child in _job_names(job, replicated) if child in jobs])
            for name, replicated in replicated_jobs.items()
        }
        job["status"]["replicatedJobsStatus"] = [{"name": name, **count} for name, count in counts.items()]
        if is_true(job, "Completed", "Failed"):
            await children.delete(JOBS, *(name for name, j in jobs.items() if not is_true(j, "Complete", "Failed")))
        elif any(count["failed"] for count in counts.values()):
            set_condition(job, "Failed", True)
        elif _succeeded(job, replicated_jobs, counts):
            set_condition(job, "Completed", True)
        else:
            await self._run_or_suspend(job, children, replicated_jobs, counts)

    async def _run_or_suspend(
        self, job: Json, children: Children, replicated_jobs: dict[str, Json], counts: dict[str, Json]
    ) -> None:
        def reached(name: str, stage: str) -> bool:
            jobs_past = counts[name]["succeeded"] + (counts[name]["ready"] if stage == "Ready" else 0)
            return bool(jobs_past == replicated_jobs[name]["replicas"])

        suspended = dig(job, "spec.suspend", False)
        in_order = dig(job, "spec.startupPolicy.startupPolicyOrder") == "InOrder"
        for name, child in children.of(JOBS).items():
            if suspended and not (child["spec"]["suspend"] or is_true(child, "Complete")):
                await children.patch(JOBS, name, {"spec": {"suspend": True}})
        for replicated in replicated_jobs.values():
            if all(reached(other["name"], other["status"]) for other in dig(replicated, "dependsOn", [])):
                for name in _job_names(job, replicated):
                    await _ensure_job(job, children, name, dig(replicated, "template.spec", {}), suspended)
            if in_order and not suspended and not reached(replicated["name"], "Ready"):
                break
        if suspended or is_true(job, "Suspended"):
            set_condition(job, "Suspended", suspended)


async def _ensure_job(jobset: Json, children: Children, name: str, spec: Json, suspended: bool) -> None:
    """A suspended JobSet has its Jobs too, and of their templates only the scheduling directives ever change."""
    template = pod_template(jobset, spec["template"], dig(spec, "template.spec.restartPolicy", "OnFailure"))
    reach(template, "metadata.labels")["jobset.sigs.k8s.io/job-index"] = name.rpartition("-")[2]
    defaults = {"completionMode": "Indexed", "completions": dig(spec, "parallelism", 1)}
    await children.ensure(JOBS, name, {"spec": defaults | spec | {"template": template, "suspend": suspended}})
    child = children.get(JOBS, name)
    if dig(child, "spec.suspend") and not suspended and not is_true(child, "Complete"):
        # The new ones are merged in, so a Job keeps those of its earlier runs.
        directives = {"nodeSelector": dig(template, "spec.nodeSelector", {})}
        for key in ("tolerations", "schedulingGates"):
            kept = dig(child, f"spec.template.spec.{key}", [])
            directives[key] = kept + [item for item in dig(template, f"spec.{key}", []) if item not in kept]
        await resume_job(children, name, {"metadata": labels_and_annotations(template), "spec": directives})


def _job_names(jobset: Json, replicated: Json) -> list[str]:
    return [f"{jobset['metadata']['name']}-{replicated['name']}-{index}" for index in range(replicated["replicas"])]


def _count(jobs: list[Json]) -> Json:
    """How many Jobs, not pods, are in each state."""
    unfinished = [job for job in jobs if not is_true(job, "Complete", "Failed")]
    return {
        "succeeded": sum(is_true(job, "Complete") for job in jobs),
        "failed": sum(is_true(job, "Failed") for job in jobs),
        "active": sum(dig(job, "status.active", 0) > 0 for job in unfinished),
        "suspended": sum(job["spec"]["suspend"] for job in unfinished),
        "ready": sum(
            dig(job, "status.ready", 0) + dig(job, "status.succeeded", 0)
            >= min(job["spec"]["parallelism"], job["spec"]["completions"])
            for job in unfinished
        ),
    }


def _succeeded(jobset: Json, replicated_jobs: dict[str, Json], counts: dict[str, Json]) -> bool:
    policy = dig(jobset, "spec.successPolicy", {})
    targets = policy.get("targetReplicatedJobs") or replicated_jobs
    needed = 1 if policy.get("operator") == "Any" else sum(replicated_jobs[name]["replicas"] for name in targets)
    return bool(sum(counts[name]["succeeded"] for name in targets) >= max(needed, 1))
