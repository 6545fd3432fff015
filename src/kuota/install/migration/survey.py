"""Finds, without writing anything, what a cluster uses that kuota lacks."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from kuota.api import names, resources, validation
from kuota.api.config import Configuration
from kuota.api.crds import DEFINITIONS
from kuota.api.documents import Json, dig
from kuota.api.errors import InvalidError
from kuota.api.meta import Object, Resource
from kuota.install import kinds
from kuota.install.inventory import listed, listed_as_stored
from kuota.jobs.job_object import true_condition
from kuota.jobs.registry import LACKING, Frameworks, frameworks_of
from kuota.kube.client import Client

_VERSIONS = {resources.OLD_VERSION, resources.STORED_VERSION}


class Contents(NamedTuple):
    crds: list[Json]
    objects: dict[Resource, list[Json]]


async def read_cluster(client: Client) -> Contents:
    crds = [crd for crd in await listed(client, resources.CRDS) if crd["spec"]["group"] == names.GROUP]
    return Contents(crds, {d.resource: await listed_as_stored(client, d.resource) for d in DEFINITIONS})


async def problems_in(client: Client, contents: Contents, config: Configuration) -> list[str]:
    frameworks = frameworks_of(config)
    found = [*_version_problems(contents), *_object_problems(contents, frameworks)]
    known = {kind.framework for kind in frameworks.known}
    for resource in (resource for name, resource in LACKING.items() if name not in known):
        if resource in frameworks.refused:
            queued = await listed(client, resource, names.QUEUE)
            found += [f"{kinds.title(obj)}: kuota cannot queue a {resource.kind}" for obj in queued]
    selector = config.managed_namespaces
    in_use = {obj["metadata"]["namespace"] for obj in contents.objects[resources.WORKLOADS] if _is_live(obj)}
    found += [
        f"{kinds.title(namespace)}: it has Workloads, but managedJobsNamespaceSelector leaves it out"
        for namespace in await listed(client, resources.NAMESPACES)
        if namespace["metadata"]["name"] in in_use and not selector.matches(namespace["metadata"]["labels"])
    ]
    certificates = config.internal_cert_management
    secret = (config.namespace, certificates.webhook_secret_name)
    if not certificates.enable and await client.get(resources.SECRETS, *secret) is None:
        found.append(f"Secret {'/'.join(secret)}: it must exist first, since internalCertManagement is off")
    return found


def _version_problems(contents: Contents) -> Iterator[str]:
    ours = {definition.resource.kind for definition in DEFINITIONS}
    for crd in contents.crds:
        for version in set(dig(crd, "status.storedVersions", [])) - _VERSIONS:
            if crd["spec"]["names"]["kind"] in ours:
                yield f"{kinds.title(crd)}: it may hold objects stored as {version}; upgrade Kueue first"


def _object_problems(contents: Contents, frameworks: Frameworks) -> Iterator[str]:
    for resource, model, *_ in DEFINITIONS:
        for obj in filter(_is_live, contents.objects[resource]):
            try:
                parsed: Object = msgspec.json.decode(msgspec.json.encode(obj), type=model)
                problems = list(validation.object_problems(parsed))
            except (msgspec.ValidationError, InvalidError) as error:
                problems = [str(error).replace("`$.", "`")]
            if resource is resources.WORKLOADS:
                problems += _owner_problems(obj, frameworks)
            yield from (f"{kinds.title(obj)}: {problem}" for problem in problems)


def _owner_problems(workload: Json, frameworks: Frameworks) -> Iterator[str]:
    """Without its framework, a Workload would hold quota while nobody starts or stops its job."""
    for owner in dig(workload, "metadata.ownerReferences", [])[:1]:
        group = owner["apiVersion"].rpartition("/")[0]
        if not (frameworks.adapter(group, owner["kind"]) or frameworks.is_external(group)):
            yield f"kuota would not manage its {owner['kind']}, which is not among its integrations"


def _is_live(obj: Json) -> bool:
    return true_condition(obj, "Finished") is None
