"""Makes the Workloads that hold quota describe their jobs as Kueue would have.

kuota compares a job with its Workload by size. Kueue compares whole containers, and stops a job whose
containers differ, as they do once a resize has set its variables.
"""

from msgspec import convert, json

from kuota.api import resources
from kuota.api.config import Configuration
from kuota.api.documents import Json, dig, put
from kuota.api.meta import Metadata
from kuota.api.workload import PodSet, Workload
from kuota.install.inventory import edit_each, listed
from kuota.jobs import templates
from kuota.jobs.base import SuspendableJob, UnqueueableError
from kuota.jobs.registry import frameworks_of
from kuota.kube.client import Client


async def align(client: Client, workloads: list[Json]) -> None:
    holding = [workload for workload in workloads if _read(workload).reservation]
    owners = {owner["uid"]: owner["kind"] for w in holding for owner in dig(w, "metadata.ownerReferences", [])}
    actual: dict[str, list[PodSet]] = {}
    for kind in frameworks_of(Configuration()).known:
        if issubclass(kind, SuspendableJob) and kind.resource.kind in owners.values():
            for obj in await listed(client, kind.resource):
                if (uid := obj["metadata"]["uid"]) in owners:
                    actual[uid] = await _pod_sets(client, kind(convert(obj["metadata"], Metadata), obj))

    def follow(workload: Json) -> None:
        parsed = _read(workload)
        own = {pods.name: pods for pods in actual.get(getattr(parsed.metadata.controller, "uid", ""), [])}
        for recorded, written in zip(parsed.spec.pod_sets, workload["spec"]["podSets"], strict=True):
            if (pods := own.get(recorded.name)) and templates.same_size(pods, recorded):
                for path in ("spec.containers", "spec.initContainers"):
                    put(written["template"], path, dig(pods.unpack(), path))

    await edit_each(client, resources.WORKLOADS, holding, follow)


def _read(workload: Json) -> Workload:
    return json.decode(json.encode(workload), type=Workload)


async def _pod_sets(client: Client, job: SuspendableJob) -> list[PodSet]:
    for reference in job.references():
        if reference.name and (found := await client.get_json(reference.resource, job.meta.namespace, reference.name)):
            job.related[reference] = found
    try:
        return job.pod_sets()
    except UnqueueableError:
        return []
