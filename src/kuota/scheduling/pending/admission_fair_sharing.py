"""Admission fair sharing: a decaying average of what each LocalQueue has used."""

import math
from collections.abc import Mapping

from kuota.api import quantity
from kuota.api.config import AdmissionFairSharing
from kuota.api.queues import LocalQueue
from kuota.api.times import parse_time
from kuota.scheduling.model.usage import Usage


class DecayingUsage:
    """Amounts are in the resource's natural unit (CPUs, bytes), which is what weights refer to."""

    def __init__(self, settings: AdmissionFairSharing, consumed: Mapping[str, float], sampled_at: float) -> None:
        self._settings = settings
        self.consumed = dict(consumed)
        self.sampled_at = sampled_at

    @classmethod
    def restored(cls, settings: AdmissionFairSharing, queue: LocalQueue) -> "DecayingUsage":
        """Carry on from the last sample in the LocalQueue's status."""
        saved = queue.status.fair_sharing.admission_fair_sharing_status if queue.status.fair_sharing else None
        if saved is None:
            return cls(settings, {}, queue.metadata.created)
        consumed = {name: float(quantity.parse(amount)) for name, amount in saved.consumed_resources.items()}
        return cls(settings, consumed, parse_time(saved.last_update))

    def copy(self) -> "DecayingUsage":
        return DecayingUsage(self._settings, self.consumed, self.sampled_at)

    def rank(self, weight: float) -> float:
        """The lower, the sooner the LocalQueue is served."""
        weights = self._settings.resource_weights
        total = sum(amount * weights.get(name, 1) for name, amount in self.consumed.items())
        return total / weight if weight else math.inf

    def note_admission(self, usage: Usage) -> None:
        """Count one interval's worth at once, or a burst would all be admitted before the next sample."""
        self._add(usage, 1 - self._decay(self._settings.usage_sampling_interval))

    def sample(self, usages: list[Usage], now: float) -> None:
        remaining = self._decay(max(0.0, now - self.sampled_at))
        self.consumed = {name: amount * remaining for name, amount in self.consumed.items()}
        for usage in usages:
            self._add(usage, 1 - remaining)
        self.sampled_at = now

    def _decay(self, seconds: float) -> float:
        return math.pow(0.5, seconds / self._settings.usage_half_life_time)

    def _add(self, usage: Usage, part: float) -> None:
        for (_, name), amount in usage.items():
            self.consumed[name] = self.consumed.get(name, 0) + part * amount / (1000 if name == "cpu" else 1)
