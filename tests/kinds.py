"""One manifest for each kind of job. Each runs two pods of one GPU, and some a pod without."""

from tests.builders import KUEUE, job, metadata, pod, template


def manifest(api_version, kind, spec, name, **meta):
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata(name, **meta), "spec": spec}


def replicas(count, name="main", **limits):
    pods = template(**limits)
    pods["spec"]["containers"][0]["name"] = name
    return {"replicas": count, "template": pods}


def kubeflow(kind, field, container, roles, version="v1"):
    def build(name, **meta):
        spec = {field: {role: replicas(count, container, gpus=1) for role, count in roles.items()}}
        return manifest(f"kubeflow.org/{version}", kind, spec, name, **meta)

    return build


def pytorchjob(name, workers=1, master=True, gpus=1, spec=None, limits=None, **meta):
    roles = {"Master": 1, "Worker": workers} if master else {"Worker": workers}
    specs = {role: replicas(count, "pytorch", gpus=gpus, **(limits or {})) for role, count in roles.items()}
    return manifest("kubeflow.org/v1", "PyTorchJob", {"pytorchReplicaSpecs": specs, **(spec or {})}, name, **meta)


def replicated_job(name, count=1, pods=1, **options):
    return {
        "name": name,
        "replicas": count,
        "template": {"spec": {"parallelism": pods, "completions": pods, "template": template(**options)}},
    }


def jobset(name, jobs=None, **meta):
    spec = {"replicatedJobs": jobs or [replicated_job("workers", 2, gpus=1)]}
    return manifest("jobset.x-k8s.io/v1alpha2", "JobSet", spec, name, **meta)


def runtime(name="torch", nodes=1, before=(), **limits):
    node = replicated_job("node", **limits)
    node["template"]["metadata"] = {"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}}
    node["template"]["spec"]["template"]["spec"]["containers"][0]["name"] = "node"
    spec = {"mlPolicy": {"numNodes": nodes, "torch": {}}, "template": {"spec": {"replicatedJobs": [*before, node]}}}
    return {
        "apiVersion": "trainer.kubeflow.org/v1alpha1",
        "kind": "TrainingRuntime",
        "metadata": {"name": name},
        "spec": spec,
    }


def trainjob(name, nodes=2, gpus=1, trainer=None, **meta):
    sized = {"numNodes": nodes, "resourcesPerNode": {"limits": {"nvidia.com/gpu": gpus}}}
    spec = {
        "runtimeRef": {"kind": "TrainingRuntime", "name": "torch"},
        "trainer": sized if trainer is None else trainer,
    }
    return manifest("trainer.kubeflow.org/v1alpha1", "TrainJob", spec, name, **meta)


def ray_spec(workers=2, gpus=1, **group):
    return {
        "headGroupSpec": {"rayStartParams": {}, "template": template(cpu=1)},
        "workerGroupSpecs": [{"groupName": "workers", "rayStartParams": {}, **replicas(workers, gpus=gpus), **group}],
    }


def raycluster(name, spec=None, **meta):
    return manifest("ray.io/v1", "RayCluster", spec or ray_spec(), name, **meta)


def rayjob(name, spec=None, **meta):
    body = {
        "entrypoint": "python train.py",
        "shutdownAfterJobFinishes": True,
        "rayClusterSpec": ray_spec(),
        **(spec or {}),
    }
    return manifest("ray.io/v1", "RayJob", body, name, **meta)


def serving(kind, name, count=2, **meta):
    pods = template(gpus=1)
    pods["metadata"]["labels"], pods["spec"]["restartPolicy"] = {"app": name}, "Always"
    return manifest(
        "apps/v1", kind, {"replicas": count, "selector": {"matchLabels": {"app": name}}, "template": pods}, name, **meta
    )


def group_member(name, group, size=2, annotations=None, **options):
    annotations = {KUEUE + "pod-group-total-count": str(size), **(annotations or {})}
    return pod(name, labels={KUEUE + "pod-group-name": group}, annotations=annotations, **{"gpus": 1, **options})


# Each builder gives the objects to create. Bare pods are not replaced when they are preempted.
KINDS = {
    "Job": lambda name, **meta: [job(name, pods=2, gpus=1, **meta)],
    "PyTorchJob": lambda name, **meta: [pytorchjob(name, **meta)],
    **{
        kind: lambda name, build=kubeflow(kind, *how), **meta: [build(name, **meta)]  # noqa: B008
        for kind, how in {
            "TFJob": ("tfReplicaSpecs", "tensorflow", {"Chief": 1, "Worker": 1}),
            "XGBoostJob": ("xgbReplicaSpecs", "xgboost", {"Master": 1, "Worker": 1}),
            "PaddleJob": ("paddleReplicaSpecs", "paddle", {"Worker": 2}),
            "JAXJob": ("jaxReplicaSpecs", "jax", {"Worker": 2}),
            "MPIJob": ("mpiReplicaSpecs", "mpi", {"Launcher": 1, "Worker": 1}, "v2beta1"),
        }.items()
    },
    "JobSet": lambda name, **meta: [jobset(name, **meta)],
    "TrainJob": lambda name, **meta: [runtime(), trainjob(name, **meta)],
    "RayCluster": lambda name, **meta: [raycluster(name, **meta)],
    "RayJob": lambda name, **meta: [rayjob(name, **meta)],
    "Pod": lambda name, **meta: [pod(name, gpus=2, **meta)],
    "PodGroup": lambda name, **meta: [group_member(f"{name}-{index}", name, **meta) for index in range(2)],
    "Deployment": lambda name, **meta: [serving("Deployment", name, **meta)],
    "StatefulSet": lambda name, **meta: [serving("StatefulSet", name, **meta)],
}
