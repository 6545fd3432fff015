"""The cohort trees, and the jobs that wait and run in them."""

from collections.abc import Iterator, Mapping
from math import inf

from kuota.api.meta import Metadata
from kuota.api.resizing import is_gpu
from kuota.api.times import render_time
from kuota.api.workload import QUOTA_RESERVED, Workload
from kuota.insight import record, words
from kuota.insight.answers import CLUSTER_OVERVIEWS, CURRENT, OVERVIEWS, Branch, Overview, Quota, Row
from kuota.insight.view import ClusterView, in_order
from kuota.insight.waiting import in_brief
from kuota.scheduling.model.usage import FlavorResource, Usage
from kuota.scheduling.reasons import WaitCode
from kuota.scheduling.view import ClusterQueueState, QuotaPool


def overview(view: ClusterView, namespace: str = "", search: str = "", limit: int = 100) -> Overview:
    """With a namespace: its own jobs, and the trees that its LocalQueues lead into."""
    scheduler = view.scheduler
    if namespace:
        own = (key for key in scheduler.local_queues if key.startswith(f"{namespace}/"))
        pools: list[QuotaPool] = [queue for key in own if (queue := scheduler.queue_behind(key)) and queue.exists]
    else:
        pools = [queue for queue in scheduler.cluster_queues.values() if queue.exists]
        pools += [cohort for name, cohort in scheduler.cohorts.items() if name in view.cohorts]
    roots = sorted({[*pool.path_to_root()][-1] for pool in pools}, key=lambda root: root.name)
    queues = (in_order(pool) for root in roots for pool in root.subtree() if isinstance(pool, ClusterQueueState))
    places = {
        entry.info.name: place for queue in queues for place, entry in enumerate(queue, 1) if not entry.inadmissible
    }

    waiting: list[Workload] = []
    running: list[Workload] = []
    stuck: list[Workload] = []
    for workload in _matching(view, namespace, search.lower()):
        (stuck if workload.unschedulable else running if workload.reservation else waiting).append(workload)
    # The heads of all queues come first, so that a long queue does not crowd out the rest.
    waiting.sort(key=lambda w: (places.get(w.metadata.key, inf), w.metadata.creation_timestamp, w.metadata.key))
    running.sort(key=lambda w: w.metadata.key)
    stuck.sort(key=lambda w: w.metadata.key)
    return Overview(
        kind=(OVERVIEWS if namespace else CLUSTER_OVERVIEWS).kind,
        metadata=Metadata(CURRENT, namespace),
        time=render_time(view.now),
        trees=[_tree(view, root) for root in roots],
        waiting=[_waiting_row(view, workload, places) for workload in waiting[:limit]],
        running=[_running_row(workload) for workload in running[:limit]],
        waiting_count=len(waiting),
        running_count=len(running),
        unschedulable=[_running_row(workload) for workload in stuck[:limit]],
        unschedulable_count=len(stuck),
    )


def _matching(view: ClusterView, namespace: str, search: str) -> Iterator[Workload]:
    for key, workload in view.workloads.items():
        if namespace not in ("", workload.metadata.namespace) or workload.finished:
            continue
        if not search or search in f"{key} {words.job_name(workload)} {_queue_name(view, workload)}".lower():
            yield workload


def _queue_name(view: ClusterView, workload: Workload) -> str:
    if workload.status.admission:
        return workload.status.admission.cluster_queue
    local = view.local_queues.get(f"{workload.metadata.namespace}/{workload.spec.queue_name}")
    return (local.spec.cluster_queue or "") if local else ""


def _waiting_row(view: ClusterView, workload: Workload, places: Mapping[str, int]) -> Row:
    meta = workload.metadata
    entry = view.scheduler.entries.get(meta.uid)
    if entry is None:
        code, message = record.why_out_of_queue(workload, view.now)
    elif reason := view.scheduler.reason(meta.uid):
        code, message = reason.code, in_brief(reason)
    else:
        code, message = (
            WaitCode.PENDING_EVALUATION,
            "There is quota for it" if entry.reserved else "It has not had its turn yet",
        )
    return Row(
        meta.namespace,
        meta.name,
        words.job_name(workload),
        _queue_name(view, workload),
        workload.spec.priority or 0,
        words.size(words.demand(entry.info.shapes.listed[0])) if entry and entry.info.shapes.listed[0] else "",
        record.waiting_since(workload),
        places.get(meta.key),
        code,
        message,
    )


def _running_row(workload: Workload) -> Row:
    meta, admission, reserved = workload.metadata, workload.status.admission, workload.status.true(QUOTA_RESERVED)
    assert admission
    stuck = workload.unschedulable
    return Row(
        meta.namespace,
        meta.name,
        words.job_name(workload),
        admission.cluster_queue,
        workload.spec.priority or 0,
        record.granted(workload),
        reserved.last_transition_time if reserved else meta.creation_timestamp or "",
        reason=stuck.reason if stuck else record.state_of(workload),
        message=stuck.message.partition("\n")[0] if stuck else record.whereabouts(workload),
    )


def _tree(view: ClusterView, root: QuotaPool) -> Branch:
    branches: dict[QuotaPool, Branch] = {}
    quotas: dict[QuotaPool, dict[FlavorResource, Quota]] = {}
    pools = root.subtree()
    for pool in reversed(pools):
        children = sorted(pool.children, key=lambda child: child.name)
        nominal: Usage = dict(pool.nominal)
        used: Usage = {}
        for fr, quota in (item for child in children for item in quotas[child].items()):
            nominal[fr], used[fr] = nominal.get(fr, 0) + quota.nominal, used.get(fr, 0) + quota.used
        if isinstance(pool, ClusterQueueState):
            holders = view.reserved(pool)
            for fr, units in (item for entry in holders if entry.reserved for item in entry.reserved.usage.items()):
                used[fr] = used.get(fr, 0) + units
            waiting = sum(len(local.waiting) for local in pool.locals.values()) + len(pool.reserved) - len(holders)
            inactive = pool.inactive.message if pool.inactive else ""
            stuck = sum(bool(w and w.unschedulable) for w in (view.workloads.get(e.info.name) for e in holders))
            branch = Branch("ClusterQueue", pool.name, [], len(holders) - stuck, waiting, inactive, [], stuck)
        else:
            below = [branches[child] for child in children]
            running, waiting = sum(b.running for b in below), sum(b.waiting for b in below)
            branch = Branch("Cohort", pool.name, [], running, waiting, "", below, sum(b.unschedulable for b in below))
        for fr in sorted(nominal | used, key=lambda fr: (not is_gpu(fr[1]), fr[1], fr[0])):
            owned, taken = nominal.get(fr, 0), used.get(fr, 0)
            branch.quotas.append(Quota(*fr, owned, taken, max(0, taken - owned), 0))
        branches[pool], quotas[pool] = branch, {(q.flavor, q.resource): q for q in branch.quotas}
    for pool in pools:
        for fr, quota in quotas[pool].items():
            lenders = [(child, quotas[child][fr]) for child in pool.children if fr in quotas[child]]
            wanted = quota.lent + sum(q.borrowed for _, q in lenders) - quota.borrowed - pool.nominal.get(fr, 0)
            _share_loan(max(0, wanted), fr, lenders)
    return branches[root]


def _share_loan(loan: int, fr: FlavorResource, lenders: list[tuple[QuotaPool, Quota]]) -> None:
    """A cohort is a pool, and records no lender. So each is shown to lend in proportion to what it offers."""
    offers = [(q, max(0, min(q.nominal - q.used, pool.lending_limit.get(fr, q.nominal)))) for pool, q in lenders]
    offered = sum(offer for _, offer in offers)
    loan = min(loan, offered)
    for quota, offer in offers:
        if offer:
            quota.lent = loan * offer // offered
            loan, offered = loan - quota.lent, offered - offer
