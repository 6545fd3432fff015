"""Counters and histograms: Kueue's under their own names, and kuota's under `kuota_`."""

import time
from collections.abc import Sequence

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, disable_created_metrics

from kuota.api import names, resizing
from kuota.api.config import Configuration
from kuota.api.meta import Metadata, Object
from kuota.api.queues import ClusterQueue, Cohort
from kuota.api.workload import ADMITTED, EVICTED, FINISHED, PODS_READY, QUOTA_RESERVED, REQUEUED, Workload
from kuota.controller.admission.scheduler_sync import SchedulerSync
from kuota.controller.cluster.caches import Caches
from kuota.controller.cluster.job_store import JobRef, JobStore
from kuota.controller.telemetry.gauges import Gauges
from kuota.jobs.pods import Pod
from kuota.scheduling.model.decisions import Admit, Decision, Move, Preempt, Wait

_WAIT_BUCKETS = (1, *(2.5 * 2**n for n in range(13)))
_RUN_BUCKETS = (1, *(2.5 * 2**n for n in range(15)))
_QUEUE, _CLASS, _CAUSE = ("cluster_queue",), ("priority_class",), ("reason", "underlying_cause")
_LOCAL = "local_queue_"

# Name: labels and help. Those in _ALSO_BY_LOCAL_QUEUE are kept for each LocalQueue too.
_ALSO_BY_LOCAL_QUEUE = {
    "quota_reserved_workloads_total": (_CLASS, "Workloads that got quota."),
    "admitted_workloads_total": (_CLASS, "Workloads that were admitted."),
    "finished_workloads_total": (_CLASS, "Workloads that ended."),
    "evicted_workloads_total": (_CAUSE + _CLASS, "Evictions."),
    "quota_reserved_wait_time_seconds": (_CLASS, "From being queued to getting quota."),
    "admission_wait_time_seconds": (_CLASS, "From being queued to being admitted."),
    "admission_checks_wait_time_seconds": (_CLASS, "From getting quota to passing the admission checks."),
    "ready_wait_time_seconds": (_CLASS, "From being queued to having every pod ready."),
    "admitted_until_ready_wait_time_seconds": (_CLASS, "From being admitted to having every pod ready."),
    "execution_time_seconds": (_CLASS, "The time that a finished Workload spent admitted, over all its runs."),
}
_OTHERS = {
    "evicted_workloads_once_total": (_QUEUE + _CAUSE + _CLASS, "Workloads evicted for the first time for a reason."),
    "pods_ready_to_evicted_time_seconds": (_QUEUE + _CAUSE, "From having every pod ready to being evicted."),
    "workload_eviction_latency_seconds": ((*_QUEUE, "reason"), "From an eviction to the return of the quota."),
    "preempted_workloads_total": (("preempting_cluster_queue", "reason"), "Preemptions."),
    "cohort_subtree_admitted_workloads_total": (("cohort", *_CLASS), "Workloads admitted anywhere below a cohort."),
    "admission_attempts_total": (("result",), "Scheduling cycles that decided something."),
    "admission_attempt_duration_seconds": (("result",), "How long those took."),
    "workload_creation_latency_seconds": (("job_kind",), "From the creation of a job to that of its Workload."),
    "pod_scheduling_gate_removal_seconds": (("name", *_QUEUE, "is_group"), "From an admission to a Pod's release."),
    "multikueue_workloads_dispatched_total": ((*_QUEUE, "cluster"), "Workloads offered to a worker cluster."),
    "multikueue_workloads_admitted_total": ((*_QUEUE, "cluster"), "Workloads that went to a worker cluster."),
    "resizes_total": ((*_QUEUE, "direction", *_CLASS), "Admissions at a changed size."),
    "moves_total": ((*_QUEUE, "for_cluster_queue"), "Jobs stopped to start again on other nodes, and for whom."),
}
_BUCKETS = {
    "execution_time_seconds": _RUN_BUCKETS,
    "admission_attempt_duration_seconds": Histogram.DEFAULT_BUCKETS,
    "pod_scheduling_gate_removal_seconds": Histogram.DEFAULT_BUCKETS,
    "workload_creation_latency_seconds": tuple(0.01 * 2**n for n in range(11)),
}
_PREFIXES = {"resizes": "kuota_", "moves": "kuota_", "multikueue": ""}  # by the first word; the rest have kueue_


class Metrics:
    def __init__(self, config: Configuration, caches: Caches, jobs: JobStore, sync: SchedulerSync) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._caches, self._jobs, self._sync = caches, jobs, sync
        self.gauges = Gauges(config, caches, sync.loop.view)
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.registry.register(self.gauges)
        self._families: dict[str, tuple[Counter | Histogram, Sequence[str]]] = {}
        for name, (labels, text) in _ALSO_BY_LOCAL_QUEUE.items():
            self._declare(name, _QUEUE + labels, text)
            self._declare(_LOCAL + name, ("name", "namespace", *labels), text)
        for name, (other_labels, text) in _OTHERS.items():
            self._declare(name, other_labels, text)

    def start(self) -> None:
        """Only the leader counts, so that a sum over the replicas is right."""
        self.gauges.leading = True
        self._sync.workloads.on_change.add(self._on_workload)
        self._sync.loop.on_cycle.add(self._on_cycle)
        self._caches.cluster_queues.listeners.append(self._on_queue)
        self._caches.local_queues.listeners.append(self._on_queue)
        self._caches.cluster_queues.listeners.append(self._on_cohort_member)
        self._caches.cohorts.listeners.append(self._on_cohort_member)
        self._jobs.follow_pods(self._on_pod)

    def _on_cycle(self, decisions: list[Decision], seconds: float) -> None:
        if any(isinstance(decision, Admit | Preempt | Wait) for decision in decisions):
            result = "success" if any(isinstance(decision, Admit) for decision in decisions) else "inadmissible"
            self._record("admission_attempts_total", {"result": result})
            self._record("admission_attempt_duration_seconds", {"result": result}, seconds)
        for decision in decisions:
            if isinstance(decision, Preempt):
                labels = {"preempting_cluster_queue": decision.by_queue, "reason": decision.cause.value}
                self._record("preempted_workloads_total", labels)
            elif isinstance(decision, Move):
                labels = {"cluster_queue": decision.assignment.queue, "for_cluster_queue": decision.by_queue}
                self._record("moves_total", labels)

    def _on_workload(self, old: Workload | None, new: Workload | None) -> None:
        if new and not old:
            self._record_creation(new)
        admission = new and old and (new.status.admission or old.status.admission)
        if not (old and new and admission):
            return
        ref = new.spec.priority_class_ref
        labels = {"cluster_queue": admission.cluster_queue, "priority_class": ref.name if ref else ""}
        if self.gauges.covers(new.metadata.namespace, new.spec.queue_name):
            labels |= {"name": new.spec.queue_name, "namespace": new.metadata.namespace}
        self._record_progress(old, new, labels)
        self._record_eviction(old, new, labels)
        self._record_dispatch(old, new, labels)
        if new.grew_from(old):
            self._record("resizes_total", labels | {"direction": "grown"})
        elif (size := new.status.true(resizing.CONDITION)) and not old.status.true(resizing.CONDITION):
            self._record("resizes_total", labels | {"direction": size.reason.lower()})

    def _record_creation(self, workload: Workload) -> None:
        ref = self._jobs.job_of(workload)
        job = self._jobs.cached(ref.kind.resource, ref.namespace, ref.name) if ref else None
        if ref and job and job.metadata.generation == 1:  # An edited job may have had a Workload before.
            waited = workload.metadata.created - job.metadata.created
            self._record("workload_creation_latency_seconds", {"job_kind": ref.kind.resource.kind}, waited)

    def _record_dispatch(self, old: Workload, new: Workload, labels: dict[str, str]) -> None:
        for cluster in new.status.nominated_cluster_names:
            if cluster not in old.status.nominated_cluster_names:
                self._record("multikueue_workloads_dispatched_total", labels | {"cluster": cluster})
        if new.status.cluster_name and new.status.cluster_name != old.status.cluster_name:
            self._record("multikueue_workloads_admitted_total", labels | {"cluster": new.status.cluster_name})

    def _record_progress(self, old: Workload, new: Workload, labels: dict[str, str]) -> None:
        requeued = new.status.true(REQUEUED)
        waited = time.time() - (requeued.since if requeued else new.metadata.created)
        if _became(QUOTA_RESERVED, old, new):
            self._record("quota_reserved_workloads_total", labels)
            self._record("quota_reserved_wait_time_seconds", labels, waited)
        if _became(ADMITTED, old, new):
            self._record("admitted_workloads_total", labels)
            self._record("admission_wait_time_seconds", labels, waited)
            if new.status.admission_checks:
                self._record("admission_checks_wait_time_seconds", labels, _age(QUOTA_RESERVED, new))
            queue = self._sync.loop.view.cluster_queues.get(labels["cluster_queue"])
            if queue and queue.parent:
                for cohort in queue.parent.path_to_root():
                    self._record("cohort_subtree_admitted_workloads_total", labels | {"cohort": cohort.name})
        if _became(PODS_READY, old, new):
            self._record("ready_wait_time_seconds", labels, waited)
            self._record("admitted_until_ready_wait_time_seconds", labels, _age(ADMITTED, new))
        if _became(FINISHED, old, new):
            self._record("finished_workloads_total", labels)
            earlier = old.status.accumulated_past_execution_time_seconds or 0
            self._record("execution_time_seconds", labels, earlier + _age(ADMITTED, old))

    def _record_eviction(self, old: Workload, new: Workload, labels: dict[str, str]) -> None:
        if not new.status.true(EVICTED):
            return
        before = _evictions(old)
        for (reason, cause), count in _evictions(new).items():
            if count > before.get((reason, cause), 0):
                why = labels | {"reason": reason, "underlying_cause": cause}
                self._record("evicted_workloads_total", why)
                if count == 1:
                    self._record("evicted_workloads_once_total", why)
                if old.status.true(PODS_READY):
                    self._record("pods_ready_to_evicted_time_seconds", why, _age(PODS_READY, old))
        if (eviction := new.status.true(EVICTED)) and not new.status.admission:
            why = labels | {"reason": eviction.reason.partition("DueTo")[0]}
            self._record("workload_eviction_latency_seconds", why, _age(EVICTED, new))

    def _on_pod(self, job: JobRef, old: Metadata, new: Metadata) -> None:
        if names.POD_OF in old.labels or names.POD_OF not in new.labels:  # It gains that label as it loses its gate.
            return
        for workload in self._sync.workloads.by_job.of(job):
            self._record_ungating(names.ADMISSION_GATE, workload, job.kind is not Pod)

    def note_pod_placed(self, workload_key: str) -> None:
        if workload := self._caches.workloads.items.get(workload_key):
            self._record_ungating(
                names.TOPOLOGY_GATE, workload, names.IS_GROUP_WORKLOAD in workload.metadata.annotations
            )

    def _record_ungating(self, gate: str, workload: Workload, is_group: bool) -> None:
        if workload.reservation:
            labels = {
                "name": gate,
                "is_group": str(is_group).lower(),
                "cluster_queue": workload.reservation.cluster_queue,
            }
            self._record("pod_scheduling_gate_removal_seconds", labels, _age(ADMITTED, workload))

    def _on_queue(self, old: Object | None, new: Object | None) -> None:
        """A deleted queue's series go with it, or they would pile up for ever."""
        if old is None or new is not None:
            return
        name, namespace = old.metadata.name, old.metadata.namespace
        if namespace:  # a LocalQueue
            selectors = [{"name": name, "namespace": namespace}]
        else:
            selectors = [{"cluster_queue": name}, {"preempting_cluster_queue": name}, {"for_cluster_queue": name}]
        for labels in selectors:
            for family, label_names in self._families.values():
                if labels.keys() <= {*label_names}:
                    family.remove_by_labels(labels)

    def _on_cohort_member(self, old: ClusterQueue | Cohort | None, new: ClusterQueue | Cohort | None) -> None:
        """So do a cohort's, once nothing names it."""
        if dropped := _cohorts_named_by(old) - _cohorts_named_by(new):
            members: list[ClusterQueue | Cohort] = [
                *self._caches.cluster_queues.items.values(),
                *self._caches.cohorts.items.values(),
            ]
            for name in dropped.difference(*map(_cohorts_named_by, members)):
                self._families["cohort_subtree_admitted_workloads_total"][0].remove_by_labels({"cohort": name})

    def _declare(self, name: str, labels: Sequence[str], text: str) -> None:
        full_name = _PREFIXES.get(name.partition("_")[0], "kueue_") + name
        with_role = (*labels, "replica_role")
        if name.endswith("_total"):
            self._families[name] = (Counter(full_name, text, with_role, registry=self.registry), labels)
        else:
            buckets = _BUCKETS.get(name.removeprefix(_LOCAL), _WAIT_BUCKETS)
            self._families[name] = (
                Histogram(full_name, text, with_role, registry=self.registry, buckets=buckets),
                labels,
            )

    def _record(self, name: str, labels: dict[str, str], value: float = 1) -> None:
        """Each family takes the labels that it has."""
        members = [name]
        if name in _ALSO_BY_LOCAL_QUEUE and "name" in labels:
            members.append(_LOCAL + name)
        for member in members:
            family, label_names = self._families[member]
            series = family.labels(*(labels[key] for key in label_names), self.gauges.role)
            if isinstance(series, Counter):
                series.inc(max(0, value))
            else:
                series.observe(max(0, value))


def _cohorts_named_by(obj: ClusterQueue | Cohort | None) -> set[str]:
    if isinstance(obj, Cohort):
        return {obj.metadata.name, obj.spec.parent_name or ""}
    return {obj.spec.cohort_name or ""} if obj else set()


def _became(kind: str, old: Workload, new: Workload) -> bool:
    return new.status.true(kind) is not None and old.status.true(kind) is None


def _age(kind: str, workload: Workload) -> float:
    condition = workload.status.true(kind)
    return time.time() - condition.since if condition else 0


def _evictions(workload: Workload) -> dict[tuple[str, str], int]:
    stats = workload.status.scheduling_stats
    return {(past.reason, past.underlying_cause): past.count for past in stats.evictions} if stats else {}
