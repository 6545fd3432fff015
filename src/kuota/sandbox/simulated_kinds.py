"""How the simulated operator reads each kind of job, and reports on it.

This reads job specs by itself, not through kuota's adapters, so that it can catch their mistakes.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from kuota.api.documents import Json, clone, dig, reach
from kuota.api.meta import Resource

RUNTIME_KINDS = (
    Resource("trainer.kubeflow.org", "v1alpha1", "TrainingRuntime", "trainingruntimes"),
    Resource("trainer.kubeflow.org", "v1alpha1", "ClusterTrainingRuntime", "clustertrainingruntimes", False),
)
Phases = Mapping[str, Counter[str]]  # how many of each role's pods are in each phase


class PodRole(NamedTuple):
    name: str
    pods: int
    template: Json
    decisive: bool = True  # whether the job lasts until these pods end; the others run until it does


class Kind(ABC):
    def __init__(self, group: str, version: str, kind: str) -> None:
        self.resource = Resource(group, version, kind, f"{kind.lower()}s")

    def suspended(self, spec: Json) -> bool:
        return bool(spec.get("suspend") or dig(spec, "runPolicy.suspend"))

    @abstractmethod
    def roles(self, spec: Json, runtime: Json) -> list[PodRole]: ...

    @abstractmethod
    def status(self, state: str, roles: list[PodRole], phases: Phases) -> Json:
        """`state` is Suspended, Suspending, Starting, Running, Succeeded or Failed."""

    def ended(self, status: Json) -> bool:
        ends = ("Succeeded", "Failed", "Complete", "Completed")
        conditions = dig(status, "conditions", [])
        return status.get("jobDeploymentStatus") in ends or any(
            c["type"] in ends and c["status"] == "True" for c in conditions
        )


def _conditions(kind: str) -> list[Json]:
    return [{"type": kind, "status": "True", "reason": "Simulated", "message": f"The job is {kind}"}]


def _alive(phases: Counter[str]) -> int:
    return phases["Pending"] + phases["Running"]


class Kubeflow(Kind):
    def roles(self, spec: Json, runtime: Json) -> list[PodRole]:
        replicas: Json = next((value for key, value in spec.items() if key.endswith("ReplicaSpecs")), {})
        leader = next((name for name in ("Launcher", "Chief", "Master") if name in replicas), "Worker")
        return [PodRole(name, dig(r, "replicas", 1), r["template"], name == leader) for name, r in replicas.items()]

    def status(self, state: str, roles: list[PodRole], phases: Phases) -> Json:
        shown = {"Starting": "Created", "Suspending": "Suspended"}.get(state, state)
        counts = {r.name: {"active": _alive(phases[r.name]), "succeeded": phases[r.name]["Succeeded"]} for r in roles}
        return {"conditions": _conditions(shown), "replicaStatuses": counts}


class JobSet(Kind):
    success, status_field = "Completed", "replicatedJobsStatus"

    def roles(self, spec: Json, runtime: Json) -> list[PodRole]:
        """One role for each Job."""
        return [
            PodRole(
                f"{job['name']}-{index}",
                dig(job, "template.spec.parallelism", 1),
                dig(job, "template.spec.template"),
            )
            for job in dig(spec, "replicatedJobs", [])
            for index in range(dig(job, "replicas", 1))
        ]

    def status(self, state: str, roles: list[PodRole], phases: Phases) -> Json:
        counts: dict[str, Counter[str]] = {}
        for role in roles:
            pods = phases[role.name]
            counts.setdefault(role.name.rpartition("-")[0], Counter()).update(
                active=int(_alive(pods) > 0),
                ready=int(pods["Running"] > 0 and pods["Running"] + pods["Succeeded"] == role.pods),
                succeeded=int(pods["Succeeded"] == role.pods),
                failed=int(pods["Failed"] > 0),
                suspended=int(state == "Suspended"),
            )
        shown = {"Succeeded": self.success, "Failed": "Failed", "Suspended": "Suspended"}.get(state)
        conditions = _conditions(shown) if shown else None
        return {
            "conditions": conditions,
            self.status_field: [{"name": name, **n} for name, n in counts.items()],
        }


class TrainJob(JobSet):
    success, status_field = "Complete", "jobsStatus"

    def roles(self, spec: Json, runtime: Json) -> list[PodRole]:
        jobset = clone(dig(runtime, "template.spec", {}))
        trainer = dig(spec, "trainer", {})
        patches = [
            job
            for p in dig(spec, "runtimePatches", [])
            for job in dig(p, "trainingRuntimeSpec.template.spec.replicatedJobs", [])
        ]
        for job in dig(jobset, "replicatedJobs", []):
            pod = reach(job, "template.spec.template")
            for patch in (dig(p, "template.spec.template", {}) for p in patches if p["name"] == job["name"]):
                for path in ("metadata.labels", "metadata.annotations", "spec.nodeSelector"):
                    reach(pod, path).update(dig(patch, path, {}))
                pod["spec"]["tolerations"] = dig(patch, "spec.tolerations") or dig(pod, "spec.tolerations", [])
            if "trainer" in dig(job, "template.metadata.labels", {}).values():
                job["template"]["spec"]["parallelism"] = trainer.get("numNodes") or dig(runtime, "mlPolicy.numNodes", 1)
                for container in (c for c in pod["spec"]["containers"] if c["name"] == "node"):
                    container.update({key: trainer[key] for key in ("image", "command", "args") if key in trainer})
                    for part, amounts in dig(trainer, "resourcesPerNode", {}).items():
                        reach(container, f"resources.{part}").update(amounts)
        return super().roles(jobset, runtime)


class RayCluster(Kind):
    def roles(self, spec: Json, runtime: Json) -> list[PodRole]:
        roles = [PodRole("head", 1, dig(spec, "headGroupSpec.template"), decisive=False)]
        for group in dig(spec, "workerGroupSpecs", []):
            _, replicas, _ = sorted(
                (dig(group, "minReplicas", 0), dig(group, "replicas", 0), dig(group, "maxReplicas", 2**31))
            )
            roles.append(PodRole(group["groupName"], replicas * dig(group, "numOfHosts", 1), group["template"], False))
        return roles

    def status(self, state: str, roles: list[PodRole], phases: Phases) -> Json:
        return {"state": {"Running": "ready", "Suspending": "ready", "Suspended": "suspended"}.get(state)}


class RayJob(RayCluster):
    def roles(self, spec: Json, runtime: Json) -> list[PodRole]:
        if not spec.get("rayClusterSpec"):
            return []
        head, *workers = super().roles(spec["rayClusterSpec"], runtime)
        if dig(spec, "submissionMode", "K8sJobMode") != "K8sJobMode":
            return [head._replace(decisive=True), *workers]
        container = {
            "name": "submitter",
            "image": "ray",
            "resources": {"requests": {"cpu": "500m", "memory": "200Mi"}},
        }
        return [
            head,
            *workers,
            PodRole("submitter", 1, spec.get("submitterPodTemplate") or {"spec": {"containers": [container]}}),
        ]

    def status(self, state: str, roles: list[PodRole], phases: Phases) -> Json:
        return {
            "jobDeploymentStatus": {"Starting": "Initializing", "Succeeded": "Complete"}.get(state, state),
            "jobStatus": state.upper() if state in ("Running", "Succeeded", "Failed") else None,
            "rayClusterStatus": super().status(state, roles, phases),
        }


KINDS = (
    *(Kubeflow("kubeflow.org", "v1", kind) for kind in ("PyTorchJob", "TFJob", "XGBoostJob", "PaddleJob", "JAXJob")),
    Kubeflow("kubeflow.org", "v2beta1", "MPIJob"),
    JobSet("jobset.x-k8s.io", "v1alpha2", "JobSet"),
    TrainJob("trainer.kubeflow.org", "v1alpha1", "TrainJob"),
    RayCluster("ray.io", "v1", "RayCluster"),
    RayJob("ray.io", "v1", "RayJob"),
)
