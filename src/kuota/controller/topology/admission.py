"""Tells the scheduler which places a Workload holds, and where its volumes tie its pods down."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from kuota.api.errors import InvalidError
from kuota.api.topology_assignment import Domain, TopologyAssignment
from kuota.api.workload import PodSet, Workload
from kuota.controller.admission.plugin import AdmissionPlugin
from kuota.controller.topology.claims import claims_of
from kuota.controller.topology.node_caches import NodeCaches
from kuota.controller.topology.placed_pods import LocatedPod, PlacedPods
from kuota.scheduling.model.nodes import Placement
from kuota.scheduling.model.requests import RequestCalculator
from kuota.scheduling.model.shapes import PodSetRequest
from kuota.scheduling.model.workloads import AssignedPodSet, Assignment, WorkloadInfo


class _Held(NamedTuple):
    recorded: dict[str, TopologyAssignment]
    placements: dict[str, Placement]


class _Unwritten(NamedTuple):
    stamp: str  # of the reservation
    assignments: dict[str, TopologyAssignment]


class PlacementPlugin(AdmissionPlugin):
    def __init__(self, calculator: RequestCalculator, caches: NodeCaches, pods: PlacedPods) -> None:
        self._calculator, self._caches, self._pods = calculator, caches, pods
        # By UID.
        self._held: dict[str, _Held] = {}
        self._unwritten: dict[str, _Unwritten] = {}

    def applies_to(self, workload: Workload) -> bool:
        if admission := workload.reservation:
            return admission.is_placed or admission.awaits_placement
        return self._caches.active and any(map(claims_of, workload.spec.pod_sets))

    def while_waiting(self, workload: Workload, info: WorkloadInfo) -> WorkloadInfo:
        pod_sets, namespace = {pods.name: pods for pods in workload.spec.pod_sets}, workload.metadata.namespace
        listed = tuple(
            tuple(self._with_volumes(namespace, pod_sets[pods.name], pods) for pods in shape)
            for shape in info.shapes.listed
        )
        return info._replace(shapes=replace(info.shapes, listed=listed))

    def while_reserved(
        self, workload: Workload, info: WorkloadInfo, assignment: Assignment
    ) -> tuple[WorkloadInfo, Assignment]:
        assert workload.reservation
        assigned, uid = workload.reservation.pod_set_assignments, workload.metadata.uid
        recorded = {pods.name: pods.topology_assignment for pods in assigned if pods.topology_assignment}
        recorded |= self.unwritten(workload)
        before = self._held.get(uid)
        earlier = before.placements if before and before.recorded == recorded else {}
        requests, found, placements = self.requests(workload, assignment), self._pods.of(workload.metadata.key), {}
        for name in recorded.keys() & requests.keys():
            whole = Placement(requests[name], tuple(recorded[name].levels), recorded[name].domains())
            placements[name] = _still_held(whole, found[name].located, earlier.get(name))
        self._held[uid] = _Held(recorded, placements)
        delayed = {pods.name for pods in assigned if pods.awaits_placement}
        pod_sets = tuple(pods._replace(delayed=pods.name in delayed) for pods in assignment.pod_sets)
        return info, assignment._replace(pod_sets=pod_sets).placed(placements)

    def forget(self, uid: str) -> None:
        self._held.pop(uid, None)
        self._unwritten.pop(uid, None)

    def held(self, workload: Workload | None) -> Mapping[str, Placement]:
        """What the scheduler was last told, by the name of the pod set."""
        held = self._held.get(workload.metadata.uid) if workload and self.applies_to(workload) else None
        return held.placements if held and workload and workload.reservation else {}

    def note_unwritten(self, workload: Workload, assignments: dict[str, TopologyAssignment]) -> None:
        """New places, which stay charged from now on, whatever version of the Workload is seen."""
        self._unwritten[workload.metadata.uid] = _Unwritten(workload.stamp, assignments)

    def unwritten(self, workload: Workload) -> dict[str, TopologyAssignment]:
        if (noted := self._unwritten.get(workload.metadata.uid)) is None or workload.reservation is None:
            return {}
        stored = {pods.name: pods.topology_assignment for pods in workload.reservation.pod_set_assignments}
        if noted.stamp != workload.stamp or all(stored[name] == new for name, new in noted.assignments.items()):
            del self._unwritten[workload.metadata.uid]
            return {}
        return noted.assignments

    def requests(self, workload: Workload, assignment: Assignment) -> dict[str, PodSetRequest]:
        """The pods as they are to start, with what the admission checks add."""
        namespace, assigned = workload.metadata.namespace, {pods.name: pods for pods in assignment.pod_sets}
        updates = [update for check in workload.status.admission_checks for update in check.pod_set_updates]
        requests = {}
        for pod_set in (pod_set for pod_set in workload.spec.pod_sets if pod_set.name in assigned):
            pods = self._with_volumes(namespace, pod_set, self._measure(namespace, pod_set, assigned[pod_set.name]))
            rules = pods.rules
            for update in (update for update in updates if update.name == pod_set.name):
                selector = tuple(sorted((dict(rules.selector) | update.node_selector).items()))
                rules = rules._replace(selector=selector, tolerations=(*rules.tolerations, *update.tolerations))
            requests[pod_set.name] = pods._replace(replicas=assigned[pod_set.name].replicas, rules=rules)
        return requests

    def _measure(self, namespace: str, pod_set: PodSet, assigned: AssignedPodSet) -> PodSetRequest:
        try:
            return self._calculator.pods(namespace, pod_set)
        except InvalidError:  # A LimitRange or a RuntimeClass has changed since, and the pods keep their room.
            each = tuple((name, amount // max(1, assigned.replicas)) for name, amount in assigned.amounts.items())
            return PodSetRequest(pod_set.name, assigned.replicas, each)

    def _with_volumes(self, namespace: str, pod_set: PodSet, pods: PodSetRequest) -> PodSetRequest:
        volumes = tuple(filter(None, (self._caches.node_terms_of(namespace, claim) for claim in claims_of(pod_set))))
        return pods._replace(rules=pods.rules._replace(volumes=volumes)) if volumes else pods


def _still_held(whole: Placement, located: Sequence[LocatedPod], earlier: Placement | None) -> Placement:
    """Less the places of pods that have ended for good, once it is clear which those are."""
    places, needed = Counter(dict(whole.domains)), whole.pods.replicas
    domains: tuple[Domain, ...] = whole.domains
    if needed < places.total():
        places = Counter(dict(earlier.domains)) if earlier and needed <= earlier.pods.replicas else places
        taken = places & Counter(each.domain(whole.levels) for each in located if not each.pod.stopping)
        places = taken if taken.total() >= needed else places
        domains = tuple((path, places[path]) for path, _ in whole.domains if places[path])
    bound = Counter[str]()
    for each in () if whole.names_nodes else located:
        if each.hostname and places[path := each.domain(whole.levels)] > 0:
            places[path] -= 1
            bound[each.hostname] += 1
    return whole._replace(domains=domains, bound=tuple(sorted(bound.items())))
