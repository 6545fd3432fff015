"""Keeps the queues and their trees in step with the objects that an admin edits."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

from kuota.api import quantity, validation
from kuota.api.checks import AdmissionCheck
from kuota.api.config import Configuration
from kuota.api.meta import Object
from kuota.api.queues import ClusterQueue, ClusterQueueSpec, Cohort, CohortSpec, LocalQueue, ResourceFlavor
from kuota.api.times import render_time
from kuota.api.timing import Budget, Timing, timing_of, timing_problems
from kuota.scheduling import faults
from kuota.scheduling.flavors import Flavor
from kuota.scheduling.past_usage import PastUsage
from kuota.scheduling.queues import Inactive, Local, Queue, Tree
from kuota.scheduling.quota import Node, recompute
from kuota.scheduling.reasons import Obstacle
from kuota.scheduling.run_times import History

K = TypeVar("K")
T = TypeVar("T")


class Excerpt(NamedTuple):
    """All that it takes to rebuild one tree elsewhere."""

    objects: list[Object]
    namespaces: dict[str, Mapping[str, str]]
    history: History
    past_usage: dict[str, PastUsage]
    closed: list[tuple[float, str]]  # until when; a ClusterQueue's name, or a LocalQueue's key


class Catalog:
    """Edits are noted at once and take effect at `refresh`, so that a batch of them costs one pass."""

    def __init__(self, config: Configuration) -> None:
        self._past_usage = config.admission_fair_sharing
        self.flavors: dict[str, Flavor] = {}
        self.queues: dict[str, Queue] = {}
        self.cohorts: dict[str, Node] = {}
        self.locals: dict[str, Local] = {}
        self.history = History()
        self.budgeted: dict[Queue | Local, Budget] = {}
        self.closed: dict[Queue | Local, float] = {}  # until when, for want of budget
        self._objects: dict[tuple[type, str], Object] = {}
        self._namespaces: dict[str, Mapping[str, str]] = {}
        self._checks: dict[str, AdmissionCheck] = {}
        self._cohort_specs: dict[str, CohortSpec] = {}
        self._cohort_errors: dict[str, Inactive] = {}  # of the object itself
        self._broken_cohorts: dict[str, Inactive] = {}  # those, cycles, and all that hangs below
        self._edited: dict[Node, None] = {}
        self._edited_locals: dict[Local, None] = {}

    @property
    def stale(self) -> bool:
        return bool(self._edited or self._edited_locals)

    def queue(self, name: str) -> Queue:
        if name not in self.queues:
            self.queues[name] = Queue(name)
        return self.queues[name]

    def local(self, key: str) -> Local:
        if key not in self.locals:
            self.locals[key] = Local(key)
        return self.locals[key]

    def queue_behind(self, local: Local) -> Queue | None:
        return self.queues.get(local.spec.cluster_queue or "") if local.spec else None

    def apply(self, obj: Object, present: bool = True) -> None:
        """Take in a flavor, queue, cohort or check; or, without `present`, its deletion."""
        name = obj.metadata.name
        _assign(self._objects, (type(obj), obj.metadata.key), obj, present)
        match obj:
            case ResourceFlavor():
                _assign(self.flavors, name, Flavor(name, obj.spec), present)
                self._touch_queues(lambda spec: name in spec.flavor_names)
            case AdmissionCheck():
                _assign(self._checks, name, obj, present)
                self._touch_queues(lambda spec: any(rule.name == name for rule in spec.checks))
            case ClusterQueue():
                self._set_queue(self.queue(name), obj if present else None)
            case Cohort():
                self._set_cohort(name, obj if present else None)
            case LocalQueue():
                self._set_local(self.local(obj.metadata.key), obj if present else None)

    def set_namespace(self, name: str, labels: Mapping[str, str] | None) -> None:
        _assign(self._namespaces, name, labels or {}, labels is not None)
        prefix = f"{name}/"
        self._edited_locals |= {local: None for key, local in self.locals.items() if key.startswith(prefix)}

    def obstacle(self, local: Local) -> Obstacle | None:
        """What keeps the Workloads of a LocalQueue out of its ClusterQueue's line."""
        namespace, _, name = local.key.partition("/")
        queue = self.queue_behind(local)
        if not name:
            return Obstacle("Misconfigured", "It names no LocalQueue; set the label kueue.x-k8s.io/queue-name")
        if local.spec is None:
            return Obstacle("Misconfigured", f"LocalQueue {name} does not exist in namespace {namespace}")
        if local.spec.stop_policy != "None":
            return Obstacle("Suspended", f"LocalQueue {name} is stopped")
        if queue is None or not queue.exists:
            return Obstacle("Misconfigured", f"ClusterQueue {local.spec.cluster_queue} does not exist")
        if queue.inactive:
            return Obstacle("Suspended", f"ClusterQueue {queue.name} is inactive: {queue.inactive.message}")
        selector, labels = queue.spec.namespace_selector, self._namespaces.get(namespace)
        if selector is None or labels is None or not selector.matches(labels):
            return Obstacle(
                "Misconfigured",
                f"The namespaceSelector of ClusterQueue {queue.name} does not select {namespace}",
            )
        for payer, called in ((local, f"LocalQueue {name}"), (queue, f"ClusterQueue {queue.name}")):
            if until := self.closed.get(payer):
                spent = f"{called} has spent its budget of {self.budgeted[payer]}"
                return Obstacle("BudgetSpent", f"{spent}; the next period begins at {render_time(until)}")
        return None

    def close(self, queue: Queue | Local, until: float | None) -> None:
        """Keep new Workloads out of a queue whose budget is spent; or, with None, let them in again."""
        if self.closed.get(queue) != until:
            _assign(self.closed, queue, until, True)
            self._edited_locals |= dict.fromkeys(queue.locals.values() if isinstance(queue, Queue) else [queue])

    def excerpt(self, tree: Tree) -> Excerpt:
        locals_ = [local for queue in tree.queues for local in queue.locals.values()]
        keys: list[tuple[type, str]] = [(ResourceFlavor, name) for name in self.flavors]
        keys += [(AdmissionCheck, name) for name in self._checks]
        keys += [(ClusterQueue if isinstance(node, Queue) else Cohort, node.name) for node in tree.root.subtree()]
        keys += [(LocalQueue, local.key) for local in locals_]
        names: dict[Queue | Local, str] = {queue: queue.name for queue in tree.queues}
        names.update({local: local.key for local in locals_})
        return Excerpt(
            [self._objects[key] for key in keys if key in self._objects],
            dict(self._namespaces),
            self.history.excerpt([local.key for local in locals_]),
            {local.key: local.past.copy() for local in locals_ if local.past},
            [(until, names[queue]) for queue, until in self.closed.items() if queue in names],
        )

    def adopt(self, excerpt: Excerpt) -> None:
        """Fill an empty catalog."""
        self._namespaces, self.history = excerpt.namespaces, excerpt.history
        for obj in excerpt.objects:
            self.apply(obj)
        for key, past in excerpt.past_usage.items():
            self.locals[key].past = past.copy()
        self.closed = {self.locals.get(name) or self.queues[name]: until for until, name in excerpt.closed}

    def refresh(self) -> tuple[list[Tree], list[Local]]:
        """Rebuild what the edits touched. Returns the new trees, and the LocalQueues to look at again."""
        edited, self._edited = self._edited, {}
        roots = {[*node.lineage()][-1]: None for node in edited}
        trees = []
        for root in roots:
            nodes = root.subtree()
            trees.append(tree := Tree(root, [node for node in nodes if isinstance(node, Queue)]))
            recompute(nodes, tree.queues)
            for queue in tree.queues:
                queue.tree, was = tree, queue.inactive
                self._resolve(queue)
                if queue in edited or queue.inactive != was:
                    self._edited_locals |= dict.fromkeys(queue.locals.values())
        locals_, self._edited_locals = list(self._edited_locals), {}
        return trees, locals_

    def prune(self, local: Local) -> None:
        """Forget a missing LocalQueue that nothing refers to any more."""
        if not (local.spec or local.waiting or local.holders):
            self.locals.pop(local.key, None)

    def _touch_queues(self, concerned: Callable[[ClusterQueueSpec], bool]) -> None:
        self._edited |= {queue: None for queue in self.queues.values() if concerned(queue.spec)}

    def _set_queue(self, queue: Queue, obj: ClusterQueue | None) -> None:
        queue.exists = obj is not None
        queue.spec = spec = obj.spec if obj else ClusterQueueSpec()
        queue.fault = faults.invalid(validation.cluster_queue_problems(obj)) if obj else None
        queue.set_quota(*(([], None) if queue.fault else (spec.resource_groups, spec.fair_sharing)))
        queue.timing = self._read_timing(queue, obj)
        if obj and obj.metadata.deletion_timestamp:
            queue.fault = Inactive("Terminating", "it is being deleted")
        elif spec.stop_policy != "None":
            queue.fault = Inactive("Stopped", f"its stopPolicy is {spec.stop_policy}")
        mode = spec.admission_scope.admission_mode if spec.admission_scope else ""
        queue.takes_turns = self._past_usage is not None and mode == "UsageBasedAdmissionFairSharing"
        self._edited[queue] = None
        self._attach(queue, spec.cohort_name)
        if not (queue.exists or queue.locals or queue.holders or queue.line):
            del self.queues[queue.name]

    def _set_cohort(self, name: str, obj: Cohort | None) -> None:
        error = faults.invalid(validation.cohort_problems(obj), f"cohort {name}: ") if obj else None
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
            if fault := faults.in_ancestry(other.name, self._cohort_specs, self._cohort_errors):
                self._broken_cohorts[other.name] = fault
            if fault != was.get(other.name):
                self._edited[other] = None
            own = self._cohort_specs.get(other.name)
            self._attach(other, own.parent_name if own and not fault else None)

    def _cohort(self, name: str) -> Node:
        if name not in self.cohorts:
            self.cohorts[name] = Node(name)
        return self.cohorts[name]

    def _attach(self, node: Node, parent_name: str | None) -> None:
        parent = self._cohort(parent_name) if parent_name else None
        if parent is node.parent:
            return
        if node.parent:
            del node.parent.children[node]
            self._edited[node.parent] = None
        node.parent = parent
        if parent:
            parent.children[node] = None
        self._edited[node] = None

    def _set_local(self, local: Local, obj: LocalQueue | None) -> None:
        if before := self.queue_behind(local):
            del before.locals[local.key]
        local.spec = obj.spec if obj else None
        self._edited_locals[local] = None
        self._read_timing(local, obj)
        if obj is None:
            local.past = None
            self.history.forget(local.key)
            return
        if obj.spec.cluster_queue:
            self.queue(obj.spec.cluster_queue).locals[local.key] = local
        local.weight = max(0.0, float(quantity.parse(obj.spec.fair_sharing.weight))) if obj.spec.fair_sharing else 1.0
        if self._past_usage and local.past is None:
            local.past = PastUsage.restored(self._past_usage, obj)

    def _read_timing(self, queue: Queue | Local, obj: Object | None) -> Timing:
        annotations = obj.metadata.annotations if obj else {}
        # The webhook refuses malformed ones. A ClusterQueue that has them all the same is inactive.
        timing = Timing() if any(timing_problems("", annotations, type(obj).__name__)) else timing_of(annotations)
        _assign(self.budgeted, queue, timing.budget, True)
        if timing.budget is None:
            self.closed.pop(queue, None)
        return timing

    def _resolve(self, queue: Queue) -> None:
        spec = queue.spec
        queue.inactive = (
            queue.fault
            or self._broken_cohorts.get(spec.cohort_name or "")
            or faults.in_flavors(spec, self.flavors)
            or faults.in_checks(spec, self._checks)
        )
        groups = spec.resource_groups
        queue.group_of = {name: index for index, group in enumerate(groups) for name in group.covered_resources}
        queue.flavor_names = spec.flavor_names
        queue.flavors = [[self.flavors[f.name] for f in g.flavors if f.name in self.flavors] for g in groups]


def _assign(table: dict[K, T], key: K, value: T | None, present: bool) -> None:
    if present and value is not None:
        table[key] = value
    else:
        table.pop(key, None)
