"""Chooses victims by ownership and priority, when fair sharing is off."""

from collections.abc import Iterator
from typing import NamedTuple

from kuota.scheduling.capacity.quota import QuotaPool
from kuota.scheduling.preemption.victims import Preemptor, Victim, fewest
from kuota.scheduling.reasons import Preemption
from kuota.scheduling.state.queues import ClusterQueueState

_Branch = tuple[QuotaPool, ...]


class _Candidate(NamedTuple):
    victim: Victim
    # From its queue up to just below the cohort that it shares with the preemptor. It stays a
    # candidate only while all of these borrow.
    branch: _Branch
    # Whether it may be preempted by a Workload that then borrows.
    yields_to_borrower: bool = True


def find_victims(preemptor: Preemptor) -> list[Victim]:
    """The fewest victims that make room, or none if no set of them does."""
    owed, outranked = _borrowers(preemptor)
    own = [_Candidate(victim, ()) for victim in preemptor.candidates(preemptor.queue, Preemption.IN_QUEUE)]
    candidates = [
        c for tier in (owed, outranked, own) for c in sorted(tier, key=lambda c: preemptor.preference(c.victim))
    ]
    if not candidates:
        return []

    queue = preemptor.queue
    may_preempt_to_borrow = queue.spec.preemption.borrow_within_cohort.policy != "Never"
    below_nominal = all(queue.owns(fr, 1) for fr in preemptor.short)
    if not (owed or outranked) or not (may_preempt_to_borrow or below_nominal):
        attempts = [True]
    else:
        attempts = [True, False] if may_preempt_to_borrow or owed else [False, True]
    for borrowing in attempts:
        if victims := _attempt(preemptor, candidates, borrowing):
            return victims
    return []


def _attempt(preemptor: Preemptor, candidates: list[_Candidate], borrowing: bool) -> list[Victim]:
    def fits_within_nominal() -> bool:
        usage = preemptor.assignment.usage
        return preemptor.fits() and all(preemptor.queue.owns(fr, amount) for fr, amount in usage.items())

    eligible = (
        victim
        for victim, branch, yields_to_borrower in candidates
        if (yields_to_borrower or not borrowing) and all(pool.borrows(preemptor.short) for pool in branch)
    )
    return fewest(preemptor.capacity, eligible, preemptor.fits if borrowing else fits_within_nominal)


def _borrowers(preemptor: Preemptor) -> tuple[list[_Candidate], list[_Candidate]]:
    """Candidates in other queues: those using quota that the preemptor's side owns, and the rest."""
    owed: list[_Candidate] = []
    outranked: list[_Candidate] = []
    preemption = preemptor.queue.spec.preemption
    if not preemptor.queue.reclaims:
        return owed, outranked
    rule = preemption.borrow_within_cohort
    highest = preemptor.entry.info.priority - 1
    if rule.max_priority_threshold is not None:
        highest = min(highest, rule.max_priority_threshold)

    owner, wanted = False, preemptor.assignment.usage
    for side in preemptor.queue.path_to_root():
        owner = owner or all(side.owns(fr, amount) for fr, amount in wanted.items())
        wanted = {fr: side.overflow(fr, amount) for fr, amount in wanted.items()}
        for queue, branch in _borrowing_beside(side, preemptor):
            for victim in preemptor.candidates(queue, Preemption.RECLAIM):
                if owner:
                    owed.append(_Candidate(victim, branch))
                elif rule.policy != "Never" and victim.entry.info.priority <= highest:
                    outranked.append(_Candidate(victim._replace(cause=Preemption.WHILE_BORROWING), branch))
                else:
                    outranked.append(_Candidate(victim, branch, yields_to_borrower=False))
    return owed, outranked


def _borrowing_beside(side: QuotaPool, preemptor: Preemptor) -> Iterator[tuple[ClusterQueueState, _Branch]]:
    if side.parent:
        for sibling in side.parent.borrowers_in(preemptor.short):
            if sibling is not side:
                yield from _borrowing_queues(sibling, preemptor, ())


def _borrowing_queues(
    pool: QuotaPool, preemptor: Preemptor, above: _Branch
) -> Iterator[tuple[ClusterQueueState, _Branch]]:
    if pool.borrows(preemptor.short):
        branch = (pool, *above)
        if isinstance(pool, ClusterQueueState):
            yield pool, branch
        for child in pool.borrowers_in(preemptor.short):
            yield from _borrowing_queues(child, preemptor, branch)
