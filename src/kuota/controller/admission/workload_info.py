"""Reads a Workload into the scheduler's terms."""

from collections.abc import Sequence
from contextlib import suppress

from kuota.api import names, quantity, timing
from kuota.api.config import Configuration, WaitForPodsReady
from kuota.api.documents import Json
from kuota.api.errors import InvalidError
from kuota.api.times import parse_duration
from kuota.api.validation import workload_problems
from kuota.api.workload import (
    BACKFILLED,
    DEACTIVATION_TARGET,
    EVICTED,
    WAITING_FOR_REPLACEMENTS,
    EvictionReason,
    Workload,
)
from kuota.controller.admission.plugin import AdmissionPlugin
from kuota.scheduling.model.decisions import Admit, Stop
from kuota.scheduling.model.requests import RequestCalculator
from kuota.scheduling.model.run_times import Basis, RunTime
from kuota.scheduling.model.shapes import Shapes
from kuota.scheduling.model.workloads import AssignedPodSet, Assignment, WorkloadInfo
from kuota.scheduling.reasons import Inadmissible, WaitCode

_NO_SHAPES = Shapes(((),))


class WorkloadInfoBuilder:
    def __init__(
        self, config: Configuration, calculator: RequestCalculator, plugins: Sequence[AdmissionPlugin]
    ) -> None:
        self._calculator, self._plugins = calculator, plugins
        self._pods_ready = config.wait_for_pods_ready
        self._newest = 0.0
        self._not_before: dict[str, float] = {}  # by UID

    def plugins_of(self, workload: Workload) -> list[AdmissionPlugin]:
        return [plugin for plugin in self._plugins if plugin.applies_to(workload)]

    def note_arrival(self, workload: Workload) -> None:
        """One that overtook an earlier job's Workload may bear an earlier second. That gains it no place."""
        meta = workload.metadata
        self._newest = max(self._newest, meta.created)
        if meta.created < self._newest:
            self._not_before[meta.uid] = self._newest

    def forget(self, uid: str) -> None:
        self._not_before.pop(uid, None)
        for plugin in self._plugins:
            plugin.forget(uid)

    def basic(self, workload: Workload) -> WorkloadInfo:
        """Who it is, without what it asks for."""
        meta, spec = workload.metadata, workload.spec
        return WorkloadInfo(
            meta.uid,
            meta.key,
            f"{meta.namespace}/{spec.queue_name}",
            spec.priority or 0,
            max(_queued_at(workload, self._pods_ready), self._not_before.get(meta.uid, 0)),
            _NO_SHAPES,
            run_time=_run_time(workload),
        )

    def requesting(self, workload: Workload) -> WorkloadInfo:
        """Raises InvalidError."""
        return self.basic(workload)._replace(shapes=self._calculator.shapes(workload))

    def waiting(self, workload: Workload) -> WorkloadInfo:
        try:
            info = self._checked(workload)
            for plugin in self.plugins_of(workload):
                info = plugin.while_waiting(workload, info)
        except InvalidError as error:
            return self._misconfigured(workload, error)
        return _gated(workload, info)

    async def preview(self, workload: Workload) -> WorkloadInfo:
        """`waiting`, for a Workload that is not stored."""
        try:
            info = self._checked(workload)
            for plugin in self.plugins_of(workload):
                info = await plugin.preview(workload, info)
        except InvalidError as error:
            return self._misconfigured(workload, error)
        return _gated(workload, info)

    def reserved(self, workload: Workload) -> tuple[WorkloadInfo, Assignment]:
        info, assignment = self.basic(workload), assignment_of(workload)
        for plugin in self.plugins_of(workload):
            info, assignment = plugin.while_reserved(workload, info, assignment)
        return info, assignment

    def spec_patch(self, workload: Workload, admit: Admit | None) -> Json:
        """The next change that a plugin needs of a Workload without quota."""
        return next(filter(None, (plugin.spec_patch(workload, admit) for plugin in self.plugins_of(workload))), {})

    def patch_before_stop(self, workload: Workload, stop: Stop) -> Json:
        patches = (plugin.patch_before_stop(workload, stop) for plugin in self.plugins_of(workload))
        return next(filter(None, patches), {})

    def _checked(self, workload: Workload) -> WorkloadInfo:
        if problems := "; ".join(workload_problems(workload)):
            raise InvalidError(problems)
        return self.requesting(workload)

    def _misconfigured(self, workload: Workload, error: InvalidError) -> WorkloadInfo:
        return self.basic(workload)._replace(inadmissible=Inadmissible(WaitCode.MISCONFIGURED, str(error)))


def in_queue(workload: Workload) -> bool:
    """Whether a Workload without quota may be given some."""
    status = workload.status
    return (
        workload.spec.active
        and not workload.metadata.deletion_timestamp
        and not status.true(DEACTIVATION_TARGET)
        and not (status.requeue_state and status.requeue_state.requeue_at)
        and all(check.state in ("Pending", "Ready") for check in status.admission_checks)
    )


def assignment_of(workload: Workload, whole: bool = False) -> Assignment:
    """What its admission records; unless `whole`, less the pods that have ended for good."""
    admission = workload.status.admission
    assert admission
    admitted = dict(zip((pods.name for pods in workload.spec.pod_sets), workload.admitted_counts(), strict=True))
    charged = admitted if whole else workload.charged_counts()
    assignments = []
    for pods in admission.pod_set_assignments:
        amounts = {name: quantity.units(name, pods.resource_usage.get(name, 0)) for name in pods.flavors}
        if charged.get(pods.name) != admitted.get(pods.name):
            amounts = {name: amount * charged[pods.name] // admitted[pods.name] for name, amount in amounts.items()}
        assignments.append(AssignedPodSet(pods.name, charged.get(pods.name, 0), pods.flavors, amounts))
    backfilled = workload.status.true(BACKFILLED) is not None
    return Assignment.of(admission.cluster_queue, assignments)._replace(backfilled=backfilled)


def _gated(workload: Workload, info: WorkloadInfo) -> WorkloadInfo:
    if gates := workload.metadata.annotations.get(names.ADMISSION_GATED_BY):
        return info._replace(inadmissible=Inadmissible(WaitCode.ADMISSION_GATED, f"Admission is gated by {gates}"))
    if workload.status.true(WAITING_FOR_REPLACEMENTS):
        return info._replace(inadmissible=Inadmissible(WaitCode.SUSPENDED, "It waits for its Pods to be created again"))
    return info


def _queued_at(workload: Workload, pods_ready: WaitForPodsReady | None) -> float:
    """A Workload that failed to start goes to the back of the queue. A preempted one keeps its place."""
    if eviction := workload.status.true(EVICTED):
        by_eviction = pods_ready is None or pods_ready.requeuing_strategy.timestamp == "Eviction"
        timed_out = eviction.reason == EvictionReason.PODS_READY_TIMEOUT
        if eviction.reason == EvictionReason.ADMISSION_CHECK or (timed_out and by_eviction):
            return eviction.since
    return workload.metadata.created


def _run_time(workload: Workload) -> RunTime | None:
    annotations = workload.metadata.annotations
    if declared := annotations.get(timing.EXPECTED_RUNTIME):
        with suppress(InvalidError):
            return RunTime(parse_duration(declared), Basis.DECLARED)
    if limit := workload.spec.maximum_execution_time_seconds:
        return RunTime(max(1, limit - (workload.status.accumulated_past_execution_time_seconds or 0)), Basis.LIMIT)
    deadline = annotations.get(timing.DEADLINE, "")
    return RunTime(int(deadline), Basis.LIMIT) if deadline.isdecimal() and 0 < len(deadline) < 12 else None
