"""Counts the resource-hours of each LocalQueue, and closes the queues whose budgets are spent."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from kuota.api.times import render_time
from kuota.api.timing import Budget
from kuota.scheduling.assignment.assigners import Assigners
from kuota.scheduling.model.usage import Usage
from kuota.scheduling.model.workloads import WorkloadInfo
from kuota.scheduling.policies.base import Policy
from kuota.scheduling.reasons import Inadmissible, WaitCode
from kuota.scheduling.state.queues import ClusterQueueState, CohortTree, LocalQueueState
from kuota.scheduling.state.scheduler_state import SchedulerState

DAY = 86_400
KEPT_DAYS = 400

_Queue = ClusterQueueState | LocalQueueState


class Payer(NamedTuple):
    cluster_queue: str
    local_queue: str  # namespace/name


@dataclass(slots=True)
class Account:
    days: dict[int, dict[str, float]] = field(default_factory=dict)  # resource-seconds, by day since 1970 in UTC
    through: float = 0  # all use before this moment is in `days`

    def charge(self, amounts: dict[str, float], start: float, end: float) -> None:
        start = max(start, self.through, end - KEPT_DAYS * DAY)
        while start < end:
            day = int(start // DAY)
            stop, used = min(end, (day + 1) * DAY), self.days.setdefault(day, {})
            for resource, amount in amounts.items():
                used[resource] = used.get(resource, 0) + amount * (stop - start)
            start = stop


class _Run(NamedTuple):
    amounts: dict[str, float]  # CPUs, bytes, devices
    since: float


class _Review(NamedTuple):
    due: float
    budget: Budget


class Budgets(Policy):
    """Whoever runs the scheduler says when jobs start and stop, since only it knows how long they really ran."""

    def __init__(self, state: SchedulerState, assigners: Assigners) -> None:
        super().__init__(state, assigners)
        self._cache = state.cache
        self.limits: dict[_Queue, Budget] = {}
        self._closed: dict[_Queue, float] = {}  # until when
        self.accounts: dict[Payer, Account] = {}
        self.running: dict[Payer, dict[str, _Run]] = {}  # by UID within
        self._payers: dict[str, list[Payer]] = {}  # by a ClusterQueue's name, and by a LocalQueue's key
        self._reviews: dict[_Queue, _Review] = {}  # those that still stand

    def on_queue_edited(self, queue: _Queue) -> None:
        if queue.timing.budget:
            self.limits[queue] = queue.timing.budget
        else:
            self.limits.pop(queue, None)
            self._closed.pop(queue, None)

    def why_inadmissible(
        self, local: LocalQueueState, queue: ClusterQueueState, info: WorkloadInfo | None
    ) -> Inadmissible | None:
        if local in self._closed:
            return self._spent_by(local, f"LocalQueue {local.key.partition('/')[2]}")
        return self._spent_by(queue, f"ClusterQueue {queue.name}") if queue in self._closed else None

    def close(self, name: str, until: float | None) -> None:
        """Keep new Workloads out of a ClusterQueue, or a LocalQueue by its key; or, with None, let them in again."""
        self._close(self._cache.locals.get(name) or self._cache.queues[name], until)

    def closed_in(self, tree: CohortTree) -> dict[str, float]:
        """Until when, by the names that `close` takes."""
        names = {name for queue in tree.queues for name in (queue.name, *queue.locals)}
        return {name: until for queue, until in self._closed.items() if (name := _name_of(queue)) in names}

    def open(self, payer: Payer, account: Account) -> None:
        if payer not in self.accounts:
            self.accounts[payer] = account
            for name in payer:
                self._payers.setdefault(name, []).append(payer)

    def start(self, payer: Payer, uid: str, usage: Usage, since: float) -> None:
        amounts: dict[str, float] = {}
        for (_, resource), amount in usage.items():
            amounts[resource] = amounts.get(resource, 0) + amount / (1000 if resource == "cpu" else 1)
        self.open(payer, Account())
        self.running.setdefault(payer, {})[uid] = _Run(amounts, since)
        self._note_new_rate(payer)

    def stop(self, payer: Payer, uid: str, at: float) -> None:
        if run := self.running.get(payer, {}).pop(uid, None):
            self.accounts[payer].charge(run.amounts, run.since, at)
            self._note_new_rate(payer)
            if not self.running[payer]:
                del self.running[payer]

    def settle(self, payer: Payer, now: float) -> Account:
        """Bring an account up to now."""
        account = self.accounts[payer]
        for run in self.running.get(payer, {}).values():
            account.charge(run.amounts, run.since, now)
        account.through = max(account.through, now)
        for day in [day for day in account.days if day < now // DAY - KEPT_DAYS]:
            del account.days[day]
        return account

    def is_budgeted(self, payer: Payer) -> bool:
        return any(queue in self.limits for queue in self._queues_of(payer))

    def enforce(self, now: float) -> float:
        """Close and open queues. Returns when that is next due if no job starts or stops."""
        old, self._reviews = self._reviews, {}
        for queue, budget in self.limits.items():
            review = old.get(queue)
            if review is None or review.budget is not budget or review.due <= now:  # An edit makes a new Budget.
                review = _Review(self._review(queue, budget, now), budget)
            self._reviews[queue] = review
        return min((review.due for review in self._reviews.values()), default=math.inf)

    def _close(self, queue: _Queue, until: float | None) -> None:
        if until == self._closed.get(queue):
            return
        if until is None:
            del self._closed[queue]
        else:
            self._closed[queue] = until
        self._cache.recheck(queue)

    def _spent_by(self, queue: _Queue, called: str) -> Inadmissible:
        spent, until = f"{called} has spent its budget of {self.limits[queue]}", render_time(self._closed[queue])
        return Inadmissible(WaitCode.BUDGET_SPENT, f"{spent}; the next period begins at {until}")

    def _queues_of(self, payer: Payer) -> list[_Queue]:
        queues = (self._cache.queues.get(payer.cluster_queue), self._cache.locals.get(payer.local_queue))
        return [queue for queue in queues if queue]

    def _note_new_rate(self, payer: Payer) -> None:
        if self._reviews:
            for queue in self._queues_of(payer):
                self._reviews.pop(queue, None)

    def _review(self, queue: _Queue, budget: Budget, now: float) -> float:
        start, end = budget.bounds(now)
        spent, rate = self._spent(queue, budget, start, now)
        left = budget.hours * 3600 - spent
        self._close(queue, until=end if left < 1e-3 else None)
        return min(end, now + left / rate) if left >= 1e-3 and rate else end

    def _spent(self, queue: _Queue, budget: Budget, start: float, now: float) -> tuple[float, float]:
        """Unit-seconds since `start`, and how many more each second."""
        spent = rate = 0.0
        for payer in self._payers.get(_name_of(queue), ()):
            days = self.settle(payer, now).days
            for day in range(int(start // DAY), int(now // DAY) + 1):
                spent += sum(n for resource, n in days.get(day, {}).items() if budget.counts(resource))
            for run in self.running.get(payer, {}).values():
                rate += sum(n for resource, n in run.amounts.items() if budget.counts(resource))
        return spent, rate


def _name_of(queue: _Queue) -> str:
    return queue.name if isinstance(queue, ClusterQueueState) else queue.key
