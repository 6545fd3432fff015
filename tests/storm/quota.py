"""Kueue's quota rules, written a second time for the witness: what a tree of queues allows of one flavor's GPUs."""

import math
from typing import NamedTuple

from tests.builders import GPU


class Limits(NamedTuple):
    nominal: int
    kept: int  # never lent
    lendable: int
    borrowing: float

    @classmethod
    def of(cls, spec, flavor):
        flavors = (each for group in spec.get("resourceGroups", []) for each in group["flavors"])
        quota = next(
            (r for each in flavors if each["name"] == flavor for r in each["resources"] if r["name"] == GPU), {}
        )
        nominal = int(quota.get("nominalQuota", 0))
        lendable = int(quota.get("lendingLimit", nominal))
        return cls(nominal, nominal - lendable, lendable, float(quota.get("borrowingLimit", math.inf)))


class Tree:
    """`specs` has, for each ClusterQueue and Cohort, every spec that may count. The most generous numbers do."""

    def __init__(self, specs, flavor):
        self._parents = {name: each[-1].get("cohortName") or each[-1].get("parentName") for name, each in specs.items()}
        self._limits = {
            name: Limits(*map(max, zip(*(Limits.of(spec, flavor) for spec in each), strict=True)))
            for name, each in specs.items()
        }

    def exceeded(self, queue, usage):
        """Which limit above the queue is broken by `usage`, the GPUs in use in each queue. None if there is room."""
        if queue not in self._limits:
            return f"{queue} does not exist"
        own, used = self._limits[queue], usage.get(queue, 0)
        if used <= own.kept:
            return None
        for name in self._upwards(queue):
            if name == queue:
                quota = own.nominal
            else:
                members = {other: limits for other, limits in self._limits.items() if name in self._upwards(other)}
                used = sum(max(0, usage.get(other, 0) - limits.kept) for other, limits in members.items())
                quota = sum(limits.lendable for limits in members.values())
            if used > (most := quota + (self._limits[name].borrowing if self._parents[name] else 0)):
                return f"{name} uses {used} GPUs, and may use {most:g}"
        return None

    def _upwards(self, name):
        return [name, *self._upwards(self._parents[name])] if name in self._limits else []
