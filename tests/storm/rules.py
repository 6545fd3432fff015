"""What must never happen. Each rule reads a witness's record, and yields a sentence for each breach."""

from collections import Counter, defaultdict
from itertools import pairwise

from tests.builders import KUEUE
from tests.harness import condition
from tests.storm.jobs import SERVERS
from tests.storm.quota import Tree
from tests.witness import NEVER, holds, reserved

WATCH_LAG = 6  # seconds for which kuota may not know of a cut in quota, a pause included
_ROUNDING = 1.5  # seconds a pod: Kubernetes' timestamps are whole, and watches lag
_INDEX = "batch.kubernetes.io/job-completion-index"


def queue_of(run, job):
    """The queue that the job was sent to. Only for a job that was moved is kuota's word taken on which."""
    claimed = run.start.obj["metadata"].get("labels", {}).get(KUEUE + "local-queue-name")
    return claimed if claimed in job.queues else job.queues[0]


def flavor_of(run):
    return "spot-pool" if "spot" in run.start.obj["spec"]["nodeName"] else "on-demand-pool"


def pods_past_quota(witness, jobs):
    """A cut stops no job, so a pod may start within any quota that has held since its job was admitted."""
    runs = [(run, f"{witness.name}-{queue_of(run, jobs[run.pod.job])}") for run in witness.runs() if run.gpus]
    for run, queue in runs:
        flavor, start = flavor_of(run), run.start
        specs, interrupted = _specs_between(witness, _admitted_at(witness, run) - WATCH_LAG, start)
        beside = [
            (other, its_queue)
            for other, its_queue in runs
            if other.start.version <= start.version < other.end.earliest and flavor_of(other) == flavor
            if its_queue == queue or its_queue not in interrupted  # A deleted queue's pods are in no cohort.
        ]
        usage = Counter()
        for other, its_queue in beside:
            usage[its_queue] += other.gpus
        if breach := Tree(specs, flavor).exceeded(queue, usage):
            pods = ", ".join(f"{other.pod.meta['name']} ({other.gpus} in {where})" for other, where in beside)
            yield f"{run.pod.meta['name']} started on {flavor} past quota: {breach}. On nodes: {pods}"


def _admitted_at(witness, run):
    name, created = run.start.obj["metadata"].get("annotations", {}).get(KUEUE + "workload"), run.pod[0]
    workloads = (each for each in witness.histories("Workload") if each.meta["name"] == name)
    admissions = [start for workload in workloads for start, _ in workload.spans(reserved)]
    return max((start.at for start in admissions if start.version < created.version), default=created.at)


def _specs_between(witness, since, until):
    """The specs that each queue and cohort had, and the names of those that were missing for a while."""
    changes = defaultdict(list)
    for history in witness.histories("ClusterQueue") + witness.histories("Cohort"):
        changes[history.meta["name"]] += [change for change in history if change.version <= until.version]
    specs, interrupted = defaultdict(list), set()
    for name, each in changes.items():
        for change, following in pairwise([*each, NEVER]):
            if following.at >= since and change.gone:
                interrupted.add(name)
            elif following.at >= since:
                specs[name].append(change.obj["spec"])
    return specs, interrupted


def work_done_twice(witness, jobs):
    evictions = witness.evictions
    for name, job in jobs.items():
        restarts = evictions[name].total() + job.touches
        if (started := len(witness.runs(name))) > job.pods * (1 + restarts):
            yield f"{name} started {started} pods. It has {job.pods}, and had cause to restart {restarts} times"
        if "JobChanged" in evictions[name] and not job.touches:
            yield f"{name} was restarted for an edit that nobody made"
    for pod in witness.histories("Pod"):
        owners = {owner["uid"] for owner in pod.meta.get("ownerReferences", [])}
        index, created = pod.meta.get("annotations", {}).get(_INDEX), pod[0].version
        earlier = (
            c.obj for job in witness.histories("Job") if job.meta["uid"] in owners for c in job if c.version < created
        )
        if index and any(int(index) in _completed(job) for job in earlier):
            yield f"{pod.meta['name']} ran index {index} again"
        for workload in witness.histories("Workload", pod.job):
            if owners & {owner["uid"] for owner in workload.meta.get("ownerReferences", [])} and any(
                end.version < created and condition(end.obj, "Finished")[1] == "Succeeded"
                for end, _ in workload.spans(holds("Finished"))
            ):
                yield f"{pod.meta['name']} was made after its job had succeeded"


def _completed(job):
    bounds = (part.split("-") for part in job["status"].get("completedIndexes", "").split(",") if part)
    return {index for pair in bounds for index in range(int(pair[0]), int(pair[-1]) + 1)}


def gpu_seconds(witness, jobs, unsaved):
    """The least that each queue must be billed.

    A job that is deleted or evicted leaves no timestamps, so a crash loses what it used in the `unsaved` stretches.
    """
    used, evictions = Counter(), witness.evictions
    for run in witness.runs():
        job, start, end = jobs[run.pod.job], run.start.at, min(run.end.at, witness.last_heard)
        disturbed = job.touches or evictions[job.name] or job.kind in SERVERS
        lost = sum(max(0, min(end, until) - max(start, since)) for since, until in unsaved) if disturbed else 0
        used[queue_of(run, job)] += run.gpus * max(0, end - start - lost - _ROUNDING)
    return used


def unbilled_use(witness, jobs, unsaved, billed):
    for queue, used in gpu_seconds(witness, jobs, unsaved).items():
        if billed[queue] < used:
            yield f"queue {queue} was billed {billed[queue]:.1f} GPU-seconds, and its pods used at least {used:.1f}"
