"""What the two ways of choosing victims have in common."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from kuota.scheduling.capacity.quota import PLANNED
from kuota.scheduling.model.usage import FlavorResource, Usage
from kuota.scheduling.model.workloads import Entry
from kuota.scheduling.reasons import Preemption
from kuota.scheduling.state.queues import ClusterQueueState


class Victim(NamedTuple):
    entry: Entry
    queue: ClusterQueueState
    cause: Preemption

    def lift(self) -> None:
        """Take its usage out of PLANNED, to see what that would change."""
        assert self.entry.planned
        self.queue.charge(self.entry.planned.usage, PLANNED, -1)

    def restore(self) -> None:
        assert self.entry.planned
        self.queue.charge(self.entry.planned.usage, PLANNED)


class Preemptor(NamedTuple):
    """A waiting entry's request, and the flavor resources in which it does not fit."""

    entry: Entry
    queue: ClusterQueueState
    usage: Usage
    short: Collection[FlavorResource]
    protections: list[float]  # a search notes here when each that stood in its way ends

    def candidates(self, queue: ClusterQueueState, cause: Preemption) -> list[Victim]:
        """The entries of `queue` that the policy lets it preempt and that use what it lacks."""
        policies = self.queue.spec.preemption
        policy = policies.within_cluster_queue if queue is self.queue else policies.reclaim_within_cohort
        if policy == "Never":
            return []
        info, recent_preemptions = self.entry.info, queue.tree.recent_preemptions
        found = [
            Victim(other, queue, cause)
            for other in queue.planned
            if (
                policy == "Any"
                or other.info.priority < info.priority
                or (policy == "LowerOrNewerEqualPriority" and self.entry.order < other.order)
            )
            and other.planned
            and any(map(other.planned.usage.get, self.short))
            and not (recent_preemptions and frozenset((info.uid, other.info.uid)) in recent_preemptions)
        ]
        if not (found and queue.timing.min_runtime) or self._overrides_protection_in(queue):
            return found
        ends = [victim.entry.started + queue.timing.min_runtime if victim.entry.reserved else 0 for victim in found]
        self.protections.extend(end for end in ends if end > queue.tree.now)
        return [victim for victim, end in zip(found, ends, strict=True) if end <= queue.tree.now]

    def _overrides_protection_in(self, queue: ClusterQueueState) -> bool:
        """An owner may take back what it lent, unless a cohort above both queues says otherwise."""
        theirs, ours = set(queue.path_to_root()), list(self.queue.path_to_root())
        if any(pool.timing.protect_borrowers for pool in ours if pool in theirs):
            return False
        return any(all(pool.owns(fr, self.usage[fr]) for fr in self.short) for pool in ours if pool not in theirs)

    def preference(self, victim: Victim) -> tuple[bool, float, int, float, int]:
        """Other queues go first, then the LocalQueue that used most, the lowest priority, the newest."""
        entry, own = victim.entry, victim.queue is self.queue
        recent_usage = self.queue.rank_of(entry.info.local_queue) if own else 0
        return (own, -recent_usage, entry.info.priority, -entry.since[0], -entry.since[1])


Search = Callable[[Preemptor], list[Victim]]


def spare(lifted: list[Victim], fits: Callable[[], bool]) -> list[Victim]:
    """Restore each victim that turns out not to be needed, the last chosen first. Returns the rest."""
    needed = lifted[-1:]
    for victim in reversed(lifted[:-1]):
        victim.restore()
        if not fits():
            victim.lift()
            needed.append(victim)
    return needed[::-1]


def restore(victims: list[Victim]) -> None:
    for victim in victims:
        victim.restore()
