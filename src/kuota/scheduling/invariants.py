"""Recomputes the scheduler's state from scratch, for tests to call after every event."""

from collections import Counter

from kuota.scheduling.queues import Queue
from kuota.scheduling.quota import HELD, PLANNED, Node, Slot
from kuota.scheduling.scheduler import Scheduler


def check_invariants(scheduler: Scheduler) -> None:
    scheduler.refresh()
    catalog = scheduler.catalog
    charged: dict[tuple[str, int], Counter[Slot]] = {}
    for entry in scheduler.entries.values():
        local = catalog.locals[entry.ticket.local_queue]
        assert (entry in local.holders) == bool(entry.held) != (entry in local.waiting)
        for book, grant in ((PLANNED, entry.planned), (HELD, entry.held)):
            if grant:
                charged.setdefault((grant.queue, book), Counter()).update(grant.usage)
                queue = catalog.queues[grant.queue]
                assert entry in (queue.holders if book == HELD else queue.tenants)
                assert entry.held or entry in queue.tree.claims
        if not (entry.planned or entry.held or entry.obstacle):
            lined_up = catalog.queue_behind(local)
            assert lined_up and lined_up.line.batch_of(entry) and lined_up in lined_up.tree.rota.waiting

    for queue in catalog.queues.values():
        for slot in (slot for slot in queue.used[PLANNED] if not queue.owns(slot)):
            assert all(node in node.parent.debtors[slot] for node in queue.lineage() if node.parent)

    def usage_of(node: Node, book: int) -> Counter[Slot]:
        usage = charged.get((node.name, book), Counter()) if isinstance(node, Queue) else Counter()
        for child in node.children:
            usage += usage_of(child, book) - Counter(child.kept)
        assert +usage == +Counter(node.used[book]) and min(node.used[book].values(), default=0) >= 0, node.name
        over = (+Counter({slot[1]: usage[slot] - quota}) for slot, quota in node.quota.items())
        assert book == HELD or sum(over, Counter()) == +Counter(node.borrowed), node.name
        return usage

    for node in (*catalog.queues.values(), *catalog.cohorts.values()):
        for book in (PLANNED, HELD) if node.parent is None else ():
            usage_of(node, book)
