"""Deployments and StatefulSets. Their templates are marked so that each of their pods gets a gate."""

from typing import Self

from msgspec import convert

from kuota.api import names
from kuota.api.documents import Json, dig, reach
from kuota.api.errors import InvalidError
from kuota.api.meta import Metadata, Resource
from kuota.api.pods import PodTemplate
from kuota.api.topology_request import RankLabels
from kuota.api.workload import MAIN, PodSet, Workload
from kuota.jobs import templates
from kuota.jobs.base import Progress
from kuota.jobs.job_object import true_condition
from kuota.jobs.pods import GatedPods, live

_RANKS = RankLabels("apps.kubernetes.io/pod-index")


class Serving(GatedPods):
    def hold(self) -> None:
        metadata = reach(self.obj, "spec.template.metadata")
        labels = dig(self.obj, "metadata.labels", {})
        for key in (names.QUEUE, names.PRIORITY_CLASS):
            if key in labels:
                reach(metadata, "labels")[key] = labels[key]
        if names.QUEUE in labels:
            reach(metadata, "annotations")[names.SUSPENDING_PARENT] = self.framework
        elif dig(metadata, "annotations", {}).pop(names.SUSPENDING_PARENT, None):
            dig(metadata, "labels", {}).pop(names.QUEUE, None)

    def guard(self, before: Self) -> None:
        self.hold()

    def pod_sets(self) -> list[PodSet]:
        return [templates.pod_set(MAIN, self.replicas, self.obj["spec"]["template"], _RANKS)]

    def progress(self) -> Progress:
        ready = sum(live(pod) and true_condition(pod, "Ready") is not None for pod in self.pods)
        return Progress(active=any(map(self.occupies, self.pods)), ready=ready >= self.allowed_pods)

    @property
    def allowed_pods(self) -> int:
        return self.replicas

    @property
    def replicas(self) -> int:
        return int(dig(self.obj, "spec.replicas", 1))


class Deployment(Serving):
    """Each of its pods is queued as a plain Pod."""

    resource = Resource("apps", "v1", "Deployment", "deployments")
    framework = "deployment"
    has_workload = False

    @property
    def running(self) -> bool:
        return bool(dig(self.obj, "status.readyReplicas"))


class StatefulSet(Serving):
    resource = Resource("apps", "v1", "StatefulSet", "statefulsets")
    framework = "statefulset"
    _charged_pods = 0

    @classmethod
    def job_name_of(cls, pod: Metadata) -> str | None:
        owner = pod.controller
        ours = owner and (owner.group, owner.kind) == (cls.resource.group, cls.resource.kind)
        return owner.name if owner and ours and names.SUSPENDING_PARENT in pod.annotations else None

    def attach(self, workload: Workload) -> None:
        super().attach(workload)
        self._charged_pods = sum(workload.charged_counts().values()) if workload.reservation else 0

    @property
    def allowed_pods(self) -> int:
        return min(self.replicas, self._charged_pods) if self._charged_pods and self.running else self.replicas

    def progress(self) -> Progress:
        ordered = dig(self.obj, "spec.podManagementPolicy") != "Parallel"
        scaled_down = self.running and 0 < self.allowed_pods < self.pod_sets()[0].count
        progress = super().progress()
        return progress._replace(
            remaining={MAIN: self.allowed_pods} if scaled_down else {},
            stage=max(0, min(len(self.pods), self.allowed_pods) - 1) if ordered else 0,
        )

    def pod_sets(self) -> list[PodSet]:
        (pods,) = super().pod_sets()
        # The scale subresource passes no webhook. Pods beyond the charge stay gated, and the rest serve on.
        if self.recorded and self.running and self.replicas:
            pods.count = self.recorded[0].count
        return [pods]

    def next_to_start(self) -> list[tuple[Json, str]]:
        room = self._charged_pods - sum(map(self.occupies, self.pods))
        return super().next_to_start()[: max(0, room)]

    def guard(self, before: Self) -> None:
        super().guard(before)
        if self.replicas and before.replicas:
            if self.replicas > before.replicas:
                raise InvalidError("spec.replicas: a queued StatefulSet can be scaled up only from zero")
            if not templates.same_size(self.pod_sets()[0], before.pod_sets()[0]):
                raise InvalidError("spec.template: scale a queued StatefulSet to zero before changing its resources")
            if not self._suits_flavors_of(before):
                raise InvalidError("spec.template: scale a queued StatefulSet to zero before changing where it may run")

    def _suits_flavors_of(self, before: Self) -> bool:
        """Its old and new pods share one admission, so they must be able to run on the same nodes."""
        new, old = (convert(job.obj["spec"]["template"], PodTemplate).spec for job in (self, before))
        same_nodes = (new.node_selector, new.required_terms) == (old.node_selector, old.required_terms)
        return same_nodes and set(new.tolerations or ()) >= set(old.tolerations or ())
