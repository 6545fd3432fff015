"""Chooses victims under fair sharing: from whoever borrows the most for their weight."""

from collections import deque
from collections.abc import Sequence
from itertools import groupby

from kuota.api.config import Strategy
from kuota.scheduling.queues import Queue
from kuota.scheduling.quota import PLANNED, Node, Share
from kuota.scheduling.reasons import Preemption
from kuota.scheduling.victims import Need, Victim, restore, spare

# Where shares are nearly even, each eviction tips them again. In a large tree the same jobs would be evicted over and
# over, so one that keeps losing gets to run for a while each time that it starts.
_LOSSES_BEFORE_RESPITE = 2
_RESPITE_SECONDS = 600


def find_victims(strategies: Sequence[Strategy], need: Need) -> list[Victim]:
    """The fewest victims that make room, or none if no set of them does so fairly."""
    search = _Search(need, strategies)
    if not search.has_prospects():
        return []
    # Shares are judged as they would be with the preemptor running.
    need.queue.charge(need.usage, PLANNED)
    victims = search.run()
    need.queue.charge(need.usage, PLANNED, -1)
    return victims


class _Search:
    def __init__(self, need: Need, strategies: Sequence[Strategy]) -> None:
        self._need = need
        self._strategies = strategies
        self._own_side = list(need.queue.lineage())
        self._within_nominal = all(need.queue.owns(slot, need.usage[slot]) for slot in need.short)
        self._lifted: list[Victim] = []
        self._pools: dict[Queue, deque[Victim]] = {}  # each in order of preference, and filled when it is first needed

    def has_prospects(self) -> bool:
        queue = self._need.queue
        return bool(self._pool(queue) or (queue.reclaims and self._own_side[-1].debtors_in(self._need.short)))

    def run(self) -> list[Victim]:
        passed_over: list[Victim] = []
        if not (self._first_pass(passed_over) or self._second_pass(passed_over)):
            restore(self._lifted)
            return []
        victims = spare(self._lifted, self._fits)
        return victims if self._restore_checking_shares(victims) else []

    def _first_pass(self, passed_over: list[Victim]) -> bool:
        while pool := self._richest_pool(self._own_side[-1], by_share=not self._within_nominal):
            while pool:
                victim = pool.popleft()
                if victim.cause is not Preemption.FAIR_SHARING or self._allows(self._strategies[0], victim):
                    if self._take(victim):
                        return True
                    break
                passed_over.append(victim)
        return False

    def _second_pass(self, passed_over: list[Victim]) -> bool:
        """The second strategy takes at most one more from each queue."""
        if not passed_over:
            return False
        for victim in reversed(passed_over):
            self._pools[victim.queue].appendleft(victim)
        while len(self._strategies) > 1 and (pool := self._richest_pool(self._own_side[-1], by_share=True)):
            victim = pool[0]
            pool.clear()
            if self._allows(self._strategies[1], victim) and self._take(victim):
                return True
        return False

    def _take(self, victim: Victim) -> bool:
        victim.lift()
        self._lifted.append(victim)
        return self._fits()

    def _fits(self) -> bool:
        queue, usage = self._need.queue, self._need.usage
        queue.charge(usage, PLANNED, -1)
        fits = queue.fits(usage, PLANNED)
        queue.charge(usage, PLANNED)
        return fits

    def _allows(self, strategy: Strategy, victim: Victim) -> bool:
        ours, theirs = self._rivals(victim.queue)
        if strategy == "LessThanInitialShare":
            return ours.share() < theirs.share()
        victim.lift()
        allowed = ours.share() <= theirs.share()
        victim.restore()
        return allowed

    def _restore_checking_shares(self, victims: list[Victim]) -> bool:
        """Sparing a victim on the preemptor's side raises its share again. Were the others still
        taken, they could claim their quota back at once, and the two would evict each other for ever.
        """
        fair = True
        # The farthest go back first, so that each is judged with our side as it will end up.
        for victim in reversed(sorted(victims, key=self._distance)):  # noqa: C413
            victim.restore()
            if victim.cause is Preemption.FAIR_SHARING:
                fair = fair and any(self._allows(strategy, victim) for strategy in self._strategies)
        return fair

    def _distance(self, victim: Victim) -> int:
        return -1 if victim.queue is self._need.queue else self._own_side.index(self._rivals(victim.queue)[0])

    def _rivals(self, queue: Queue) -> tuple[Node, Node]:
        """The two children of the lowest common cohort that lead to the preemptor and to `queue`."""
        theirs = next(node for node in queue.lineage() if node.parent in self._own_side)
        return next(node for node in self._own_side if node.parent is theirs.parent), theirs

    def _richest_pool(self, node: Node, by_share: bool) -> deque[Victim] | None:
        """From here down, at each level the child with the highest share that has a victim left.

        With `by_share`, a side that is poorer than ours is left out, since no strategy takes from it.
        """
        if isinstance(node, Queue):
            return self._pool(node)
        sides = node.debtors_in(self._need.short) if self._need.queue.reclaims else {}
        ours = self._own_side[self._own_side.index(node) - 1] if node in self._own_side else None
        least = ours.share() if ours and by_share and sides else Share(False, 0)
        rivals = [side for side in sides if side is not ours and side.share() >= least and any(side.borrowed.values())]
        if ours:
            rivals.append(ours)
        for _, group in groupby(sorted(rivals, key=Node.share, reverse=True), key=Node.share):
            equals = list(group)
            for side in sorted(equals, key=self._tie_break) if len(equals) > 1 else equals:
                if pool := self._richest_pool(side, by_share):
                    return pool
        return None

    def _tie_break(self, node: Node) -> tuple[bool, tuple[object, ...], str]:
        pool = self._pool(node) if isinstance(node, Queue) else None
        return bool(pool), self._need.preference(pool[0]) if pool else (), node.name

    def _is_fair_game(self, victim: Victim) -> bool:
        entry = victim.entry
        if victim.cause is not Preemption.FAIR_SHARING or entry.fair_share_losses < _LOSSES_BEFORE_RESPITE:
            return True
        # Respites end together, since the whole tree is tried again when one does.
        ends = (entry.since[0] // _RESPITE_SECONDS + 2) * _RESPITE_SECONDS
        if protected := self._need.queue.tree.now < ends:
            self._need.protections.append(ends)
        return not protected

    def _pool(self, queue: Queue) -> deque[Victim]:
        if queue not in self._pools:
            need, own = self._need, queue is self._need.queue
            cause = (
                Preemption.IN_QUEUE if own else Preemption.RECLAIM if self._within_nominal else Preemption.FAIR_SHARING
            )
            candidates = need.candidates(queue, cause) if own or queue.borrows(need.short) else []
            self._pools[queue] = deque(sorted(filter(self._is_fair_game, candidates), key=need.preference))
        return self._pools[queue]
