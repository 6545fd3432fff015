"""Chooses victims by ownership and priority, when fair sharing is off."""

from collections.abc import Iterator
from typing import NamedTuple

from kuota.scheduling.queues import Queue
from kuota.scheduling.quota import PLANNED, Node
from kuota.scheduling.reasons import Preemption
from kuota.scheduling.victims import Need, Victim, restore, spare


class _Candidate(NamedTuple):
    victim: Victim
    # From its queue up to just below the cohort that it shares with the preemptor. It stays fair
    # game only while all of these borrow.
    branch: tuple[Node, ...]
    # Whether it may be preempted by a Workload that then borrows.
    yields_to_borrower: bool = True


def find_victims(need: Need) -> list[Victim]:
    """The fewest victims that make room, or none if no set of them does."""
    owed, outranked = _borrowers(need)
    own = [_Candidate(victim, ()) for victim in need.candidates(need.queue, Preemption.IN_QUEUE)]
    candidates = [c for tier in (owed, outranked, own) for c in sorted(tier, key=lambda c: need.preference(c.victim))]
    if not candidates:
        return []

    queue = need.queue
    may_preempt_to_borrow = queue.spec.preemption.borrow_within_cohort.policy != "Never"
    below_nominal = all(queue.owns(slot, 1) for slot in need.short)
    if not (owed or outranked) or not (may_preempt_to_borrow or below_nominal):
        attempts = [True]
    else:
        attempts = [True, False] if may_preempt_to_borrow or owed else [False, True]
    for borrowing in attempts:
        if victims := _attempt(need, candidates, borrowing):
            return victims
    return []


def _attempt(need: Need, candidates: list[_Candidate], borrowing: bool) -> list[Victim]:
    def fits() -> bool:
        return need.queue.fits(need.usage, PLANNED) and (
            borrowing or all(need.queue.owns(slot, amount) for slot, amount in need.usage.items())
        )

    lifted: list[Victim] = []
    for victim, branch, yields_to_borrower in candidates:
        if (yields_to_borrower or not borrowing) and all(node.borrows(need.short) for node in branch):
            victim.lift()
            lifted.append(victim)
            if fits():
                victims = spare(lifted, fits)
                restore(victims)
                return victims
    restore(lifted)
    return []


def _borrowers(need: Need) -> tuple[list[_Candidate], list[_Candidate]]:
    """Candidates in other queues: those using quota that the preemptor's side owns, and the rest."""
    owed: list[_Candidate] = []
    outranked: list[_Candidate] = []
    preemption = need.queue.spec.preemption
    if not need.queue.reclaims:
        return owed, outranked
    rule = preemption.borrow_within_cohort
    highest = need.entry.ticket.priority - 1
    if rule.max_priority_threshold is not None:
        highest = min(highest, rule.max_priority_threshold)

    owner, wanted = False, need.usage
    for side in need.queue.lineage():
        owner = owner or all(side.owns(slot, amount) for slot, amount in wanted.items())
        wanted = {slot: side.overflow(slot, amount) for slot, amount in wanted.items()}
        for sibling in side.parent.debtors_in(need.short) if side.parent else ():
            for queue, branch in _borrowing_queues(sibling, need, ()) if sibling is not side else ():
                for victim in need.candidates(queue, Preemption.RECLAIM):
                    if owner:
                        owed.append(_Candidate(victim, branch))
                    elif rule.policy != "Never" and victim.entry.ticket.priority <= highest:
                        outranked.append(_Candidate(victim._replace(cause=Preemption.WHILE_BORROWING), branch))
                    else:
                        outranked.append(_Candidate(victim, branch, yields_to_borrower=False))
    return owed, outranked


def _borrowing_queues(node: Node, need: Need, above: tuple[Node, ...]) -> Iterator[tuple[Queue, tuple[Node, ...]]]:
    if node.borrows(need.short):
        branch = (node, *above)
        if isinstance(node, Queue):
            yield node, branch
        for child in node.debtors_in(need.short):
            yield from _borrowing_queues(child, need, branch)
