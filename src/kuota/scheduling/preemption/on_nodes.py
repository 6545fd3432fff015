"""Chooses victims where nodes lack room: of those that policy ranks alike, the ones in the cheapest place.

It only aims. The queue's own search takes them first among their equals, and still decides who may be preempted.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable

from kuota.scheduling.capacity.nodes import SOON
from kuota.scheduling.model.run_times import gpus_of_pod
from kuota.scheduling.model.workloads import Entry
from kuota.scheduling.placement.clearing import Clearing
from kuota.scheduling.placement.demand import Demand
from kuota.scheduling.preemption.victims import Preemptor, Search, Victim
from kuota.scheduling.reasons import Preemption


def find_victims(search: Search, preemptor: Preemptor, demands: list[Demand]) -> list[Victim]:
    candidates = sorted(_candidates(preemptor), key=preemptor.preference)
    if not candidates or (aim := _aim(preemptor, demands, candidates)) is None:
        return []
    # In its own queue, rank is all of the policy. So the others need be looked at only if these are too few.
    if aim <= preemptor.queue.planned.keys() and (victims := _only(aim, search, preemptor)):
        return victims
    victims = search(preemptor._replace(in_the_way=aim))
    taken = {victim.entry for victim in victims}
    if victims and (taken <= aim or aim <= taken):
        return victims
    if victims:  # Policy would not clear that place, but it has shown which queues it takes from.
        queues = {victim.queue for victim in victims}
        aim = _aim(preemptor, demands, [each for each in candidates if each.queue in queues])
        return (search(preemptor._replace(in_the_way=aim)) if aim else []) or victims
    # A queue loses only as much as it borrows. That may do, if none of it goes on Workloads that are not in the way.
    aim = _aim(preemptor, demands, candidates, ranked=False)
    return _only(aim, search, preemptor) if aim else []


def _only(aim: set[Entry], search: Search, preemptor: Preemptor) -> list[Victim]:
    return search(preemptor._replace(in_the_way=aim, takes_others=False))


def _candidates(preemptor: Preemptor) -> Iterable[Victim]:
    """In its own queue, that is whoever it outranks, whichever resources and flavor they use."""
    own = preemptor.queue
    yield from preemptor._replace(in_the_way=own.planned).candidates(own, Preemption.IN_QUEUE)
    for queue in own.tree.queues if own.reclaims else ():
        if queue is not own and queue.borrows(preemptor.short):
            yield from preemptor.candidates(queue, Preemption.RECLAIM)


def _aim(
    preemptor: Preemptor, demands: list[Demand], candidates: list[Victim], ranked: bool = True
) -> set[Entry] | None:
    """None if the largest demand would not fit even with all of them gone."""
    aim: set[Entry] = set()
    demands = sorted(demands, key=lambda demand: -demand.padded * gpus_of_pod(demand.kind.footprint))
    with preemptor.capacity.trial() as trial:
        for demand in demands:
            if (found := _cheapest(preemptor, demand, candidates, ranked)) is None:
                return None if demand is demands[0] else aim
            aim.update(victim.entry for victim in found)
            if demand is not demands[-1]:
                for victim in found:
                    victim.remove(trial)
                candidates = [victim for victim in candidates if victim.entry not in aim]
                trial.hold(demand.place(SOON).values(), SOON)
    return aim


def _cheapest(preemptor: Preemptor, demand: Demand, candidates: list[Victim], ranked: bool) -> list[Victim] | None:
    """It reaches no higher rank than it must, and takes as few GPUs from that rank as it can."""
    clearing = Clearing(demand, [victim.entry.planned for victim in candidates if victim.entry.planned])
    ends = _ends_of_ranks(preemptor, candidates) if ranked and candidates else [len(candidates)]
    highest = bisect_left(ends, True, hi=len(ends) - 1, key=clearing.possible)
    found = clearing.cheapest(ends[: highest + 1])
    return None if found is None else [candidates[position] for position in sorted(found)]


def _ends_of_ranks(preemptor: Preemptor, candidates: list[Victim]) -> list[int]:
    ends = [0]
    while ends[-1] < len(candidates):
        ends.append(bisect_right(candidates, preemptor.rank(candidates[ends[-1]]), ends[-1], key=preemptor.rank))
    return ends[1:]
