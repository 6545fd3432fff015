"""Tells the scheduler of queues, cohorts, flavors and checks, and of whatever changes what a pod requests."""

from kuota.api.checks import AdmissionCheck
from kuota.api.meta import Object
from kuota.api.pods import LimitRange
from kuota.api.queues import ClusterQueue, Cohort, LocalQueue
from kuota.controller.admission.scheduler_loop import SchedulerLoop
from kuota.controller.admission.workload_sync import WorkloadSync
from kuota.controller.cluster.caches import Caches
from kuota.controller.listeners import Listeners
from kuota.scheduling.model.requests import RequestCalculator


class QueueSync:
    def __init__(
        self, caches: Caches, loop: SchedulerLoop, workloads: WorkloadSync, calculator: RequestCalculator
    ) -> None:
        self._caches, self._loop, self._workloads, self._calculator = caches, loop, workloads, calculator
        self._limit_ranges = caches.limit_ranges.index(lambda obj: [obj.metadata.namespace])
        self.on_edit = Listeners[[Object | None, Object | None]]()  # once the scheduler knows

    def load(self) -> None:
        """All that the caches hold, and from then on every change."""
        caches = self._caches
        caches.namespaces.subscribe(self._on_namespace)
        caches.limit_ranges.subscribe(self._on_limit_range)
        self._on_runtime_class()
        caches.runtime_classes.listeners.append(self._on_runtime_class)
        for informer in (caches.flavors, caches.checks, caches.cohorts, caches.cluster_queues, caches.local_queues):
            informer.subscribe(self._on_queue_object)

    def _on_queue_object(self, old: Object | None, new: Object | None) -> None:
        if old and new and _settings(old) == _settings(new):
            return  # Only the status changed, and kuota wrote that itself.
        obj = new or old
        assert obj
        with self._loop.changing() as scheduler:
            scheduler.apply(obj, present=new is not None)
        view, key = self._loop.view, obj.metadata.key
        match obj:
            case LocalQueue():
                self._workloads.refresh_plugins([view.local_queue(key)])
            case ClusterQueue():
                self._workloads.refresh_plugins(view.cluster_queue(key).locals.values())
            case Cohort():
                pass  # No plugin reads those.
            case _:
                self._workloads.refresh_plugins()
        self.on_edit.notify(old, new)

    def _on_namespace(self, old: Object | None, new: Object | None) -> None:
        if (obj := new or old) and not (old and new and old.metadata.labels == new.metadata.labels):
            with self._loop.changing() as scheduler:
                scheduler.set_namespace(obj.metadata.name, new.metadata.labels if new else None)

    def _on_limit_range(self, old: LimitRange | None, new: LimitRange | None) -> None:
        changed = new or old
        assert changed
        namespace = changed.metadata.namespace
        ranges = sorted(self._limit_ranges.get(namespace), key=lambda obj: obj.metadata.name)
        self._calculator.set_limits(namespace, [limit for obj in ranges for limit in obj.spec.limits or ()])
        self._workloads.refresh_waiting(f"{namespace}/")

    def _on_runtime_class(self, *_: object) -> None:
        classes = self._caches.runtime_classes.items
        self._calculator.set_overheads({name: obj.overhead.pod_fixed for name, obj in classes.items()})
        self._workloads.refresh_waiting()


def _settings(obj: Object) -> object:
    """What the scheduler and the plugins read of a flavor, queue, cohort or check."""
    return (obj.metadata.generation, obj.metadata.annotations, isinstance(obj, AdmissionCheck) and obj.active)
