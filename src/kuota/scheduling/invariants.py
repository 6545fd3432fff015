"""Recomputes the scheduler's state from scratch, for tests to call after every event."""

from collections import Counter

from kuota.scheduling.capacity.quota import PLANNED, RESERVED, QuotaPool
from kuota.scheduling.model.usage import FlavorResource
from kuota.scheduling.scheduler import Scheduler
from kuota.scheduling.state.queues import ClusterQueueState


def check_invariants(scheduler: Scheduler) -> None:
    scheduler.refresh()
    view = scheduler.view
    charged: dict[tuple[str, int], Counter[FlavorResource]] = {}
    for entry in view.entries.values():
        local = view.local_queues[entry.info.local_queue]
        assert (entry in local.reserved) == bool(entry.reserved) != (entry in local.waiting)
        for kind, assignment in ((PLANNED, entry.planned), (RESERVED, entry.reserved)):
            if assignment:
                charged.setdefault((assignment.queue, kind), Counter()).update(assignment.usage)
                queue = view.cluster_queues[assignment.queue]
                assert entry in (queue.reserved if kind == RESERVED else queue.planned)
                assert entry.reserved or entry in queue.tree.preemptors
        if not (entry.planned or entry.reserved or entry.inadmissible):
            waits_in = view.queue_behind(local.key)
            assert waits_in and waits_in.pending.class_of(entry) and waits_in in waits_in.tree.active.waiting

    for queue in view.cluster_queues.values():
        for fr in (fr for fr in queue.used[PLANNED] if not queue.owns(fr)):
            assert all(pool in pool.parent.borrowers[fr] for pool in queue.path_to_root() if pool.parent)

    def usage_of(pool: QuotaPool, kind: int) -> Counter[FlavorResource]:
        usage = charged.get((pool.name, kind), Counter()) if isinstance(pool, ClusterQueueState) else Counter()
        for child in pool.children:
            usage += usage_of(child, kind) - Counter(child.kept)
        assert +usage == +Counter(pool.used[kind]) and min(pool.used[kind].values(), default=0) >= 0, pool.name
        over = (+Counter({fr[1]: usage[fr] - quota}) for fr, quota in pool.quota.items())
        assert kind == RESERVED or sum(over, Counter()) == +Counter(pool.borrowed), pool.name
        return usage

    for pool in (*view.cluster_queues.values(), *view.cohorts.values()):
        if pool.parent is None:
            usage_of(pool, PLANNED)
            usage_of(pool, RESERVED)
