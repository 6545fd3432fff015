"""What the two ways of choosing victims have in common."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from kuota.scheduling.entries import Entry
from kuota.scheduling.queues import Queue
from kuota.scheduling.quota import PLANNED, Slot, Usage
from kuota.scheduling.reasons import Preemption


class Victim(NamedTuple):
    entry: Entry
    queue: Queue
    cause: Preemption

    def lift(self) -> None:
        """Take its usage out of PLANNED, to see what that would change."""
        assert self.entry.planned
        self.queue.charge(self.entry.planned.usage, PLANNED, -1)

    def restore(self) -> None:
        assert self.entry.planned
        self.queue.charge(self.entry.planned.usage, PLANNED)


class Need(NamedTuple):
    """A waiting entry's request, and the slots in which it does not fit."""

    entry: Entry
    queue: Queue
    usage: Usage
    short: Collection[Slot]
    protections: list[float]  # a search notes here when each that stood in its way ends

    def candidates(self, queue: Queue, cause: Preemption) -> list[Victim]:
        """The entries of `queue` that the policy lets it preempt and that use what it lacks."""
        policies = self.queue.spec.preemption
        policy = policies.within_cluster_queue if queue is self.queue else policies.reclaim_within_cohort
        if policy == "Never":
            return []
        ticket, duels = self.entry.ticket, queue.tree.duels
        found = [
            Victim(other, queue, cause)
            for other in queue.tenants
            if (
                policy == "Any"
                or other.ticket.priority < ticket.priority
                or (policy == "LowerOrNewerEqualPriority" and self.entry.order < other.order)
            )
            and other.planned
            and any(map(other.planned.usage.get, self.short))
            and not (duels and frozenset((ticket.uid, other.ticket.uid)) in duels)
        ]
        if not (found and queue.timing.min_runtime) or self._overrides_protection_in(queue):
            return found
        ends = [victim.entry.started + queue.timing.min_runtime if victim.entry.held else 0 for victim in found]
        self.protections.extend(end for end in ends if end > queue.tree.now)
        return [victim for victim, end in zip(found, ends, strict=True) if end <= queue.tree.now]

    def _overrides_protection_in(self, queue: Queue) -> bool:
        """An owner may take back what it lent, unless a cohort above both queues says otherwise."""
        theirs, ours = set(queue.lineage()), list(self.queue.lineage())
        if any(node.timing.protect_borrowers for node in ours if node in theirs):
            return False
        return any(all(node.owns(slot, self.usage[slot]) for slot in self.short) for node in ours if node not in theirs)

    def preference(self, victim: Victim) -> tuple[bool, float, int, float, int]:
        """Other queues go first, then the LocalQueue that used most, the lowest priority, the newest."""
        entry, own = victim.entry, victim.queue is self.queue
        past_usage = self.queue.rank_of(entry.ticket.local_queue) if own else 0
        return (own, -past_usage, entry.ticket.priority, -entry.since[0], -entry.since[1])


Search = Callable[[Need], list[Victim]]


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
