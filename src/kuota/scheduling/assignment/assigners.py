"""Makes a FlavorAssigner with the cluster's settings."""

from functools import partial

from kuota.api.config import Configuration
from kuota.scheduling.assignment.flavor_assigner import FlavorAssigner, Rules
from kuota.scheduling.assignment.placing_assigner import PlacingAssigner
from kuota.scheduling.model.workloads import Entry
from kuota.scheduling.placement.placer import Placer
from kuota.scheduling.preemption import classical, fair_sharing
from kuota.scheduling.preemption.victims import Aim, Preemptor, Search, Victim
from kuota.scheduling.state.queues import ClusterQueueState


class Assigners:
    def __init__(self, config: Configuration, placer: Placer) -> None:
        fair, lenient = config.fair_sharing, config.resources.quota_check_strategy == "IgnoreUndeclared"
        self._placer = placer
        self._rules = {
            (preempting, borrowing): Rules(placer.capacity, search, fair is not None, lenient, borrowing)
            for preempting, search in ((True, self._find_victims), (False, None))
            for borrowing in (True, False)
        }
        self._usual_search: Search = (
            partial(fair_sharing.find_victims, fair.preemption_strategies) if fair else classical.find_victims
        )
        self.first_searches: list[Search] = []  # the policies' own, which go before the usual one

    def get(
        self, entry: Entry, queue: ClusterQueueState, preempting: bool = True, borrowing: bool = True
    ) -> FlavorAssigner:
        rules = self._rules[preempting, borrowing]
        if queue.placed_flavors or entry.info.shapes.asks_for_topology:
            return PlacingAssigner(entry, queue, rules, self._placer)
        return FlavorAssigner(entry, queue, rules)

    def _find_victims(self, preemptor: Preemptor, aim: Aim | None) -> list[Victim]:
        for search in self.first_searches:
            if victims := search(preemptor):
                return victims
        return aim(self._usual_search, preemptor) if aim else self._usual_search(preemptor)
