"""Tells the scheduler which Workloads may be moved, and keeps a move on its Workload so that it outlasts a restart.

    the record of its new place ──► the eviction ──► its pods stop ──► the release ──► the new admission

From the eviction on, a new leader holds both jobs' quota and places again before it admits anyone.
"""

import time

from msgspec import json
from msgspec.structs import replace

from kuota.api import names, resizing
from kuota.api.documents import Json
from kuota.api.moves import MoveRecord, is_moving, moves_made, recorded_move
from kuota.api.times import parse_time, render_time
from kuota.api.workload import Admission, Workload
from kuota.controller.admission.plugin import AdmissionPlugin
from kuota.controller.admission.workload_info import assignment_of
from kuota.controller.cluster.job_store import JobStore
from kuota.controller.topology.admission import PlacementPlugin
from kuota.controller.topology.disruption_budgets import DisruptionBudgets
from kuota.controller.workloads.status import admission_of
from kuota.scheduling.model.decisions import Move, Stop
from kuota.scheduling.model.nodes import Placement
from kuota.scheduling.model.workloads import Assignment, WorkloadInfo

_MOST_PODS = 1000  # Their places must fit in an annotation.
_FRESH_SECONDS = 60  # An older record is of a move that was never begun.


class MovePlugin(AdmissionPlugin):
    def __init__(self, jobs: JobStore, placements: PlacementPlugin, budgets: DisruptionBudgets) -> None:
        self._jobs, self._placements, self._budgets = jobs, placements, budgets

    def applies_to(self, workload: Workload) -> bool:
        return resizing.RESUMABLE in workload.metadata.annotations or resizing.MOVE in workload.metadata.annotations

    def while_waiting(self, workload: Workload, info: WorkloadInfo) -> WorkloadInfo:
        record = recorded_move(workload)
        if record is None or record.number != moves_made(workload):
            return info
        moving_to = self._assignment(workload, record.to) if is_moving(workload) else None
        return info._replace(moved_at=parse_time(record.time), moving_to=moving_to, moving_for=record.for_uid)

    def while_reserved(
        self, workload: Workload, info: WorkloadInfo, assignment: Assignment
    ) -> tuple[WorkloadInfo, Assignment]:
        if not (workload.reservation and workload.reservation.is_placed):
            return info, assignment
        budgets = self._budgets.covering(workload.metadata.key)
        info = info._replace(movable=self._is_movable(workload), disruption_budgets=budgets)
        return self.while_waiting(workload, info), assignment

    def patch_before_stop(self, workload: Workload, stop: Stop) -> Json:
        if not isinstance(stop, Move):
            return {}
        now, stored = time.time(), recorded_move(workload)
        record = MoveRecord(moves_made(workload) + 1, render_time(now), admission_of(stop.assignment), stop.by.uid)
        if stored and replace(stored, time=record.time) == record and now < parse_time(stored.time) + _FRESH_SECONDS:
            return {}
        return {"metadata": {"annotations": {resizing.MOVE: json.encode(record).decode()}}}

    def _is_movable(self, workload: Workload) -> bool:
        """To stop Pods is to delete them. And a manager would take its job back from a worker that evicts it."""
        meta, job = workload.metadata, self._jobs.job_of(workload)
        suspendable = job is not None and not job.kind.gates_pods and names.ORIGIN not in meta.labels
        return suspendable and resizing.is_resumable(meta.annotations) and sum(workload.admitted_counts()) <= _MOST_PODS

    def _assignment(self, workload: Workload, admission: Admission) -> Assignment:
        assignment = assignment_of(replace(workload, status=replace(workload.status, admission=admission)), whole=True)
        requests = self._placements.requests(workload, assignment)
        return assignment.placed(
            {
                pods.name: Placement(requests[pods.name], tuple(places.levels), places.domains())
                for pods in admission.pod_set_assignments
                if (places := pods.topology_assignment) and pods.name in requests
            }
        )
