"""Short ways to write the manifests that tests need."""

import os
from pathlib import Path

import pytest

GPU = "nvidia.com/gpu"
KUEUE = "kueue.x-k8s.io/"
SHARED = Path(os.environ.get("KUOTA_SHARED", Path(__file__).parents[2] / "shared"))
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs the shared samples, CRDs and traces")


def kueue(kind, name, version="v1beta2", **fields):
    return {"apiVersion": KUEUE + version, "kind": kind, "metadata": {"name": name}, **fields}


def group(flavors):
    """A resource group from {flavor: {resource: nominal, or (nominal, borrowing, lending)}}."""

    def quota(name, amounts):
        amounts = amounts if isinstance(amounts, tuple) else (amounts,)
        keys = ("nominalQuota", "borrowingLimit", "lendingLimit")
        return {"name": name, **{k: v for k, v in zip(keys, amounts, strict=False) if v is not None}}

    return {
        "coveredResources": list(next(iter(flavors.values()))),
        "flavors": [
            {"name": flavor, "resources": [quota(*item) for item in quotas.items()]}
            for flavor, quotas in flavors.items()
        ],
    }


def cluster_queue(name, quota, flavor="plain", **spec):
    """`quota` is a number of GPUs, {resource: amounts}, or a list of resource groups."""
    if not isinstance(quota, list):
        quota = [group({flavor: quota if isinstance(quota, dict) else {GPU: quota}})]
    return kueue("ClusterQueue", name, spec={"namespaceSelector": {}, "resourceGroups": quota, **spec})


def container(name="main", **limits):
    return {"name": name, "image": "example.com/train:1", "resources": {"limits": resources(**limits)}}


def resources(gpus=None, **others):
    return {**others, **({} if gpus is None else {GPU: gpus})}


def template(script=None, **limits):
    """`script` tells the simulated nodes how the pods behave. By default they run until told to end."""
    script = {f"kuota.dev/sandbox-{key}": value for key, value in {"run-for": "1h", **(script or {})}.items()}
    return {
        "metadata": {"annotations": script},
        "spec": {"restartPolicy": "Never", "containers": [container(**limits)]},
    }


def metadata(name, queue="main", priority=None, annotations=None, labels=None):
    labels = {KUEUE + "queue-name": queue, KUEUE + "priority-class": priority, **(labels or {})}
    return {"name": name, "labels": {k: v for k, v in labels.items() if v}, "annotations": annotations or {}}


def job(name, queue="main", priority=None, pods=1, annotations=None, labels=None, **limits):
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": metadata(name, queue, priority, annotations, labels),
        "spec": {"parallelism": pods, "completions": pods, "template": template(**limits)},
    }


def pod(name, queue="main", priority=None, annotations=None, labels=None, **options):
    body = template(**options)
    meta = metadata(name, queue, priority, body["metadata"]["annotations"] | (annotations or {}), labels)
    return {"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": body["spec"]}


def pod_spec(job_manifest):
    return job_manifest["spec"]["template"]["spec"]


def workload(name, queue="main", count=1, **limits):
    return kueue(
        "Workload", name, spec={"queueName": queue, "podSets": [{"count": count, "template": template(**limits)}]}
    )


def priced(name, value):
    return {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": name}, "value": value}


PREEMPTING = {"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any"}
