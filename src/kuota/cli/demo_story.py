"""The story that `kuota demo` plays."""

from typing import NamedTuple

from kuota.api import names, resizing, resources
from kuota.api.documents import Json
from kuota.api.meta import Resource
from kuota.jobs.kubeflow import PyTorchJob
from kuota.sandbox.nodes import RUN_FOR, STOP_AFTER

GPU = "nvidia.com/gpu"
GPUS = 8
NAMESPACE = "default"
Manifest = tuple[Resource, Json]


class Scene(NamedTuple):
    caption: str
    submit: list[Manifest]
    until: dict[str, str]  # the state that each of these jobs must reach before the next scene


def _pod(gpus: int, seconds: int) -> Json:
    container = {"name": "train", "image": "example.com/fine-tune", "resources": {"limits": {GPU: gpus}}}
    return {
        "metadata": {"annotations": {RUN_FOR: f"{seconds}s", STOP_AFTER: "1s"}},
        "spec": {"restartPolicy": "Never", "containers": [container]},
    }


def _queued(resource: Resource, name: str, spec: Json, labels: Json | None = None, **annotations: str) -> Manifest:
    job = resource.new(name, NAMESPACE, spec=spec)
    job["metadata"]["labels"] = {names.QUEUE: "team", **(labels or {})}
    job["metadata"]["annotations"] = annotations
    return resource, job


def _job(name: str, gpus: int, seconds: int, urgent: bool = False) -> Manifest:
    labels = {names.PRIORITY_CLASS: "urgent"} if urgent else {}
    return _queued(resources.JOBS, name, {"template": _pod(gpus, seconds)}, labels)


def _shrinkable(name: str, seconds: int) -> Manifest:
    roles = {role: {"replicas": count, "template": _pod(2, seconds)} for role, count in (("Master", 1), ("Worker", 3))}
    asks = {resizing.GPUS: "8,4,2", resizing.RESUMABLE: "true", resizing.GROW_AFTER: "3s"}
    return _queued(PyTorchJob.resource, name, {"pytorchReplicaSpecs": roles}, None, **asks)


_QUOTA = {
    "coveredResources": [GPU],
    "flavors": [{"name": "gpu", "resources": [{"name": GPU, "nominalQuota": GPUS}]}],
}
_RULES = {
    "namespaceSelector": {},
    "preemption": {"withinClusterQueue": "LowerPriority"},
    "resourceGroups": [_QUOTA],
}
QUEUES: list[Manifest] = [
    (resources.FLAVORS, resources.FLAVORS.new("gpu")),
    (resources.WORKLOAD_PRIORITIES, resources.WORKLOAD_PRIORITIES.new("urgent", value=100)),
    (resources.CLUSTER_QUEUES, resources.CLUSTER_QUEUES.new("gpus", spec=_RULES)),
    (resources.LOCAL_QUEUES, resources.LOCAL_QUEUES.new("team", NAMESPACE, spec={"clusterQueue": "gpus"})),
]
SCENES = [
    Scene(
        "Three jobs ask for 4 GPUs each, and the queue has 8. Two run; one waits.",
        [_job("tune-llama", 4, 9), _job("tune-granite", 4, 5), _job("tune-mistral", 4, 2)],
        {"tune-llama": "Running", "tune-granite": "Running", "tune-mistral": "Waiting"},
    ),
    Scene(
        "An urgent job arrives, and preempts the newest one.",
        [_job("urgent-eval", 4, 3, urgent=True)],
        {"urgent-eval": "Running", "tune-granite": "Waiting"},
    ),
    Scene(
        "Each job that finishes gives its GPUs back, and the next in line starts.",
        [],
        dict.fromkeys(("tune-llama", "tune-granite", "tune-mistral", "urgent-eval"), "Finished"),
    ),
    Scene(
        "A PyTorchJob asks for 8 GPUs while 4 are taken. It accepts 4, so it shrinks and starts now.",
        [_job("short-eval", 4, 4), _shrinkable("tune-qwen", 60)],
        {"tune-qwen": "Shrunk"},
    ),
    Scene(
        "It resumes from checkpoints, so when the rest come free it is restarted at its full size.",
        [],
        {"tune-qwen": "Running"},
    ),
]
