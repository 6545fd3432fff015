"""Plays a trace on the scheduler, jumping from each moment at which something happens to the next."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from heapq import heappop, heappush

from msgspec.structs import replace

from kuota.api.checks import AdmissionCheck
from kuota.api.meta import with_condition
from kuota.api.queues import LocalQueue
from kuota.api.resizing import is_gpu
from kuota.scheduling.forecast import Forecast
from kuota.scheduling.model.decisions import Admit, Decision, Grow, Move, Preempt, Stop
from kuota.scheduling.model.shapes import WorkloadShape
from kuota.scheduling.model.workloads import Assignment, WorkloadInfo
from kuota.scheduling.policies.budgets import Payer
from kuota.scheduling.reasons import WaitCode
from kuota.scheduling.scheduler import Scheduler
from kuota.simulate.nodes import NodeUse, node_notes
from kuota.simulate.setups import Setup
from kuota.simulate.trace import Trace, TraceJob
from kuota.simulate.workloads import TraceWorkloads


@dataclass(slots=True)
class JobRun:
    job: TraceJob
    info: WorkloadInfo
    cluster_queue: str
    left: float  # seconds at the full size
    first_start: float | None = None
    end: float | None = None
    estimated_start: float | None = None  # as of its submission, if it had to wait
    preemptions: int = 0
    resizes: int = 0  # starts at a reduced size, and restarts to grow
    moves: int = 0
    gpu_seconds: float = 0
    stuck_because: str = ""
    moving: bool = False  # its last stop was a move
    # While it runs:
    assignment: Assignment | None = None
    gpus: int = 0
    started: float = 0
    working_from: float = 0  # after the cost of a restart
    ends: float | None = None


@dataclass
class Result:
    name: str
    runs: list[JobRun]
    gpu_quota: dict[str, int]  # nominal, by ClusterQueue
    notes: list[str]  # of what may be a mistake in the set-up
    nodes: NodeUse | None  # None if no flavor has a Topology
    timeline: list[tuple[float, int, int]] = field(default_factory=list)  # time, GPUs in use, jobs waiting


class Simulation:
    def __init__(self, setup: Setup, trace: Trace, restart_cost: float, resize: bool, estimate: bool = False) -> None:
        self._estimate = estimate
        self._restart_cost = restart_cost
        self._scheduler = scheduler = _scheduler_for(setup)
        self._budgets = scheduler.budgets
        sharing = setup.config.admission_fair_sharing
        self._sampling_interval = sharing.usage_sampling_interval if sharing else math.inf
        infos = TraceWorkloads(setup, scheduler.view, trace.source, resize)
        self._runs = {job.name: JobRun(job, *infos.info(job), job.duration) for job in trace.jobs}
        quota = {
            name: sum(amount for (_, resource), amount in queue.nominal.items() if is_gpu(resource))
            for name, queue in scheduler.view.cluster_queues.items()
        }
        self._nodes = NodeUse(scheduler.view) if scheduler.view.placed_flavors else None
        notes = list(node_notes(setup, scheduler.view))
        if setup.unused_kinds:
            notes.append(f"these kinds are not used: {', '.join(sorted(setup.unused_kinds))}")
        self._result = Result(setup.name, list(self._runs.values()), quota, notes, self._nodes)
        self._endings: list[tuple[float, str]] = []  # a heap; an entry is stale if its job was stopped
        self._gpus_in_use = self._waiting = 0

    def run(self, on_end: Callable[[], None] = lambda: None) -> Result:
        scheduler = self._scheduler
        arrivals = sorted(self._runs.values(), key=lambda run: (run.job.submit, run.job.line), reverse=True)
        now = arrivals[-1].job.submit
        scheduler.start_sampling(now)
        next_sample = now + self._sampling_interval
        next_review = math.inf  # of the budgets
        while (
            arrivals
            or self._endings
            or (self._waiting and min(scheduler.next_alarm or math.inf, next_review) < math.inf)
        ):
            moments = (
                arrivals[-1].job.submit if arrivals else None,
                self._endings[0][0] if self._endings else None,
                scheduler.next_alarm,
                next_review,
            )
            now = max(now, min(moment for moment in moments if moment is not None))
            if now >= next_sample:  # Usage has not changed since the last moment, so one sample covers the gap.
                scheduler.sample_usage(now)
                next_sample = now + self._sampling_interval
            while self._endings and self._endings[0][0] <= now:
                ends, name = heappop(self._endings)
                if (run := self._runs[name]).ends == ends:
                    self._halt(run, now)
                    run.end = now
                    scheduler.remove(name)
                    scheduler.note_run_time(name, run.info.local_queue, run.gpus, now - run.started)
                    on_end()
            arrived = []
            while arrivals and arrivals[-1].job.submit <= now:
                arrived.append(arrivals.pop())
                self._enqueue(arrived[-1], now)
            self._budgets.enforce(now)
            self._settle(now)
            next_review = self._budgets.enforce(now)
            if not (arrivals or self._endings or self._awaits_budget()):
                next_review = math.inf
            if self._estimate:
                self._note_estimates([run for run in arrived if run.first_start is None], now)
            self._result.timeline.append((now, self._gpus_in_use, self._waiting))
        for run in self._runs.values():
            run.stuck_because = "" if run.end is not None else str(scheduler.view.reason(run.job.name))
        return self._result

    def _awaits_budget(self) -> bool:
        budgets, entries = self._budgets.limits.values(), self._scheduler.view.entries.values()
        ever_opens = any(budgets) and all(budget.hours for budget in budgets)
        return ever_opens and any(
            entry.inadmissible and entry.inadmissible.code is WaitCode.BUDGET_SPENT for entry in entries
        )

    def _note_estimates(self, waiting: list[JobRun], now: float) -> None:
        for queue in {run.cluster_queue for run in waiting}:
            runs = {run.job.name: run for run in waiting if run.cluster_queue == queue}
            for name, estimate in Forecast(self._scheduler.view, queue, now).run(only=runs).items():
                runs[name].estimated_start = estimate.start

    def _settle(self, now: float) -> None:
        while self._scheduler.has_work(now):
            for decision in self._scheduler.step(now):
                self._carry_out(decision, now)

    def _carry_out(self, decision: Decision, now: float) -> None:
        run = self._runs[decision.info.uid]
        if isinstance(decision, Admit):
            run.assignment = decision.assignment
            run.gpus = _gpus_at(decision.assignment.shape, run.job)
            run.resizes += run.gpus < run.job.gpus and not run.moving
            run.started = now
            run.working_from = now + (self._restart_cost if run.job.resumable and run.first_start is not None else 0)
            run.first_start = now if run.first_start is None else run.first_start
            run.ends = run.working_from + run.left / _speed(run)
            heappush(self._endings, (run.ends, run.job.name))
            self._gpus_in_use += run.gpus
            if self._nodes:
                self._nodes.charge(decision.assignment, 1, now)
            if self._budgets.limits:
                self._budgets.start(_payer(run), run.job.name, decision.assignment.usage, now)
            self._waiting -= 1
        elif isinstance(decision, Stop) and run.ends is not None:
            run.preemptions += isinstance(decision, Preempt)
            run.moving = isinstance(decision, Move)
            run.moves += run.moving
            run.resizes += isinstance(decision, Grow) and decision.assignment.shape == run.info.shapes.listed[0]
            if run.job.resumable:  # Any other job starts again from the beginning.
                run.left -= max(0, now - run.working_from) * _speed(run)
            self._halt(run, now)
            self._enqueue(run, now)

    def _enqueue(self, run: JobRun, now: float) -> None:
        patience = run.job.shrink_after
        self._scheduler.submit(run.info._replace(shrink_at=now + patience) if patience else run.info)
        self._waiting += 1

    def _halt(self, run: JobRun, now: float) -> None:
        run.gpu_seconds += run.gpus * (now - run.started)
        self._gpus_in_use -= run.gpus
        if self._nodes and run.assignment:
            self._nodes.charge(run.assignment, -1, now)
        run.ends = run.assignment = None
        self._budgets.stop(_payer(run), run.job.name, now)


def _payer(run: JobRun) -> Payer:
    return Payer(run.cluster_queue, run.info.local_queue)


def _gpus_at(shape: WorkloadShape, job: TraceJob) -> int:
    return sum(pods.replicas * dict(pods.footprint)[job.pods.gpu_resource] for pods in shape) if job.gpus else 0


def _speed(run: JobRun) -> float:
    return run.gpus / run.job.gpus if run.job.gpus else 1


def _scheduler_for(setup: Setup) -> Scheduler:
    scheduler = Scheduler(replace(setup.config, wait_for_pods_ready=None))
    for obj in setup.objects:
        if isinstance(obj, AdmissionCheck):  # Here every check is active, and passes at once.
            obj.status.conditions = with_condition([], "Active", True, "Simulated", "", "", 0)
        if isinstance(obj, LocalQueue):
            name = obj.metadata.namespace
            scheduler.set_namespace(name, {"kubernetes.io/metadata.name": name, **setup.namespaces.get(name, {})})
        scheduler.apply(obj)
    for node in setup.nodes.values():
        scheduler.set_node(node)
    scheduler.refresh()
    return scheduler
