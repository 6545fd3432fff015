"""Finds the cheapest holders to move so that some demands fit, and a new place for each. It changes nothing.

It takes the place that costs the least to clear. Holders that then have nowhere to go are left alone in the next try.
No new place is one that another holder has yet to leave, so each move is safe whether or not the others are made.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from kuota.scheduling.capacity.nodes import NOW, SOON
from kuota.scheduling.capacity.quota import RESERVED
from kuota.scheduling.capacity.transaction import Trial
from kuota.scheduling.model.nodes import Placement
from kuota.scheduling.model.run_times import gpus_of_pod
from kuota.scheduling.model.workloads import Assignment
from kuota.scheduling.placement.clearing import Clearing
from kuota.scheduling.placement.demand import Demand
from kuota.scheduling.placement.placer import Placer
from kuota.scheduling.reasons import Unsuitable

_TRIES = 16
_MOST_HOLDERS = 500  # in all tries together

Placements = dict[str, Placement]  # by the name of the pod set


class Relocation(NamedTuple):
    placements: Placements  # for the demands
    moves: dict[int, Placements]  # by the holder's position


class Relocator:
    """Holders go by their position in the list. Of equally cheap ones, the earliest moves."""

    def __init__(self, placer: Placer, demands: list[Demand], holders: Sequence[Assignment]) -> None:
        self._placer, self._demands, self._holders = placer, demands, holders

    def search(self, too_many: Callable[[list[int]], Iterable[int]]) -> Relocation | None:
        """`too_many` names those of a set that may not be stopped together with the rest."""
        left = self._could_leave()
        tried = 0
        for _ in range(_TRIES):
            if not (chosen := self.in_the_way(left)) or (tried := tried + len(chosen)) > _MOST_HOLDERS:
                break
            if not (stuck := set(too_many(chosen))):
                found = self._relocate(chosen)
                if not (stuck := set(chosen) - found.moves.keys()):
                    return found
            left = [position for position in left if position not in stuck]
        return None

    def in_the_way(self, among: Collection[int]) -> list[int]:
        """The cheapest of these without which the demands fit, wherever they would go. Empty if there are none."""
        placer, chosen = self._placer, list[int]()
        with placer.capacity.trial() as trial:
            for demand in sorted(self._demands, key=lambda each: -each.padded * gpus_of_pod(each.kind.footprint)):
                if not demand.fits(SOON):
                    left = [position for position in among if position not in chosen]
                    clearing = Clearing(demand, [self._holders[position] for position in left])
                    for index in clearing.cheapest([len(left)]) or ():
                        chosen.append(left[index])
                        self._lift(trial, left[index])
                if not (placements := demand.place(SOON)):
                    return []
                trial.hold(placements.values(), SOON)
        return self._needed(chosen)

    def _needed(self, chosen: list[int]) -> list[int]:
        """The largest first. They are the first to be spared, and the hardest to place."""
        needed = []
        with self._placer.capacity.trial() as trial:
            for position in chosen:
                self._lift(trial, position)
            if not self._placer.fits(self._demands, SOON):
                return []
            for position in sorted(chosen, key=lambda position: (_size(self._holders[position]), position))[::-1]:
                trial.hold(self._holders[position].placements, SOON)
                if not self._placer.fits(self._demands, SOON):
                    self._lift(trial, position)
                    needed.append(position)
        return needed

    def _relocate(self, chosen: list[int]) -> Relocation:
        """Those that find no place are left out."""
        placer, moves = self._placer, {}
        with placer.capacity.trial() as trial:
            for position in chosen:
                self._lift(trial, position)
            placements = placer.place(self._demands, SOON)
            assert not isinstance(placements, Demand)
            trial.hold(placements.values(), SOON)
            for position in chosen:
                holder = self._holders[position]
                with placer.capacity.trial() as stopped:
                    stopped.hold(holder.placements, (RESERVED,), sign=-1)
                    found = placer.place(self._demands_of(holder), NOW)
                if not isinstance(found, Demand):
                    trial.hold(found.values(), NOW)
                    moves[position] = found
        return Relocation(placements, moves)

    def _could_leave(self) -> list[int]:
        """Those for which there is room anywhere for even one pod."""
        known: dict[object, bool] = {}
        alike = [
            tuple((pods.placement and pods.placement.pods, *pods.flavors.values()) for pods in holder.pod_sets)
            for holder in self._holders
        ]
        for key, holder in zip(alike, self._holders, strict=True):
            if key not in known:
                members = [each for demand in self._demands_of(holder) for each in (demand, demand.leader) if each]
                rooms = (each.flavor.rooms(each.kind._replace(slices=()), NOW) for each in members)
                known[key] = len(members) == len(holder.placements) and any(each.usable[0] for each in rooms)
        return [position for position, key in enumerate(alike) if known[key]]

    def _demands_of(self, holder: Assignment) -> list[Demand]:
        demands = self._placer.demands(holder, [placement.pods for placement in holder.placements])
        return [] if isinstance(demands, Unsuitable) else demands

    def _lift(self, trial: Trial, position: int) -> None:
        trial.hold(self._holders[position].placements, SOON, sign=-1)


def _size(holder: Assignment) -> tuple[int, int]:
    """The GPUs of its largest pod, and of all."""
    pods = [(gpus_of_pod(each.pods.footprint), each.pods.replicas) for each in holder.placements]
    return max(gpus for gpus, _ in pods), sum(gpus * count for gpus, count in pods)
