"""The one owner of all quota state. Tell it what happened, then `step` it while it is `busy`."""

import math
from heapq import heappop, heappush
from itertools import count

from kuota.api.config import Configuration
from kuota.scheduling.capacity.quota import PLANNED
from kuota.scheduling.cycle import Cycle
from kuota.scheduling.model.decisions import Admit, Decision
from kuota.scheduling.model.workloads import Assignment, Entry, WorkloadInfo
from kuota.scheduling.pending.preemption_throttle import TICK_SECONDS
from kuota.scheduling.policies.growth import better_shapes
from kuota.scheduling.reasons import VACATING, Reason
from kuota.scheduling.state.queue_cache import QueueCache
from kuota.scheduling.state.queues import ClusterQueueState, CohortTree, LocalQueueState
from kuota.scheduling.state.scheduler_state import SchedulerState

# An alarm for a tree names one of its queues.
_REVISIT, _TICK = "revisit/", "tick/"


class Scheduler:
    def __init__(self, config: Configuration) -> None:
        self.config = config
        self.cache = QueueCache(config)
        self.entries: dict[str, Entry] = {}  # by UID
        self.state = SchedulerState(self.cache)
        self._cycle = Cycle(self.state, config)
        self._arrivals = count()
        self._alarms: list[tuple[float, str]] = []  # a heap, for UIDs and for queues
        self._alarm_set: set[tuple[float, str]] = set()

    @property
    def busy(self) -> bool:
        return (
            bool(self.state.due or self.state.decisions or self._cycle.bulk_rejection.unexplained) or self.cache.stale
        )

    @property
    def next_alarm(self) -> float | None:
        """When `step` will have something to do even if nothing happens."""
        return self._alarms[0][0] if self._alarms else None

    def has_work(self, now: float) -> bool:
        return self.busy or bool(self._alarms and self._alarms[0][0] <= now)

    def step(self, now: float) -> list[Decision]:
        """Run one cycle in one tree, which is short enough not to hold up an event loop."""
        state = self.state
        self.refresh()
        while self._alarms and self._alarms[0][0] <= now:
            at, uid = heappop(self._alarms)
            self._alarm_set.discard((at, uid))
            if uid in self.entries:
                self._on_workload_alarm(self.entries[uid], now)
            elif queue := self.cache.queues.get(uid.partition("/")[2]):
                self._on_tree_alarm(queue.tree, tick=uid.startswith(_TICK))
        if state.due:
            tree = next(iter(state.due))
            del state.due[tree]
            self._cycle.run(tree, now)
            if tree.revisit_at < math.inf:
                self._set_alarm(tree.revisit_at, _REVISIT + tree.queues[0].name)
                tree.revisit_at = math.inf
            if tree.active.throttle.deferred:
                self._set_alarm((now // TICK_SECONDS + 1) * TICK_SECONDS, _TICK + tree.queues[0].name)
        else:
            self._cycle.bulk_rejection.explain_some()
        decisions, state.decisions = state.decisions, []
        for decision in decisions:
            if isinstance(decision, Admit) and decision.info.uid in self.entries:
                self._plan_growth(self.entries[decision.info.uid])
        return decisions

    def submit(self, info: WorkloadInfo) -> None:
        """The Workload waits: it is new, was edited, or has given its quota back."""
        entry, known = self._entry(info)
        if known and not entry.reserved and entry.info == info:
            return
        if entry.growing and entry.planned and self._may_keep_growth(entry, info):
            self.state.reserve(entry, None)
            entry.info = info
            self.state.await_growth(entry)
            self._cycle.note_readiness(entry, ready=True)
            return
        before, evicted = entry.info, entry.reserved and not entry.planned
        self._vacate(entry)
        entry.info, entry.holding_out = info, info.shrink_at > 0
        if entry.holding_out:
            self._set_alarm(info.shrink_at, info.uid)
        self.state.enqueue(entry)
        if not evicted:
            self._note_outside_change(before)
            self._note_outside_change(info)

    def reserve(
        self,
        info: WorkloadInfo,
        assignment: Assignment,
        since: float,
        *,
        leaving: bool = False,
        ready: bool = True,
        started: float = 0,
    ) -> None:
        """The Workload holds quota, whether or not this scheduler gave it. `leaving` ones are stopping."""
        entry, _ = self._entry(info)
        state = self.state
        if entry.info.local_queue != info.local_queue:
            self._vacate(entry)
        if entry.reserved is None:
            state.dequeue(entry)
            entry.since = (since, next(self._cycle.sequence))
        elif entry.planned is None:
            leaving = True  # A preemption stands, even before its record can be seen.
        elif info.priority < entry.info.priority:
            state.wake(self.cache.queue(assignment.queue).tree)
        entry.info, entry.last_reason, entry.started = info, None, started or since
        if changed := (
            entry.reserved is None
            or (entry.reserved.queue, entry.reserved.usage) != (assignment.queue, assignment.usage)
        ):
            state.reserve(entry, assignment)
        if (changed or leaving) and not entry.growing:
            state.plan(entry, None if leaving else assignment)
        self._cycle.note_readiness(entry, ready)
        self._plan_growth(entry)

    def occupy(self, info: WorkloadInfo) -> None:
        """Charge a job that runs without quota to every flavor that suits it, until it has been stopped."""
        self.refresh()
        local = self.cache.locals.get(info.local_queue)
        if local and (queue := self.cache.queue_behind(local)):
            assignment = self._cycle.assigner(Entry(info, 0), queue).cautious_assignment(info.shapes.listed[0])
            self.reserve(info, assignment, info.queued_at, leaving=True)

    def remove(self, uid: str) -> None:
        """The Workload has ended, is gone, or is out of the queue for now."""
        self.refresh()
        if entry := self.entries.pop(uid, None):
            self._note_outside_change(entry.info)
            self._vacate(entry)

    def reason(self, uid: str) -> Reason | None:
        """Why a Workload waits, as of the last time that it was tried."""
        entry = self.entries.get(uid)
        if entry is None or entry.reserved:
            return None
        if entry.planned:
            return VACATING
        if (queue := self.state.pending_in.get(entry)) is None:
            return entry.inadmissible
        head, eq_class = queue.head(), queue.pending.class_of(entry)
        parked = queue.timing.backfill and eq_class and head and eq_class.order < head.order
        if queue.strict and head and head.entries[0] is not entry and not parked:
            return queue.behind
        return (eq_class.reason if eq_class else None) or entry.last_reason

    def sample_usage(self, now: float) -> None:
        """Bring each LocalQueue's past usage up to date. Call it once every sampling interval."""
        self.refresh()
        for queue in self.cache.queues.values():
            for local in queue.locals.values() if queue.admission_fair_sharing else ():
                assert local.recent_usage
                local.recent_usage.sample([entry.reserved.usage for entry in local.reserved if entry.reserved], now)
                self.state.changed.add(local)
                self.state.wake(queue.tree)

    def take_changed(self) -> set[ClusterQueueState | LocalQueueState]:
        """The queues whose state changed since the last call."""
        changed, self.state.changed = self.state.changed, set()
        return changed

    def refresh(self) -> None:
        """Let the edits to the queue cache take effect."""
        if not self.cache.stale:
            return
        state = self.state
        trees, locals_ = self.cache.refresh()
        rebuilt = {queue for tree in trees for queue in tree.queues}
        state.due = {tree: None for tree in state.due if rebuilt.isdisjoint(tree.queues)}
        again = [entry for local in locals_ for entry in local.waiting]
        for tree in trees:
            for queue in (queue for queue in tree.queues if queue.pending):
                tree.active.join(queue)
                tree.active.awake[queue] = None
            tree.growing = dict.fromkeys(tree.queues)
            state.wake(tree)
            for queue in tree.queues:
                for entry in (entry for entry in queue.planned if not entry.reserved):
                    assert entry.planned
                    tree.preemptors[entry] = queue
                    if any(queue.free(fr, PLANNED) < 0 for fr in entry.planned.usage):
                        again.append(entry)  # The quota that was set aside for it has been cut.
        for entry in again:
            state.dequeue(entry)
            state.enqueue(entry)
        state.changed.update(rebuilt, locals_)
        for local in locals_:
            self.cache.prune(local)

    def _may_keep_growth(self, entry: Entry, info: WorkloadInfo) -> bool:
        unchanged = (info.local_queue, info.shapes) == (entry.info.local_queue, entry.info.shapes)
        local = self.state.local_of(entry)
        assert entry.planned
        queue = self.cache.queue(entry.planned.queue)
        overcommitted = any(queue.free(fr, PLANNED) < 0 for fr in entry.planned.usage)
        return unchanged and not (overcommitted or info.inadmissible or self.cache.why_inadmissible(local))

    def _plan_growth(self, entry: Entry) -> None:
        if entry.info.grow_after is not None and better_shapes(entry):
            self._set_alarm(entry.since[0] + entry.info.grow_after, entry.info.uid)

    def _set_alarm(self, at: float, name: str) -> None:
        if (alarm := (at, name)) not in self._alarm_set:
            self._alarm_set.add(alarm)
            heappush(self._alarms, alarm)

    def _on_tree_alarm(self, tree: CohortTree, tick: bool) -> None:
        if tick:
            tree.active.offer(tree.active.throttle.tick())
            self.state.due[tree] = None
        else:
            self.state.wake(tree)

    def _on_workload_alarm(self, entry: Entry, now: float) -> None:
        """An alarm is never cancelled, so it may find that its reason has gone."""
        state, info = self.state, entry.info
        if entry.holding_out and now >= info.shrink_at and not (entry.reserved or entry.planned):
            state.dequeue(entry)
            entry.holding_out = False
            state.enqueue(entry)
        elif entry.planned and not entry.growing and better_shapes(entry):
            if now >= entry.since[0] + (info.grow_after or 0):
                queue = self.cache.queue(entry.planned.queue)
                queue.growers[entry] = queue.tree.growing[queue] = state.due[queue.tree] = None
                queue.tree.may_grow = True
        elif now >= info.shrink_at:
            entry.holding_out = False

    def _entry(self, info: WorkloadInfo) -> tuple[Entry, bool]:
        self.refresh()
        known = info.uid in self.entries
        if not known:
            self.entries[info.uid] = Entry(info, next(self._arrivals))
        return self.entries[info.uid], known

    def _vacate(self, entry: Entry) -> None:
        self.state.dequeue(entry)
        self.state.plan(entry, None)
        self.state.reserve(entry, None)
        self._cycle.note_readiness(entry, ready=True)
        self.cache.prune(self.state.local_of(entry))

    def _note_outside_change(self, info: WorkloadInfo) -> None:
        """A Workload came, changed or ended. Its queue may search for victims at once, and in its tree any two
        Workloads of which one has preempted the other may be matched again.
        """
        local = self.cache.locals.get(info.local_queue)
        if local and (queue := self.cache.queue_behind(local)):
            queue.tree.active.throttle.allow_now(queue)
            while queue.tree.recent_preemptions:
                queue.tree.active.note_taken(queue.tree.recent_preemptions.popitem()[1])
