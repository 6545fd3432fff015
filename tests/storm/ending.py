"""After the storm: every job ends or has a true reason to wait, and then all quota is free."""

import json
import time
from collections import Counter
from contextlib import suppress
from copy import deepcopy

from kuota.sandbox.nodes import RUN_FOR
from tests.builders import GPU, kueue, template
from tests.harness import Refused, condition, message
from tests.storm.actions import SMALL_BUDGET_SECONDS
from tests.storm.jobs import GANG, LONG, SERVERS
from tests.storm.queues import AMPLE_BUDGET, FLAVORS
from tests.storm.quota import Limits, Tree
from tests.storm.tenant import QUEUES
from tests.witness import NEVER, holds, on_a_node, reserved

_STALL = 60  # seconds without a change. The Job controller's back-off and the aggregator's checks take 40.
_LIVELOCK = 300


def until_none(tenant, problems):
    """Waits for `problems()` to find nothing. Returns what it still finds once nothing moves any more."""
    began = time.time()
    while found := list(problems()):
        if time.time() > min(max(began, tenant.witness.last_heard) + _STALL, began + _LIVELOCK):
            break
        time.sleep(0.5)
    return found


def unsettled_jobs(tenant):
    _tend(tenant)
    present = {queue["metadata"]["name"]: queue for queue in tenant.witness.current("ClusterQueue")}
    for name, queue in tenant.queues.items():
        if "deletionTimestamp" in (meta := present.get(queue["metadata"]["name"], {}).get("metadata", {})) or not meta:
            yield f"queue {name} has yet to be deleted and made again"
            if not meta:
                tenant.make_queue(name)
    for job in tenant.jobs.values():
        if job.deleted:
            yield from (f"{pod['metadata']['name']} stays" for pod in tenant.witness.current("Pod", job.name))
        elif not (_has_ended(tenant, job) or _may_wait(tenant, job)):
            said = [message(w, "QuotaReserved") for w in tenant.witness.current("Workload", job.name)]
            yield f"{job.name}, a {job.kind}, has neither done all its work nor a reason to wait. kuota says {said}"


def _tend(tenant):
    """What owners do: approve, end long jobs, replace a group's Pods, and clear away orphans."""
    tenant.answer_checks(lambda: "Ready")
    for job in tenant.jobs.values():
        if job.deleted and job.leaves_pods:
            _clear_away(tenant, job)
        elif job.deleted:
            continue
        elif job.kind in SERVERS and any(run.end is NEVER and run.gpus for run in tenant.witness.runs(job.name)):
            tenant.delete_job(job)
            tenant.note(f"{job.name}: delete it, as it has served")
        elif job.kind == "PodGroup":
            _replace_pods(tenant, job)
    for pod in filter(on_a_node, tenant.witness.current("Pod")):
        meta = pod["metadata"]
        if meta.get("annotations", {}).get(RUN_FOR) == LONG and pod["spec"]["restartPolicy"] == "Never":
            with suppress(Refused):  # It is gone.
                tenant.patch("Pod", meta["namespace"], meta["name"], {"metadata": {"annotations": {RUN_FOR: "1s"}}})


def _clear_away(tenant, job):
    """Its pods, and the orphans that would make more: Jobs, ReplicaSets, JobSets and RayClusters."""
    for obj in (obj for kind in ("Workload", "Job", "Pod") for obj in tenant.witness.current(kind, job.name)):
        meta = obj["metadata"]
        if "deletionTimestamp" not in meta and not holds("Finished")(obj):
            for owner in meta.get("ownerReferences", []):
                tenant.delete(owner["kind"], job.namespace, owner["name"], version=owner["apiVersion"])
            if obj["kind"] != "Workload":
                tenant.delete(obj["kind"], job.namespace, meta["name"])


def _replace_pods(tenant, job):
    stopped = sum(run.end is not NEVER and not run.succeeded for run in tenant.witness.runs(job.name))
    stopped += sum(  # Stopped between its gate and its node.
        "deletionTimestamp" in (last := pod[-1].obj)["metadata"] and "nodeName" not in last["spec"]
        for pod in tenant.witness.histories("Pod", job.name)
    )
    while len(job.manifests) - stopped < job.pods:
        job.manifests.append(pod := deepcopy(job.manifests[0]))
        pod["metadata"]["name"] = f"{job.name}-{len(job.manifests) - 1}"
        tenant.create(pod, job.namespace)
        tenant.note(f"{job.name}: send the replacement {pod['metadata']['name']}")


def _has_ended(tenant, job):
    witness = tenant.witness
    runs, workloads = witness.runs(job.name), witness.current("Workload", job.name)
    if any(run.end is NEVER for run in runs) or any(map(reserved, workloads)):
        return False
    succeeded = [run.start.obj["metadata"] for run in runs if run.succeeded]
    if job.kind == "Pod":  # To stop a bare Pod is to delete it.
        stopped = (job.touches or witness.evictions[job.name]) and not witness.current("Pod", job.name)
        return bool(succeeded or stopped)
    if job.kind == "PodGroup":
        return len(succeeded) >= job.pods
    if job.kind != "Job":
        ends = {condition(workload, "Finished") for workload in workloads}
        return bool(succeeded and ends <= {("True", "Succeeded")}) or (job.lost_a_pod and ends == {("True", "Failed")})
    done = {pod.get("annotations", {}).get("batch.kubernetes.io/job-completion-index", pod["uid"]) for pod in succeeded}
    ended = next(filter(holds("Failed" if job.fails else "Complete"), witness.current("Job", job.name)), None)
    asked = ended if job.manifests[0]["metadata"]["annotations"].get(GANG) == "true" else job.manifests[0]
    return bool(ended) and (job.fails or len(done) >= asked["spec"]["completions"])


def _may_wait(tenant, job):
    workloads = [w for w in tenant.witness.current("Workload", job.name) if not holds("Finished")(w)]
    if not workloads or any(map(reserved, workloads)) or any(run.end is NEVER for run in tenant.witness.runs(job.name)):
        return False
    return all(_deactivated(tenant, job, w) or _queue_keeps(tenant, job, w) for w in workloads)


def _deactivated(tenant, job, workload):
    limited = (
        "maximumExecutionTimeSeconds" in workload["spec"] or tenant.witness.evictions[job.name]["PodsReadyTimeout"]
    )
    rejected = any(f"Rejected to {workload['metadata']['name']}" in what for _, what in tenant.diary)
    by_hand = any(what.startswith(f"{job.name}: deactivate") for _, what in tenant.diary)
    return not workload["spec"].get("active", True) and (limited or rejected or by_hand)


def _queue_keeps(tenant, job, workload):
    name = workload["spec"]["queueName"]
    queue, said = tenant.queues[name], (condition(workload, "QuotaReserved") or ("", ""))[1]
    if said == "BudgetSpent":
        small = queue["metadata"]["annotations"]["kuota.dev/budget"] != AMPLE_BUDGET
        return small and billed(tenant)[name] >= SMALL_BUDGET_SECONDS - 0.1
    if queue["spec"]["queueingStrategy"] == "StrictFIFO" and said == "PendingEvaluation":
        others = (other for other in tenant.jobs.values() if other is not job and not other.deleted)
        if any(other.queues[-1] == name and _too_big(tenant, other, name) for other in others):
            return True
    return bool(said) and _too_big(tenant, job, name)


def _too_big(tenant, job, name):
    """For each flavor of its queue, even while nothing else runs."""
    specs = {obj["metadata"]["name"]: [obj["spec"]] for obj in (*tenant.queues.values(), *tenant.cohorts)}
    queue = tenant.queues[name]
    flavors = [flavor["name"] for flavor in queue["spec"]["resourceGroups"][0]["flavors"]]
    name = queue["metadata"]["name"]
    return all(Tree(specs, flavor).exceeded(name, {name: job.needs}) for flavor in flavors)


def billed(tenant):
    """GPU-seconds for each queue, as kuota has saved them."""
    cluster, seconds = tenant.cluster, Counter()
    stored = cluster.call("GET", cluster.path("ConfigMap", "kueue-system"), labelSelector="kuota.dev/usage-record")
    for record in (json.loads(config_map["data"]["usage.json"]) for config_map in stored["items"]):
        owner, _, name = record["clusterQueue"].partition("-")
        if owner == tenant.name:
            seconds[name] += sum(day.get(GPU, 0) for day in record["days"].values())
    return seconds


def leftovers(tenant):
    """Once every job is deleted."""
    yield from unsettled_jobs(tenant)
    for workload in filter(reserved, tenant.witness.current("Workload")):
        yield f"{workload['metadata']['name']} still holds quota"
    for queue in tenant.witness.current("ClusterQueue"):
        status = queue.get("status", {})
        flavors = status.get("flavorsReservation", []) + status.get("flavorsUsage", [])
        if status.get("pendingWorkloads") or any(r["total"] != "0" for flavor in flavors for r in flavor["resources"]):
            yield f"{queue['metadata']['name']} is not empty: {status}"


def claim_all_quota(tenant):
    """A charge that no status shows would keep one of these Workloads waiting."""
    for name in QUEUES:
        queue = tenant.queues[name]
        tenant.patch("ClusterQueue", "", queue["metadata"]["name"], {"metadata": {"annotations": None}})
        pod_sets = []
        for flavor in FLAVORS:
            if gpus := Limits.of(queue["spec"], flavor).nominal:
                pods = template(gpus=gpus)
                pods["spec"]["nodeSelector"] = {"node-type": flavor.removesuffix("-pool")}
                pod_sets.append({"name": flavor, "count": 1, "template": pods})
        if pod_sets:
            claim = kueue("Workload", f"claim-{name}", spec={"queueName": name, "podSets": pod_sets})
            yield tenant.create(claim, tenant.namespaces[0])["metadata"]["name"]


def refused_claims(tenant, claims):
    granted = {w["metadata"]["name"] for w in tenant.witness.current("Workload", "claim") if reserved(w)}
    return [f"{name} does not get its idle queue's nominal quota" for name in claims if name not in granted]
