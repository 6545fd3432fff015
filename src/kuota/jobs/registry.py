"""Which job kinds a Configuration turns on."""

from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from importlib.metadata import entry_points

from kuota.api.config import Configuration
from kuota.api.errors import InvalidError
from kuota.api.meta import Metadata, Resource
from kuota.jobs import batch, jobset, kubeflow, pods, private_runtime, ray, serving
from kuota.jobs.base import Job
from kuota.jobs.pod_groups import PodGroup

BUILT_IN: tuple[type[Job], ...] = (
    batch.BatchJob,
    kubeflow.PyTorchJob,
    kubeflow.TFJob,
    kubeflow.XGBoostJob,
    kubeflow.PaddleJob,
    kubeflow.JAXJob,
    kubeflow.MPIJob,
    jobset.JobSet,
    private_runtime.TrainJob,
    ray.RayCluster,
    ray.RayJob,
    pods.Pod,
    serving.Deployment,
    serving.StatefulSet,
)
# Kueue's other frameworks. Their labelled objects are refused, or they would run outside quota.
LACKING = {
    "ray.io/rayservice": Resource("ray.io", "v1", "RayService", "rayservices"),
    "leaderworkerset.x-k8s.io/leaderworkerset": Resource(
        "leaderworkerset.x-k8s.io", "v1", "LeaderWorkerSet", "leaderworkersets"
    ),
    "workload.codeflare.dev/appwrapper": Resource("workload.codeflare.dev", "v1beta2", "AppWrapper", "appwrappers"),
    "sparkoperator.k8s.io/sparkapplication": Resource(
        "sparkoperator.k8s.io", "v1beta2", "SparkApplication", "sparkapplications"
    ),
}


@dataclass(frozen=True)
class Frameworks:
    known: list[type[Job]]
    enabled: list[type[Job]]
    unlabelled: list[type[Job]]  # those of them whose objects may be queued without a label
    refused: list[Resource]
    external: list[tuple[str, str, str]]  # kind or plural, version, group

    def adapter(self, group: str, kind: str) -> type[Job] | None:
        """Of a kind that is turned on."""
        return self._enabled_by_kind.get((group, kind))

    def known_adapter(self, group: str, kind: str) -> type[Job] | None:
        """Of a kind that is turned on or off."""
        return self._known_by_kind.get((group, kind))

    def job_of_pod(self, pod: Metadata) -> tuple[type[Job], str]:
        """The kind and name of the job that a gated Pod is a member of. That may be the Pod itself."""
        for kind in self._made_of_pods:
            if name := kind.job_name_of(pod):
                return kind, name
        return pods.Pod, pod.name

    def job_of_workload(self, workload: Metadata) -> tuple[type[Job], str] | None:
        """None for a Workload that stands alone, or whose job is some other controller's business."""
        if PodGroup.owns(workload) and pods.Pod in self.enabled:
            return PodGroup, workload.name
        owner = workload.controller
        kind = self.adapter(owner.group, owner.kind) if owner else None
        return (kind, owner.name) if owner and kind and kind.has_workload else None

    def is_external(self, group: str) -> bool:
        return any(group == external for _, _, external in self.external)

    @cached_property
    def _made_of_pods(self) -> list[type[pods.GatedPods]]:
        """A parent comes before a group, which its pods may name too."""
        return [*(kind for kind in self.enabled if issubclass(kind, pods.GatedPods)), PodGroup]

    @cached_property
    def _enabled_by_kind(self) -> dict[tuple[str, str], type[Job]]:
        return _by_kind(self.enabled)

    @cached_property
    def _known_by_kind(self) -> dict[tuple[str, str], type[Job]]:
        return _by_kind(self.known)


def _by_kind(adapters: list[type[Job]]) -> dict[tuple[str, str], type[Job]]:
    return {(adapter.resource.group, adapter.resource.kind): adapter for adapter in adapters}


def frameworks_of(config: Configuration, with_plugins: bool = True) -> Frameworks:
    plugins: list[type[Job]] = [entry.load() for entry in entry_points(group="kuota.jobs") if with_plugins]
    known = {kind.framework: kind for kind in (*BUILT_IN, *plugins)}
    listed = config.integrations.frameworks
    wanted = {*known, *LACKING} if listed is None else set(listed)
    if unknown := wanted - known.keys() - LACKING.keys():
        name = min(unknown)
        near = get_close_matches(name.lower(), [*known, *LACKING], n=1)
        raise InvalidError(
            f"integrations.frameworks: there is no framework {name!r}" + "".join(f"; did you mean {n}?" for n in near)
        )
    unlabelled = [kind for name, kind in known.items() if name in wanted and (listed or not kind.labelled_only)]
    if wanted & {"deployment", "statefulset"}:
        wanted.add("pod")
    external = []
    for name in config.integrations.external_frameworks:
        if name.count(".") < 2:
            raise InvalidError(f"integrations.externalFrameworks: {name!r} is not of the form Kind.version.group")
        kind, version, group = name.split(".", 2)
        external.append((kind, version, group))
    served = {kind.lower() for kind, _, _ in external}
    return Frameworks(
        list(known.values()),
        [kind for name, kind in known.items() if name in wanted],
        unlabelled,
        [
            resource
            for name, resource in LACKING.items()
            if name in wanted and name not in known and served.isdisjoint((resource.kind.lower(), resource.plural))
        ],
        external,
    )
