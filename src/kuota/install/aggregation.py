"""The APIServices through which the API server passes live questions on to the controller."""

import time
from contextlib import suppress
from urllib.parse import urlsplit

from kuota.api.documents import Json
from kuota.api.times import render_time
from kuota.install.hooks import Endpoint
from kuota.install.kinds import API_SERVICES as API_SERVICES
from kuota.install.kinds import LABELS, SERVICES
from kuota.kube.client import ApiError, Client

VISIBILITY_GROUP, VISIBILITY_VERSIONS = "visibility.kueue.x-k8s.io", ("v1beta1", "v1beta2")
INSIGHT = "insight.kuota.dev/v1alpha1"
API_VERSIONS = (*(f"{VISIBILITY_GROUP}/{version}" for version in VISIBILITY_VERSIONS), INSIGHT)
NAMES = tuple(".".join(reversed(api_version.split("/"))) for api_version in API_VERSIONS)


def api_services(namespace: str, service: str, ca_bundle: str = "", port: int = 443) -> list[Json]:
    """Without a bundle, whoever manages the certificate fills it in."""

    def spec(name: str) -> Json:
        version, _, group = name.partition(".")
        return {
            "group": group,
            "version": version,
            "groupPriorityMinimum": 100,  # below CRDs, so that `kubectl get localqueues` means the real ones
            "versionPriority": 100,
            "service": {"namespace": namespace, "name": service, "port": port},
            **({"caBundle": ca_bundle} if ca_bundle else {}),
        }

    return [API_SERVICES.new(name, spec=spec(name)) for name in NAMES]


async def register(client: Client, endpoint: Endpoint, port: int) -> None:
    """The API is on the webhooks' host, at another port."""
    if endpoint.url:  # An APIService cannot name a URL, so a Service stands for it.
        parts = urlsplit(endpoint.url)
        if await client.get(SERVICES, endpoint.namespace, endpoint.service) is None:
            await client.create(SERVICES, endpoint.namespace, _alias(endpoint, parts.hostname))
        else:
            await client.patch(SERVICES, endpoint.namespace, endpoint.service, _alias(endpoint, parts.hostname))
    for wanted in api_services(endpoint.namespace, endpoint.service, endpoint.ca_bundle, port):
        wanted["spec"]["insecureSkipTLSVerify"] = False  # Kueue's may have it on, which excludes a bundle.
        await client.apply(API_SERVICES, wanted)


async def announce(client: Client) -> None:
    """Have the API server look again now. Until it does, namespaces cannot be deleted."""
    patch = {"metadata": {"annotations": {"kuota.dev/served-since": render_time(time.time())}}}
    for name in NAMES:
        with suppress(ApiError):  # It looks again by itself within a minute.
            await client.patch(API_SERVICES, "", name, patch)


def _alias(endpoint: Endpoint, host: str | None) -> Json:
    alias = SERVICES.new(endpoint.service, endpoint.namespace, spec={"type": "ExternalName", "externalName": host})
    alias["metadata"]["labels"] = LABELS
    return alias
