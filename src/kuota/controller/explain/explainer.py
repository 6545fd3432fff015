"""Answers questions from a scheduler: the controller's own, or one that the CLI keeps of a cluster that runs Kueue."""

import asyncio
import time
from collections.abc import Iterable
from uuid import uuid4

from msgspec import ValidationError, convert

from kuota.api import names
from kuota.api.config import Configuration
from kuota.api.documents import Json, without_nulls
from kuota.api.errors import InvalidError
from kuota.api.meta import Metadata
from kuota.api.times import render_time
from kuota.controller.admission.scheduler_sync import SchedulerSync
from kuota.controller.cluster.caches import Caches
from kuota.controller.cluster.job_store import JobRef, JobStore
from kuota.controller.cluster.scope import Scope
from kuota.controller.explain.start_estimates import StartEstimates
from kuota.controller.jobs.workload_builder import WorkloadBuilder
from kuota.controller.queues.default_queues import default_labels
from kuota.insight import record, words
from kuota.insight.advice import Adviser
from kuota.insight.answers import Explanation, NodeOverview, Overview
from kuota.insight.nodes import node_overview
from kuota.insight.overview import overview
from kuota.insight.view import ClusterView
from kuota.insight.waiting import explain_start, explain_wait, local_queues_in, start_of
from kuota.jobs.base import Job, UnqueueableError
from kuota.jobs.pod_groups import PodGroup
from kuota.jobs.pods import Pod
from kuota.jobs.registry import Frameworks
from kuota.jobs.serving import Deployment
from kuota.scheduling.forecast import Estimate
from kuota.scheduling.reasons import NoRoom, Reason, WaitCode

# No estimate foresees the end of these waits.
_OPEN_ENDED = (
    WaitCode.MISCONFIGURED,
    WaitCode.SUSPENDED,
    WaitCode.ADMISSION_GATED,
    WaitCode.ADMISSION_REFUSED,
    WaitCode.EXCEEDS_MAX_QUOTA,
    WaitCode.NO_MATCHING_FLAVOR,
    "Deactivated",
    "Deleting",
    "BackingOff",
    "AdmissionCheck",
)


class Explainer:
    def __init__(
        self,
        config: Configuration,
        frameworks: Frameworks,
        caches: Caches,
        jobs: JobStore,
        scope: Scope,
        sync: SchedulerSync,
        patience: float | None = 0.2,
    ) -> None:
        """`patience` is how long an answer may wait for its start estimates."""
        self._starts = StartEstimates(sync.loop, patience)
        self._config, self._caches, self._jobs, self._scope, self._sync = config, caches, jobs, scope, sync
        self._frameworks = frameworks
        self._builder = WorkloadBuilder(config, caches)
        # Dry runs happen in a thread, one at a time, so that no number of questions holds up an admission.
        self._dry_run_lock = asyncio.Lock()

    async def overview(self, namespace: str, search: str, limit: int) -> Overview:
        answer = overview(self._view(), namespace, search, limit)
        foreseeable = [row for row in answer.waiting if row.reason not in _OPEN_ENDED]
        estimates = await self._estimates(row.cluster_queue for row in foreseeable)
        for row in foreseeable:
            row.start = start_of(estimates.get(f"{row.namespace}/{row.workload}"))
        return answer

    def nodes(self, within: str, limit: int) -> NodeOverview:
        view = self._view()
        return node_overview(view.scheduler, view.now, within, limit)

    async def explain(self, namespace: str, name: str, see_all: bool) -> Explanation | None:
        """None if there is no such Workload."""
        workloads = self._caches.workloads
        if not (workloads.get(namespace, name) or await workloads.fetch(namespace, name)):
            return None
        async with self._dry_run_lock:
            view = self._view()
            if (workload := workloads.get(namespace, name)) is None:
                return None
            entry = view.scheduler.entries.get(workload.metadata.uid)
            if entry is None or workload.status.admission:
                return record.from_status(workload, view.now)
            if entry.reserved:
                return explain_start(workload, entry.reserved, 0)
            info, reason = entry.info, view.scheduler.reason(workload.metadata.uid)
            adviser = Adviser(view, info)
            if reason and reason.code is WaitCode.TOPOLOGY_PLACEMENT_FAILED:
                # Smaller jobs may have taken more of the nodes since its turn.
                now = (await asyncio.to_thread(adviser.as_it_is)).reason
                reason, view = now if isinstance(now, NoRoom) else reason, self._view()
            answer = explain_wait(view, workload, info, reason, see_all)
            answer.advice = await asyncio.to_thread(adviser.advise, reason)
        if _foreseeable(answer, reason):
            answer.start = start_of((await self._estimates([answer.cluster_queue])).get(workload.metadata.key))
        return answer

    async def preview(self, namespace: str, manifest: Json, see_all: bool) -> Explanation:
        """Of a job that has no Workload: one that is not submitted yet, or one that was not queued."""
        try:
            job = await self._read(namespace, without_nulls(manifest))
            name = f"{job.resource.kind.lower()}/{job.meta.name}"
            try:
                await self._check_scope(job)
                workload = self._builder.workload(job)
            except UnqueueableError as error:
                verb = "is not" if job.meta.resource_version else "would not be"
                headline, details = f"{name} {verb} queued.", [words.sentence(str(error))]
                metadata = Metadata(job.meta.name, namespace)
                return Explanation(metadata=metadata, job=name, reason="NotQueued", headline=headline, details=details)
            workload.metadata.uid, workload.metadata.creation_timestamp = str(uuid4()), render_time(time.time())
            info = await self._sync.infos.preview(workload)
        except InvalidError:
            raise
        except (ValidationError, AttributeError, LookupError, TypeError, ValueError) as error:
            # Adapters are written for objects that the API server has checked, and this one it has not.
            cause = error if isinstance(error, ValidationError) else "a field is missing or has the wrong type"
            raise InvalidError(f"this is not a valid {str(manifest.get('kind'))[:63]}: {cause}") from None
        async with self._dry_run_lock:
            adviser = Adviser(self._view(), info)
            outcome = await asyncio.to_thread(adviser.as_it_is)
            if outcome.assignment:
                return explain_start(workload, outcome.assignment, outcome.preempts)
            answer = explain_wait(self._view(), workload, info, outcome.reason, see_all)
            answer.advice = await asyncio.to_thread(adviser.advise, outcome.reason)
            if _foreseeable(answer, outcome.reason):
                answer.start = start_of(await asyncio.to_thread(adviser.estimate))
            return answer

    async def _estimates(self, cluster_queues: Iterable[str]) -> dict[str, Estimate]:
        self._sync.loop.refresh()
        return await self._starts.of(filter(None, map(self._sync.loop.view.cluster_queues.get, cluster_queues)))

    async def _read(self, namespace: str, manifest: Json) -> Job:
        group, kind_name = str(manifest.get("apiVersion")).rpartition("/")[0], str(manifest.get("kind"))
        if (kind := self._frameworks.adapter(group, kind_name)) is None:
            known = ", ".join(adapter.resource.kind for adapter in self._frameworks.enabled)
            raise InvalidError(f"this cluster does not queue {kind_name[:63]} objects, only {known}")
        meta = convert(manifest.get("metadata", {}), Metadata)
        meta.namespace, meta.name = namespace, meta.name or f"{manifest['metadata'].get('generateName', '')}..."
        if not meta.resource_version:  # The webhook would add these.
            meta.labels |= default_labels(self._caches, meta)
        if kind is not Pod or not (pod_group := meta.tag(names.POD_GROUP)):
            return await self._jobs.wrap(kind, meta, {"status": {}, **manifest}, [])
        if found := await self._jobs.load(JobRef(PodGroup, namespace, pod_group), look_further=False):
            return found
        raise InvalidError(f"Pod group {pod_group} has no Workload, and kuota's controller knows none of its Pods")

    async def _check_scope(self, job: Job) -> None:
        meta = job.meta
        if await self._scope.queued_ancestor(meta) and (owner := meta.controller):
            raise UnqueueableError(f"It runs on the quota of its owner; explain {owner.kind.lower()}/{owner.name}")
        if not self._scope.selects(type(job), meta.labels):
            choices = local_queues_in(self._view(), meta.namespace)
            raise UnqueueableError(f"It has no label {names.QUEUE}, so nothing gives it quota or starts it. {choices}")
        if isinstance(job, Deployment):
            raise UnqueueableError("A Deployment's Pods are queued one by one; explain pod/NAME")
        if job.exempt:
            raise UnqueueableError("It runs no pods of its own")
        if self._caches.namespaces.get("", meta.namespace) is None:
            raise UnqueueableError(f"Namespace {meta.namespace} does not exist")
        if not await self._scope.queues(job):
            raise UnqueueableError(f"The managedJobsNamespaceSelector does not select namespace {meta.namespace}")
        prebuilt = meta.tag(names.PREBUILT_WORKLOAD)
        if prebuilt and not isinstance(job, PodGroup):
            exists = self._caches.workloads.get(meta.namespace, prebuilt)
            rest = f"explain workload/{prebuilt}" if exists else f"Workload {prebuilt} does not exist"
            raise UnqueueableError(f"It takes the place of a prebuilt Workload; {rest}")

    def _view(self) -> ClusterView:
        caches, scheduler = self._caches, self._sync.loop
        scheduler.refresh()
        return ClusterView(
            self._config,
            scheduler.view,
            time.time(),
            caches.workloads.items,
            caches.cohorts.items,
            caches.cluster_queues.items,
            caches.local_queues.items,
            caches.workload_priorities.items,
        )


def _foreseeable(answer: Explanation, reason: Reason | None) -> bool:
    return bool(answer.cluster_queue) and answer.reason not in _OPEN_ENDED and not (reason and reason.hopeless)
