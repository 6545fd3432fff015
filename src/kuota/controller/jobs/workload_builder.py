"""How a job is described in its Workload, and whether the two still match."""

from collections.abc import Iterator

from msgspec.structs import replace

from kuota.api import names, resizing, timing
from kuota.api.config import Configuration
from kuota.api.documents import Json, dig, merge_patch, to_json
from kuota.api.errors import InvalidError
from kuota.api.meta import Metadata
from kuota.api.validation import annotation_problems
from kuota.api.workload import PriorityClassRef, Workload, WorkloadSpec
from kuota.controller.cluster.caches import Caches
from kuota.controller.jobs.plugins import PLUGINS
from kuota.jobs import templates
from kuota.jobs.base import Job, Progress, UnqueueableError

_PASSED_ON = (
    names.ADMISSION_GATED_BY,
    names.PROVISIONING_PREFIX,
    timing.EXPECTED_RUNTIME,
    timing.DEADLINE,
    *(prefix for plugin in PLUGINS for prefix in plugin.copied_annotations),
)
_OWN_RECORDS = (names.IS_GROUP_WORKLOAD, *(key for plugin in PLUGINS for key in plugin.own_annotations))


def job_problems(job: Job) -> Iterator[str]:
    """What is wrong with a job of any kind, its pod templates aside."""
    meta = job.meta
    for key in (names.QUEUE, names.PREBUILT_WORKLOAD, names.PRIORITY_CLASS):
        if (name := meta.labels.get(key)) is not None and not names.is_subdomain(name):
            yield f"metadata.labels[{key}]: {name!r} is not a name of lower-case letters, digits, dashes and dots"
    if names.MAX_EXEC_TIME in meta.labels and not _time_limit(meta):
        yield f'metadata.labels[{names.MAX_EXEC_TIME}]: must be a number of seconds, such as "3600"'
    if (group := meta.tag(names.POD_GROUP)) and meta.tag(names.PREBUILT_WORKLOAD) not in ("", group):
        yield f"{names.PREBUILT_WORKLOAD}: must be the name of the Pod's group"
    yield from annotation_problems("metadata.annotations", meta.annotations)
    for plugin in PLUGINS:
        yield from plugin.problems(job)
    yield from job.problems()


def _passed_on(annotations: dict[str, str]) -> dict[str, str]:
    """Those that admission reads. A sizer may read any, so it gets all but the bulky and the controller's own."""
    if resizing.SIZER in annotations:
        skipped = ("kubectl.kubernetes.io/", f"{names.GROUP}/", *resizing.RECORDS)
        return {k: v for k, v in annotations.items() if k.startswith(_PASSED_ON) or not k.startswith(skipped)}
    return {key: value for key, value in annotations.items() if key.startswith(_PASSED_ON)}


def _deadline(job: Job) -> dict[str, str]:
    """A deadline hints at the run time."""
    paths = ("spec.activeDeadlineSeconds", "spec.runPolicy.activeDeadlineSeconds")
    deadline = next(filter(None, (dig(job.obj, path) for path in paths)), None)
    return {timing.DEADLINE: str(deadline)} if deadline else {}


def _time_limit(meta: Metadata) -> int | None:
    text = meta.labels.get(names.MAX_EXEC_TIME, "")
    return (int(text) or None) if text.isdecimal() and int(text) < 2**31 else None


class WorkloadBuilder:
    def __init__(self, config: Configuration, caches: Caches) -> None:
        self._caches = caches
        self._copied_labels = config.integrations.label_keys_to_copy

    def workload(self, job: Job) -> Workload:
        """Raises UnqueueableError."""
        if problems := "; ".join(job_problems(job)):
            raise UnqueueableError(problems)
        meta = job.meta
        labels = {key: meta.labels[key] for key in self._copied_labels if key in meta.labels}
        annotations = _passed_on(meta.annotations) | _deadline(job)
        if job.is_group:
            annotations[names.IS_GROUP_WORKLOAD] = "true"
        else:
            labels[names.JOB_UID] = meta.uid
        pod_sets = job.pod_sets()
        ref, priority = self._priority(job, job.priority_class(pod_sets))
        workload = Workload(
            Metadata(
                job.workload_name,
                meta.namespace,
                labels=labels,
                annotations=annotations,
                owner_references=(*job.owners(),),
            ),
            WorkloadSpec(pod_sets, meta.labels.get(names.QUEUE, ""), priority, ref, True, _time_limit(meta)),
        )
        try:
            for plugin in PLUGINS:
                plugin.describe(job, workload)
        except InvalidError as error:
            raise UnqueueableError(str(error)) from None
        return workload

    def update(self, job: Job, workload: Workload) -> Json:
        """The patch that makes a Workload follow its job. One that holds quota follows only in what costs none."""
        have, want = workload.spec, self.workload(job)
        # A priority that an admin set on the Workload stands until the job names another class.
        spec = replace(have)
        if have.priority_class_ref != want.spec.priority_class_ref:
            spec.priority_class_ref, spec.priority = want.spec.priority_class_ref, want.spec.priority
        metadata: Json = {}
        # One that is being resized follows once it shows its request again.
        if not (workload.reservation or resizing.REQUESTED in workload.metadata.annotations):
            spec.queue_name = want.spec.queue_name
            spec.maximum_execution_time_seconds = (
                want.spec.maximum_execution_time_seconds or have.maximum_execution_time_seconds
            )
            if _essence(have) != _essence(want.spec):
                spec.pod_sets = want.spec.pod_sets
            present = workload.metadata.annotations
            ours = _passed_on(present) | {key: present[key] for key in _OWN_RECORDS if key in present}
            if names.PINNED_BY_JOB not in present:  # A pin that was put on the Workload itself stays.
                ours.pop(names.CLUSTER_NAMES, None)
            edits = metadata["annotations"] = merge_patch(ours, want.metadata.annotations)
            resized = spec.pod_sets is not have.pod_sets or edits.keys() & resizing.SETTINGS
            if resizing.STEPPED_DOWN in present and (resized or spec.queue_name != have.queue_name):
                edits[resizing.STEPPED_DOWN] = None  # It was a step from another size, or on other nodes.
        elif resumable_changed(job, workload):
            metadata["annotations"] = {resizing.RESUMABLE: job.meta.annotations.get(resizing.RESUMABLE)}
        if {o.uid for o in want.metadata.owner_references} - {o.uid for o in workload.metadata.owner_references}:
            metadata["ownerReferences"] = want.metadata.owner_references
        changes = {} if spec == have else merge_patch(to_json(have), to_json(spec))
        parts = {"metadata": {key: value for key, value in metadata.items() if value}, "spec": changes}
        return {key: value for key, value in parts.items() if value}

    def _priority(self, job: Job, pod_class: str) -> tuple[PriorityClassRef | None, int]:
        if name := job.meta.labels.get(names.PRIORITY_CLASS):
            if (found := self._caches.workload_priorities.get("", name)) is None:
                raise UnqueueableError(f"WorkloadPriorityClass {name} does not exist")
            return PriorityClassRef("kueue.x-k8s.io", "WorkloadPriorityClass", name), found.value
        classes = self._caches.pod_priorities.items
        name = pod_class or next((name for name, obj in classes.items() if obj.global_default), "")
        if not name:
            return None, 0
        if name not in classes:
            raise UnqueueableError(f"PriorityClass {name} does not exist")
        return PriorityClassRef("scheduling.k8s.io", "PriorityClass", name), classes[name].value


def resumable_changed(job: Job, workload: Workload) -> bool:
    return job.meta.annotations.get(resizing.RESUMABLE) != workload.metadata.annotations.get(resizing.RESUMABLE)


def mismatch(job: Job, workload: Workload, progress: Progress) -> str | None:
    """How the job differs from what its Workload is charged for, if it does."""
    pod_sets, recorded = job.pod_sets(), workload.spec.pod_sets
    if [pods.name for pods in pod_sets] != [pods.name for pods in recorded]:
        return "its pod sets changed"
    if not job.meta.tag(names.PREBUILT_WORKLOAD) and job.meta.labels.get(names.QUEUE, "") != workload.spec.queue_name:
        return "its queue changed"
    for plugin in PLUGINS:
        if difference := plugin.mismatch(job, workload):
            return difference
    charged = workload.charged_counts()
    for own, written, admitted in zip(pod_sets, recorded, workload.admitted_counts(), strict=True):
        # Until it starts, a partly admitted job still shows its full size.
        if own.count != (admitted if written.min_count and job.running else written.count):
            return f"pod set {own.name} changed to {own.count} pods"
        if not templates.same_size(own, written):
            return f"the resources of pod set {own.name} changed"
        if workload.reservation and min(admitted, progress.remaining.get(own.name, admitted)) > charged[own.name]:
            return f"pod set {own.name} needs pods again whose quota it gave back"
    return None


def _essence(spec: WorkloadSpec) -> list[tuple[object, ...]]:
    return [(pods.name, pods.count, pods.min_count, pods.topology_request, pods.unpack()) for pods in spec.pod_sets]
