"""Stands in for KubeRay 1.7. No Ray runs, so a job ends with its submitter, or else with its head pod."""

import secrets
import time
from typing import Any

from kuota.api.documents import Json, clone, dig, put
from kuota.api.meta import Resource
from kuota.api.resources import JOBS, PODS
from kuota.api.times import parse_time, render_time
from kuota.sandbox.simulated_kinds import Children, Controller, is_true, phase, pod_template, set_condition

_MODE = "ray.io/job-submission-mode"  # a label on a RayJob's cluster
_SUBMITTER = {
    "name": "ray-job-submitter",
    "image": "ray",
    "resources": {"requests": {"cpu": "500m", "memory": "200Mi"}, "limits": {"cpu": "1", "memory": "1Gi"}},
}


class RayCluster(Controller):
    resource = Resource("ray.io", "v1", "RayCluster", "rayclusters")

    async def reconcile(self, job: Json, children: Children) -> None:
        pods, head = children.of(PODS), f"{job['metadata']['name']}-head"
        wanted = {} if dig(job, "spec.suspend") else {head: _head(job), **_workers(job)}
        ended = {name for name, pod in pods.items() if name != head and phase(pod) in ("Succeeded", "Failed")}
        await children.delete(PODS, *(pods.keys() - wanted) | ended)
        for name, pod in wanted.items():
            await children.ensure(PODS, name, pod)
        # No other state is ever reported, so a cluster stays ready while it loses pods, until the last has gone.
        if pods.keys() == wanted.keys() and all(phase(pod) == "Running" for pod in pods.values()):
            job["status"]["state"] = "ready" if wanted else "suspended"
        head_phase = phase(pods[head]) if head in pods else "NotFound"
        set_condition(job, "HeadPodReady", head_phase == "Running", reason=head_phase)


def _head(cluster: Json) -> Json:
    runs_the_job = dig(cluster, "metadata.labels", {}).get(_MODE) in ("HTTPMode", "SidecarMode")
    return pod_template(cluster, cluster["spec"]["headGroupSpec"]["template"], "Never" if runs_the_job else "Always")


def _workers(cluster: Json) -> dict[str, Json]:
    pods = {}
    for group in dig(cluster, "spec.workerGroupSpecs", []):
        replicas = min(max(dig(group, "replicas", 0), dig(group, "minReplicas", 0)), dig(group, "maxReplicas", 2**31))
        template = pod_template(cluster, group["template"], "Always")
        for index in range(0 if group.get("suspend") else replicas * dig(group, "numOfHosts", 1)):
            pods[f"{cluster['metadata']['name']}-{group['groupName'].lower()}-worker-{index}"] = template
    return pods


class RayJob(Controller):
    """Takes one step through the values of `jobDeploymentStatus` at a time."""

    resource = Resource("ray.io", "v1", "RayJob", "rayjobs")

    async def reconcile(self, job: Json, children: Children) -> float | None:
        spec, status = job["spec"], job["status"]
        if not spec.get("rayClusterSpec"):
            return None
        match dig(status, "jobDeploymentStatus", ""):
            case "":
                job["spec"] = _respelled(spec)
                status["rayClusterName"] = f"{job['metadata']['name']}-{secrets.token_hex(3)}"
                status["jobDeploymentStatus"] = "Initializing"
            case "Initializing" | "Running" if spec.get("suspend"):  # One that is Waiting cannot be suspended.
                status["jobDeploymentStatus"] = "Suspending"
            case "Initializing":
                await self._initialize(job, children)
            case "Waiting" if spec.get("jobId"):
                status["jobDeploymentStatus"] = "Running"
            case "Running":
                await self._follow(job, children)
            case "Suspending":
                await self._suspend(job, children)
            case "Suspended" if not spec.get("suspend"):
                del status["jobDeploymentStatus"]
            case "Complete" | "Failed" if spec.get("shutdownAfterJobFinishes"):
                shutdown = parse_time(status["endTime"]) + dig(spec, "ttlSecondsAfterFinished", 0)
                if shutdown > time.time():
                    return float(shutdown - time.time())
                await children.delete(RayCluster.resource, status["rayClusterName"])
        return None

    async def _initialize(self, job: Json, children: Children) -> None:
        cluster = await _ensure_cluster(job, children)
        if dig(cluster, "status.state") != "ready":
            # This is the last copy until the job is Running, so one that is Waiting never shows a ready cluster.
            put(job, "status.rayClusterStatus.state", dig(cluster, "status.state"))
            return
        if _mode(job) == "K8sJobMode":
            template = dig(job, "spec.submitterPodTemplate") or {"spec": {"containers": [_SUBMITTER]}}
            spec = {"backoffLimit": 2, "template": pod_template(job, template, "Never")}
            await children.ensure(JOBS, _submitter_name(job), {"spec": spec})
        job["status"]["jobDeploymentStatus"] = "Waiting" if _mode(job) == "InteractiveMode" else "Running"

    async def _follow(self, job: Json, children: Children) -> None:
        cluster, submitter = await _ensure_cluster(job, children), children.get(JOBS, _submitter_name(job))
        put(job, "status.rayClusterStatus.state", dig(cluster, "status.state"))
        head_phase = next((c["reason"] for c in dig(cluster, "status.conditions", [])), None)
        succeeded = is_true(submitter, "Complete") if submitter else head_phase == "Succeeded"
        failed = is_true(submitter, "Failed") if submitter else head_phase == "Failed"
        job["status"]["jobStatus"] = "SUCCEEDED" if succeeded else "FAILED" if failed else "RUNNING"
        if succeeded or failed:
            job["status"].update(
                jobDeploymentStatus="Complete" if succeeded else "Failed", endTime=render_time(time.time())
            )

    async def _suspend(self, job: Json, children: Children) -> None:
        """It waits for the cluster and the submitter Job to go, but not for their pods."""
        left = [(kind, name) for kind in (RayCluster.resource, JOBS) for name in children.of(kind)]
        for kind, name in left:
            await children.delete(kind, name)
        if not left:
            job["status"] = {"jobDeploymentStatus": "Suspended"}


async def _ensure_cluster(job: Json, children: Children) -> Json | None:
    """It gets all of the job's labels and annotations, the queue's name among them."""
    name, spec = job["status"]["rayClusterName"], clone(job["spec"]["rayClusterSpec"])
    if _mode(job) == "SidecarMode":
        spec["headGroupSpec"]["template"]["spec"]["containers"].append(_SUBMITTER)
    labels = dig(job, "metadata.labels", {}) | {_MODE: _mode(job)}
    metadata = {"labels": labels, "annotations": dig(job, "metadata.annotations", {})}
    await children.ensure(RayCluster.resource, name, {"metadata": metadata, "spec": spec})
    return children.get(RayCluster.resource, name)


def _respelled(value: Any, key: str = "") -> Any:
    """KubeRay writes a new RayJob back from its own types, in which every quantity is a string."""
    if isinstance(value, dict):
        return {k: str(v) if key in ("limits", "requests") else _respelled(v, k) for k, v in value.items()}
    return [_respelled(item) for item in value] if isinstance(value, list) else value


def _mode(job: Json) -> str:
    return dig(job, "spec.submissionMode") or "K8sJobMode"


def _submitter_name(job: Json) -> str:
    return f"{job['metadata']['name']}-submitter"
