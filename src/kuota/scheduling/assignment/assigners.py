"""Makes a FlavorAssigner with the cluster's settings."""

from functools import partial

from kuota.api.config import Configuration
from kuota.scheduling.assignment.flavor_assigner import FlavorAssigner
from kuota.scheduling.capacity.transaction import Capacity
from kuota.scheduling.model.workloads import Entry
from kuota.scheduling.preemption import classical, fair_sharing
from kuota.scheduling.preemption.victims import Preemptor, Search, Victim
from kuota.scheduling.state.queues import ClusterQueueState


class Assigners:
    def __init__(self, config: Configuration, capacity: Capacity) -> None:
        fair = config.fair_sharing
        self._capacity, self._fair = capacity, fair is not None
        self._lenient = config.resources.quota_check_strategy == "IgnoreUndeclared"
        self._usual_search: Search = (
            partial(fair_sharing.find_victims, fair.preemption_strategies) if fair else classical.find_victims
        )
        self.first_searches: list[Search] = []  # the policies' own, which go before the usual one

    def get(
        self, entry: Entry, queue: ClusterQueueState, preempting: bool = True, borrowing: bool = True
    ) -> FlavorAssigner:
        search = self._find_victims if preempting else None
        return FlavorAssigner(entry, queue, self._capacity, search, self._fair, self._lenient, borrowing)

    def _find_victims(self, preemptor: Preemptor) -> list[Victim]:
        for search in self.first_searches:
            if victims := search(preemptor):
                return victims
        return self._usual_search(preemptor)
