"""KubeRay's RayCluster and RayJob, with the pods and containers that KubeRay adds."""

import math
import re
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import ClassVar

from kuota.api import quantity
from kuota.api.documents import Json, clone, dig, put, reach
from kuota.api.errors import InvalidError
from kuota.api.meta import Resource
from kuota.api.resizing import Freedom
from kuota.api.validation import unsupported
from kuota.api.workload import PodSet
from kuota.jobs import templates
from kuota.jobs.base import Progress, Role
from kuota.jobs.dispatchable import ManagedJob
from kuota.jobs.job_object import Outcome, Reference
from kuota.jobs.resizable import ResizableJob
from kuota.jobs.sizes import Resize
from kuota.jobs.templates import Placement

HEAD = "head"
_SUBMITTER = "submitter"
_SUBMITTER_RESOURCES = {
    "requests": {"cpu": "500m", "memory": "200Mi"},
    "limits": {"cpu": "1", "memory": "1Gi"},
}
# With fault tolerance, a clean-up pod of this size takes the head's place at the end.
_REDIS_CLEANUP = {"cpu": "200m", "memory": "256Mi"}


def group_replicas(group: Json) -> int:
    """KubeRay clamps `replicas` into its range."""
    replicas: int = max(dig(group, "replicas", 0), dig(group, "minReplicas", 0))
    return min(replicas, int(dig(group, "maxReplicas", replicas)))


class RayKind(ResizableJob, ManagedJob):
    local_manager = "ray.io/kuberay-operator"
    expiry_paths = ()  # A RayJob's time to live is its cluster's.
    cluster_path: ClassVar[str]

    @property
    def cluster(self) -> Json:
        spec: Json = dig(self.obj, self.cluster_path, {})
        return spec

    def roles(self) -> list[Role]:
        workers = [
            Role(
                group["groupName"],
                group_replicas(group) * max(1, dig(group, "numOfHosts", 1)),
                group["template"],
            )
            for group in dig(self.cluster, "workerGroupSpecs", [])
        ]
        return [Role(HEAD, 1, dig(self.cluster, "headGroupSpec.template", {})), *workers]

    def pod_sets(self) -> list[PodSet]:
        head, *others = self.roles()
        template = clone(head.template)
        containers = reach(template, "spec").setdefault("containers", [])
        if containers and self._fault_tolerant:
            resources = reach(containers[0], "resources")
            asked = dig(resources, "limits", {}) | dig(resources, "requests", {})
            for name, least in _REDIS_CLEANUP.items():
                reach(resources, "requests")[name] = max(asked.get(name, least), least, key=quantity.parse)
        containers += self.added_to_head()
        return [templates.pod_set(*role) for role in (head._replace(template=template), *others)]

    def added_to_head(self) -> list[Json]:
        return []

    def freedom(self) -> dict[str, Freedom]:
        hosts = {
            g["groupName"].lower(): max(1, dig(g, "numOfHosts", 1)) for g in dig(self.cluster, "workerGroupSpecs", [])
        }
        return {name: Freedom(fewest=step, step=step, resources=True) for name, step in hosts.items()}

    def resize(self, resizes: dict[str, Resize]) -> None:
        for group in dig(self.cluster, "workerGroupSpecs", []):
            _, before, after = resize = resizes[group["groupName"].lower()]
            if after.replicas != before.replicas:
                group["replicas"] = replicas = after.replicas // max(1, dig(group, "numOfHosts", 1))
                for key, bound in (("minReplicas", min), ("maxReplicas", max)):
                    if key in group:
                        group[key] = bound(group[key], replicas)
            # What is written here outranks what KubeRay would work out from the container.
            gpus = Fraction(after.gpus, before.gpus) if before.gpus else Fraction(1)
            ratios = {"gpu": gpus, "cpu": resize.ratio("cpu"), "memory": resize.ratio("memory")}
            ratios["object-store-memory"] = ratios["memory"]
            for told in (dig(group, "rayStartParams", {}), dig(group, "resources", {})):
                for key, amount in told.items():
                    resource = key.lower().removeprefix("num-").removesuffix("s").removeprefix("nvidia.com/")
                    if ratios.get(resource, 1) != 1 and re.fullmatch(quantity.PATTERN, str(amount)):
                        told[key] = str(math.ceil(quantity.parse(amount) * ratios[resource]))

    def problems(self) -> Iterator[str]:
        if self.cluster.get("enableInTreeAutoscaling"):
            field = f"{self.cluster_path}.enableInTreeAutoscaling"
            yield unsupported(field, "jobs that autoscale, since they could outgrow their quota")

    @property
    def _fault_tolerant(self) -> bool:
        annotated = self.meta.annotations.get("ray.io/ft-enabled", "").lower() == "true"
        return annotated or self.cluster.get("gcsFaultToleranceOptions") is not None


class RayCluster(RayKind):
    resource = Resource("ray.io", "v1", "RayCluster", "rayclusters")
    framework = "ray.io/raycluster"
    cluster_path = "spec"

    def progress(self) -> Progress:
        ready = dig(self.obj, "status.state") == "ready"
        return Progress(active=ready, ready=ready)


class RayJob(RayKind):
    resource = Resource("ray.io", "v1", "RayJob", "rayjobs")
    framework = "ray.io/rayjob"
    cluster_path = "spec.rayClusterSpec"
    _SUBMITTER_PATH = "spec.submitterPodTemplate"

    @property
    def exempt(self) -> bool:
        return bool(dig(self.obj, "spec.clusterSelector")) and not self.cluster

    def roles(self) -> list[Role]:
        submitter = Role(_SUBMITTER, 1, dig(self.obj, self._SUBMITTER_PATH) or self._default_submitter())
        return [*super().roles(), *([submitter] if self._mode == "K8sJobMode" else [])]

    def command_lines(self) -> Iterator[str]:
        yield from super().command_lines()
        yield dig(self.obj, "spec.entrypoint", "")
        yield from dig(self.obj, "spec.runtimeEnvYAML", "").splitlines()

    def fixed_dimensions(self) -> tuple[str, str]:
        """The entrypoint's GPUs must all be on one worker."""
        count, gpus = super().fixed_dimensions()
        return count, gpus or ("spec.entrypointNumGpus" if dig(self.obj, "spec.entrypointNumGpus") else "")

    def resize(self, resizes: dict[str, Resize]) -> None:
        super().resize(resizes)
        before = max(resize.before.requests.get("cpu", 0) for resize in resizes.values())
        after = max(resize.after.requests.get("cpu", 0) for resize in resizes.values())
        if after < dig(self.obj, "spec.entrypointNumCpus", 0) <= before:
            raise InvalidError("no pod would have room for spec.entrypointNumCpus")

    def added_to_head(self) -> list[Json]:
        return self._default_submitter()["spec"]["containers"] if self._mode == "SidecarMode" else []

    def progress(self) -> Progress:
        status = self.obj["status"]
        state = dig(status, "jobDeploymentStatus", "")
        ended = state in ("Complete", "Failed", "ValidationFailed")
        return Progress(
            Outcome(status.get("jobStatus") == "SUCCEEDED", dig(status, "message", "")) if ended else None,
            active=state not in ("", "Suspended"),
            # KubeRay leaves Initializing once the cluster is ready, but copies that only when a job has been submitted.
            ready=state == "Waiting" or dig(status, "rayClusterStatus.state") == "ready",
            stage=int(state == "Running"),
        )

    def start(self, placements: list[Placement]) -> None:
        if not self.dispatched:
            self._spell_out_submitter()
        super().start(placements)

    def stop(self) -> None:
        # KubeRay overlooks the suspension of a job that waits for its user to submit it, so this takes its next step.
        if not (self.running or self.dispatched) and dig(self.obj, "status.jobDeploymentStatus") == "Waiting":
            self.obj["status"]["jobDeploymentStatus"] = "Suspending"
        super().stop()

    def references(self) -> list[Reference]:
        """Its cluster, while that lingers after the end. A deletion strategy is the owner's word on what stays."""
        lingers = dig(self.obj, "spec.ttlSecondsAfterFinished") and not dig(self.obj, "spec.deletionStrategy")
        name = dig(self.obj, "status.rayClusterName", "")
        return [Reference(RayCluster.resource, name)] if lingers and self.progress().outcome else []

    def tidy(self, ended: bool) -> None:
        """The time to live is for the head's logs and dashboard. The workers are idle."""
        for cluster in map(self.owned, self.references()):
            for group in dig(cluster, "spec.workerGroupSpecs", []):
                group.update(replicas=0, minReplicas=0)

    def restore(self, original: Sequence[PodSet]) -> None:
        super().restore(original)
        if dig(self.obj, self._SUBMITTER_PATH) == self._default_submitter():
            put(self.obj, self._SUBMITTER_PATH, None)

    def keep_placement(self, before: "RayJob") -> None:
        if dig(before.obj, self._SUBMITTER_PATH):
            self._spell_out_submitter()
        super().keep_placement(before)

    def problems(self) -> Iterator[str]:
        yield from super().problems()
        if not dig(self.obj, "spec.shutdownAfterJobFinishes"):
            yield "spec.shutdownAfterJobFinishes: must be true, or the cluster would keep its GPUs after the job"
        if dig(self.obj, "spec.clusterSelector"):
            yield "spec.clusterSelector: cannot be combined with rayClusterSpec in a queued RayJob"

    @property
    def _mode(self) -> str:
        return dig(self.obj, "spec.submissionMode") or "K8sJobMode"

    def _spell_out_submitter(self) -> None:
        """Only a template that is written down can carry a node selector."""
        if self._mode == "K8sJobMode":
            put(self.obj, self._SUBMITTER_PATH, self.roles()[-1].template)

    def _default_submitter(self) -> Json:
        head = dig(self.cluster, "headGroupSpec.template.spec.containers") or [{}]
        container = {
            "name": "ray-job-submitter",
            "image": head[0].get("image", ""),
            "resources": _SUBMITTER_RESOURCES,
        }
        return {"spec": {"containers": [clone(container)], "restartPolicy": "Never"}}
