"""Holds back each new job, and keeps edits from letting one run on other terms than it was admitted on."""

import time

from msgspec import Raw, convert, json

from kuota.api import names, resizing
from kuota.api.documents import Json, json_patch, reach
from kuota.api.errors import InvalidError
from kuota.api.meta import Metadata, Resource
from kuota.api.validation import pod_set_problems
from kuota.controller.checks.multicluster.worker_clusters import WorkerClusters
from kuota.controller.cluster.caches import Caches
from kuota.controller.cluster.job_store import JobStore
from kuota.controller.cluster.scope import Scope
from kuota.controller.jobs.workload_builder import job_problems
from kuota.controller.queues.default_queues import DefaultQueues
from kuota.controller.resizing.sizing import Sizing
from kuota.controller.serving.webhooks.review import Request, Verdict
from kuota.install import hooks
from kuota.jobs.base import Job, UnqueueableError
from kuota.jobs.dispatchable import ManagedJob
from kuota.jobs.registry import Frameworks
from kuota.jobs.resizable import ResizableJob
from kuota.jobs.templates import respell_fractions, same_sizes
from kuota.kube import access
from kuota.kube.client import Client

_TRUST_SECONDS = 60
_UNHELD = (
    "this would run outside quota, since a mutating webhook labelled or released it after kuota's had run; "
    f"give that webhook's configuration a name that sorts before {hooks.MUTATING_NAME}"
)
_KEPT = (
    "kuota kept the fields that it manages on this job, such as suspend and its flavor's node selector. "
    "To pause a job, set spec.active to false on its Workload."
)


class JobHook:
    def __init__(
        self,
        client: Client,
        frameworks: Frameworks,
        caches: Caches,
        jobs: JobStore,
        scope: Scope,
        default_queues: DefaultQueues,
        sizing: Sizing,
        clusters: WorkerClusters,
    ) -> None:
        self._clusters = clusters
        self._sizing = sizing
        self._client, self._caches, self._jobs = client, caches, jobs
        self._scope, self._default_queues = scope, default_queues
        self._frameworks = frameworks
        self._operators: dict[tuple[str, Resource, str], float] = {}

    async def judge(self, request: Request) -> Verdict:
        verdict, job = await self._review(request)
        if job and job.companions and not verdict.problems:
            if request.dry_run:  # The operator would refuse a job that names what does not exist.
                verdict.patch = []
            else:
                await self._jobs.create_companions(job)
        return verdict

    async def judge_unheld(self, request: Request) -> Verdict:
        """After all mutation, refuse a new job that `judge` would still have to change."""
        if request.dry_run:  # Nothing is stored, and `judge` leaves a job alone whose companions it cannot create.
            return Verdict()
        verdict, _ = await self._review(request)
        return Verdict(verdict.problems or ([_UNHELD] if verdict.patch else []))

    async def _review(self, request: Request) -> tuple[Verdict, Job | None]:
        kind = self._frameworks.adapter(request.kind.group, request.kind.kind)
        meta, obj = _read(request, request.object)
        old_meta, old_obj = (None, {}) if request.creating else _read(request, request.old_object)
        if kind is None:
            newly_queued = names.QUEUE in meta.labels and not (old_meta and names.QUEUE in old_meta.labels)
            lacking = f"kuota does not queue {request.kind.kind} objects, so this one would run outside quota"
            return Verdict([f"metadata.labels[{names.QUEUE}]: {lacking}"] if newly_queued else []), None
        parent = await self._scope.queued_ancestor(meta)
        edited = bool(old_meta) and not kind.gates_pods and obj["spec"] != old_obj["spec"]
        if problem := await self._ownership_problem(request, parent, old_meta, meta, edited):
            return Verdict([problem]), None
        if parent and not (kind.gates_pods and names.SUSPENDING_PARENT in meta.annotations):
            return Verdict(), None
        if request.creating:
            await self._add_default_labels(kind, meta, obj)
        elif old_meta and await self._slips_past_default_queue(kind, old_meta, meta):
            problem = f"metadata.labels[{names.QUEUE}]: cannot be removed where there is a default LocalQueue"
            return Verdict([problem]), None
        if not kind.resource.built_in:
            respell_fractions(obj["spec"])
        job = await self._jobs.wrap(kind, meta, obj)
        old = await self._jobs.wrap(kind, old_meta, old_obj) if old_meta else None
        verdict = self._judge_edit(job, old) if old else await self._judge_new(job)
        verdict.patch = json_patch(_read(request, request.object)[1], obj)
        return verdict, job

    async def _ownership_problem(
        self, request: Request, parent: Resource | None, old: Metadata | None, new: Metadata, edited: bool
    ) -> str | None:
        """What runs on a parent's quota is for that parent's controller alone to add, take away or edit."""
        moved = old and old.controller != new.controller
        left = await self._scope.queued_ancestor(old) if old and moved else None
        if left and not await self._is_operator(request, left):
            return f"metadata.ownerReferences: only the controller of a queued {left.kind} can take from it"
        added = request.creating or moved
        if parent is None or not (added or edited) or await self._is_operator(request, parent):
            return None
        if added:
            return f"metadata.ownerReferences: only the controller of a queued {parent.kind} can add to it"
        return f"spec: this runs on the quota of a {parent.kind}, so edit that instead"

    async def _add_default_labels(self, kind: type[Job], meta: Metadata, obj: Json) -> None:
        defaults = await self._default_queues.labels_for(meta)
        if defaults and self._scope.selects(kind, meta.labels | defaults) and not kind(meta, obj).exempt:
            meta.labels |= defaults
            reach(obj, "metadata.labels").update(defaults)

    async def _slips_past_default_queue(self, kind: type[Job], old: Metadata, new: Metadata) -> bool:
        """The default is applied only to new jobs, so one that lost its label would run outside quota."""
        freed = names.QUEUE in old.labels and not self._scope.selects(kind, new.labels)
        return freed and not kind.labelled_only and await self._default_queues.exists(new.namespace)

    async def _judge_new(self, job: Job) -> Verdict:
        if not self._selected(job):
            return Verdict()
        job.hold()
        verdict = Verdict()
        verdict.problems += self._problems(job, verdict.warnings)
        queue = job.meta.labels.get(names.QUEUE, "")
        namespace = job.meta.namespace
        if queue and not (verdict.problems or await self._catch_up_on(namespace, queue)):
            verdict.warnings.append(f"LocalQueue {queue} does not exist in this namespace; the job will wait for it")
        if isinstance(job, ManagedJob) and job.managed_locally and self._clusters.queue_check(namespace, queue):
            job.dispatch()
        return verdict

    async def _catch_up_on(self, namespace: str, name: str) -> bool:
        """Whether a LocalQueue exists. One that is applied together with its job may not be cached yet."""
        caches = self._caches
        local = caches.local_queues.get(namespace, name) or await caches.local_queues.fetch(namespace, name)
        if local and (behind := local.spec.cluster_queue):
            queue = caches.cluster_queues.get("", behind) or await caches.cluster_queues.fetch("", behind)
            rules = queue.spec.checks if queue else []
            for rule in rules:
                if names.is_subdomain(rule.name) and not caches.checks.get("", rule.name):
                    await caches.checks.fetch("", rule.name)
        return local is not None

    def _judge_edit(self, job: Job, old: Job) -> Verdict:
        verdict = Verdict()
        was_queued, queued = self._selected(old), self._selected(job)
        if not (was_queued or queued):
            return verdict
        workload = self._caches.workloads.get(old.meta.namespace, old.meta.tag(names.POD_GROUP) or old.workload_name)
        runs = old.running or bool(workload and workload.reservation and workload.status.cluster_name)
        if isinstance(job, ManagedJob) and isinstance(old, ManagedJob) and old.dispatched:
            job.dispatch()  # A manifest that is applied again does not ask for that.
        for key in (names.QUEUE, names.MAX_EXEC_TIME, names.PREBUILT_WORKLOAD, names.CLUSTER_NAMES):
            changed = job.meta.tag(key) != old.meta.tag(key) or job.meta.labels.get(key) != old.meta.labels.get(key)
            if changed and runs and not old.progress().outcome:
                verdict.problems.append(f"{key}: cannot be changed while the job runs")
        if job.gates_pods or (queued and not old.progress().outcome):
            as_written = json.encode(job.obj)
            # The owner of a gated Pod may give it its queue and group after creating it.
            if was_queued or not job.gates_pods or names.MANAGED in old.meta.labels:
                job.guard(old)
            if not was_queued:
                job.hold()
            if old.running and not job.gates_pods and _resized(job, old):
                job.stop()  # In this very write, so that no pod starts uncharged.
                verdict.warnings.append("The job's size has changed, so it is stopped and queued again")
            elif was_queued and json.encode(job.obj) != as_written and not job.gates_pods:
                verdict.warnings.append(_KEPT)
        if queued:
            known = set(self._problems(old, [])) if was_queued else set()
            verdict.problems += [problem for problem in self._problems(job, verdict.warnings) if problem not in known]
        return verdict

    def _problems(self, job: Job, warnings: list[str]) -> list[str]:
        problems, meta = list(job_problems(job)), job.meta
        try:
            problems += pod_set_problems(job.pod_sets())
            # A job that has been resized no longer shows the request that its annotations refer to.
            waiting = not job.running and resizing.RESIZED not in meta.annotations
            if isinstance(job, ResizableJob) and resizing.opted_in(meta.annotations) and waiting and not problems:
                warnings += self._sizing.review(job)
        except UnqueueableError as error:
            warnings.append(f"{error}; the job will wait")
        except InvalidError as error:
            problems.append(str(error))
        return problems

    def _selected(self, job: Job) -> bool:
        return self._scope.selects(type(job), job.meta.labels) and not job.exempt

    async def _is_operator(self, request: Request, parent: Resource) -> bool:
        """A child is not charged, so claiming a parent takes a right that tenants lack: to write its status."""
        key, now = (request.user_info.get("username", ""), parent, request.namespace), time.monotonic()
        if self._operators.get(key, 0) > now:
            return True
        for verb in ("update", "patch"):
            right = {"namespace": request.namespace, "group": parent.group, "resource": parent.plural}
            right |= {"subresource": "status", "verb": verb}
            if await access.allowed(self._client, request.user_info, resourceAttributes=right):
                self._operators = {k: until for k, until in self._operators.items() if until > now}
                self._operators[key] = now + _TRUST_SECONDS
                return True
        return False


async def judge_misplaced_label(request: Request) -> Verdict:
    """It is called only for an object that has a queue label while its templates have none."""
    kind, (template, *_) = next(item for item in hooks.TEMPLATES_OF.items() if item[0].kind == request.kind.kind)
    advice = f"put the label in {template}.metadata.labels"
    return Verdict([f"metadata.labels[{names.QUEUE}]: a {kind.kind} is not queued, only what it creates; {advice}"])


def _read(request: Request, raw: Raw) -> tuple[Metadata, Json]:
    obj = json.decode(raw)
    for part in ("spec", "status"):
        obj[part] = obj.get(part) or {}
    meta = convert(obj["metadata"], Metadata)
    meta.namespace = request.namespace
    if request.creating:  # Validation sees one already, and adapters know a new job by its lack.
        meta.creation_timestamp = ""
    return meta, obj


def _resized(job: Job, old: Job) -> bool:
    try:
        return not same_sizes(job.pod_sets(), old.pod_sets())
    except UnqueueableError:
        return False
