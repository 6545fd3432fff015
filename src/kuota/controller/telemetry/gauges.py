"""Gauges. They are worked out when they are scraped, so they cost nothing in between."""

import math
import platform
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from importlib.metadata import version

from prometheus_client.core import GaugeMetricFamily

from kuota.api.config import Configuration
from kuota.api.meta import object_key
from kuota.controller.cluster.caches import Caches
from kuota.controller.queues import queue_status
from kuota.scheduling.model.usage import FlavorResource
from kuota.scheduling.model.workloads import Entry
from kuota.scheduling.reasons import InactiveCode, WaitCode
from kuota.scheduling.view import ClusterQueueState, LocalQueueState, QuotaPool, SchedulerView

Labels = dict[str, str]
Sample = tuple[str, Labels, float]


class Gauges:
    def __init__(self, config: Configuration, caches: Caches, view: SchedulerView) -> None:
        self._config, self._caches, self._view = config, caches, view
        self._build = {"version": version("kuota"), "python": platform.python_version()}
        self.leading = False
        self.own: dict[str, Callable[[], float]] = {"leader": lambda: self.leading}  # served as kuota_NAME

    @property
    def role(self) -> str:
        if not self._config.leader_election.leader_elect:
            return "standalone"
        return "leader" if self.leading else "follower"

    def covers(self, namespace: str, local_queue: str) -> bool:
        """Whether a LocalQueue has metrics of its own."""
        settings = self._config.metrics.local_queue_metrics
        found = self._caches.local_queues.get(namespace, local_queue) if settings.enable else None
        selector = settings.local_queue_selector
        return found is not None and (selector is None or selector.matches(found.metadata.labels))

    def collect(self) -> Iterable[GaugeMetricFamily]:
        samples: list[Sample] = [("kuota_build_info", self._build, 1)]
        samples += [(f"kuota_{name}", {}, read()) for name, read in self.own.items()]
        if self.leading:
            role = {"replica_role": self.role}
            samples += [(f"kueue_{name}", labels | role, value) for name, labels, value in self._of_kueue()]
            samples += self._oldest_waits()
        families: dict[str, GaugeMetricFamily] = {}
        for name, labels, value in samples:
            if name not in families:
                families[name] = GaugeMetricFamily(name, name.partition("_")[2].replace("_", " "), labels=list(labels))
            families[name].add_metric(list(labels.values()), value)
        return families.values()

    def _queues(self) -> list[ClusterQueueState]:
        return [queue for queue in self._view.cluster_queues.values() if queue.exists]

    def _oldest_waits(self) -> Iterator[Sample]:
        for queue in self._queues():
            if waits := [entry.info.queued_at for entry in _waiting(queue.locals.values())]:
                yield "kuota_oldest_pending_timestamp_seconds", {"cluster_queue": queue.name}, min(waits)

    def _of_kueue(self) -> Iterator[Sample]:
        workloads = self._caches.workloads.items
        finished = Counter(
            object_key(w.metadata.namespace, w.spec.queue_name) for w in workloads.values() if w.finished
        )
        below: dict[QuotaPool, list[queue_status.Tally]] = {}
        for queue in self._queues():
            held = queue_status.tally(queue.reserved, workloads)
            yield from _labelled("", {"cluster_queue": queue.name}, self._of_cluster_queue(queue, held, finished))
            if queue.parent:
                for cohort in queue.parent.path_to_root():
                    below.setdefault(cohort, []).append(held)
        for local in self._view.local_queues.values():
            namespace, _, name = local.key.partition("/")
            if self.covers(namespace, name):
                labels = {"name": name, "namespace": namespace}
                yield from _labelled("local_queue_", labels, self._of_local_queue(local, finished))
        for cohort in self._view.cohorts.values():
            yield from _labelled("cohort_", {"cohort": cohort.name}, _of_cohort(cohort, below.get(cohort, [])))

    def _of_cluster_queue(
        self, queue: ClusterQueueState, held: queue_status.Tally, finished: Counter[str]
    ) -> Iterator[Sample]:
        yield from self._of_any_queue(list(queue.locals.values()), held, finished, {})
        state = (
            "active"
            if not queue.inactive
            else "terminating"
            if queue.inactive.code is InactiveCode.TERMINATING
            else "pending"
        )
        for status in ("pending", "active", "terminating"):
            yield "cluster_queue_status", {"status": status}, status == state
        yield "cluster_queue_info", _ancestry(queue), 1
        if not self._config.metrics.enable_cluster_queue_resources:
            return
        cohort = {"cohort": queue.spec.cohort_name or ""}
        yield "cluster_queue_weighted_share", cohort, _share(queue)
        for name, amounts in (
            ("nominal_quota", queue.nominal),
            ("borrowing_limit", queue.borrowing_limit),
            ("lending_limit", queue.lending_limit),
            ("resource_reservation", _filled(queue, held.reserved)),
            ("resource_usage", _filled(queue, held.used)),
        ):
            yield from _labelled("cluster_queue_", cohort, _by_flavor_resource(name, amounts))
        wanted = Counter[str](dict.fromkeys(queue.group_of, 0))
        for entry in _waiting(queue.locals.values()):
            for pods in entry.info.shapes.listed[0]:
                wanted.update({name: amount * pods.replicas for name, amount in pods.requests if name in wanted})
        for resource, amount in wanted.items():
            yield "cluster_queue_resource_pending", {"resource": resource}, _in_base_units(resource, amount)

    def _of_local_queue(self, local: LocalQueueState, finished: Counter[str]) -> Iterator[Sample]:
        queue = self._view.queue_behind(local.key)
        behind = {"cluster_queue": (local.spec and local.spec.cluster_queue) or ""}
        held = queue_status.tally(local.reserved, self._caches.workloads.items)
        yield from self._of_any_queue([local], held, finished, behind)
        active = self._view.why_inadmissible(local.key) is None
        for status in ("True", "False", "Unknown"):
            yield "status", {"active": status}, status == str(active)
        if queue:
            yield from _by_flavor_resource("resource_reservation", _filled(queue, held.reserved))
            yield from _by_flavor_resource("resource_usage", _filled(queue, held.used))
        if queue and queue.admission_fair_sharing:
            yield "admission_fair_sharing_usage", behind, local.rank

    def _of_any_queue(
        self, locals_: list[LocalQueueState], held: queue_status.Tally, finished: Counter[str], behind: Labels
    ) -> Iterator[Sample]:
        reasons = (self._view.reason(entry.info.uid) for entry in _waiting(locals_))
        causes = Counter(reason.code if reason else WaitCode.PENDING_EVALUATION for reason in reasons)
        untried = causes[WaitCode.PENDING_EVALUATION]
        yield "pending_workloads", {"status": "active"}, untried
        yield "pending_workloads", {"status": "inadmissible"}, causes.total() - untried
        for cause, count in causes.items():
            yield "unadmitted_workloads", behind | {"reason": "NoReservation", "underlying_cause": cause}, count
        if checking := held.reserving - held.admitted:
            labels = behind | {"reason": "UnsatisfiedAdmissionChecks", "underlying_cause": ""}
            yield "unadmitted_workloads", labels, checking
        yield "reserving_active_workloads", {}, held.reserving
        yield "admitted_active_workloads", {}, held.admitted
        yield "finished_workloads", {}, sum(finished[local.key] for local in locals_)


def _of_cohort(cohort: QuotaPool, below: list[queue_status.Tally]) -> Iterator[Sample]:
    yield "info", _ancestry(cohort), 1
    yield "weighted_share", {}, _share(cohort)
    yield "subtree_admitted_active_workloads", {}, sum(held.admitted for held in below)
    yield from _by_flavor_resource("subtree_quota", cohort.quota)
    reserved = {fr: sum(held.reserved[fr] for held in below) for fr in cohort.quota}
    yield from _by_flavor_resource("subtree_resource_reservations", reserved)


def _waiting(locals_: Iterable[LocalQueueState]) -> Iterator[Entry]:
    return (entry for local in locals_ for entry in local.waiting)


def _ancestry(pool: QuotaPool) -> Labels:
    root = [*pool.path_to_root()][-1]
    return {
        "parent_cohort": pool.parent.name if pool.parent else "",
        "root_cohort": "" if isinstance(root, ClusterQueueState) else root.name,
    }


def _share(pool: QuotaPool) -> float:
    weightless, value = pool.share()
    return math.nan if weightless else value


def _filled(queue: ClusterQueueState, amounts: Counter[FlavorResource]) -> dict[FlavorResource, int]:
    return {fr: amounts[fr] for fr in queue.nominal}


def _by_flavor_resource(name: str, amounts: Mapping[FlavorResource, int]) -> Iterator[Sample]:
    for (flavor, resource), amount in amounts.items():
        yield name, {"flavor": flavor, "resource": resource}, _in_base_units(resource, amount)


def _in_base_units(resource: str, amount: int) -> float:
    return amount / 1000 if resource == "cpu" else amount


def _labelled(prefix: str, labels: Labels, samples: Iterable[Sample]) -> Iterator[Sample]:
    return ((prefix + name, labels | own, value) for name, own, value in samples)
