"""Checks jobs with the webhook's own rules, and then whether they could ever start."""

from collections.abc import Iterator
from functools import cached_property

import msgspec

from kuota.api import names, resizing
from kuota.api.documents import clone, dig
from kuota.api.errors import InvalidError
from kuota.api.meta import Metadata
from kuota.api.pods import LimitRange, RuntimeClass
from kuota.api.queues import ClusterQueue, LocalQueue, ResourceFlavor
from kuota.api.validation import pod_set_problems
from kuota.api.workload import PodSet, Workload, WorkloadSpec
from kuota.check.dry_run import DryRun, lacks_nodes
from kuota.check.findings import Finding, Item
from kuota.check.inventory import Inventory
from kuota.check.objects import Read
from kuota.check.queues import Reference, not_opted_in, shut_out
from kuota.controller.jobs.workload_builder import job_problems
from kuota.controller.resizing.sizing import flavors_of, reviewed
from kuota.jobs.base import Job, UnqueueableError
from kuota.jobs.registry import frameworks_of
from kuota.jobs.resizable import ResizableJob
from kuota.jobs.serving import Deployment
from kuota.jobs.templates import respell_fractions
from kuota.scheduling.model.requests import RequestCalculator
from kuota.sizing import offers

_QUEUE_FIELD = f"metadata.labels[{names.QUEUE}]"


class JobChecker:
    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self._frameworks = frameworks_of(inventory.config)
        self._calculator = RequestCalculator(inventory.config.resources)
        self._overheads = {obj.metadata.name: obj.overhead.pod_fixed for _, obj in inventory.all(RuntimeClass)}
        self._calculator.set_overheads(self._overheads)
        ranges = [obj for _, obj in inventory.all(LimitRange)]
        for namespace in {obj.metadata.namespace for obj in ranges}:
            own = [obj for obj in ranges if obj.metadata.namespace == namespace]
            self._calculator.set_limits(namespace, [limit for obj in own for limit in obj.spec.limits or ()])

    @cached_property
    def dry_run(self) -> DryRun:
        return DryRun(self._inventory, generous=False)

    @cached_property
    def _generous_dry_run(self) -> DryRun:
        return DryRun(self._inventory, generous=True)

    def references(self, job: Read) -> Iterator[Reference]:
        assert job.typed
        if self._adapter(job) and (queue := self._queue_name(job)):
            yield Reference(job.item, _QUEUE_FIELD, "LocalQueue", queue, job.typed.metadata.namespace)
            if priority := job.typed.metadata.labels.get(names.PRIORITY_CLASS):
                yield Reference(job.item, f"metadata.labels[{names.PRIORITY_CLASS}]", "WorkloadPriorityClass", priority)

    def findings(self, read: Read) -> Iterator[Finding]:
        item, kind = read.item, self._adapter(read)
        if not self._queue_name(read):
            return
        if kind is None:
            if not self._frameworks.is_external(item.key.group):
                yield item.error(
                    f"{_QUEUE_FIELD}: {item.key.kind} objects are not queued, so it would run outside quota"
                )
            return
        try:
            yield from self._job_findings(read, self._adapt(read, kind))
        except UnqueueableError as error:
            sure = self._inventory.complete("ClusterTrainingRuntime") and self._inventory.complete("TrainingRuntime")
            yield (
                item.error(str(error))
                if sure
                else item.warning(f"{error} among the objects that were read, so its size is not checked")
            )
        except InvalidError as error:
            yield item.error(str(error))
        except (AttributeError, LookupError, TypeError, ValueError, msgspec.ValidationError) as error:
            # Adapters take for granted what the kind's own schema makes sure of.
            yield item.error(f"spec: is not that of a {item.key.kind} ({type(error).__name__}: {error})")

    def _adapter(self, job: Read) -> type[Job] | None:
        return self._frameworks.adapter(job.item.key.group, job.item.key.kind)

    def _queue_name(self, job: Read) -> str:
        assert job.typed
        meta = job.typed.metadata
        if names.QUEUE in meta.labels:
            return meta.labels[names.QUEUE]
        kind, managed = self._adapter(job), not any(not_opted_in(self._inventory, job.item))
        local = kind in self._frameworks.unlabelled and self._inventory.find(
            "LocalQueue", names.DEFAULT, meta.namespace
        )
        return names.DEFAULT if local and managed else ""

    def _adapt(self, read: Read, kind: type[Job]) -> Job:
        assert read.typed
        job = kind(read.typed.metadata, {"status": {}} | clone(read.item.obj))
        if not kind.resource.built_in:
            respell_fractions(job.obj["spec"])
        job.mutable_job_resources = True  # That depends on the cluster's version.
        for reference in job.references():
            resource = reference.resource
            namespace = job.meta.namespace if resource.namespaced else ""
            if found := self._inventory.find(resource.kind, reference.name, namespace, resource.group):
                job.related[reference] = clone(found.item.obj)
        return job

    def _job_findings(self, read: Read, job: Job) -> Iterator[Finding]:
        item, inventory = read.item, self._inventory
        if job.exempt or (item.live and job.progress().outcome):
            return
        yield from not_opted_in(inventory, item)
        if item.live and (job.running or resizing.RESIZED in job.meta.annotations):
            return
        job.pod_sets()  # Without a runtime, for one, there is nothing to hold.
        if not item.live:
            job.hold()
        pod_sets = job.pod_sets()
        if problems := [*job_problems(job), *pod_set_problems(pod_sets)]:
            yield from map(item.error, problems)
            return
        found = inventory.find("LocalQueue", self._queue_name(read), job.meta.namespace)
        queue = None
        if found and isinstance(found.typed, LocalQueue):
            yield from shut_out(inventory, item, found.typed)
            queue = inventory.get(ClusterQueue, found.typed.spec.cluster_queue or "")
        offered = []
        if isinstance(job, ResizableJob) and resizing.opted_in(job.meta.annotations):
            flavors = flavors_of(queue, lambda name: inventory.get(ResourceFlavor, name))
            answer = reviewed(job, flavors)
            if job.meta.annotations.get(resizing.SIZER, offers.DEFAULT_SIZER) not in offers.BUILT_IN:
                yield item.warning(f"metadata.annotations[{resizing.SIZER}]: is not built in, so sizes are not checked")
                return
            if queue and len(flavors) == len(queue.spec.flavor_names):
                yield from (item.warning(note, "metadata.annotations") for note in answer.notes)
            elif resizing.SIZER in job.meta.annotations:  # Its sizes depend on flavors that are not here.
                return
            offered = [offers.offer(pod_sets, shape) for shape in answer.shapes]
        if isinstance(job, Deployment):  # Its pods are queued one by one.
            pod_sets[0].count = 1
        if queue and not self.dry_run.fault(queue.metadata.name):
            yield from self._fit_findings(item, queue, pod_sets, offered)

    def _fit_findings(
        self, item: Item, queue: ClusterQueue, pod_sets: list[PodSet], offered: list[offers.Offer]
    ) -> Iterator[Finding]:
        inventory, name = self._inventory, queue.metadata.name
        classes = {dig(pods.unpack(), "spec.runtimeClassName") for pods in pod_sets} - {None, *self._overheads}
        if classes and not inventory.complete("RuntimeClass"):
            self._overheads |= {name: {} for name in classes}
            self._calculator.set_overheads(self._overheads)
        workload = Workload(Metadata(namespace=item.key.namespace), WorkloadSpec(pod_sets))
        shapes = self._calculator.shapes(workload, offered)
        if (reason := self.dry_run.why_not(name, shapes)) is None:
            return
        source = inventory.find("ClusterQueue", name)
        where = f" (the queue is at {source.item.place})" if source and not source.item.live else ""
        if lacks_nodes(reason) and not inventory.complete("Node"):
            yield item.warning(f"cannot start on the nodes that were read. {reason}{where}", _QUEUE_FIELD)
        elif inventory.complete("ClusterQueue") or self._generous_dry_run.why_not(name, shapes):
            yield item.error(f"can never start. {reason}{where}", _QUEUE_FIELD)
        else:
            unless = f"unless cohort {queue.spec.cohort_name} has more quota than these files show"
            yield item.warning(f"cannot start {unless}. {reason}{where}", _QUEUE_FIELD)
