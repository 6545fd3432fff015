"""Chooses victims under fair sharing: from whoever borrows the most for their weight."""

from collections import deque
from collections.abc import Iterator, Sequence

from kuota.api.config import Strategy
from kuota.scheduling.queues import Queue
from kuota.scheduling.quota import PLANNED, Node, Share
from kuota.scheduling.reasons import Preemption
from kuota.scheduling.tournament import Tournament
from kuota.scheduling.victims import Need, Victim, restore, spare

_Pools = dict[Queue, deque[Victim]]  # each in order of preference


def find_victims(strategies: Sequence[Strategy], need: Need) -> list[Victim]:
    """The fewest victims that make room, or none if no set of them does so fairly."""
    pools: _Pools = {}
    reclaims = need.queue.spec.preemption.reclaim_within_cohort != "Never"
    for queue in need.queue.tree.queues if reclaims else [need.queue]:
        if queue is need.queue or queue.borrows(need.short):
            cause = Preemption.IN_QUEUE if queue is need.queue else Preemption.FAIR_SHARING
            if candidates := need.candidates(queue, cause):
                pools[queue] = deque(sorted(candidates, key=need.preference))
    if not pools:
        return []
    # Shares are judged as they would be with the preemptor running.
    need.queue.charge(need.usage, PLANNED)
    victims = _Search(need, strategies).run(pools)
    need.queue.charge(need.usage, PLANNED, -1)
    return victims


class _Search:
    def __init__(self, need: Need, strategies: Sequence[Strategy]) -> None:
        self._need = need
        self._strategies = strategies
        self._own_side = list(need.queue.lineage())
        self._lifted: list[Victim] = []

    def run(self, pools: _Pools) -> list[Victim]:
        passed_over: _Pools = {}
        if not (self._first_pass(pools, passed_over) or self._second_pass(passed_over)):
            restore(self._lifted)
            return []
        victims = spare(self._lifted, self._fits)
        return victims if self._restore_checking_shares(victims) else []

    def _first_pass(self, pools: _Pools, passed_over: _Pools) -> bool:
        within_nominal = not self._need.queue.borrows(self._need.short)
        for pool in self._richest_first(pools):
            while pool:
                victim = pool.popleft()
                if victim.cause is Preemption.FAIR_SHARING and within_nominal:
                    victim = victim._replace(cause=Preemption.RECLAIM)
                if victim.cause is not Preemption.FAIR_SHARING or self._allows(self._strategies[0], victim):
                    if self._take(victim):
                        return True
                    break
                passed_over.setdefault(victim.queue, deque()).append(victim)
        return False

    def _second_pass(self, pools: _Pools) -> bool:
        """The second strategy takes at most one more from each queue."""
        for pool in self._richest_first(pools) if len(self._strategies) > 1 else ():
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

    def _richest_first(self, pools: _Pools) -> Iterator[deque[Victim]]:
        """From the root down, at each level the child with the highest share. The caller takes from each pool."""

        def poverty(node: Node, _: Queue) -> tuple[Share, bool, tuple[object, ...]] | None:
            if not (node in self._own_side or node.borrows(node.quota)):
                return None
            weightless, value = node.share()
            tie = self._need.preference(pools[node][0]) if isinstance(node, Queue) else ()
            return Share(not weightless, -value), node in pools, tie

        tournament = Tournament(pools, poverty)
        while queue := tournament.winner():
            yield pools[queue]
            (tournament.replay if pools[queue] else tournament.withdraw)(queue)
