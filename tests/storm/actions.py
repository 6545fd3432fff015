"""What users and admins do in a storm. Each action returns what it did, or None if it found nothing to do."""

import time
from copy import deepcopy

from tests.builders import GPU, KUEUE
from tests.harness import Refused
from tests.storm.jobs import BARE_PODS, draw_job
from tests.storm.queues import AMPLE_BUDGET, draw_quota
from tests.storm.tenant import QUEUES
from tests.witness import holds, on_a_node, reserved

SMALL_BUDGET_SECONDS = 18
_POLICIES = ("Background", "Foreground", "Orphan")
_USERS, _ADMINS = {}, {}  # each action's weight


def _does(who, weight):
    return lambda action: who.setdefault(action, weight) and action


def act(tenant, rng, action=None):
    weights = _USERS | _ADMINS
    action = action or rng.choices(list(weights), list(weights.values()))[0]
    try:
        done = action(tenant, rng)
    except Refused as error:
        # A user may ask for what is not allowed, or lose a race. The storm's own manifests must be valid.
        if error.status >= 500 or action is submit or (action in _ADMINS and error.status not in (404, 409)):
            raise
        done = f"{action.__name__} is refused: {error}"
    if done:
        tenant.note(done)


def _on_a_job(*, only=(), but=()):
    """Gives the action one of the jobs that have not ended, and counts that as a cause for it to restart."""

    def decorate(action):
        def with_job(tenant, rng):
            jobs = [job for job in tenant.jobs.values() if job.kind in (only or [job.kind]) and job.kind not in but]
            if jobs := [job for job in jobs if not job.deleted and _workload(tenant, job)]:
                running = [job for job in jobs if any(map(on_a_node, tenant.witness.current("Pod", job.name)))]
                job = rng.choice(running if running and rng.random() < 0.8 else jobs)
                job.touches += 1
                done = action(tenant, rng, job)
                return done and f"{job.name}: {done}"
            return None

        with_job.__name__ = action.__name__
        return with_job

    return decorate


def _workload(tenant, job):
    unfinished = (w for w in tenant.witness.current("Workload", job.name) if not holds("Finished")(w))
    return next(unfinished, None)


def _pod(tenant, rng, job):
    running = [pod["metadata"] for pod in tenant.witness.current("Pod", job.name) if on_a_node(pod)]
    return rng.choice(running) if running else None


def _edit(tenant, job, patch, subresource=""):
    manifest = job.manifests[-1]
    tenant.patch(manifest["kind"], job.namespace, manifest["metadata"]["name"], patch, subresource)


@_does(_USERS, 14)
def submit(tenant, rng, queue=None):
    job = draw_job(f"j{len(tenant.jobs)}", queue or rng.choice("aaabbc"), rng)
    job.namespace = rng.choice(tenant.namespaces)
    tenant.jobs[job.name] = job
    for manifest in job.manifests:
        tenant.create(manifest, job.namespace)
    meta = job.manifests[-1]["metadata"]
    asks = {key.rpartition("/")[2]: value for key, value in (meta["labels"] | meta["annotations"]).items()}
    return f"{job.name}: submit a {job.kind} that needs {job.needs} GPUs to {job.namespace}, {asks}"


@_does(_USERS, 2)
def delete_as_it_starts(tenant, rng):
    tenant.note(submit(tenant, rng))
    job, deadline = list(tenant.jobs.values())[-1], time.monotonic() + 1
    while time.monotonic() < deadline and not any(map(reserved, tenant.witness.current("Workload", job.name))):
        time.sleep(0.005)
    time.sleep(rng.uniform(0, 0.1))
    job.touches += 1
    tenant.delete_job(job, policy := rng.choice(_POLICIES))
    return f"{job.name}: delete it as it starts, {policy}"


@_does(_USERS, 9)
@_on_a_job()
def delete_job(tenant, rng, job):
    if rng.random() < 0.5:  # Somebody waits for its quota.
        tenant.note(submit(tenant, rng, job.queues[-1]))
    tenant.delete_job(job, policy := rng.choice(_POLICIES))
    return f"delete it, {policy}"


@_does(_USERS, 5)
@_on_a_job()
def delete_pod(tenant, rng, job):
    if pod := _pod(tenant, rng, job):
        job.lost_a_pod = True
        tenant.delete("Pod", job.namespace, pod["name"])
        return f"delete its pod {pod['name']}"
    return None


@_does(_USERS, 3)
@_on_a_job()
def unlabel_pod(tenant, rng, job):
    if pod := _pod(tenant, rng, job):
        label = rng.choice(sorted(key for key in pod["labels"] if "simulated" not in key))
        tenant.patch("Pod", job.namespace, pod["name"], {"metadata": {"labels": {label: None}}})
        job.lost_a_pod = job.leaves_pods = True
        return f"take the label {label} from {pod['name']}"
    return None


@_does(_USERS, 3)
@_on_a_job(but=BARE_PODS)
def delete_workload(tenant, rng, job):
    if workload := _workload(tenant, job):
        tenant.delete("Workload", job.namespace, workload["metadata"]["name"])
    return "delete its Workload"


@_does(_USERS, 2)
@_on_a_job(but=("Deployment",))
def deactivate(tenant, rng, job):
    for active in (False, True)[: rng.choice((1, 2, 2))]:
        if workload := _workload(tenant, job):
            tenant.patch("Workload", job.namespace, workload["metadata"]["name"], {"spec": {"active": active}})
        time.sleep(rng.uniform(0, 0.5))
    return "deactivate its Workload" + ", and activate it again" * active


@_does(_USERS, 2)
@_on_a_job()
def change_priority(tenant, rng, job):
    priority = rng.choice(("low", "medium", "high"))
    _edit(tenant, job, {"metadata": {"labels": {KUEUE + "priority-class": priority}}})
    return f"give it {priority} priority"


@_does(_USERS, 2)
@_on_a_job(but=("PodGroup",))
def move(tenant, rng, job):
    _edit(tenant, job, {"metadata": {"labels": {KUEUE + "queue-name": (queue := rng.choice(QUEUES))}}})
    job.queues.append(queue)
    return f"move it to queue {queue}"


@_does(_USERS, 5)
@_on_a_job(only=("Job", "Deployment", "StatefulSet", "PyTorchJob", "MPIJob", "TFJob", "RayCluster"))
def scale(tenant, rng, job):
    count, spec = rng.randint(1, 3), deepcopy(job.manifests[-1]["spec"])
    if job.kind == "Job":
        _edit(tenant, job, {"spec": {"parallelism": count}})
    elif job.kind == "RayCluster":
        _edit(tenant, job, {"spec": {"workerGroupSpecs": [spec["workerGroupSpecs"][0] | {"replicas": count}]}})
    elif "replicas" in spec:
        _edit(tenant, job, {"spec": {"replicas": count}}, "scale")
    else:
        _edit(tenant, job, {"spec": {next(iter(spec)): {"Worker": {"replicas": count}}}})
    job.pods = max(job.pods, count + 1)
    job.needs = max(job.needs, (count + job.kind.endswith(("PyTorchJob", "MPIJob", "TFJob"))) * job.gpus_a_pod)
    return f"scale it to {count}"


@_does(_USERS, 2)
@_on_a_job(only=("Job", "PyTorchJob", "TrainJob", "RayCluster"))
def resize(tenant, rng, job):
    _edit(tenant, job, {"metadata": {"annotations": {"kuota.dev/resize-to": str(gpus := rng.randint(1, 4))}}})
    job.pods, job.needs = max(job.pods, gpus + 1), max(job.needs, gpus)
    return f"resize it to {gpus} GPUs"


@_does(_USERS, 2)
@_on_a_job(only=("Job", "JobSet", "RayJob", "RayCluster"))
def flip_suspend(tenant, rng, job):
    _edit(tenant, job, {"spec": {"suspend": (suspend := rng.random() < 0.3)}})
    return f"set suspend to {suspend}"


@_does(_ADMINS, 4)
def change_quota(tenant, rng):
    queue = tenant.queues[rng.choice(QUEUES)]
    flavors = [flavor["name"] for flavor in queue["spec"]["resourceGroups"][0]["flavors"]]
    groups = queue["spec"]["resourceGroups"] = draw_quota(rng, flavors, queue["spec"].get("cohortName"))
    tenant.patch("ClusterQueue", "", queue["metadata"]["name"], {"spec": {"resourceGroups": groups}})
    quotas = {f["name"]: r for f in groups[0]["flavors"] for r in f["resources"] if r["name"] == GPU}
    return f"set the quota of {queue['metadata']['name']} to {quotas}"


@_does(_ADMINS, 1)
def change_budget(tenant, rng):
    queue = tenant.queues[rng.choice(QUEUES)]["metadata"]
    budget = rng.choice((AMPLE_BUDGET, f"{SMALL_BUDGET_SECONDS / 3600} GPU-hours a month"))
    queue["annotations"]["kuota.dev/budget"] = budget
    tenant.patch("ClusterQueue", "", queue["name"], {"metadata": {"annotations": queue["annotations"]}})
    return f"set the budget of {queue['name']} to {budget}"


@_does(_ADMINS, 2)
def stop_queue(tenant, rng):
    name, policy = f"{tenant.name}-{rng.choice(QUEUES)}", rng.choice(("Hold", "HoldAndDrain"))
    tenant.patch("ClusterQueue", "", name, {"spec": {"stopPolicy": policy}})
    time.sleep(rng.uniform(0, 1))
    tenant.patch("ClusterQueue", "", name, {"spec": {"stopPolicy": "None"}})
    return f"{policy} {name} for a moment"


@_does(_ADMINS, 2)
def delete_queue(tenant, rng):
    name, kinds = rng.choice(QUEUES), rng.choice((["LocalQueue"], ["ClusterQueue"], ["LocalQueue", "ClusterQueue"]))
    for namespace in tenant.namespaces if "LocalQueue" in kinds else ():
        tenant.delete("LocalQueue", namespace, name)
    if "ClusterQueue" in kinds:
        tenant.delete("ClusterQueue", "", f"{tenant.name}-{name}")
    return f"delete the {' and '.join(kinds)} {name}"


@_does(_ADMINS, 5)
def make_queues_again(tenant, rng):
    for name in QUEUES:
        tenant.make_queue(name)
    return "make the missing queues again"


@_does(_ADMINS, 0.7)
def delete_namespace(tenant, rng):
    if len(tenant.namespaces) < 2:
        return None
    tenant.deleted_spaces.add(namespace := rng.choice(tenant.namespaces))
    for job in tenant.jobs.values():
        if job.namespace == namespace:
            job.deleted, job.touches = True, job.touches + 1
    tenant.delete("Namespace", "", namespace)
    return f"delete the namespace {namespace}"
