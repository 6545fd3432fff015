"""Keeps one request for each provisioning check of each Workload that holds quota, and no others."""

from typing import Any

from msgspec import json
from msgspec.structs import replace

from kuota.api import names
from kuota.api.checks import PROVISIONING_CONTROLLER, AdmissionCheck, ProvisioningRequestConfig, ProvisioningSpec
from kuota.api.config import Configuration
from kuota.api.documents import Json, dig
from kuota.api.errors import InvalidError
from kuota.api.meta import Metadata, Object, OwnerReference, Packed, object_key
from kuota.api.resources import NODES, POD_TEMPLATES, PROVISIONING_CONFIGS, PROVISIONING_REQUESTS, WORKLOADS
from kuota.api.workload import CheckState, Workload
from kuota.controller.checks.provisioning.requests import FOR_REQUEST, Part, Wanted, resource_names
from kuota.controller.checks.provisioning.verdicts import verdict
from kuota.controller.cluster.caches import Caches
from kuota.controller.cluster.discovery import Discovery
from kuota.controller.jobs.placement import placements
from kuota.controller.workloads.status import StatusUpdate
from kuota.jobs.job_object import true_condition
from kuota.kube.client import ApiError, Client
from kuota.kube.informer import Informer, pages
from kuota.kube.workqueue import Lane, WorkQueue

_RETRY_REFUSED = 10.0


class Provisioning:
    def __init__(self, client: Client, config: Configuration, caches: Caches, discovery: Discovery) -> None:
        self._client, self._rules, self._caches, self._discovery = client, config.resources, caches, discovery
        self._configs = Informer(client, PROVISIONING_CONFIGS, ProvisioningRequestConfig)
        self._templates = Informer(client, POD_TEMPLATES, Object, f"{names.MANAGED}=true")
        self._requests = Informer(client, PROVISIONING_REQUESTS, Packed, f"{names.MANAGED}=true")
        self.informers: list[Informer[Any]] = [self._configs, self._templates]
        # What was made for each Workload, by its key. Requests come first, since they are deleted first.
        made: list[Informer[Any]] = [self._requests, self._templates]
        self._made = {informer: informer.index(_workload_keys) for informer in made}
        discovery.follow(self._requests, "v1beta1")

    def start(self, work: WorkQueue) -> None:
        self._work = work
        for informer in self._made:
            informer.subscribe(self._on_made)
        self._caches.workloads.subscribe(self._on_workload)
        self._caches.checks.subscribe(self._on_settings)
        self._configs.listeners.append(self._on_settings)
        self._discovery.on_change.add(self._on_settings)

    async def reconcile_check(self, name: str) -> None:
        check = await self._caches.checks.current(name)
        if check is None or check.spec.controller_name != PROVISIONING_CONTROLLER:
            return
        reason, message = "Active", "It asks the autoscaler for nodes"
        if self._spec_of(check) is None:
            named = check.spec.parameters.name if check.spec.parameters else "nothing"
            reason, message = (
                "BadParametersRef",
                f"spec.parameters names {named}, which is no ProvisioningRequestConfig",
            )
        elif self._requests not in self._discovery.served:
            reason, message = (
                "NoProvisioningAPI",
                "The cluster does not serve autoscaling.x-k8s.io ProvisioningRequests",
            )
        await self._caches.report_active(self._caches.checks, check, reason == "Active", reason, message)

    async def reconcile(self, key: str) -> float | None:
        workload = await self._caches.workloads.current(key)
        if workload is None or workload.reservation is None or workload.evicted:
            await self._remove_stale(key, [])
            return None
        specs = [(s, self._spec_of(check)) for s in workload.status.admission_checks if (check := self._ours(s))]
        if not (specs and all(spec for _, spec in specs)):
            return None  # Without its settings a check stands still, so a running job keeps its nodes.
        wanted = [Wanted(workload, state, spec) for state, spec in specs if spec]
        await self._remove_stale(key, wanted)
        if not self._requests.synced.is_set():
            return 1
        verdicts, again = {}, None
        for one in (one for one in wanted if one.check.state in ("Pending", "Ready")):
            try:
                verdicts[one.check.name] = await self._decide(one)
            except (ApiError, InvalidError) as error:
                if isinstance(error, ApiError) and not error.refused:
                    raise
                verdicts[one.check.name] = replace(one.check, message=f"Cannot ask for nodes: {error}"[:2048])
                again = _RETRY_REFUSED
        await self._record(workload, verdicts)
        return again

    async def _decide(self, wanted: Wanted) -> CheckState:
        if not wanted.covered():
            return replace(wanted.check, state="Ready", message="No pod set uses a managed resource")
        namespace = wanted.workload.metadata.namespace
        request = await self._requests.current(object_key(namespace, wanted.name))
        if request is None and wanted.check.state == "Ready":
            return wanted.check
        if request is None:
            request = await self._create(wanted)
        elif request.metadata.deletion_timestamp or not wanted.matches(request.metadata):
            return wanted.check  # An old one of the same name has yet to go.
        body = request.unpack()
        await self._hand_over(request.metadata, body)
        return verdict(wanted, body, await self._hint(wanted) if true_condition(body, "Failed") else "")

    async def _create(self, wanted: Wanted) -> Packed:
        """The templates come first, since the autoscaler reads a new request at once."""
        namespace, parts = wanted.workload.metadata.namespace, self._parts(wanted)
        for part in parts:
            present = self._templates.get(namespace, part.template_name)
            if present is None or not wanted.matches(present.metadata):
                await self._templates.create(
                    namespace, wanted.new(POD_TEMPLATES, part.template_name, template=part.template)
                )
        return await self._requests.create(
            namespace, wanted.new(self._requests.resource, wanted.name, spec=wanted.request_spec(parts))
        )

    async def _hand_over(self, request: Metadata, body: Json) -> None:
        resource = self._requests.resource
        owner = OwnerReference(resource.api_version, resource.kind, request.name, request.uid, True)
        for pod_set in body["spec"]["podSets"]:
            template = await self._templates.current(object_key(request.namespace, pod_set["podTemplateRef"]["name"]))
            if template and all(present.uid != request.uid for present in template.metadata.owner_references):
                await self._templates.patch(template.metadata, {"metadata": {"ownerReferences": [owner]}})

    async def _remove_stale(self, key: str, wanted: list[Wanted]) -> None:
        made = [(informer, obj.metadata.key) for informer, index in self._made.items() for obj in index.get(key)]
        for informer, name in made:
            if (obj := informer.items.get(name)) is None or obj.metadata.deletion_timestamp:
                continue
            request = obj.metadata.name if informer is self._requests else obj.metadata.annotations.get(FOR_REQUEST)
            if not any(request in (one.name, None) and one.matches(obj.metadata) for one in wanted):
                await informer.delete(obj.metadata)

    async def _record(self, workload: Workload, verdicts: dict[str, CheckState]) -> None:
        async with StatusUpdate.writing(self._caches.workloads, workload) as update:
            for state in verdicts.values():
                update.decide(state)

    async def _hint(self, wanted: Wanted) -> str:
        unknown = {name for part in self._parts(wanted) for name in resource_names(part.template) if "/" in name}
        async for page in pages(self._client, NODES):
            unknown -= {name for raw in page.items or () for name in dig(json.decode(raw), "status.allocatable", {})}
            if not unknown:
                return ""
        advice = "If nodes get it only once they are up, add its prefix to resources.excludeResourcePrefixes"
        return f". No node advertises {', '.join(sorted(unknown))}. {advice}"

    def _parts(self, wanted: Wanted) -> list[Part]:
        return wanted.parts(placements(wanted.workload, "", self._caches.flavors.items), self._rules)

    def _ours(self, state: CheckState) -> AdmissionCheck | None:
        check = self._caches.checks.get("", state.name)
        return check if check and check.spec.controller_name == PROVISIONING_CONTROLLER else None

    def _spec_of(self, check: AdmissionCheck) -> ProvisioningSpec | None:
        config = self._configs.get("", check.parameters_of_kind(PROVISIONING_CONFIGS.kind))
        return config.spec if config else None

    def _on_workload(self, old: Workload | None, new: Workload | None) -> None:
        workload = new or old
        if workload and (workload.status.admission_checks or self._has_made(workload.metadata.key)):
            self._work.add(self.reconcile, workload.metadata.key, Lane.QUOTA if workload.reservation else Lane.INTAKE)

    def _on_settings(self, *_: object) -> None:
        for name in self._caches.checks.items:
            self._work.add(self.reconcile_check, name, Lane.INTAKE)
        self._work.add(self._revisit_holders, None, Lane.INTAKE, after=0.05)

    async def _revisit_holders(self, _: None) -> None:
        for workload in self._caches.workloads.items.values():
            if workload.status.admission_checks and workload.reservation:
                self._on_workload(None, workload)

    def _has_made(self, key: str) -> bool:
        return any(index.count(key) for index in self._made.values())

    def _on_made(self, old: Object | None, new: Object | None) -> None:
        for obj in filter(None, (old, new)):
            for key in _workload_keys(obj):
                self._work.add(self.reconcile, key, Lane.QUOTA)


def _workload_keys(made: Object) -> list[str]:
    name = _workload_of(made.metadata)
    return [object_key(made.metadata.namespace, name)] if name else []


def _workload_of(made: Metadata) -> str | None:
    """A template that was handed over to its request names the Workload in an annotation instead."""
    if (owner := made.controller) and owner.kind == WORKLOADS.kind:
        return owner.name
    return made.annotations.get(names.WORKLOAD) if names.MADE_FOR in made.annotations else None
