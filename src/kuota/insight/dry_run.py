"""Asks a copy of the scheduler what would happen, so that no advice rests on a second opinion."""

from typing import NamedTuple

from kuota.api.queues import ClusterQueue
from kuota.api.workload import PODS_READY
from kuota.insight.view import ClusterView
from kuota.scheduling.forecast import Estimate, Forecast
from kuota.scheduling.model.decisions import Admit, Preempt, Stop
from kuota.scheduling.model.workloads import Assignment, WorkloadInfo
from kuota.scheduling.reasons import OTHERS_NOT_READY, Reason
from kuota.scheduling.scheduler import Scheduler
from kuota.scheduling.view import ClusterQueueState


class Outcome(NamedTuple):
    assignment: Assignment | None
    preempts: int = 0
    reason: Reason | None = None


class DryRun:
    """Of one queue's tree. Making one reads the view; after that it may be used in another thread."""

    def __init__(self, view: ClusterView, queue: ClusterQueueState) -> None:
        self._now, self._queue = view.now, queue.name
        self._forecast = Forecast(view.scheduler, queue.name, view.now)
        self._blocked = _admission_is_blocked(view)
        self._idle: Scheduler | None = None

    def attempt(self, info: WorkloadInfo, edited: ClusterQueue | None = None) -> Outcome:
        """What becomes of the job as `info` describes it, if evicted jobs stop at once."""
        scheduler, self._idle = self._idle or self._forecast.copy(), None
        scheduler.submit(info)
        if edited:
            scheduler.apply(edited)
        victims: set[str] = set()
        moved = edited is not None
        while scheduler.has_work(self._now):
            for decision in scheduler.step(self._now):
                moved |= isinstance(decision, Admit | Stop)
                if isinstance(decision, Preempt) and decision.by.uid == info.uid:
                    victims.add(decision.info.uid)
                if isinstance(decision, Stop):
                    scheduler.submit(decision.info)
        if not moved:  # It serves for the next attempt too, which saves copying thousands of jobs.
            self._idle = scheduler
        assignment = scheduler.view.entries[info.uid].reserved
        if assignment and self._blocked:
            return Outcome(None, 0, OTHERS_NOT_READY)
        return Outcome(assignment, len(victims), scheduler.view.reason(info.uid))

    def estimate(self, info: WorkloadInfo) -> Estimate:
        """For a job that is not submitted yet."""
        scheduler = self._forecast.copy()
        scheduler.submit(info)
        return Forecast(scheduler.view, self._queue, self._now).run([info.name])[info.name]


def _admission_is_blocked(view: ClusterView) -> bool:
    """A copy knows one tree only, while one unready job anywhere can block all admission."""
    settings = view.config.wait_for_pods_ready
    unready = (w for w in view.workloads.values() if w.reservation and not w.status.true(PODS_READY))
    return bool(settings and settings.block_admission and any(unready))
