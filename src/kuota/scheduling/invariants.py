"""Recomputes the scheduler's state from scratch, for tests to call after every event."""

from collections import Counter, defaultdict

from kuota.scheduling.capacity.nodes import IDLE, Nodes
from kuota.scheduling.capacity.quota import PLANNED, RESERVED, QuotaPool
from kuota.scheduling.model.nodes import OtherPods
from kuota.scheduling.model.usage import FlavorResource
from kuota.scheduling.placement.domains import DomainTree
from kuota.scheduling.placement.flavor_nodes import FlavorNodes
from kuota.scheduling.placement.rooms import Rooms
from kuota.scheduling.scheduler import Scheduler
from kuota.scheduling.state.queues import ClusterQueueState
from kuota.scheduling.view import SchedulerView


def check_invariants(scheduler: Scheduler) -> None:
    scheduler.refresh()
    _check_quota(scheduler.view)
    _check_nodes(scheduler.view, scheduler._state.capacity.nodes)
    for flavor in scheduler._state.placer.flavors.values():
        _check_sums(flavor, scheduler._state.capacity.nodes)


def _check_nodes(view: SchedulerView, nodes: Nodes) -> None:
    free: dict[tuple[str, int], Counter[str]] = defaultdict(Counter)
    for hostname, node in nodes.accounts.items():
        assert (node.info is None) == all(info.hostname != hostname for info in node.named.values()), hostname
        for kind in (PLANNED, RESERVED, IDLE) if node.info else ():
            assert node.info and nodes.infos[node.info.name] is node.info
            others = nodes.other_pods.get(node.info.name, OtherPods())
            free[hostname, kind].update(node.info.allocatable)
            free[hostname, kind].subtract(others.staying)
            free[hostname, kind].subtract(others.leaving if kind == RESERVED else {})
    for entry in view.entries.values():
        for kind, assignment in ((PLANNED, entry.planned), (RESERVED, entry.reserved)):
            for placement in assignment.placements if assignment else ():
                for hostname, pods in placement.nodes:
                    free[hostname, kind].subtract({name: pods * each for name, each in placement.pods.footprint})
    for (hostname, kind), expected in free.items():
        assert expected == Counter(nodes.accounts[hostname].free[kind] if hostname in nodes.accounts else {}), hostname
    assert all(
        node.info or (hostname, RESERVED) in free or (hostname, PLANNED) in free
        for hostname, node in nodes.accounts.items()
    )


def _check_sums(flavor: FlavorNodes, nodes: Nodes) -> None:
    assert flavor.tree.by_path.keys() == DomainTree(flavor.layout, nodes).by_path.keys(), flavor.name
    for kept in flavor.remembered:
        kept.catch_up()
        fresh = Rooms(flavor.tree, kept.kind, kept.horizon)
        fresh.catch_up()
        assert vars(kept) == vars(fresh), (flavor.name, kept.kind)


def _check_quota(view: SchedulerView) -> None:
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
