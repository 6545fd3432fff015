"""Reads a Workload into the scheduler's terms."""

from contextlib import suppress

from kuota.api import names, quantity, resizing, timing
from kuota.api.config import Configuration
from kuota.api.errors import InvalidError
from kuota.api.times import parse_duration
from kuota.api.validation import workload_problems
from kuota.api.workload import ADMITTED, EVICTED, PodSet, Workload
from kuota.controller.checks.multicluster.worker_clusters import WorkerClusters
from kuota.controller.resizing.sizing import Sizing
from kuota.controller.workloads.lifecycle import queued_at
from kuota.controller.workloads.status import TO_STEP_DOWN
from kuota.scheduling.model.decisions import Admit
from kuota.scheduling.model.requests import RequestCalculator
from kuota.scheduling.model.run_times import Basis, RunTime
from kuota.scheduling.model.shapes import Shapes
from kuota.scheduling.model.workloads import AssignedPodSet, Assignment, WorkloadInfo
from kuota.scheduling.reasons import Inadmissible, WaitCode
from kuota.sizing.offers import Offer

_NO_SHAPES = Shapes(((),))


class WorkloadInfoBuilder:
    def __init__(self, config: Configuration, sizing: Sizing, clusters: WorkerClusters) -> None:
        self._clusters = clusters
        self.sizing = sizing
        self.calculator = RequestCalculator(config.resources)
        self._pods_ready = config.wait_for_pods_ready
        self._newest = 0.0
        self._not_before: dict[str, float] = {}  # by UID

    def note_arrival(self, workload: Workload) -> None:
        """One that overtook an earlier job's Workload may bear an earlier second. That gains it no place."""
        meta = workload.metadata
        self._newest = max(self._newest, meta.created)
        if meta.created < self._newest:
            self._not_before[meta.uid] = self._newest

    def forget(self, uid: str) -> None:
        self._not_before.pop(uid, None)
        self.sizing.forget(uid)

    def holding(self, workload: Workload) -> WorkloadInfo:
        meta, spec = workload.metadata, workload.spec
        local_queue = f"{meta.namespace}/{spec.queue_name}"
        return WorkloadInfo(
            meta.uid,
            meta.key,
            local_queue,
            spec.priority or 0,
            max(queued_at(workload, self._pods_ready), self._not_before.get(meta.uid, 0)),
            _NO_SHAPES,
            run_time=_run_time(workload),
        )

    def waiting(self, workload: Workload) -> WorkloadInfo:
        info = self.holding(workload)
        try:
            if problems := "; ".join(workload_problems(workload)):
                raise InvalidError(problems)
            info = self._sized(info, workload)
        except InvalidError as error:
            return info._replace(inadmissible=Inadmissible(WaitCode.MISCONFIGURED, str(error)))
        if gates := workload.metadata.annotations.get(names.ADMISSION_GATED_BY):
            return info._replace(inadmissible=Inadmissible(WaitCode.ADMISSION_GATED, f"Admission is gated by {gates}"))
        return info._replace(inadmissible=self._clusters.why_inadmissible(workload) or info.inadmissible)

    def running(self, workload: Workload) -> tuple[WorkloadInfo, Assignment]:
        """A Workload that holds quota. Its shapes matter only if it may grow."""
        info, assignment, meta = self.holding(workload), assignment_of(workload), workload.metadata
        if resizing.LEEWAY in meta.annotations and resizing.SIZER in meta.annotations:
            with suppress(InvalidError):
                info = _timed_by_sizer(info, self.sizing.offers(workload) or [])
        if resizing.LEEWAY in meta.annotations and resizing.RESUMABLE in meta.annotations:
            with suppress(InvalidError):
                assignment = assignment._replace(
                    shape=tuple(self.calculator.pods(meta.namespace, pods) for pods in workload.spec.pod_sets)
                )
                # One that has not started, or is partly done, gains nothing by a restart.
                # Nor does one on a worker, where the manager cannot set quota aside.
                status = workload.status
                if status.true(ADMITTED) and not (status.reclaimable_pods or status.cluster_name):
                    info = self._sized(info, workload)._replace(grow_after=resizing.grow_after(meta.annotations))
        return info, assignment

    def pod_sets_for(self, workload: Workload, admit: Admit) -> list[PodSet] | None:
        """The pod sets of the shape that a resizable Workload was granted."""
        offers = self._offers(workload) if resizing.LEEWAY in workload.metadata.annotations else None
        return offers[admit.info.shapes.listed.index(admit.assignment.shape)].pod_sets if offers else None

    def _offers(self, workload: Workload) -> list[Offer] | None:
        offers = self.sizing.offers(workload)
        if offers and _stepped_down(workload):
            return offers[int(workload.metadata.annotations.get(resizing.STEPPED_DOWN, 0)) :] or offers[-1:]
        return offers

    def _sized(self, info: WorkloadInfo, workload: Workload) -> WorkloadInfo:
        annotations = workload.metadata.annotations
        if resizing.LEEWAY not in annotations:
            return info._replace(shapes=self.calculator.shapes(workload))
        if (offers := self._offers(workload)) is None:
            return info._replace(
                inadmissible=Inadmissible(WaitCode.PENDING_EVALUATION, "Its sizer is working out its shapes")
            )
        info, eviction = _timed_by_sizer(info, offers), workload.status.true(EVICTED)
        patience = parse_duration(annotations.get(resizing.SHRINK_AFTER, "0"))
        patience = 0 if _stepped_down(workload) else patience
        shrink_at = patience and patience + (eviction.since if eviction else workload.metadata.created)
        return info._replace(shapes=self.calculator.shapes(workload, offers), shrink_at=shrink_at)


def _run_time(workload: Workload) -> RunTime | None:
    annotations = workload.metadata.annotations
    with suppress(InvalidError):
        if declared := annotations.get(timing.EXPECTED_RUNTIME):
            gpus = resizing.total_gpus(resizing.requested_pod_sets(workload)) if resizing.LEEWAY in annotations else 0
            return RunTime(parse_duration(declared), Basis.DECLARED, gpus)
    if limit := workload.spec.maximum_execution_time_seconds:
        return RunTime(max(1, limit - (workload.status.accumulated_past_execution_time_seconds or 0)), Basis.LIMIT)
    deadline = annotations.get(timing.DEADLINE, "")
    return RunTime(int(deadline), Basis.LIMIT) if deadline.isdecimal() and 0 < len(deadline) < 12 else None


def _timed_by_sizer(info: WorkloadInfo, offers: list[Offer]) -> WorkloadInfo:
    times = [
        (resizing.total_gpus(offer.pod_sets), offer.expected_seconds) for offer in offers if offer.expected_seconds
    ]
    if not times or (info.run_time and info.run_time.basis is Basis.DECLARED):
        return info
    slowest = tuple(dict(sorted(times)).items())  # Flavors differ, and the one that it gets is not known yet.
    return info._replace(run_time=RunTime(times[0][1], Basis.SIZER, times[0][0], slowest))


def _stepped_down(workload: Workload) -> bool:
    eviction = workload.status.true(EVICTED)
    return eviction is not None and eviction.reason == TO_STEP_DOWN


def charged_counts(workload: Workload) -> dict[str, int]:
    """How many pods of each pod set it still holds quota for."""
    done = {pods.name: pods.count for pods in workload.status.reclaimable_pods}
    return {
        pod_set.name: max(0, min(admitted, pod_set.count - done.get(pod_set.name, 0)))
        for pod_set, admitted in zip(workload.spec.pod_sets, workload.admitted_counts(), strict=True)
    }


def assignment_of(workload: Workload, whole: bool = False) -> Assignment:
    """What its admission records; unless `whole`, less the pods that have ended for good."""
    admission = workload.status.admission
    assert admission
    admitted = dict(zip((pods.name for pods in workload.spec.pod_sets), workload.admitted_counts(), strict=True))
    charged = admitted if whole else charged_counts(workload)
    assignments = []
    for pods in admission.pod_set_assignments:
        amounts = {name: quantity.units(name, pods.resource_usage.get(name, 0)) for name in pods.flavors}
        if charged.get(pods.name) != admitted.get(pods.name):
            amounts = {name: amount * charged[pods.name] // admitted[pods.name] for name, amount in amounts.items()}
        assignments.append(AssignedPodSet(pods.name, charged.get(pods.name, 0), pods.flavors, amounts))
    return Assignment.of(admission.cluster_queue, assignments)
