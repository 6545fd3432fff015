"""The one owner of all quota state. Tell it what happened, then `step` it while it is `busy`."""

import math
from collections.abc import Mapping
from heapq import heappop, heappush
from itertools import count

from msgspec.structs import replace

from kuota.api.config import Configuration
from kuota.api.meta import Object
from kuota.scheduling.capacity.quota import PLANNED
from kuota.scheduling.cycle import Cycle
from kuota.scheduling.model.decisions import Admit, Decision
from kuota.scheduling.model.workloads import Assignment, Entry, WorkloadInfo
from kuota.scheduling.pending.preemption_throttle import TICK_SECONDS
from kuota.scheduling.policies.budgets import Budgets
from kuota.scheduling.policies.growth import better_shapes
from kuota.scheduling.state.queue_cache import QueueCache
from kuota.scheduling.state.queues import ClusterQueueState, CohortTree, LocalQueueState
from kuota.scheduling.state.scheduler_state import SchedulerState
from kuota.scheduling.state.snapshot import TreeSnapshot
from kuota.scheduling.view import SchedulerView

# An alarm for a tree names one of its queues.
_REVISIT, _TICK = "revisit/", "tick/"


class Scheduler:
    def __init__(self, config: Configuration) -> None:
        self._cache = QueueCache(config)
        self._state = SchedulerState(self._cache)
        self._entries = self._state.entries
        self._cycle = Cycle(self._state, config)
        self.budgets = Budgets(self._cache)
        self.view = SchedulerView(config, self._state, self.budgets)
        self._arrivals = count()
        self._alarms: list[tuple[float, str]] = []  # a heap, for UIDs and for queues
        self._alarm_set: set[tuple[float, str]] = set()

    @classmethod
    def from_snapshot(cls, snapshot: TreeSnapshot) -> "Scheduler":
        """One of its own, to ask what would happen. In it, pods are ready at once."""
        copy = cls(replace(snapshot.config, wait_for_pods_ready=None))
        copy._cache.restore(snapshot.queues)
        for name, until in snapshot.closed.items():
            copy.budgets.close(name, until)
        for running in sorted(snapshot.running, key=lambda running: running.since):
            copy.reserve(running.as_victim(), running.assignment, running.since[0], started=running.started)
        for _, info in sorted(snapshot.waiting, key=lambda pair: pair[0]):
            copy.submit(info)
        for uid in snapshot.fair_share_losses.keys() & copy._entries.keys():
            copy._entries[uid].fair_share_losses = snapshot.fair_share_losses[uid]
        return copy

    @property
    def busy(self) -> bool:
        return (
            bool(self._state.due or self._state.decisions or self._cycle.bulk_rejection.unexplained)
            or self._cache.stale
        )

    @property
    def next_alarm(self) -> float | None:
        """When `step` will have something to do even if nothing happens."""
        return self._alarms[0][0] if self._alarms else None

    def has_work(self, now: float) -> bool:
        return self.busy or bool(self._alarms and self._alarms[0][0] <= now)

    def step(self, now: float) -> list[Decision]:
        """Run one cycle in one tree, which is short enough not to hold up an event loop."""
        state = self._state
        self.refresh()
        while self._alarms and self._alarms[0][0] <= now:
            at, uid = heappop(self._alarms)
            self._alarm_set.discard((at, uid))
            if uid in self._entries:
                self._on_workload_alarm(self._entries[uid], now)
            elif queue := self._cache.queues.get(uid.partition("/")[2]):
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
            if isinstance(decision, Admit) and decision.info.uid in self._entries:
                self._plan_growth(self._entries[decision.info.uid])
        return decisions

    def apply(self, obj: Object, present: bool = True) -> None:
        """Take in a flavor, queue, cohort or check; or, without `present`, its deletion."""
        self._cache.apply(obj, present)

    def set_namespace(self, name: str, labels: Mapping[str, str] | None) -> None:
        """None is for one that has been deleted."""
        self._cache.set_namespace(name, labels)

    def submit(self, info: WorkloadInfo) -> None:
        """The Workload waits: it is new, was edited, or has given its quota back."""
        entry, known = self._entry(info)
        if known and not entry.reserved and entry.info == info:
            return
        if entry.growing and entry.planned and self._may_keep_growth(entry, info):
            self._state.reserve(entry, None)
            entry.info = info
            self._state.await_growth(entry)
            self._cycle.note_readiness(entry, ready=True)
            return
        before, evicted = entry.info, entry.reserved and not entry.planned
        self._vacate(entry)
        entry.info, entry.holding_out = info, info.shrink_at > 0
        if entry.holding_out:
            self._set_alarm(info.shrink_at, info.uid)
        self._state.enqueue(entry)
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
        state = self._state
        if entry.info.local_queue != info.local_queue:
            self._vacate(entry)
        if entry.reserved is None:
            state.dequeue(entry)
            entry.since = (since, next(self._cycle.sequence))
        elif entry.planned is None:
            leaving = True  # A preemption stands, even before its record can be seen.
        elif info.priority < entry.info.priority:
            state.wake(self._cache.queue(assignment.queue).tree)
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
        local = self._cache.locals.get(info.local_queue)
        if local and (queue := self._cache.queue_behind(local)):
            assignment = self._cycle.assigner(Entry(info, 0), queue).cautious_assignment(info.shapes.listed[0])
            self.reserve(info, assignment, info.queued_at, leaving=True)

    def remove(self, uid: str) -> None:
        """The Workload has ended, is gone, or is out of the queue for now."""
        self.refresh()
        if entry := self._entries.pop(uid, None):
            self._note_outside_change(entry.info)
            self._vacate(entry)

    def note_run_time(self, uid: str, local_queue: str, gpus: int, seconds: float) -> None:
        """A job has succeeded. Jobs like it that declare no run time are expected to take as long."""
        self._cache.history.note(uid, local_queue, gpus, seconds)

    def start_sampling(self, now: float) -> None:
        """For a clock that is not the one by which the LocalQueues were created."""
        for local in self._cache.locals.values():
            if local.recent_usage:
                local.recent_usage.sampled_at = now

    def sample_usage(self, now: float) -> None:
        """Bring each LocalQueue's past usage up to date. Call it once every sampling interval."""
        self.refresh()
        for queue in self._cache.queues.values():
            for local in queue.locals.values() if queue.admission_fair_sharing else ():
                assert local.recent_usage
                local.recent_usage.sample([entry.reserved.usage for entry in local.reserved if entry.reserved], now)
                self._state.changed.add(local)
                self._state.wake(queue.tree)

    def take_changed(self) -> set[ClusterQueueState | LocalQueueState]:
        """The queues whose state changed since the last call."""
        changed, self._state.changed = self._state.changed, set()
        return changed

    def refresh(self) -> None:
        """Let the edits to the queue cache take effect."""
        if not self._cache.stale:
            return
        state = self._state
        trees, locals_ = self._cache.refresh()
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
            self._cache.prune(local)

    def _may_keep_growth(self, entry: Entry, info: WorkloadInfo) -> bool:
        unchanged = (info.local_queue, info.shapes) == (entry.info.local_queue, entry.info.shapes)
        local = self._state.local_of(entry)
        assert entry.planned
        queue = self._cache.queue(entry.planned.queue)
        overcommitted = any(queue.free(fr, PLANNED) < 0 for fr in entry.planned.usage)
        return unchanged and not (overcommitted or info.inadmissible or self._cache.why_inadmissible(local))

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
            self._state.due[tree] = None
        else:
            self._state.wake(tree)

    def _on_workload_alarm(self, entry: Entry, now: float) -> None:
        """An alarm is never cancelled, so it may find that its reason has gone."""
        state, info = self._state, entry.info
        if entry.holding_out and now >= info.shrink_at and not (entry.reserved or entry.planned):
            state.dequeue(entry)
            entry.holding_out = False
            state.enqueue(entry)
        elif entry.planned and not entry.growing and better_shapes(entry):
            if now >= entry.since[0] + (info.grow_after or 0):
                queue = self._cache.queue(entry.planned.queue)
                queue.growers[entry] = queue.tree.growing[queue] = state.due[queue.tree] = None
                queue.tree.may_grow = True
        elif now >= info.shrink_at:
            entry.holding_out = False

    def _entry(self, info: WorkloadInfo) -> tuple[Entry, bool]:
        self.refresh()
        known = info.uid in self._entries
        if not known:
            self._entries[info.uid] = Entry(info, next(self._arrivals))
        return self._entries[info.uid], known

    def _vacate(self, entry: Entry) -> None:
        self._state.dequeue(entry)
        self._state.plan(entry, None)
        self._state.reserve(entry, None)
        self._cycle.note_readiness(entry, ready=True)
        self._cache.prune(self._state.local_of(entry))

    def _note_outside_change(self, info: WorkloadInfo) -> None:
        """A Workload came, changed or ended. Its queue may search for victims at once, and in its tree any two
        Workloads of which one has preempted the other may be matched again.
        """
        local = self._cache.locals.get(info.local_queue)
        if local and (queue := self._cache.queue_behind(local)):
            queue.tree.active.throttle.allow_now(queue)
            while queue.tree.recent_preemptions:
                queue.tree.active.note_taken(queue.tree.recent_preemptions.popitem()[1])
