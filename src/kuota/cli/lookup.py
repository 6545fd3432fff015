"""Reads kinds and names as kubectl takes them, and finds a job and its Workload."""

from msgspec import json

from kuota.api import names
from kuota.api.config import Configuration
from kuota.api.crds import DEFINITIONS
from kuota.api.errors import InvalidError, KuotaError
from kuota.api.meta import Metadata, Packed, Resource
from kuota.api.resources import PODS, WORKLOADS
from kuota.api.workload import Workload
from kuota.jobs.registry import frameworks_of
from kuota.kube.client import Client
from kuota.kube.informer import pages

_JOB_SHORT_NAMES = {
    "kwl": "workload",
    "wl": "workload",
    "po": "pod",
    "sts": "statefulset",
    "deploy": "deployment",
    "js": "jobset",
}
_SHORT_NAMES = {definition.resource: definition.short_names for definition in DEFINITIONS}
_SHORT_NAMES |= {PODS: ["po"], WORKLOADS: [*_SHORT_NAMES[WORKLOADS], "wl"]}


def is_called(resource: Resource, word: str) -> bool:
    return word.lower().partition(".")[0] in (resource.kind.lower(), resource.plural, *_SHORT_NAMES[resource])


def checked_name(name: str) -> str:
    if not names.is_subdomain(name):
        raise InvalidError(f"{name[:63]!r} is not a name of lower-case letters, digits, dashes and dots")
    return name


def job_kinds() -> list[Resource]:
    return [adapter.resource for adapter in frameworks_of(Configuration()).known]


def parse_reference(reference: str) -> tuple[Resource, str]:
    kind, _, name = reference.partition("/")
    word = kind.lower().partition(".")[0]
    known = [WORKLOADS, *job_kinds()]
    found = [r for r in known if _JOB_SHORT_NAMES.get(word, word) in (r.kind.lower(), r.plural)]
    if not (found and names.is_subdomain(name)):
        raise InvalidError(
            f"{reference!r} is not KIND/NAME, such as job/train. Kinds: {', '.join(r.kind.lower() for r in known)}"
        )
    return found[0], name


async def find_job(client: Client, resource: Resource, namespace: str, name: str) -> Packed:
    if (data := await client.get(resource, namespace, name)) is None:
        raise KuotaError(f"there is no {resource.kind} {name} in namespace {namespace}")
    return json.decode(data, type=Packed)


async def find_workload(client: Client, resource: Resource, job: Metadata) -> Workload | None:
    given = job.name if resource == WORKLOADS else job.tag(names.PREBUILT_WORKLOAD) or job.tag(names.POD_GROUP)
    name = given or names.workload_name(resource.kind, resource.group, job.name, job.uid)
    if data := await client.get(WORKLOADS, job.namespace, name):
        return json.decode(data, type=Workload)
    async for page in pages(
        client, WORKLOADS, {"labelSelector": f"{names.JOB_UID}={job.uid}"}, namespace=job.namespace
    ):
        if page.items:  # Kueue can be set to name them otherwise.
            return json.decode(page.items[0], type=Workload)
    return None
