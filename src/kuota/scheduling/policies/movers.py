"""Which running Workloads may be moved for a waiting one."""

from collections import Counter
from collections.abc import Iterator
from enum import StrEnum

from kuota.scheduling.capacity.quota import PLANNED, RESERVED
from kuota.scheduling.model.workloads import Entry
from kuota.scheduling.state.queues import ClusterQueueState
from kuota.scheduling.state.scheduler_state import SchedulerState

BUDGET_LAG = 60  # For so many seconds a PodDisruptionBudget may not yet count the pods that a move has stopped.


class Obstacle(StrEnum):
    """Why a Workload stays where it is, worded to follow its name."""

    NOT_RESUMABLE = "is not known to resume after a stop"
    HIGHER_PRIORITY = "has a higher priority"
    CANNOT_RESTART = "could not start again at once"
    DISRUPTION_BUDGET = "is covered by a PodDisruptionBudget that allows no such stop now"
    PROTECTED = "is in its protected run time"
    MOVED_RECENTLY = "was moved too recently"
    NOT_OPTED_IN = "is in a ClusterQueue that has not opted in"
    BUDGETS_UNREAD = "may have a PodDisruptionBudget that has not been read"


class Movers:
    """As of one moment, for one waiting Workload."""

    def __init__(self, state: SchedulerState, waiting: Entry, queue: ClusterQueueState, now: float) -> None:
        self._state, self._waiting, self._now = state, waiting, now
        queues = [other for tree in state.sharing_nodes(queue.tree) for other in tree.queues]
        planned = {entry: other for other in queues for entry in other.planned}
        running = [entry for entry in planned if entry.planned is entry.reserved and _has_nodes(entry)]
        # Those that lose the least by a restart are first.
        running.sort(key=lambda entry: (entry.info.priority, -entry.since[0], -entry.since[1]))
        self.running = {entry: planned[entry] for entry in running}
        self.changes_at: list[float] = []  # when time alone removes an obstacle that was found
        self._stopped = Counter[str]()  # by PodDisruptionBudget
        for entry in planned:
            budgets = entry.info.disruption_budgets
            if budgets and (entry.moving or self._is_before(entry.last_moved + BUDGET_LAG)):
                self._stopped.update({name: pods for name, pods, _ in budgets})

    def obstacle(self, entry: Entry) -> Obstacle | None:
        queue = self.running[entry]
        if not entry.info.movable:
            return Obstacle.NOT_RESUMABLE
        if entry.info.priority > self._waiting.info.priority:
            return Obstacle.HIGHER_PRIORITY
        if not self._restarts_at_once(entry, queue):
            return Obstacle.CANNOT_RESTART
        if any(self.too_many([entry])):
            return Obstacle.DISRUPTION_BUDGET
        if queue.timing.min_runtime and self._is_before(entry.started + queue.timing.min_runtime):
            return Obstacle.PROTECTED
        if self._is_before(entry.last_moved + queue.timing.move_interval):
            return Obstacle.MOVED_RECENTLY
        if not queue.timing.defragment:
            return Obstacle.NOT_OPTED_IN
        return Obstacle.BUDGETS_UNREAD if entry.info.disruption_budgets is None else None

    def too_many(self, entries: list[Entry]) -> Iterator[Entry]:
        """Those that their PodDisruptionBudgets do not allow on top of the ones before them."""
        stopped = Counter[str]()
        for entry in entries:
            budgets = entry.info.disruption_budgets or ()
            if any(self._stopped[name] + stopped[name] + pods > allowed for name, pods, allowed in budgets):
                yield entry
            else:
                stopped.update({name: pods for name, pods, _ in budgets})

    def _restarts_at_once(self, entry: Entry, queue: ClusterQueueState) -> bool:
        """Admission checks would have to pass again, and a queue that is over its quota admits nothing."""
        assert entry.reserved
        if queue.spec.checks or self._state.why_inadmissible(self._state.local_of(entry), entry.info):
            return False
        return all(queue.free(fr, kind) >= 0 for fr in entry.reserved.usage for kind in (PLANNED, RESERVED))

    def _is_before(self, moment: float) -> bool:
        if before := self._now < moment:
            self.changes_at.append(moment)
        return before


def _has_nodes(entry: Entry) -> bool:
    """A placement that names only racks could not record a move within one."""
    placements = entry.reserved.placements if entry.reserved else []
    return bool(placements) and all(placement.names_nodes for placement in placements)
