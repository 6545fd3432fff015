"""Why a job waits: the scheduler's reason, with the facts behind it."""

from collections.abc import Iterator

from kuota.api import quantity
from kuota.api.meta import Metadata
from kuota.api.times import parse_time, render_time
from kuota.api.workload import Workload
from kuota.insight import record, words
from kuota.insight.answers import Explanation, Holder, Lack, Start
from kuota.insight.moves import in_the_way
from kuota.insight.view import ClusterView, in_order, namespace_of
from kuota.scheduling.forecast import Estimate
from kuota.scheduling.model.workloads import Assignment, Entry, WorkloadInfo
from kuota.scheduling.reasons import Behind, Inadmissible, NoPlace, NoRoom, Reason, Shortage, WaitCode
from kuota.scheduling.view import RESERVED, ClusterQueueState

_MOST_NAMED = 5
_WHOM = {
    "LowerPriority": "jobs of a lower priority",
    "LowerOrNewerEqualPriority": "jobs of a lower priority, or newer ones of its own",
    "Any": "any job",
}


def explain_wait(
    view: ClusterView, workload: Workload, info: WorkloadInfo, reason: Reason | None, see_all: bool
) -> Explanation:
    """For a submitted job or one that might be. Without `see_all`, it names no job of another namespace."""
    meta, queue = workload.metadata, view.queue_of(info)
    submitted = info.uid in view.scheduler.entries
    answer = Explanation(
        metadata=Metadata(meta.name, meta.namespace),
        job=words.job_name(workload),
        state="Waiting",
        reason=reason.code if reason else WaitCode.PENDING_EVALUATION,
        cluster_queue=queue.name if queue else "",
        timeline=record.timeline(workload) if submitted else [],
    )
    waited = words.span(view.now - parse_time(record.waiting_since(workload)))
    headline = f"{answer.job} " + (f"has waited {waited}" if submitted else "would wait")
    if info.shapes.listed[0]:
        headline += f" for {words.size(words.demand(info.shapes.listed[0]))}"
    pending = in_order(queue) if queue and not isinstance(reason, Inadmissible) else []
    if queue and not isinstance(reason, Inadmissible):
        if submitted:
            answer.position = next((n for n, entry in enumerate(pending, 1) if entry.info.uid == info.uid), None)
        else:
            answer.position = 1 + sum(entry.info.priority >= info.priority for entry in pending)
        if answer.position:
            length = len(pending) if submitted else len(pending) + 1
            headline += f", at place {answer.position:,} of {length:,}"
        headline += f" in ClusterQueue {queue.name}"
    answer.headline = f"{headline}."

    facts = _WaitDetails(view, info, see_all)
    if isinstance(reason, NoRoom) and queue:
        details = list(facts.no_room(queue, reason))
        answer.lacks = facts.lacks
    elif (
        isinstance(reason, Behind)
        and queue
        and queue.queueing.strict
        and (first := next(filter(queue.pending.class_of, pending), None))
    ):
        details = [str(reason), facts.head(first)]
    else:
        details = [str(reason or "It has not had its turn yet"), *facts.other_local_queues()]
    if info.shrink_at > view.now:
        details.append(f"It holds out for its full size for another {words.span(info.shrink_at - view.now)}")
    elif isinstance(reason, NoRoom) and (len(info.shapes.listed) > 1 or info.shapes.tail):
        details.append("None of the smaller sizes that it accepts fits either")
    answer.details = [*map(words.sentence, details), *record.evictions(workload)]
    return answer


def explain_start(workload: Workload, assignment: Assignment, preempts: int) -> Explanation:
    """For a job that the scheduler would admit."""
    job, flavors = words.job_name(workload), sorted({flavor for flavor, _ in assignment.usage})
    size = words.size(words.totals((resource, units) for (_, resource), units in assignment.usage.items()))
    where = f", on {words.named('flavor', flavors)}" if flavors else ""
    return Explanation(
        metadata=Metadata(workload.metadata.name, workload.metadata.namespace),
        job=job,
        state="WouldStart",
        reason="WouldStart",
        headline=f"{job} would get quota now: {size} of ClusterQueue {assignment.queue}{where}.",
        details=[f"That would preempt {words.count(preempts, 'job')}."] if preempts else [],
        cluster_queue=assignment.queue,
    )


def in_brief(reason: Reason) -> str:
    """For a row that names the queue already."""
    if not isinstance(reason, NoRoom) or reason.protected_until:
        return str(reason)
    by_need: dict[str, list[str]] = {}
    for lack in reason.lacks:
        if isinstance(lack, Shortage):
            free, most = (quantity.render(lack.resource, units) for units in (lack.free, lack.ceiling))
            has = f"can never give more than {most}" if lack.needed > lack.ceiling else f"has {free} free"
            by_need.setdefault(words.amount(lack.resource, lack.needed), []).append(f"{lack.flavor} {has}")
    causes = [f"needs {needed}: {', '.join(told)}" for needed, told in by_need.items()]
    causes += [str(lack) for lack in reason.lacks if not isinstance(lack, Shortage)]
    return words.sentence("; ".join(causes)).removesuffix(".")


def start_of(estimate: Estimate | None) -> Start:
    if estimate is None:
        return Start(None, "it is still being worked out")
    return Start(None if estimate.start is None else render_time(estimate.start), estimate.basis)


class _WaitDetails:
    def __init__(self, view: ClusterView, info: WorkloadInfo, see_all: bool) -> None:
        self._view, self._info, self._see_all = view, info, see_all
        self.lacks: list[Lack] = []

    def no_room(self, queue: ClusterQueueState, reason: NoRoom) -> Iterator[str]:
        subject = f"Its pod set {reason.pod_set}" if len(self._info.shapes.listed[0]) > 1 else "It"
        for lack in reason.lacks:
            if isinstance(lack, Shortage):
                yield self._shortage(subject, queue, lack)
            elif isinstance(lack, NoPlace):
                yield str(lack) if subject == "It" else f"For its pod set {lack.pod_set}: {lack}"
            else:
                yield f"{subject} {lack}"
        shortages = [lack for lack in reason.lacks if isinstance(lack, Shortage)]
        yield from dict.fromkeys(_why_not_borrow(queue, lack) for lack in shortages)
        if reason.protected_until:
            left = words.span(reason.protected_until - self._view.now)
            yield f"A job that it could preempt is within its protected run time for another {left}"
        elif possible := [lack for lack in shortages if lack.needed <= lack.ceiling]:
            yield _why_not_preempt(queue, possible, self._view.config.fair_sharing is not None)
        elif any(isinstance(lack, NoPlace) and not (lack.never or lack.vacating) for lack in reason.lacks):
            yield _never_preempts(queue) or "The jobs that it may preempt would not clear enough room on the nodes"
        yield from in_the_way(self._view, self._info, queue, self._name)

    def head(self, first: Entry) -> str:
        name = self._name(first.info) or "a job of another namespace"
        why = self._view.scheduler.reason(first.info.uid)
        told = f"First in the queue is {name}"
        # What is unsuitable about a job quotes its spec, which is its owner's business.
        return f"{told}. {why}" if why and self._name(first.info) else told

    def other_local_queues(self) -> Iterator[str]:
        if self._info.local_queue not in self._view.local_queues:
            yield local_queues_in(self._view, namespace_of(self._info))

    def _shortage(self, subject: str, queue: ClusterQueueState, lack: Shortage) -> str:
        fr, resource = (lack.flavor, lack.resource), lack.resource
        free = max(0, min(lack.free, queue.free(fr, RESERVED)))  # Smaller jobs may have started since its turn.
        holders = self._holders(queue, lack) if lack.needed <= lack.ceiling else []
        self.lacks.append(Lack(*fr, quantity.render(resource, lack.needed), quantity.render(resource, free), holders))
        needs = f"{subject} needs {words.amount(resource, lack.needed)} of flavor {lack.flavor}"
        if lack.needed > lack.ceiling:
            return f"{needs}, and the queue can never have more than {quantity.render(resource, lack.ceiling)}"
        told = f"{needs}, which has {quantity.render(resource, free)} free"
        held = [
            f"{h.job} ({h.amount})" if h.job else f"{words.count(h.jobs, 'job')} of {h.cluster_queue} ({h.amount})"
            for h in holders[: 2 * _MOST_NAMED]
        ]
        if more := len(holders) - len(held):
            held.append(f"jobs of {words.count(more, 'more queue')}")
        return f"{told}. The quota is held by {words.listing(held)}" if held else told

    def _holders(self, queue: ClusterQueueState, lack: Shortage) -> list[Holder]:
        """The largest jobs that may be named, and then the rest by ClusterQueue, its own first."""
        fr = (lack.flavor, lack.resource)
        held = [
            (units, other, entry)
            for other in queue.tree.queues
            for entry in other.reserved
            if entry.reserved and (units := entry.reserved.usage.get(fr))
        ]
        named: list[Holder] = []
        rest: dict[str, list[int]] = {}
        for units, other, entry in sorted(held, key=lambda item: (item[1] is not queue, -item[0])):
            if len(named) < _MOST_NAMED and (name := self._name(entry.info)):
                named.append(Holder(other.name, quantity.render(lack.resource, units), job=name))
            else:
                rest.setdefault(other.name, []).append(units)
        return named + [Holder(name, quantity.render(lack.resource, sum(ns)), len(ns)) for name, ns in rest.items()]

    def _name(self, other: WorkloadInfo) -> str:
        if namespace_of(other) == namespace_of(self._info):
            return self._view.job_name(other)
        return f"{self._view.job_name(other)} in {namespace_of(other)}" if self._see_all else ""


def local_queues_in(view: ClusterView, namespace: str) -> str:
    found = sorted(q.metadata.name for q in view.local_queues.values() if q.metadata.namespace == namespace)
    if not found:
        return f"Namespace {namespace} has no LocalQueue; an admin can make one with `kuota create localqueue`."
    return f"Namespace {namespace} has the {words.named('LocalQueue', found[:20])}."


def _why_not_borrow(queue: ClusterQueueState, lack: Shortage) -> str:
    fr = (lack.flavor, lack.resource)
    if queue.parent is None:
        return "It cannot borrow, because the queue is in no cohort"
    for pool in queue.path_to_root():
        limit, wanted = pool.borrowing_limit.get(fr), pool.used[RESERVED].get(fr, 0) + lack.needed
        if limit is not None and pool.parent and wanted > pool.quota.get(fr, 0) + limit:
            whose = "the queue's" if pool is queue else f"cohort {pool.name}'s"
            return f"It cannot borrow enough of {lack.flavor}: {whose} borrowingLimit is {words.amount(fr[1], limit)}"
    told = f"It cannot borrow enough of {lack.flavor}: cohort {queue.tree.root.name} has too little to spare"
    own = set(queue.path_to_root())
    unlent = [
        pool.name
        for pool in queue.tree.root.subtree()
        if pool not in own and pool.kept.get(fr, 0) > pool.used[RESERVED].get(fr, 0)
    ]
    return f"{told}, and a lendingLimit keeps idle quota in {words.listing(unlent[:_MOST_NAMED])}" if unlent else told


def _never_preempts(queue: ClusterQueueState) -> str:
    policy = queue.spec.preemption
    if policy.within_cluster_queue != "Never" or (queue.parent and policy.reclaim_within_cohort != "Never"):
        return ""
    fields = "withinClusterQueue and reclaimWithinCohort are" if queue.parent else "withinClusterQueue is"
    return f"It cannot preempt, because the queue's preemption.{fields} Never"


def _why_not_preempt(queue: ClusterQueueState, lacks: list[Shortage], fair: bool) -> str:
    policy = queue.spec.preemption
    within, across = policy.within_cluster_queue, policy.reclaim_within_cohort if queue.parent else "Never"
    if never := _never_preempts(queue):
        return never
    may_borrow = policy.borrow_within_cohort.policy != "Never" or (fair and across != "Never")
    frs = {(lack.flavor, lack.resource): lack.needed for lack in lacks}
    if not may_borrow and all(needed > queue.nominal.get(fr, 0) for fr, needed in frs.items()):
        return "It cannot preempt, because it needs more than the nominal quota and borrowWithinCohort is Never"
    allowed = [f"{_WHOM[within]} in its own queue"] if within != "Never" else []
    if across != "Never" and not may_borrow and not any(queue.owns(*need) for need in frs.items()):
        own = f"It may preempt {allowed[0]}, but that would not free enough. " if allowed else ""
        return f"{own}It cannot take quota back from other queues, because its own would go above its nominal quota"
    if across != "Never":
        borrow = "borrow more than their share" if fair else "borrow"
        allowed.append(f"{_WHOM[across]} in queues that {borrow}")
    return f"It may preempt {words.listing(allowed)}, but that would not free enough"
