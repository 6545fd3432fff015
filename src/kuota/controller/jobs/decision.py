"""What to do about a job, given all that is known of it. A job runs exactly while its Workload may. No I/O."""

from collections.abc import Sequence
from typing import NamedTuple

from kuota.api import names, resizing
from kuota.api.workload import ADMITTED, DEACTIVATION_TARGET, EVICTED, EvictionReason, Workload
from kuota.controller.jobs import steps
from kuota.controller.jobs.plugins import PLUGINS
from kuota.controller.jobs.steps import Plan
from kuota.controller.jobs.workload_builder import mismatch, resumable_changed
from kuota.jobs.base import Job, Progress, UnqueueableError
from kuota.jobs.job_object import Outcome

_ORPHANING = "orphan"  # the finalizer of a job that is deleted without its pods


class Observed(NamedTuple):
    job: Job
    progress: Progress
    workload: Workload | None = None  # its current one
    workload_deleted: bool = False  # which is then known only from memory
    eviction_decided: bool = False  # and yet to be written
    queued: bool = True  # whether kuota is to queue it
    charged_unadmitted: bool = False  # it was found running without quota, and may not have stopped yet
    fully_watched: bool = True  # whether a watch will tell of its next change
    namespace_deleted: bool = False
    reports_readiness: bool = True


def current_workload(job: Job, owned: Sequence[Workload]) -> Workload | None:
    """Of those that name the job as their owner, the one that it runs on. Some are an earlier job's of that name."""
    own = [w for w in owned if (owner := w.metadata.controller) is None or owner.uid == job.meta.uid]
    return min(own, key=lambda w: (not w.reservation, w.finished, w.metadata.created), default=None)


def progress_of(job: Job) -> Progress:
    progress = job.progress()
    for plugin in PLUGINS:
        progress = plugin.progress(job, progress)
    return progress


def decide(seen: Observed) -> Plan:
    job, workload = seen.job, seen.workload
    if seen.progress.outcome:
        return _ended(seen, seen.progress.outcome)
    reserving = workload if workload and workload.reservation else None
    if reserving is None and not seen.queued:
        return [*_uncharge(seen), *([steps.Delete()] if workload and not workload.finished else [])]
    if reserving is None and _ORPHANING in job.meta.finalizers and job.meta.deletion_timestamp:
        return _uncharge(seen)  # Its pods are meant to run on, and are charged by themselves.
    # A namespace that is being deleted waits for its pods before it deletes their Workload.
    plan: Plan = [steps.Tidy(ended=seen.namespace_deleted)]
    if seen.charged_unadmitted or (job.running and reserving is None):
        stop = steps.Stop("It was running without quota")
        plan += [steps.ChargeUnadmitted(True), stop, steps.AwaitPods(), steps.ChargeUnadmitted(False)]
    if reserving is None:
        return plan + _waiting(job, workload)
    if reserving.evicted or seen.workload_deleted:
        return plan + _stopping(job, reserving, seen.workload_deleted)
    if seen.charged_unadmitted:  # It has just been stopped, so what was seen of it is out of date.
        return [*plan, steps.LookAgain()]
    return plan + _reserved(seen, reserving)


def decide_without_job(workload: Workload, deleted: bool) -> Plan:
    """For a Workload that is not, or no longer, a job's current one."""
    plan: Plan = [steps.AwaitPods()] if workload.reservation else []
    if deleted:
        return [*plan, steps.Forget()]
    for plugin in PLUGINS:
        if (instead := plugin.without_job(workload)) is not None:
            return plan + instead
    return plan if workload.finished else [*plan, steps.Finish("OwnerNotFound", "Its job was deleted")]


def _ended(seen: Observed, outcome: Outcome) -> Plan:
    plan = _uncharge(seen)
    if seen.workload_deleted:
        plan.append(steps.Forget())
    elif seen.workload and not seen.workload.finished:
        reason = "Succeeded" if outcome.succeeded else "Failed"
        plan.append(steps.Finish(reason, outcome.message or f"The job {reason.lower()}"))
    return [*plan, steps.Tidy(ended=True)]


def _waiting(job: Job, workload: Workload | None) -> Plan:
    """Give a job that is not running a Workload, and keep that in step with it."""
    plan: Plan = [steps.Edit(change) for change in _undo(job)]
    if workload is None and (original := job.pod_sets_before_start()):  # Or it would be tied to its last flavor.
        plan = [steps.AwaitPods(), steps.Restore([lambda: job.restore(original)]), *plan]
    unfinished = workload if workload and not workload.finished else None
    if job.meta.deletion_timestamp:
        plan += [steps.Finish("OwnerNotFound", "Its job is being deleted")] if unfinished else []
    elif prebuilt := job.meta.tag(names.PREBUILT_WORKLOAD):
        plan.append(steps.Adopt(prebuilt))
        plan += [steps.ReportProgress(readiness=False)] if unfinished and job.is_group else []
    elif workload is None:
        plan.append(steps.Create())
    elif unfinished:
        plan += [steps.Follow(), steps.ReportProgress(readiness=False)]
        if resizing.REQUESTED not in workload.metadata.annotations:  # Otherwise it cannot follow yet.
            plan.append(steps.NoteMatch(True))
    return plan


def _reserved(seen: Observed, workload: Workload) -> Plan:
    """The Workload holds quota and is not evicted."""
    job = seen.job
    if seen.eviction_decided or workload.status.true(DEACTIVATION_TARGET) or not workload.spec.active:
        return []  # The eviction is about to be written.
    for plugin in PLUGINS:
        if (instead := plugin.while_reserved(job, workload)) is not None:
            return instead
    if difference := _difference(seen, workload):
        return [steps.Evict(f"Queued again because {difference}")]
    if not workload.may_run:
        return [steps.Stop()]
    if job.startable and not job.meta.deletion_timestamp:
        return [steps.Start()]
    plan = [steps.ReportProgress(seen.reports_readiness), *_follow_while_running(job, workload)]
    plan += [steps.LowerCharge()] if seen.progress.shrunk_to else []
    return plan if seen.fully_watched else [*plan, steps.LookAgain()]


def _difference(seen: Observed, workload: Workload) -> str | None:
    try:
        return mismatch(seen.job, workload, seen.progress)
    except UnqueueableError as error:
        return None if seen.job.running else str(error)


def _follow_while_running(job: Job, workload: Workload) -> Plan:
    """Only its priority class and whether it can resume can change by now, and the Pods of a group."""
    if prebuilt := job.meta.tag(names.PREBUILT_WORKLOAD):
        return [steps.Adopt(prebuilt)] if job.is_group else []
    ref = workload.spec.priority_class_ref
    relabelled = job.meta.labels.get(names.PRIORITY_CLASS) != (ref.name if ref and ref.of_workloads else None)
    return [steps.Follow()] if job.is_group or relabelled or resumable_changed(job, workload) else []


def _stopping(job: Job, workload: Workload, deleted: bool) -> Plan:
    """Stop, wait for the pods to go, restore, and only then give the quota back."""
    eviction = workload.status.true(EVICTED)
    plan: Plan = [steps.Stop(eviction.message if eviction else "Its Workload was deleted")]
    for plugin in PLUGINS:
        plan += plugin.while_stopping(job, workload, deleted)
    if workload.status.true(ADMITTED):
        plan += [steps.AwaitPods(), steps.Restore([lambda: job.restore(workload.spec.pod_sets), *_undo(job)])]
    if deleted:
        return [*plan, steps.Forget()]
    if job.gates_pods:  # Stopping deletes its pods, which changes what it needs when it is back in the queue.
        plan.append(steps.ReportProgress(readiness=False))
    if not (eviction and eviction.reason == EvictionReason.JOB_CHANGED):
        return [*plan, steps.Release()]
    if job.meta.tag(names.PREBUILT_WORKLOAD):
        return [*plan, steps.Finish("OutOfSync", eviction.message)]
    return [*plan, steps.NoteMatch(False), steps.Release()]


def _undo(job: Job) -> list[steps.Change]:
    return [change for plugin in PLUGINS for change in plugin.undo(job)]


def _uncharge(seen: Observed) -> Plan:
    return [steps.ChargeUnadmitted(False)] if seen.charged_unadmitted else []
