"""The one owner of all quota and node state. Tell it what happened, then `step` it while it is `busy`."""

import math
from collections.abc import Callable, Collection, Mapping
from itertools import count

from msgspec.structs import replace

from kuota.api.config import Configuration
from kuota.api.meta import Object
from kuota.api.queues import ResourceFlavor
from kuota.api.topology import Topology
from kuota.scheduling.assignment.assigners import Assigners
from kuota.scheduling.capacity.quota import PLANNED
from kuota.scheduling.cycle import Cycle
from kuota.scheduling.model.decisions import Decision
from kuota.scheduling.model.nodes import NodeInfo, OtherPods
from kuota.scheduling.model.shapes import WorkloadShape
from kuota.scheduling.model.workloads import Assignment, Entry, WorkloadInfo
from kuota.scheduling.pending.preemption_throttle import TICK_SECONDS
from kuota.scheduling.placement.second_pass import place_delayed, replace_nodes
from kuota.scheduling.placement.stored import with_nodes
from kuota.scheduling.policies.registry import Policies
from kuota.scheduling.reasons import NoPlace, Unsuitable
from kuota.scheduling.state.node_events import NodeEvents
from kuota.scheduling.state.queues import ClusterQueueState, CohortTree, LocalQueueState
from kuota.scheduling.state.scheduler_state import SchedulerState
from kuota.scheduling.state.snapshot import TreeSnapshot
from kuota.scheduling.view import SchedulerView

# An alarm for a tree names one of its queues.
_REVISIT, _TICK = "revisit/", "tick/"


class Scheduler:
    def __init__(self, config: Configuration) -> None:
        self._state = state = SchedulerState(config)
        self._cache, self._entries = state.cache, state.entries
        self._assigners = Assigners(config, state.placer)
        self._nodes = NodeEvents(state)
        self._policies = Policies(state, self._assigners)
        self._cycle = Cycle(state, self._assigners, self._policies, fair=config.fair_sharing is not None)
        self._arrivals = count()
        self.budgets = self._policies.budgets
        self.view = SchedulerView(config, state, self._policies)

    @classmethod
    def from_snapshot(cls, snapshot: TreeSnapshot) -> "Scheduler":
        """One of its own, to ask what would happen. In it, pods are ready at once."""
        copy = cls(replace(snapshot.config, wait_for_pods_ready=None))
        for obj in snapshot.queues.objects:
            copy.apply(obj)
        copy._cache.restore(snapshot.queues)
        for node in snapshot.nodes:
            copy.set_node(node)
        for name, pods in snapshot.other_pods.items():
            copy.set_other_pods(name, *pods)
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
        state = self._state
        unexplained = self._cycle.bulk_rejection.unexplained
        return bool(state.due or state.decisions or unexplained) or self._cache.stale or self._nodes.stale

    @property
    def next_alarm(self) -> float | None:
        """When `step` will have something to do even if nothing happens."""
        return self._state.alarms.next

    def has_work(self, now: float) -> bool:
        return self.busy or ((alarm := self.next_alarm) is not None and alarm <= now)

    def step(self, now: float) -> list[Decision]:
        """Run one cycle in one tree, which is short enough not to hold up an event loop."""
        state = self._state
        self.refresh()
        for name in state.alarms.take_due(now):
            self._on_alarm(name, now)
        if state.due:
            tree = next(iter(state.due))
            del state.due[tree]
            self._cycle.run(tree, now)
            self._set_alarms_for(tree)
        else:
            self._cycle.bulk_rejection.explain_some()
        decisions, state.decisions = state.decisions, []
        return decisions

    def apply(self, obj: Object, present: bool = True) -> None:
        """Take in a flavor, Topology, queue, cohort or check; or, without `present`, its deletion."""
        if queue := self._cache.apply(obj, present):
            for on_queue_edited in self._policies.on_queue_edited:
                on_queue_edited(queue)
        elif isinstance(obj, ResourceFlavor | Topology):
            self._nodes.note_layouts_edited()

    def set_node(self, node: NodeInfo) -> None:
        self._nodes.set_node(node.name, node)

    def remove_node(self, name: str) -> None:
        self._nodes.set_node(name, None)

    def set_other_pods(self, node_name: str, staying: Mapping[str, int], leaving: Mapping[str, int]) -> None:
        """What the pods on a node request in all, with `pods`, of those that no held placement covers."""
        self._nodes.set_other_pods(node_name, OtherPods(dict(staying), dict(leaving)))

    def set_namespace(self, name: str, labels: Mapping[str, str] | None) -> None:
        """None is for one that has been deleted."""
        self._cache.set_namespace(name, labels)

    def submit(self, info: WorkloadInfo) -> None:
        """The Workload waits: it is new, was edited, or has given its quota back."""
        entry, known = self._entry(info)
        if known and not entry.reserved and entry.info == info:
            return
        if entry.restarting and not entry.moving and self._may_keep_restart(entry, info):
            entry.info = info
            self._state.await_restart(entry)
            return
        before, evicted = entry.info, entry.reserved and not entry.planned
        destination = entry.planned if entry.moving else None
        self._state.vacate(entry)
        entry.info = info
        for on_submitted in self._policies.on_submitted:
            on_submitted(entry)
        if destination and self._policies.defragment.hold_again(entry, destination):
            return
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
            state.vacate(entry)
        if entry.reserved is None:
            state.dequeue(entry)
            entry.since = (since, next(state.sequence))
        elif entry.planned is None:
            leaving = True  # A preemption stands, even before its record can be seen.
        elif info.priority < entry.info.priority:
            state.wake(self._cache.queue(assignment.queue).tree)
        if _mobility(info) != _mobility(entry.info) and self._cache.queue(assignment.queue).timing.defragment:
            state.wake(self._cache.queue(assignment.queue).tree, {})
        entry.info, entry.last_reason, entry.started = info, None, started or since
        old = entry.reserved
        if assignment.placements:
            assignment = with_nodes(state.placer, assignment, old)
        if changed := old is None or _charge(old) != _charge(assignment):
            state.reserve(entry, assignment)
            if assignment.placements:
                self._nodes.note_less_room()
        if (changed or leaving) and not entry.restarting:
            state.plan(entry, None if leaving else assignment)
        state.note_readiness(entry, ready)
        for on_reserved in self._policies.on_reserved:
            on_reserved(entry)

    def place(self, uid: str, shape: WorkloadShape | None = None) -> Assignment | NoPlace | Unsuitable | None:
        """The second pass: find nodes for a Workload's `delayed` pod sets, without preempting, and charge them.

        `shape` has the pods as its admission checks have updated them. None is for a Workload that is not running.
        """
        return self._place_again(
            uid,
            lambda entry, held: place_delayed(
                self._state.placer, held, shape or held.shape or entry.info.shapes.listed[0]
            ),
        )

    def replace_nodes(self, uid: str, hostnames: Collection[str]) -> Assignment | NoPlace | Unsuitable | None:
        """Like `place`, for the pods that a Workload has on nodes that have failed."""
        return self._place_again(uid, lambda _, held: replace_nodes(self._state.placer, held, hostnames))

    def occupy(self, info: WorkloadInfo) -> None:
        """Charge a job that runs without quota to every flavor that suits it, until it has been stopped."""
        self.refresh()
        local = self._cache.locals.get(info.local_queue)
        if local and (queue := self._cache.queue_behind(local)):
            assignment = self._assigners.get(Entry(info, 0), queue).cautious_assignment(info.shapes.listed[0])
            self.reserve(info, assignment, info.queued_at, leaving=True)

    def remove(self, uid: str) -> None:
        """The Workload has ended, is gone, or is out of the queue for now."""
        self.refresh()
        if entry := self._entries.pop(uid, None):
            self._note_outside_change(entry.info)
            self._state.vacate(entry)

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
            if not queue.admission_fair_sharing:
                continue
            for local in queue.locals.values():
                assert local.recent_usage
                local.recent_usage.sample([entry.reserved.usage for entry in local.reserved if entry.reserved], now)
                self._state.changed.add(local)
                self._state.wake(queue.tree)

    def take_changed(self) -> set[ClusterQueueState | LocalQueueState]:
        """The queues whose state changed since the last call."""
        changed, self._state.changed = self._state.changed, set()
        return changed

    def refresh(self) -> None:
        """Let the edits to queues and nodes take effect."""
        if self._cache.stale:
            self._refresh_queues()
        if self._nodes.stale:
            self._nodes.refresh()

    def _place_again(
        self, uid: str, find: Callable[[Entry, Assignment], Assignment | NoPlace | Unsuitable]
    ) -> Assignment | NoPlace | Unsuitable | None:
        self.refresh()
        entry = self._entries.get(uid)
        if not (entry and entry.reserved and entry.planned is entry.reserved):
            return None
        if isinstance(found := find(entry, entry.reserved), Assignment):
            self._state.reassign(entry, found)
            for on_reserved in self._policies.on_reserved:
                on_reserved(entry)
        return found

    def _refresh_queues(self) -> None:
        state = self._state
        trees, locals_ = self._cache.refresh()
        rebuilt = {queue for tree in trees for queue in tree.queues}
        state.due = {tree: None for tree in state.due if rebuilt.isdisjoint(tree.queues)}
        again = [entry for local in locals_ for entry in local.waiting]
        for tree in trees:
            again += self._index_rebuilt(tree)
        for entry in again:
            state.dequeue(entry)
            state.enqueue(entry)
        state.changed.update(rebuilt, locals_)
        for local in locals_:
            self._cache.prune_local(local)
        for queue in rebuilt:
            self._cache.prune_queue(queue)

    def _index_rebuilt(self, tree: CohortTree) -> list[Entry]:
        """Wake a new tree's queues. Returns those that must queue again, since the quota set aside for them was cut."""
        cut = []
        for queue in tree.queues:
            if queue.pending:
                tree.active.join(queue)
                tree.active.awake[queue] = None
            for entry in queue.planned:
                if not entry.reserved:
                    tree.preemptors[entry] = queue
                    if self._is_overcommitted(entry):
                        cut.append(entry)
        self._state.wake(tree)
        return cut

    def _is_overcommitted(self, entry: Entry) -> bool:
        assert entry.planned
        queue = self._cache.queue(entry.planned.queue)
        overdrawn = any(queue.free(fr, PLANNED) < 0 for fr in entry.planned.usage)
        return overdrawn or not self._state.placer.still_holds(entry.planned)

    def _may_keep_restart(self, entry: Entry, info: WorkloadInfo) -> bool:
        unchanged = (info.local_queue, info.shapes) == (entry.info.local_queue, entry.info.shapes)
        inadmissible = info.inadmissible or self._state.why_inadmissible(self._state.local_of(entry), info)
        return unchanged and not (inadmissible or self._is_overcommitted(entry))

    def _set_alarms_for(self, tree: CohortTree) -> None:
        if tree.revisit_at < math.inf:
            self._state.alarms.set(tree.revisit_at, _REVISIT + tree.queues[0].name)
            tree.revisit_at = math.inf
        if tree.active.throttle.deferred:
            self._state.alarms.set((tree.now // TICK_SECONDS + 1) * TICK_SECONDS, _TICK + tree.queues[0].name)

    def _on_alarm(self, name: str, now: float) -> None:
        if entry := self._entries.get(name):
            for on_alarm in self._policies.on_alarm:
                on_alarm(entry, now)
        elif queue := self._cache.queues.get(name.partition("/")[2]):
            tree = queue.tree
            if name.startswith(_TICK):
                tree.active.offer(tree.active.throttle.tick())
                self._state.due[tree] = None
            else:
                self._state.wake(tree)

    def _entry(self, info: WorkloadInfo) -> tuple[Entry, bool]:
        self.refresh()
        known = info.uid in self._entries
        if not known:
            self._entries[info.uid] = Entry(info, next(self._arrivals))
        return self._entries[info.uid], known

    def _note_outside_change(self, info: WorkloadInfo) -> None:
        """A Workload came, changed or ended, and not through a preemption.

        So its queue may search for victims at once, and Workloads that have preempted each other may do so again.
        """
        local = self._cache.locals.get(info.local_queue)
        if local and (queue := self._cache.queue_behind(local)):
            queue.tree.active.throttle.allow_now(queue)
            while queue.tree.recent_preemptions:
                queue.tree.active.note_taken(queue.tree.recent_preemptions.popitem()[1])


def _mobility(info: WorkloadInfo) -> tuple[object, ...]:
    return (info.priority, info.disruption_budgets) if info.movable else ()


def _charge(assignment: Assignment) -> tuple[object, ...]:
    return assignment.queue, assignment.usage, assignment.placements
