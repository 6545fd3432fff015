"""What a Kueue installation consists of, and what would put it back after a move."""

import re
from typing import NamedTuple

from kuota.api import names, resources
from kuota.api.config import LeaderElection
from kuota.api.documents import Json, dig, put
from kuota.api.errors import KuotaError
from kuota.api.gates import DISABLE_WAIT_FOR_PODS_READY
from kuota.api.manifests import read_manifests
from kuota.api.meta import Resource
from kuota.install import aggregation, controllers, kinds
from kuota.install.inventory import listed
from kuota.kube.client import Client

_CONFIG_KEY = "controller_manager_config.yaml"
_WAITS_FOR_PODS_SINCE = (0, 19)  # the first version that does so by default, as kuota does
_OPERANDS = Resource("kueue.openshift.io", "v1", "Kueue", "kueues", False)
_APPLICATIONS = Resource("argoproj.io", "v1alpha1", "Application", "applications")
_FLUX = (
    Resource("kustomize.toolkit.fluxcd.io", "v1", "Kustomization", "kustomizations"),
    Resource("helm.toolkit.fluxcd.io", "v2", "HelmRelease", "helmreleases"),
)


class Kueue(NamedTuple):
    deployment: Json
    hooks: list[Json]
    api_services: list[Json]
    settings: Json  # its Configuration

    @property
    def namespace(self) -> str:
        return str(self.deployment["metadata"]["namespace"])

    @property
    def lease(self) -> tuple[str, str]:
        election = self.settings.get("leaderElection") or {}
        name = election.get("resourceName") or LeaderElection().resource_name
        return election.get("resourceNamespace") or self.namespace, name

    @property
    def version(self) -> tuple[int, int] | None:
        """Major and minor, if its image's tag says."""
        containers = dig(self.deployment, "spec.template.spec.containers", [{}])
        tag = re.search(r"/kueue:v?(\d+)\.(\d+)\.", containers[0].get("image", ""))
        return (int(tag[1]), int(tag[2])) if tag else None

    def settings_for_kuota(self) -> Json:
        """The same behaviour and Lease, but a certificate and Service of kuota's own."""
        settings = {key: value for key, value in self.settings.items() if key != "internalCertManagement"}
        settings |= {"namespace": self.namespace, "webhook": dict(settings.get("webhook") or {})}
        settings["leaderElection"] = (settings.get("leaderElection") or {}) | {"leaderElect": True}
        put(settings, "webhook.certDir", None)
        if self.version and self.version < _WAITS_FOR_PODS_SINCE and settings.get("waitForPodsReady") is None:
            settings["featureGates"] = (settings.get("featureGates") or {}) | {DISABLE_WAIT_FOR_PODS_READY: True}
        return settings


async def find(client: Client, deployment: Json | None = None, settings: Json | None = None) -> Kueue:
    """Given its `deployment` and `settings`, this also finds what an interrupted move has left of it."""
    hooks = await controllers.kueue_hooks(client)
    if deployment is None:
        if not hooks:
            raise KuotaError(
                "this cluster has no webhooks of Kueue's, so there is nothing to move; use `kuota install`"
            )
        deployment = await _deployment_behind(client, dig(hooks[0]["webhooks"][0], "clientConfig.service"))
    services = [
        service
        for service in await listed(client, kinds.API_SERVICES)
        if service["spec"].get("group") == aggregation.VISIBILITY_GROUP
    ]
    return Kueue(deployment, hooks, services, settings or await _settings(client, deployment))


async def _deployment_behind(client: Client, reference: Json | None) -> Json:
    if reference:
        service = await client.get_json(kinds.SERVICES, reference["namespace"], reference["name"])
        selector = dig(service, "spec.selector", {}).items()
        matching = [
            deployment
            for deployment in await listed(client, kinds.DEPLOYMENTS, namespace=reference["namespace"])
            if selector and selector <= dig(deployment, "spec.template.metadata.labels", {}).items()
        ]
        if len(matching) == 1:
            return matching[0]
    raise KuotaError("cannot tell which Deployment serves Kueue's webhooks, so cannot be sure to stop it")


async def _settings(client: Client, deployment: Json) -> Json:
    for volume in dig(deployment, "spec.template.spec.volumes", []):
        if name := dig(volume, "configMap.name"):
            stored = await client.get_json(resources.CONFIG_MAPS, deployment["metadata"]["namespace"], name)
            text = dig(stored, "data", {}).get(_CONFIG_KEY, "")
            if documents := read_manifests(text.encode(), f"ConfigMap {name}"):
                return documents[0]
    return {"apiVersion": f"config.{names.GROUP}/v1beta2", "kind": "Configuration"}


async def restorers(client: Client, kueue: Kueue) -> list[str]:
    """What would bring back Kueue's pods or webhooks, and how to stop it."""
    found = [
        f"OpenShift's operator manages Kueue {operand['metadata']['name']}: set its spec.managementState to Unmanaged"
        for operand in await listed(client, _OPERANDS)
        if dig(operand, "spec.managementState", "Managed") != "Unmanaged"
    ]
    deployment = await client.get_json(*kinds.address(kueue.deployment)) or {"metadata": {}}
    found += [
        f"{owner['kind']} {owner['name']} owns {kinds.title(deployment)}: stop its operator, and remove the reference"
        for owner in dig(deployment, "metadata.ownerReferences", [])
        if owner["apiVersion"].partition("/")[0] != _OPERANDS.group
    ]
    for application in await listed(client, _APPLICATIONS):
        automated = dig(application, "spec.syncPolicy.automated")
        if automated is not None and automated.get("enabled", True) and _deploys(application, kueue):
            found.append(f"Argo CD's {kinds.title(application)} syncs Kueue: remove its spec.syncPolicy.automated")
    labels = dig(deployment, "metadata.labels", {})
    for kind in _FLUX:
        if name := labels.get(f"{kind.group}/name"):
            source = await client.get_json(kind, labels.get(f"{kind.group}/namespace", ""), name)
            if source and not dig(source, "spec.suspend"):
                found.append(f"Flux's {kind.kind} {name} applies Kueue: suspend it")
    return found


def _deploys(application: Json, kueue: Kueue) -> bool:
    parts = {kinds.title(obj) for obj in (kueue.deployment, *kueue.hooks)} | {f"{_OPERANDS.kind} cluster"}
    return any(
        kinds.title({"kind": entry.get("kind"), "metadata": {"name": "", **entry}}) in parts
        for entry in dig(application, "status.resources", [])
    )
