"""Chooses victims under fair sharing: from whoever borrows the most for their weight."""

from collections import deque
from collections.abc import Sequence
from itertools import groupby

from kuota.api.config import Strategy
from kuota.scheduling.capacity.quota import QuotaPool, Share
from kuota.scheduling.capacity.transaction import Trial
from kuota.scheduling.preemption.victims import Preemptor, Victim, spare
from kuota.scheduling.reasons import Preemption
from kuota.scheduling.state.queues import ClusterQueueState

# Where shares are nearly even, each eviction tips them again. In a large tree the same jobs would be evicted over and
# over, so one that keeps losing gets to run for a while each time that it starts.
_LOSSES_BEFORE_PROTECTION = 2
_PROTECTION_SECONDS = 600


def find_victims(strategies: Sequence[Strategy], preemptor: Preemptor) -> list[Victim]:
    """The fewest victims that make room, or none if no set of them does so fairly."""
    search = _Search(preemptor, strategies)
    if not search.has_prospects():
        return []
    with preemptor.capacity.trial() as trial:
        return search.run(trial)


class _Search:
    def __init__(self, preemptor: Preemptor, strategies: Sequence[Strategy]) -> None:
        self._preemptor = preemptor
        self._strategies = strategies
        self._own_side = list(preemptor.queue.path_to_root())
        usage = preemptor.assignment.usage
        self._within_nominal = all(preemptor.queue.owns(fr, usage[fr]) for fr in preemptor.short)
        self._removed: list[Victim] = []
        # Each in order of preference, and filled when it is first needed.
        self._candidates: dict[ClusterQueueState, deque[Victim]] = {}

    def has_prospects(self) -> bool:
        queue = self._preemptor.queue
        return bool(
            self._candidates_in(queue) or (queue.reclaims and self._own_side[-1].borrowers_in(self._preemptor.short))
        )

    def run(self, trial: Trial) -> list[Victim]:
        # Shares are judged as they would be with the preemptor running.
        trial.reserve(self._preemptor.queue, self._preemptor.assignment)
        passed_over: list[Victim] = []
        if not (self._first_pass(trial, passed_over) or self._second_pass(trial, passed_over)):
            return []
        victims = spare(trial, self._removed, self._fits)
        return victims if self._are_still_fair(trial, victims) else []

    def _first_pass(self, trial: Trial, passed_over: list[Victim]) -> bool:
        while candidates := self._from_highest_share(self._own_side[-1], by_share=not self._within_nominal):
            while candidates:
                victim = candidates.popleft()
                if victim.cause is not Preemption.FAIR_SHARING or self._allows(self._strategies[0], victim):
                    if self._take(trial, victim):
                        return True
                    break
                passed_over.append(victim)
        return False

    def _second_pass(self, trial: Trial, passed_over: list[Victim]) -> bool:
        """The second strategy takes at most one more from each queue."""
        if not passed_over:
            return False
        for victim in reversed(passed_over):
            self._candidates[victim.queue].appendleft(victim)
        while len(self._strategies) > 1 and (candidates := self._from_highest_share(self._own_side[-1], by_share=True)):
            victim = candidates[0]
            candidates.clear()
            if self._allows(self._strategies[1], victim) and self._take(trial, victim):
                return True
        return False

    def _take(self, trial: Trial, victim: Victim) -> bool:
        victim.remove(trial)
        self._removed.append(victim)
        return self._fits()

    def _fits(self) -> bool:
        preemptor = self._preemptor
        with preemptor.capacity.trial() as trial:
            trial.release(preemptor.queue, preemptor.assignment)
            return preemptor.fits()

    def _allows(self, strategy: Strategy, victim: Victim) -> bool:
        ours, theirs = self._rivals(victim.queue)
        if strategy == "LessThanInitialShare":
            return ours.share() < theirs.share()
        with self._preemptor.capacity.trial() as trial:
            victim.remove(trial)
            return ours.share() <= theirs.share()

    def _are_still_fair(self, trial: Trial, victims: list[Victim]) -> bool:
        """Sparing a victim on the preemptor's side raises its share again. Were the others still
        taken, they could claim their quota back at once, and the two would evict each other for ever.
        """
        # The farthest go back first, so that each is judged with our side as it will end up.
        for victim in reversed(sorted(victims, key=self._distance)):  # noqa: C413
            victim.put_back(trial)
            if victim.cause is Preemption.FAIR_SHARING and not any(self._allows(s, victim) for s in self._strategies):
                return False
        return True

    def _distance(self, victim: Victim) -> int:
        return -1 if victim.queue is self._preemptor.queue else self._own_side.index(self._rivals(victim.queue)[0])

    def _rivals(self, queue: ClusterQueueState) -> tuple[QuotaPool, QuotaPool]:
        """The two children of the lowest common cohort that lead to the preemptor and to `queue`."""
        theirs = next(pool for pool in queue.path_to_root() if pool.parent in self._own_side)
        return next(pool for pool in self._own_side if pool.parent is theirs.parent), theirs

    def _from_highest_share(self, pool: QuotaPool, by_share: bool) -> deque[Victim] | None:
        """From here down, at each level the child with the highest share that has a victim left.

        With `by_share`, a side that is poorer than ours is left out, since no strategy takes from it.
        """
        if isinstance(pool, ClusterQueueState):
            return self._candidates_in(pool)
        sides = pool.borrowers_in(self._preemptor.short) if self._preemptor.queue.reclaims else {}
        ours = self._own_side[self._own_side.index(pool) - 1] if pool in self._own_side else None
        least = ours.share() if ours and by_share and sides else Share(False, 0)
        rivals = [side for side in sides if side is not ours and side.share() >= least and any(side.borrowed.values())]
        if ours:
            rivals.append(ours)
        for _, group in groupby(sorted(rivals, key=QuotaPool.share, reverse=True), key=QuotaPool.share):
            equals = list(group)
            for side in sorted(equals, key=self._tie_break) if len(equals) > 1 else equals:
                if candidates := self._from_highest_share(side, by_share):
                    return candidates
        return None

    def _tie_break(self, pool: QuotaPool) -> tuple[bool, tuple[object, ...], str]:
        candidates = self._candidates_in(pool) if isinstance(pool, ClusterQueueState) else None
        return bool(candidates), self._preemptor.preference(candidates[0]) if candidates else (), pool.name

    def _is_unprotected(self, victim: Victim) -> bool:
        entry = victim.entry
        if victim.cause is not Preemption.FAIR_SHARING or entry.fair_share_losses < _LOSSES_BEFORE_PROTECTION:
            return True
        # Protections end together, since the whole tree is tried again when one does.
        ends = (entry.since[0] // _PROTECTION_SECONDS + 2) * _PROTECTION_SECONDS
        if protected := self._preemptor.queue.tree.now < ends:
            self._preemptor.protections.append(ends)
        return not protected

    def _candidates_in(self, queue: ClusterQueueState) -> deque[Victim]:
        if queue not in self._candidates:
            preemptor, own = self._preemptor, queue is self._preemptor.queue
            cause = (
                Preemption.IN_QUEUE if own else Preemption.RECLAIM if self._within_nominal else Preemption.FAIR_SHARING
            )
            found = preemptor.candidates(queue, cause) if own or queue.borrows(preemptor.short) else []
            self._candidates[queue] = deque(sorted(filter(self._is_unprotected, found), key=preemptor.preference))
        return self._candidates[queue]
