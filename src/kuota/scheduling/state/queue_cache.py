"""Keeps the queues and their trees in step with the objects that an admin edits."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, TypeVar

from kuota.api import quantity, validation
from kuota.api.checks import MULTIKUEUE_CONTROLLER, PROVISIONING_CONTROLLER, AdmissionCheck
from kuota.api.config import Configuration
from kuota.api.meta import Object
from kuota.api.queues import ClusterQueue, ClusterQueueSpec, Cohort, CohortSpec, LocalQueue, ResourceFlavor
from kuota.api.timing import Timing, timing_of, timing_problems
from kuota.api.topology import Topology
from kuota.scheduling.capacity.flavors import Flavor
from kuota.scheduling.capacity.quota import QuotaPool, recompute
from kuota.scheduling.model.run_times import RunHistory
from kuota.scheduling.pending.admission_fair_sharing import DecayingUsage
from kuota.scheduling.pending.queueing import BEST_EFFORT_FIFO, STRICT_FIFO
from kuota.scheduling.reasons import Inactive, InactiveCode, Inadmissible, WaitCode
from kuota.scheduling.state import inactive
from kuota.scheduling.state.queues import ClusterQueueState, CohortTree, LocalQueueState

K = TypeVar("K")
T = TypeVar("T")

_PLACING_LATER = (PROVISIONING_CONTROLLER, MULTIKUEUE_CONTROLLER)


class QueueSnapshot(NamedTuple):
    """All that it takes to rebuild the queues of some trees elsewhere."""

    objects: list[Object]
    namespaces: dict[str, Mapping[str, str]]
    history: RunHistory
    recent_usage: dict[str, DecayingUsage]


class QueueCache:
    """Edits are noted at once and take effect at `refresh`, so that a batch of them costs one pass."""

    def __init__(self, config: Configuration) -> None:
        self._fair_sharing = config.admission_fair_sharing
        self.flavors: dict[str, Flavor] = {}
        self.topologies: dict[str, tuple[str, ...]] = {}  # the levels of each
        self.queues: dict[str, ClusterQueueState] = {}
        self.cohorts: dict[str, QuotaPool] = {}
        self.locals: dict[str, LocalQueueState] = {}
        self.history = RunHistory()
        self._objects: dict[tuple[type, str], Object] = {}
        self._namespaces: dict[str, Mapping[str, str]] = {}
        self._checks: dict[str, AdmissionCheck] = {}
        self._cohort_specs: dict[str, CohortSpec] = {}
        self._cohort_errors: dict[str, Inactive] = {}  # of the object itself
        self._broken_cohorts: dict[str, Inactive] = {}  # those, cycles, and all that hangs below
        self._trees_with: dict[str, list[CohortTree]] = {}  # by flavor, once it has been asked for
        self._edited: dict[QuotaPool, None] = {}
        self._edited_locals: dict[LocalQueueState, None] = {}

    @property
    def stale(self) -> bool:
        return bool(self._edited or self._edited_locals)

    def queue(self, name: str) -> ClusterQueueState:
        if name not in self.queues:
            self.queues[name] = ClusterQueueState(name)
        return self.queues[name]

    def local(self, key: str) -> LocalQueueState:
        if key not in self.locals:
            self.locals[key] = LocalQueueState(key)
        return self.locals[key]

    def queue_behind(self, local: LocalQueueState) -> ClusterQueueState | None:
        return self.queues.get(local.spec.cluster_queue or "") if local.spec else None

    def trees_with(self, placed_flavors: Iterable[str]) -> list[CohortTree]:
        trees: dict[CohortTree, None] = {}
        for name in placed_flavors:
            if name not in self._trees_with:
                self._trees_with[name] = [*{q.tree: None for q in self.queues.values() if name in q.placed_flavors}]
            trees |= dict.fromkeys(self._trees_with[name])
        return list(trees)

    def apply(self, obj: Object, present: bool = True) -> ClusterQueueState | LocalQueueState | None:
        """Take in one of an admin's objects; or, without `present`, its deletion. Returns the queue, if it is one."""
        name = obj.metadata.name
        _assign(self._objects, (type(obj), obj.metadata.key), obj, present)
        match obj:
            case ResourceFlavor():
                _assign(self.flavors, name, Flavor(name, obj.spec), present)
                self._touch_queues(lambda spec: name in spec.flavor_names)
            case Topology():
                _assign(self.topologies, name, obj.levels, present and bool(obj.levels))
                using = {flavor.name for flavor in self.flavors.values() if flavor.spec.topology_name == name}
                self._touch_queues(lambda spec: not using.isdisjoint(spec.flavor_names))
            case AdmissionCheck():
                _assign(self._checks, name, obj, present)
                self._touch_queues(lambda spec: any(rule.name == name for rule in spec.checks))
            case ClusterQueue():
                self._set_queue(queue := self.queue(name), obj if present else None)
                return queue
            case Cohort():
                self._set_cohort(name, obj if present else None)
            case LocalQueue():
                self._set_local(local := self.local(obj.metadata.key), obj if present else None)
                return local
        return None

    def set_namespace(self, name: str, labels: Mapping[str, str] | None) -> None:
        _assign(self._namespaces, name, labels or {}, labels is not None)
        prefix = f"{name}/"
        self._edited_locals |= {local: None for key, local in self.locals.items() if key.startswith(prefix)}

    def why_inadmissible(self, local: LocalQueueState) -> Inadmissible | None:
        """What keeps the Workloads of a LocalQueue out of its ClusterQueue's pending queue."""
        namespace, _, name = local.key.partition("/")
        queue = self.queue_behind(local)
        if not name:
            return Inadmissible(
                WaitCode.MISCONFIGURED, "It names no LocalQueue; set the label kueue.x-k8s.io/queue-name"
            )
        if local.spec is None:
            return Inadmissible(WaitCode.MISCONFIGURED, f"LocalQueue {name} does not exist in namespace {namespace}")
        if local.spec.stop_policy != "None":
            return Inadmissible(WaitCode.SUSPENDED, f"LocalQueue {name} is stopped")
        if queue is None or not queue.exists:
            return Inadmissible(WaitCode.MISCONFIGURED, f"ClusterQueue {local.spec.cluster_queue} does not exist")
        if queue.inactive:
            return Inadmissible(WaitCode.SUSPENDED, f"ClusterQueue {queue.name} is inactive: {queue.inactive.message}")
        selector, labels = queue.spec.namespace_selector, self._namespaces.get(namespace)
        if selector is None or labels is None or not selector.matches(labels):
            return Inadmissible(
                WaitCode.MISCONFIGURED,
                f"The namespaceSelector of ClusterQueue {queue.name} does not select {namespace}",
            )
        return None

    def recheck(self, queue: ClusterQueueState | LocalQueueState) -> None:
        """Have the next refresh ask again whether its waiting Workloads are admissible."""
        self._edited_locals |= dict.fromkeys(queue.locals.values() if isinstance(queue, ClusterQueueState) else [queue])

    def snapshot(self, trees: list[CohortTree]) -> QueueSnapshot:
        pools = [pool for tree in trees for pool in tree.root.subtree()]
        locals_ = [local for tree in trees for queue in tree.queues for local in queue.locals.values()]
        keys: list[tuple[type, str]] = [(ResourceFlavor, name) for name in self.flavors]
        keys += [(Topology, name) for name in self.topologies]
        keys += [(AdmissionCheck, name) for name in self._checks]
        keys += [(ClusterQueue if isinstance(pool, ClusterQueueState) else Cohort, pool.name) for pool in pools]
        keys += [(LocalQueue, local.key) for local in locals_]
        return QueueSnapshot(
            [self._objects[key] for key in keys if key in self._objects],
            dict(self._namespaces),
            self.history.snapshot([local.key for local in locals_]),
            {local.key: local.recent_usage.copy() for local in locals_ if local.recent_usage},
        )

    def restore(self, snapshot: QueueSnapshot) -> None:
        """Call once the snapshot's objects have been applied."""
        self._namespaces, self.history = snapshot.namespaces, snapshot.history
        for key, recent_usage in snapshot.recent_usage.items():
            self.locals[key].recent_usage = recent_usage.copy()

    def refresh(self) -> tuple[list[CohortTree], list[LocalQueueState]]:
        """Rebuild what the edits touched. Returns the new trees, and the LocalQueues to look at again."""
        edited, self._edited = self._edited, {}
        if edited:
            self._trees_with = {}
        for pool in edited:  # A cohort lasts while it has an object or a member.
            if self.cohorts.get(pool.name) is pool and not (pool.children or pool.name in self._cohort_specs):
                del self.cohorts[pool.name]
        roots = {[*pool.path_to_root()][-1]: None for pool in edited}
        trees = []
        for root in roots:
            pools = root.subtree()
            trees.append(tree := CohortTree(root, [pool for pool in pools if isinstance(pool, ClusterQueueState)]))
            recompute(pools, tree.queues)
            for queue in tree.queues:
                queue.tree, was = tree, queue.inactive
                self._resolve(queue)
                if queue in edited or queue.inactive != was:
                    self._edited_locals |= dict.fromkeys(queue.locals.values())
        locals_, self._edited_locals = list(self._edited_locals), {}
        return trees, locals_

    def prune_local(self, local: LocalQueueState) -> None:
        """Forget a missing LocalQueue that nothing refers to any more."""
        if not (local.spec or local.waiting or local.reserved):
            self.locals.pop(local.key, None)

    def prune_queue(self, queue: ClusterQueueState) -> None:
        """Forget a missing ClusterQueue that nothing refers to any more."""
        if not (queue.exists or queue.locals or queue.pending or queue.planned or queue.reserved):
            self.queues.pop(queue.name, None)

    def _touch_queues(self, concerned: Callable[[ClusterQueueSpec], bool]) -> None:
        self._edited |= {queue: None for queue in self.queues.values() if concerned(queue.spec)}

    def _set_queue(self, queue: ClusterQueueState, obj: ClusterQueue | None) -> None:
        queue.exists = obj is not None
        queue.spec = spec = obj.spec if obj else ClusterQueueSpec()
        queue.own_problem = inactive.invalid(validation.cluster_queue_problems(obj)) if obj else None
        queue.set_quota(*(([], None) if queue.own_problem else (spec.resource_groups, spec.fair_sharing)))
        queue.timing = _timing_of(obj)
        queue.queueing = STRICT_FIFO if spec.queueing_strategy == "StrictFIFO" else BEST_EFFORT_FIFO
        if obj and obj.metadata.deletion_timestamp:
            queue.own_problem = Inactive(InactiveCode.TERMINATING, "it is being deleted")
        elif spec.stop_policy != "None":
            queue.own_problem = Inactive(InactiveCode.STOPPED, f"its stopPolicy is {spec.stop_policy}")
        mode = spec.admission_scope.admission_mode if spec.admission_scope else ""
        queue.admission_fair_sharing = self._fair_sharing is not None and mode == "UsageBasedAdmissionFairSharing"
        self._edited[queue] = None
        self._attach(queue, spec.cohort_name)

    def _set_cohort(self, name: str, obj: Cohort | None) -> None:
        error = inactive.invalid(validation.cohort_problems(obj), f"cohort {name}: ") if obj else None
        spec = obj.spec if obj and not error else CohortSpec()
        _assign(self._cohort_specs, name, spec, obj is not None)
        _assign(self._cohort_errors, name, error, error is not None)
        cohort = self._cohort(name)
        cohort.set_quota(spec.resource_groups, spec.fair_sharing)
        cohort.timing = timing_of(obj.metadata.annotations) if obj and not error else Timing()
        self._edited[cohort] = None
        # One edit can make or break a cycle far above other cohorts, so all are linked anew.
        was, self._broken_cohorts = self._broken_cohorts, {}
        for other in list(self.cohorts.values()):
            if problem := inactive.in_ancestry(other.name, self._cohort_specs, self._cohort_errors):
                self._broken_cohorts[other.name] = problem
            if problem != was.get(other.name):
                self._edited[other] = None
            own = self._cohort_specs.get(other.name)
            self._attach(other, own.parent_name if own and not problem else None)

    def _cohort(self, name: str) -> QuotaPool:
        if name not in self.cohorts:
            self.cohorts[name] = QuotaPool(name)
        return self.cohorts[name]

    def _attach(self, pool: QuotaPool, parent_name: str | None) -> None:
        parent = self._cohort(parent_name) if parent_name else None
        if parent is pool.parent:
            return
        if pool.parent:
            del pool.parent.children[pool]
            self._edited[pool.parent] = None
        pool.parent = parent
        if parent:
            parent.children[pool] = None
        self._edited[pool] = None

    def _set_local(self, local: LocalQueueState, obj: LocalQueue | None) -> None:
        if before := self.queue_behind(local):
            del before.locals[local.key]
            if not before.exists:
                self._edited[before] = None
        local.spec = obj.spec if obj else None
        self._edited_locals[local] = None
        local.timing = _timing_of(obj)
        if obj is None:
            local.recent_usage = None
            self.history.forget(local.key)
            return
        if obj.spec.cluster_queue:
            self.queue(obj.spec.cluster_queue).locals[local.key] = local
        sharing = None if any(validation.weight_problems(obj.spec.fair_sharing)) else obj.spec.fair_sharing
        local.weight = float(quantity.parse(sharing.weight)) if sharing else 1.0
        if self._fair_sharing and local.recent_usage is None:
            local.recent_usage = DecayingUsage.restored(self._fair_sharing, obj)

    def _resolve(self, queue: ClusterQueueState) -> None:
        spec = queue.spec
        queue.inactive = (
            queue.own_problem
            or self._broken_cohorts.get(spec.cohort_name or "")
            or inactive.in_flavors(spec, self.flavors, self.topologies)
            or inactive.in_checks(spec, self._checks)
        )
        groups = spec.resource_groups
        queue.group_of = {name: index for index, group in enumerate(groups) for name in group.covered_resources}
        queue.flavor_names = spec.flavor_names
        queue.flavors = [[self.flavors[f.name] for f in g.flavors if f.name in self.flavors] for g in groups]
        queue.placed_flavors = [flavor.name for each in queue.flavors for flavor in each if flavor.spec.topology_name]
        queue.placed_later = {
            flavor
            for rule in spec.checks
            if rule.name in self._checks and self._checks[rule.name].spec.controller_name in _PLACING_LATER
            for flavor in rule.on_flavors or queue.placed_flavors
        }


def _timing_of(obj: Object | None) -> Timing:
    annotations = obj.metadata.annotations if obj else {}
    # The webhook refuses malformed ones. A ClusterQueue that has them all the same is inactive.
    return Timing() if any(timing_problems("", annotations, type(obj).__name__)) else timing_of(annotations)


def _assign(table: dict[K, T], key: K, value: T | None, present: bool) -> None:
    if present and value is not None:
        table[key] = value
    else:
        table.pop(key, None)
