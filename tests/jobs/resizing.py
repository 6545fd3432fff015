"""Takes a job through a resize in memory, as the webhook and the reconciler do."""

from msgspec import convert

from kuota.api.documents import clone
from kuota.api.meta import Metadata
from kuota.controller.resizing.sizing import reviewed
from kuota.jobs.registry import BUILT_IN
from kuota.sizing import offers
from tests.builders import KUEUE, job

GANG = KUEUE + "job-completions-equal-parallelism"


def asks(**settings):
    return {f"kuota.dev/{key.replace('_', '-')}": value for key, value in settings.items()}


def indexed(name, pods, gang=None, annotations=None, **options):
    manifest = job(name, pods=pods, annotations=(annotations or {}) | ({GANG: gang} if gang else {}), **options)
    manifest["spec"]["completionMode"] = "Indexed"
    return manifest


def adapt(manifest, runtime=None, status=None, mutable=False):
    """The job as it is stored once the webhook has held it back."""
    obj = clone(manifest) | {"status": status or {}}
    kind = next(kind for kind in BUILT_IN if kind.resource.kind == obj["kind"])
    adapter = kind(convert(obj["metadata"] | {"uid": "its-uid"}, Metadata), obj)
    adapter.mutable_job_resources = mutable
    if runtime:
        adapter.related[adapter.runtime_reference] = clone(runtime)
    adapter.hold()
    return adapter


def offered(adapter):
    """The pod sets of each shape that it may take, and the notes."""
    answer = reviewed(adapter, [])
    return [offers.offer(adapter.pod_sets(), shape).pod_sets for shape in answer.shapes], answer.notes


def grant(adapter, pod_sets):
    adapter.requested, adapter.recorded = adapter.pod_sets(), pod_sets
    while adapter.awaits_resize() and adapter.skip_while_updating():
        adapter.update_size()
    return adapter


def smallest(manifest, **options):
    """The job at the last shape that it is offered."""
    adapter = adapt(manifest, **options)
    return grant(adapter, offered(adapter)[0][-1])
