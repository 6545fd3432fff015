"""What all ways of choosing victims have in common."""

from collections.abc import Callable, Collection, Container, Iterable
from typing import NamedTuple

from kuota.scheduling.capacity.transaction import Capacity, Trial
from kuota.scheduling.model.usage import FlavorResource
from kuota.scheduling.model.workloads import Assignment, Entry
from kuota.scheduling.reasons import Preemption
from kuota.scheduling.state.queues import ClusterQueueState


class Victim(NamedTuple):
    entry: Entry
    queue: ClusterQueueState
    cause: Preemption

    def remove(self, trial: Trial) -> None:
        """See what it would change if this one were evicted."""
        assert self.entry.planned
        trial.release(self.queue, self.entry.planned)

    def put_back(self, trial: Trial) -> None:
        assert self.entry.planned
        trial.reserve(self.queue, self.entry.planned)


class Preemptor(NamedTuple):
    """A waiting entry that needs room. A search removes victims on trial until `fits` says yes."""

    entry: Entry
    queue: ClusterQueueState
    assignment: Assignment
    short: Collection[FlavorResource]  # what it lacks; a victim must use some of that
    fits: Callable[[], bool]  # does it fit now?
    capacity: Capacity
    protections: list[float]  # a search notes here when each that stood in its way ends
    in_the_way: Container[Entry] = ()  # those on the nodes that it is after, which go first among their equals
    takes_others: bool = True

    def candidates(self, queue: ClusterQueueState, cause: Preemption) -> list[Victim]:
        """The entries of `queue` that the policy lets it preempt and that use what it lacks."""
        policies = self.queue.spec.preemption
        policy = policies.within_cluster_queue if queue is self.queue else policies.reclaim_within_cohort
        if policy == "Never":
            return []
        info, recent_preemptions = self.entry.info, queue.tree.recent_preemptions
        in_the_way, short = self.in_the_way, self.short if self.takes_others else ()
        found = [
            Victim(other, queue, cause)
            for other in queue.planned
            if (
                policy == "Any"
                or other.info.priority < info.priority
                or (policy == "LowerOrNewerEqualPriority" and self.entry.order < other.order)
            )
            and other.planned
            and (other in in_the_way or any(map(other.planned.usage.get, short)))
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
        usage = self.assignment.usage
        return any(all(pool.owns(fr, usage[fr]) for fr in self.short) for pool in ours if pool not in theirs)

    def preference(self, victim: Victim) -> tuple[bool, float, int, bool, float, int]:
        """Other queues go first, then the LocalQueue that used most, then the lowest priority.

        That is their rank. Of those that rank alike, the ones in its way go first, and then the newest.
        """
        entry, own = victim.entry, victim.queue is self.queue
        recent_usage = self.queue.rank_of(entry.info.local_queue) if own else 0
        return (own, -recent_usage, entry.info.priority, entry not in self.in_the_way, -entry.since[0], -entry.since[1])

    def rank(self, victim: Victim) -> tuple[bool, float, int]:
        return self.preference(victim)[:3]


Search = Callable[[Preemptor], list[Victim]]
Aim = Callable[[Search, Preemptor], list[Victim]]  # runs a search, and steers it to the victims that it wants


def fewest(capacity: Capacity, candidates: Iterable[Victim], fits: Callable[[], bool]) -> list[Victim]:
    """Take candidates in order until there is room, and spare those that are not needed. Empty if all are too few.

    Each candidate is asked for with those before it removed.
    """
    removed: list[Victim] = []
    with capacity.trial() as trial:
        for victim in candidates:
            victim.remove(trial)
            removed.append(victim)
            if fits():
                return spare(trial, removed, fits)
    return []


def spare(trial: Trial, removed: list[Victim], fits: Callable[[], bool]) -> list[Victim]:
    """Put back each victim that turns out not to be needed, the last chosen first. Returns the rest."""
    needed = removed[-1:]
    for victim in reversed(removed[:-1]):
        victim.put_back(trial)
        if not fits():
            victim.remove(trial)
            needed.append(victim)
    return needed[::-1]
