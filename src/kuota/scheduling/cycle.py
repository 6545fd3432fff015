"""One round of scheduling in one tree: the head of each queue gets one turn."""

import math
from functools import partial
from itertools import count

from kuota.api.config import Configuration
from kuota.scheduling import fair_share, reclaim
from kuota.scheduling.backfill import Backfill, overrunners
from kuota.scheduling.books import Books
from kuota.scheduling.entries import Admit, Entry, Grant, Grow, Preempt
from kuota.scheduling.growth import larger_grant
from kuota.scheduling.long_lines import LongLines
from kuota.scheduling.outlook import first_opening
from kuota.scheduling.planning import Fit, Plan, Planner
from kuota.scheduling.queues import Queue, Tree
from kuota.scheduling.quota import HELD, PLANNED, Usage
from kuota.scheduling.reasons import OTHERS_NOT_READY, VACATING, AwaitingFullSize, Preemption, Yielding
from kuota.scheduling.rota import Rota
from kuota.scheduling.run_times import Basis, gpus_of
from kuota.scheduling.turns import Head, owners_first, poorest_first
from kuota.scheduling.victims import Need, Search, Victim, restore

_VIABLE = (Fit.PREEMPTING, Fit.RECLAIMING, Fit.NOW)


class Cycle:
    def __init__(self, books: Books, config: Configuration) -> None:
        self._books = books
        fair = config.fair_sharing
        self._fair = fair is not None
        self._search: Search = (
            partial(fair_share.find_victims, fair.preemption_strategies) if fair else reclaim.find_victims
        )
        self._lenient = config.resources.quota_check_strategy == "IgnoreUndeclared"
        self._one_at_a_time = bool(config.wait_for_pods_ready and config.wait_for_pods_ready.block_admission)
        self.long_lines = LongLines(books, self.planner)
        self.sequence = count()
        self.unready: set[Entry] = set()  # holders whose pods are not ready, where that blocks admission
        self._now = 0.0

    def run(self, tree: Tree, now: float) -> None:
        self._now = tree.now = now
        rota = tree.rota
        if (concerned := rota.take_concerned(self._fair)) is not None:
            self._start_preemptors(tree)
            rota.offer(concerned)
        heads, parked = self._plan_heads(rota)
        if self._take_turns(heads, last=not (parked or rota.next_up)) or parked:
            self._books.due[tree] = None
        elif rota.next_up:
            rota.call_next_up()
            self._books.due[tree] = None
        else:
            rota.stall()
            if tree.may_grow:
                tree.may_grow = False
                self._grow(tree)

    def note_readiness(self, entry: Entry, ready: bool) -> None:
        if self._one_at_a_time and not ready:
            self.unready.add(entry)
        elif entry in self.unready:
            self.unready.remove(entry)
            for queue in self._books.catalog.queues.values() if not self.unready else ():
                self._books.wake(queue.tree)

    def planner(self, entry: Entry, queue: Queue, preempting: bool = True, borrowing: bool = True) -> Planner:
        search = self._search_with_backfill if queue.timing.backfill else self._search
        return Planner(entry, queue, search if preempting else None, self._fair, self._lenient, borrowing)

    def _search_with_backfill(self, need: Need) -> list[Victim]:
        return overrunners(self._books, need) or self._search(need)

    def _start_preemptors(self, tree: Tree) -> None:
        for entry, queue in list(tree.claims.items()):
            grant = entry.planned
            assert grant
            if self.unready:
                return
            # With its victims gone, a better flavor or a larger shape may fit. While they are slow to
            # stop, another flavor may come free; but it does not shrink for that.
            room = queue.fits(grant.usage, HELD)
            queue.charge(grant.usage, PLANNED, -1)
            planner = self.planner(entry, queue, borrowing=not entry.growing)
            fresh = planner.plan() if room and not entry.growing else planner.plan_shape(grant.shape)
            queue.charge(grant.usage, PLANNED)
            if room or fresh.fit is Fit.NOW:
                self._admit(entry, queue, fresh.grant if fresh.fit is Fit.NOW else grant)

    def _grow(self, tree: Tree) -> None:
        tree.growing = {queue: None for queue in tree.growing if queue.growers}
        growers = [(entry, queue) for queue in tree.growing for entry in queue.growers]
        for entry, queue in sorted(growers, key=lambda pair: pair[0].order):
            if grant := larger_grant(entry, queue, self.planner(entry, queue, preempting=False, borrowing=False)):
                self._books.plan(entry, grant)
                entry.growing = True
                self._books.decisions.append(Grow(entry.ticket, grant))

    def _plan_heads(self, rota: Rota) -> tuple[list[Head], bool]:
        """The heads whose turn can affect others, and whether any of the rest was parked."""
        heads, parked = [], False
        queues = list(rota.awake)
        for queue in queues:
            if (batch := queue.head()) is None:
                rota.sleep(queue)
                continue
            if self.long_lines.park_hopeless(queue, batch):
                parked = True
                continue
            plan = self._plan(batch.entries[0], queue)
            if plan.fit in _VIABLE or queue.timing.backfill:
                queues += rota.rouse_neighbours(queue)
            if plan.fit is Fit.NEVER or (plan.fit is Fit.BLOCKED and not _must_guard(queue)):
                passable = self._books.refuse(queue, batch, plan.reason)
                parked |= passable
                if passable or not queue.timing.backfill:
                    continue
                plan = plan._replace(fit=Fit.BLOCKED)
            heads.append(Head(queue, batch, batch.entries[0], plan))
        return heads, parked

    def _plan(self, entry: Entry, queue: Queue) -> Plan:
        planner = self.planner(entry, queue, preempting=queue.tree.rota.pacing.may_search(queue))
        return self._worthwhile(entry, queue, planner.plan())

    def _worthwhile(self, entry: Entry, queue: Queue, plan: Plan) -> Plan:
        """The plan, unless it starts a job small that cannot resume and would end sooner by waiting."""
        run_time, full = entry.ticket.run_time, entry.ticket.shapes.listed[0]
        if not run_time or run_time.basis is Basis.LIMIT or entry.ticket.grow_after is not None:
            return plan
        if plan.fit <= Fit.BLOCKED or plan.grant.shape == full:
            return plan
        planner = self.planner(entry, queue, preempting=False)
        opening = first_opening(self._books, queue.tree, lambda: planner.plan_shape(full), unknown=math.inf)
        if not opening or opening.at + run_time.on(gpus_of(full)) >= self._now + run_time.on(gpus_of(plan.grant.shape)):
            return plan
        if opening.at > self._now:
            queue.tree.revisit(opening.at)
        return Plan(Fit.BLOCKED, 0, opening.grant, [], AwaitingFullSize(opening.at))

    def _take_turns(self, heads: list[Head], last: bool) -> bool:
        """Returns whether anything changed that another cycle could build on. If `last`, no queue is yet to wake."""
        changed = preempted = False
        guarded: list[tuple[Queue, Usage]] = []
        for head in (poorest_first if self._fair else owners_first)(heads):
            queue, batch, entry, plan = head
            if plan.fit in (Fit.BLOCKED, Fit.VACATING):
                if _must_guard(queue):
                    guarded.append((queue, _guarded_part(queue, plan)))
                    queue.charge(guarded[-1][1], PLANNED)
                if plan.fit is Fit.VACATING:
                    queue.tree.rota.expectant[queue] = None
                changed |= self._books.refuse(queue, batch, plan.reason)
                continue
            if preempted and guarded:
                break  # A new plan would take what is guarded for used, and evict more than it needs to.
            if preempted:  # The plan may have counted on those victims, and one of them may be ahead of it now.
                plan = self._plan(entry, queue)
                if plan.fit not in _VIABLE or queue.head() is not batch or batch.entries[0] is not entry:
                    continue
            if not _still_holds(queue, plan):
                if changed:
                    continue
                # What is in its way will be there next time too, so look for room elsewhere now.
                plan = self.planner(entry, queue, preempting=False).plan_shape(plan.grant.shape)
                if plan.fit is not Fit.NOW:
                    self._stall(head, guarded[0][0])
                    continue
            if plan.victims:
                self._preempt(entry, queue, plan)
                changed = preempted = True
            elif self.unready:
                changed |= self._books.refuse(queue, batch, OTHERS_NOT_READY)
            else:
                self._admit(entry, queue, plan.grant)
                changed = True
        if last and not (changed or self.unready):
            changed = any(self._backfill(head, dict(guarded)) for head in heads if head.queue.timing.backfill)
        for queue, usage in guarded:
            queue.charge(usage, PLANNED, -1)
        return changed

    def _backfill(self, head: Head, guarded: dict[Queue, Usage]) -> bool:
        """What other queues guard stays guarded. Returns whether anyone passed the head."""
        queue, passed = head.queue, False
        queue.charge(guarded.get(queue, {}), PLANNED, -1)
        planner = partial(self.planner, queue=queue, preempting=False)
        for entry, plan in Backfill(self._books, queue, head.entry, planner).passers():
            if self._worthwhile(entry, queue, plan) is plan and not self.unready:
                self._admit(entry, queue, plan.grant)
                passed = True
        queue.charge(guarded.get(queue, {}), PLANNED)
        return passed

    def _stall(self, head: Head, guard: Queue) -> None:
        self._books.explain(head.queue, head.batch, Yielding(guard.name), to_all=False)
        for entry in head.queue.line:
            if entry.told is None:
                self._books.tell(entry, head.queue.behind)

    def _admit(self, entry: Entry, queue: Queue, grant: Grant) -> None:
        books = self._books
        books.plan(entry, grant)
        books.hold(entry, grant)
        books.dequeue(entry)
        entry.since, entry.started, entry.told = (self._now, next(self.sequence)), self._now, None
        self.note_readiness(entry, ready=False)
        if queue.takes_turns and (past := books.local_of(entry).past):
            past.note_admission(grant.usage)
        books.decisions.append(Admit(entry.ticket, grant))

    def _preempt(self, entry: Entry, queue: Queue, plan: Plan) -> None:
        books = self._books
        for victim, _, cause in plan.victims:
            assert victim.planned
            queue.tree.duels[frozenset((entry.ticket.uid, victim.ticket.uid))] = victim.planned.usage
            victim.fair_share_losses += cause is Preemption.FAIR_SHARING
            books.plan(victim, None)
            if victim.held:
                books.decisions.append(Preempt(victim.ticket, cause, entry.ticket, queue.name))
            else:  # It was only waiting for victims of its own.
                books.enqueue(victim)
        books.claim(entry, queue, plan.grant)
        queue.tree.rota.pacing.note_preemption(queue)
        entry.since = (self._now, next(self.sequence))
        books.tell(entry, VACATING)


def _must_guard(queue: Queue) -> bool:
    """A queue that cannot take back whatever it lends keeps borrowers off the quota that its head awaits."""
    return queue.parent is not None and queue.spec.preemption.reclaim_within_cohort != "Any"


def _guarded_part(queue: Queue, plan: Plan) -> Usage:
    part = {}
    for slot, amount in plan.grant.usage.items():
        limit = queue.borrowing_limit.get(slot) if plan.reach else 0
        room = amount if limit is None else queue.nominal[slot] + limit - queue.used[PLANNED].get(slot, 0)
        part[slot] = max(0, min(amount, room))
    return part


def _still_holds(queue: Queue, plan: Plan) -> bool:
    """Whether the plan survives the turns that were taken since it was made."""
    for victim in plan.victims:
        victim.lift()
    holds = queue.fits(plan.grant.usage, PLANNED) and bool(plan.victims or queue.fits(plan.grant.usage, HELD))
    restore(plan.victims)
    return holds
