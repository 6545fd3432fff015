"""The steps of a Workload's life, as edits to a copy of its status."""

import math
import re
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from copy import copy
from typing import Self

from msgspec.structs import replace

from kuota.api import quantity, resizing
from kuota.api.meta import with_condition
from kuota.api.times import render_time
from kuota.api.topology_assignment import TopologyAssignment
from kuota.api.workload import (
    ADMITTED,
    BACKFILLED,
    DEACTIVATION_TARGET,
    EVICTED,
    FINISHED,
    MOVED,
    PODS_READY,
    PREEMPTED,
    QUOTA_RESERVED,
    REQUEUED,
    UNSCHEDULABLE,
    WAITING_FOR_REPLACEMENTS,
    Admission,
    CheckState,
    EvictionCount,
    EvictionReason,
    PodSetAssignment,
    ReclaimablePods,
    RequeueState,
    SchedulingStats,
    Workload,
)
from kuota.kube.informer import Informer
from kuota.scheduling.model.shapes import WorkloadShape
from kuota.scheduling.model.workloads import Assignment

_REQUEUED_AT_ONCE = (
    EvictionReason.PREEMPTED,
    EvictionReason.JOB_CHANGED,
    EvictionReason.GROWING,
    EvictionReason.MOVING,
    EvictionReason.NODE_FAILURES,
    EvictionReason.STEPPING_DOWN,
    EvictionReason.CLUSTERS_FULL,
)
AWAITS_PLACEMENT = "PendingDelayedTopologyRequests"
_READY, _NOT_READY = "Every pod is ready or has succeeded", "Not every pod is ready"


def admission_of(assignment: Assignment) -> Admission:
    assignments = [
        PodSetAssignment(
            pods.name,
            pods.flavors,
            {resource: quantity.render(resource, amount) for resource, amount in pods.amounts.items()},
            pods.replicas,
            pods.placement and TopologyAssignment.of(pods.placement.levels, pods.placement.domains),
            "Pending" if pods.delayed else None,
        )
        for pods in assignment.pod_sets
    ]
    return Admission(assignment.queue, assignments)


class StatusUpdate:
    def __init__(self, workload: Workload, now: float) -> None:
        self.workload = workload
        self.now = now
        self.status = copy(workload.status)  # Its lists are replaced, never edited.

    @classmethod
    @asynccontextmanager
    async def writing(cls, workloads: Informer[Workload], workload: Workload) -> AsyncIterator[Self]:
        """An update that is written at the end of the block, to this very version, if it changes anything."""
        yield (update := cls(workload, time.time()))
        if update.changed:
            await workloads.replace_status(workload.metadata, update.status)

    @property
    def changed(self) -> bool:
        return self.status != self.workload.status

    def set(self, kind: str, holds: bool, reason: str, message: str) -> None:
        old = self.status.condition(kind)
        if not old or (old.status, old.reason, old.message) != (str(holds), reason, message):
            generation, now = self.workload.metadata.generation, render_time(self.now)
            self.status.conditions = with_condition(
                self.status.conditions, kind, holds, reason, message, now, generation
            )

    def wait(self, reason: str, message: str) -> None:
        self.set(QUOTA_RESERVED, False, reason, message)
        self.set(ADMITTED, False, "NoReservation", "It holds no quota")

    def reserve(self, assignment: Assignment) -> None:
        self.status.admission = admission_of(assignment)
        self.set(QUOTA_RESERVED, True, QUOTA_RESERVED, f"Quota is reserved in ClusterQueue {assignment.queue}")
        if assignment.backfilled:
            self.set(BACKFILLED, True, BACKFILLED, "It passed a blocked Workload, which it is expected not to delay")
        elif self.status.true(BACKFILLED):
            self.set(BACKFILLED, False, QUOTA_RESERVED, "It got its quota in its turn")
        self._drop(UNSCHEDULABLE)
        if (past := self.status.true(EVICTED)) and past.reason == EvictionReason.MOVING:
            self.set(MOVED, True, MOVED, past.message.replace("Moving", "Moved", 1))
        for kind in (EVICTED, PREEMPTED):
            if past := self.status.true(kind):
                self.set(kind, False, QUOTA_RESERVED, f"Earlier: {past.message}")

    def place(self, placements: Mapping[str, TopologyAssignment | None]) -> None:
        """Record where these pod sets go, after their quota was reserved."""
        assert self.status.admission
        assignments = [
            replace(
                pods,
                topology_assignment=placements[pods.name],
                delayed_topology_request=pods.delayed_topology_request and "Ready",
            )
            if pods.name in placements
            else pods
            for pods in self.status.admission.pod_set_assignments
        ]
        self.status.admission = replace(self.status.admission, pod_set_assignments=assignments)

    def note_size(self) -> None:
        """Call when a resized Workload gets its quota."""
        asked, granted = resizing.requested_pod_sets(self.workload), self.workload.spec.pod_sets
        shrunk = resizing.total_gpus(granted) < resizing.total_gpus(asked)
        message = f"Resized to {resizing.describe(granted)} from the requested {resizing.describe(asked)}"
        self.set(resizing.CONDITION, True, "Shrunk" if shrunk else "Reshaped", message)
        self.status.reclaimable_pods = []  # Those were counted against the requested size.

    def require_checks(self, names: list[str]) -> None:
        present = {check.name: check for check in self.status.admission_checks}
        self.status.admission_checks = [
            present.get(name) or CheckState(name, "Pending", render_time(self.now), "") for name in names
        ]

    def decide(self, new: CheckState) -> None:
        """Record the verdict of one check."""
        now = render_time(self.now)
        self.status.admission_checks = [
            old if old.name != new.name else new if old.state == new.state else replace(new, last_transition_time=now)
            for old in self.status.admission_checks
        ]

    def admit_if_checked(self) -> None:
        if pending := [check.name for check in self.status.admission_checks if check.state != "Ready"]:
            self.set(ADMITTED, False, "UnsatisfiedAdmissionChecks", f"Waiting for {', '.join(pending)}")
            return
        assigned = self.status.admission.pod_set_assignments if self.status.admission else []
        if unplaced := [pods.name for pods in assigned if pods.awaits_placement]:
            if not self.status.cluster_name:
                told = self.status.condition(ADMITTED)
                if not (told and told.reason == AWAITS_PLACEMENT):
                    self.set(ADMITTED, False, AWAITS_PLACEMENT, "Its pods are yet to be placed on nodes")
                return
            self.place(dict.fromkeys(unplaced))  # The worker cluster has placed them.
        self.set(ADMITTED, True, ADMITTED, "It may run")

    def report_remaining(self, remaining: Mapping[str, int]) -> None:
        """Give back the quota of the pods that the job no longer needs."""
        self.status.reclaimable_pods = [
            ReclaimablePods(pods.name, pods.count - left)
            for pods in self.workload.spec.pod_sets
            if (left := remaining.get(pods.name, pods.count)) < pods.count
        ]

    def report_readiness(self, ready: bool, stage: int = 0) -> None:
        """A new stage starts the condition afresh. A stage counts once, so a pod that flaps buys no time."""
        if stage > self.stage:
            self._drop(PODS_READY)
        old, stage = self.status.condition(PODS_READY), max(stage, self.stage)
        was_ready = old is not None and old.reason in ("Started", "Recovered", "WaitForRecovery")
        so_far = f" (stage {stage + 1})" if stage else ""
        if cause := self.status.true(UNSCHEDULABLE):  # Some operators call a job ready once its first pod runs.
            ready = False
        if ready and not self.status.true(PODS_READY):
            self.set(PODS_READY, True, "Recovered" if was_ready else "Started", _READY + so_far)
        elif not ready:
            why = cause.message if cause else _NOT_READY
            self.set(PODS_READY, False, "WaitForRecovery" if was_ready else "WaitForStart", why + so_far)

    def report_unschedulable(self, message: str) -> None:
        """Without a message, every pod has found a node."""
        if message:
            self.set(UNSCHEDULABLE, True, UNSCHEDULABLE, message)
        else:
            self._drop(UNSCHEDULABLE)
        if (readiness := self.status.condition(PODS_READY)) and (message or readiness.status != "True"):
            self.report_readiness(False)

    @property
    def stage(self) -> int:
        """The furthest that its job has reached in this run. Kueue's status has no field for it."""
        readiness = self.status.condition(PODS_READY)
        found = re.search(r"\(stage ([0-9]{1,9})\)$", readiness.message) if readiness else None
        return int(found[1]) - 1 if found else 0

    def report_replacements(self, needed: bool) -> None:
        if needed:
            eviction = self.status.true(EVICTED)
            reason = eviction.reason if eviction else "PodsFailed"
            self.set(WAITING_FOR_REPLACEMENTS, True, reason, "Some of its Pods are gone, and are yet to be replaced")
        elif self.status.condition(WAITING_FOR_REPLACEMENTS):
            self.set(WAITING_FOR_REPLACEMENTS, False, PODS_READY, "It has all its Pods")

    def lower_charge(self, shape: WorkloadShape) -> None:
        """Give back what its running pods no longer ask for."""
        assert self.status.admission
        needs = {(pods.name, name): n * pods.replicas for pods in shape for name, n in pods.requests}

        def lowered(pods: PodSetAssignment) -> PodSetAssignment:
            less = {
                name: quantity.render(name, needs[pods.name, name])
                for name, amount in pods.resource_usage.items()
                if needs.get((pods.name, name), math.inf) < quantity.units(name, amount)
            }
            return replace(pods, resource_usage=pods.resource_usage | less)

        assignments = list(map(lowered, self.status.admission.pod_set_assignments))
        self.status.admission = replace(self.status.admission, pod_set_assignments=assignments)

    def evict(self, reason: EvictionReason, message: str, cause: str = "") -> None:
        """Ask for the job to be stopped. The quota stays charged until `release`."""
        if not self.status.true(EVICTED):
            past = self.status.scheduling_stats.evictions if self.status.scheduling_stats else []
            counts = {(entry.reason, entry.underlying_cause): entry.count for entry in past}
            counts[reason, cause] = counts.get((reason, cause), 0) + 1
            self.status.scheduling_stats = SchedulingStats([EvictionCount(*key, n) for key, n in counts.items()])
        shown = (
            f"{EvictionReason.DEACTIVATED}DueTo{cause}" if reason == EvictionReason.DEACTIVATED and cause else reason
        )
        self.set(EVICTED, True, shown, message)
        self.status.nominated_cluster_names, self.status.unhealthy_nodes = [], []
        self.status.admission_checks = [self._reset(check) for check in self.status.admission_checks]
        if self.status.admission is None:
            self.release()

    def release(self) -> None:
        """Give back the quota of an evicted Workload whose pods are gone."""
        eviction = self.status.true(EVICTED)
        assert eviction
        if admitted := self.status.true(ADMITTED):
            ran = max(0, int(self.now - admitted.since))
            self.status.accumulated_past_execution_time_seconds = self.past_execution + ran
        if eviction.reason.endswith("MaximumExecutionTimeExceeded"):
            self.status.accumulated_past_execution_time_seconds = None  # A reactivated job starts afresh.
        self.status.admission = None
        at_once = eviction.reason in _REQUEUED_AT_ONCE
        self.wait("WaitingForQuota" if at_once else "Suspended", eviction.message)
        self.set(REQUEUED, at_once, eviction.reason, eviction.message)
        if self.status.condition(PODS_READY):
            self.set(PODS_READY, False, "WaitForStart", _NOT_READY)
        if eviction.reason != EvictionReason.PODS_READY_TIMEOUT:  # Otherwise it is why the job comes back smaller.
            self._drop(UNSCHEDULABLE)
        if self.status.true(resizing.CONDITION):
            self.set(resizing.CONDITION, False, "Restored", "It is back at the size that it asked for")

    def back_off(self, until: float, counted: bool) -> None:
        state = self.status.requeue_state or RequeueState()
        count = (state.count or 0) + 1 if counted else state.count
        self.status.requeue_state = RequeueState(count, render_time(math.ceil(until)))

    def deactivate(self, cause: str, message: str) -> None:
        """The first of three writes. The cause is recorded, so that a crash before the others loses nothing."""
        self.set(DEACTIVATION_TARGET, True, cause, message)

    def finish(self, reason: str, message: str) -> None:
        self.set(FINISHED, True, reason, message[:1024])
        self._drop(UNSCHEDULABLE)

    @property
    def past_execution(self) -> int:
        return self.status.accumulated_past_execution_time_seconds or 0

    def _drop(self, kind: str) -> None:
        self.status.conditions = [condition for condition in self.status.conditions if condition.type != kind]

    def _reset(self, check: CheckState) -> CheckState:
        if check.state == "Pending":
            return check
        return replace(
            check,
            state="Pending",
            last_transition_time=render_time(self.now),
            message=f"Reset by the eviction, from {check.state}: {check.message}"[:2048],
            pod_set_updates=[],
            requeue_after_seconds=None,
            retry_count=(check.retry_count or 0) + 1 if check.state == "Retry" else None,
        )
