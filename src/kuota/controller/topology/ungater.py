"""Lifts the topology gate. One write also pins the pod to its place, so no pod is ever free to go elsewhere."""

import time
from collections.abc import Mapping

from kuota.api import names
from kuota.api.documents import Json
from kuota.api.resources import PODS
from kuota.api.times import render_time
from kuota.api.workload import Workload
from kuota.controller.cluster.events import Events
from kuota.controller.listeners import Listeners
from kuota.controller.pods.queued_pod import QueuedPod
from kuota.controller.topology.placed_pods import PlacedPods, PodSetPods, Ungating
from kuota.controller.topology.places import Places
from kuota.kube.client import ApiError, Client
from kuota.kube.workqueue import in_parallel

_STRANDED = "It is pinned to a node that has failed, and can never be scheduled"


class Ungater:
    def __init__(self, client: Client, pods: PlacedPods, events: Events) -> None:
        self._client, self._pods, self._events = client, pods, events
        self.on_ungated = Listeners[[str]]()  # the key of the pod's Workload

    def choose(self, workload: Workload, pods: Mapping[str, PodSetPods], places: Mapping[str, Places]) -> None:
        """Give out the free places of a Workload that may run. `send` does the writing."""
        assert workload.reservation
        requests = {pod_set.name: pod_set.topology_request for pod_set in workload.spec.pod_sets}
        for assigned in workload.reservation.pod_set_assignments:
            name, recorded = assigned.name, assigned.topology_assignment
            if name not in pods or not pods[name].gated:
                continue
            if recorded is None:
                self.release(pods[name].gated)
            elif name in places:
                domains = recorded.domains()
                count = assigned.count or sum(pods for _, pods in domains)
                for pod, selector in places[name].selectors(domains, requests.get(name), count):
                    self._pods.ungatings[pod.metadata.key] = Ungating(pod.metadata.resource_version, selector)

    def release(self, pods: list[QueuedPod]) -> None:
        """For pods that have quota, and no place to wait for."""
        for pod in pods:
            self._pods.ungatings[pod.metadata.key] = Ungating(pod.metadata.resource_version, {})

    async def send(self, pods: Mapping[str, PodSetPods]) -> None:
        """A write that got no answer may yet land, so it is sent again as it was."""
        known = (pod for each in pods.values() for pod in (*each.gated, *(located.pod for located in each.located)))
        due = [(pod, sent) for pod in known if (sent := self._pods.ungating(pod)) and not sent.answered]
        await in_parallel(self._ungate(pod, sent) for pod, sent in due)

    async def fail(self, pods: list[QueuedPod]) -> None:
        """A selector cannot be taken back, so their operator must replace them."""
        await in_parallel(map(self._fail, pods))

    async def _ungate(self, pod: QueuedPod, ungating: Ungating) -> None:
        others = [{"name": gate} for gate in pod.gates if gate != names.TOPOLOGY_GATE]
        if await self._patch(pod, {"spec": {"schedulingGates": others or None, "nodeSelector": ungating.selector}}):
            self.on_ungated.notify(pod.demand.workload)
        ungating.answered = True

    async def _fail(self, pod: QueuedPod) -> None:
        shared = {"status": "True", "message": _STRANDED, "lastTransitionTime": render_time(time.time())}
        conditions = [
            {"type": "TerminatedByKueue", "reason": "UnschedulableOnAssignedNode", **shared},
            {"type": "DisruptionTarget", "reason": "NodeFailure", **shared},  # A podFailurePolicy can excuse this.
        ]
        if await self._patch(pod, {"status": {"phase": "Failed", "conditions": conditions}}, "status"):
            self._events.on_pod(pod.metadata, "Stopped", _STRANDED)

    async def _patch(self, pod: QueuedPod, patch: Json, subresource: str = "") -> bool:
        meta = pod.metadata
        try:
            await self._client.patch(
                PODS,
                meta.namespace,
                meta.name,
                patch | {"metadata": {"resourceVersion": meta.resource_version}},
                subresource,
            )
        except ApiError as error:
            if error.status not in (404, 409):  # The watch is about to tell of that change.
                raise
            return False
        return True
