"""Finding, stopping and awaiting the controller that runs in a cluster, be it Kueue or kuota."""

import time

from kuota.api import names, resources
from kuota.api.documents import Json, dig
from kuota.install import aggregation, kinds, objects
from kuota.install.inventory import listed, until
from kuota.kube.client import ApiError, Client


async def kueue_hooks(client: Client) -> list[Json]:
    """The webhook configurations that are Kueue's, whatever its installer called them."""
    return [
        registration
        for kind in kinds.HOOKS
        for registration in await listed(client, kind)
        if any(_is_kueues(hook) for hook in registration.get("webhooks") or ())
    ]


def _is_kueues(hook: Json) -> bool:
    target = dig(hook, "clientConfig.service.path") or dig(hook, "clientConfig.url", "")
    return hook["name"].endswith(".kb.io") and f"-{names.GROUP.replace('.', '-')}-" in target


async def kuota_deployments(client: Client) -> list[Json]:
    return await listed(client, kinds.DEPLOYMENTS, objects.SELECTOR)


async def scale(client: Client, deployment: Json, replicas: int) -> None:
    await client.patch(*kinds.address(deployment), {"spec": {"replicas": replicas}})


async def stop(client: Client, deployment: Json, seconds: float) -> None:
    """Returns once its pods are gone, not merely told to go."""
    if await client.get(*kinds.address(deployment)) is not None:
        await scale(client, deployment, 0)

    async def gone() -> bool:
        return all(dig(pod, "status.phase") in ("Succeeded", "Failed") for pod in await _pods(client, deployment))

    await until(gone, seconds, f"{kinds.title(deployment)} still has pods; run the command again once they are gone")


async def await_no_leader(client: Client, namespace: str, name: str, seconds: float) -> None:
    """Returns once nobody holds the Lease, which also catches a copy that runs outside its Deployment."""
    seen: tuple[Json | None, float] = (None, 0.0)

    async def silent() -> bool:
        nonlocal seen
        spec = dig(await client.get_json(resources.LEASES, namespace, name), "spec", {})
        if spec != seen[0]:
            seen = (spec, time.monotonic())
        return not spec.get("holderIdentity") or time.monotonic() > seen[1] + spec.get("leaseDurationSeconds", 0)

    await until(silent, seconds, f"something still renews Lease {namespace}/{name}; stop it and run the command again")


async def await_no_answer(client: Client, seconds: float) -> None:
    """Returns once no kuota controller answers, which also catches one that has no Deployment or Lease."""

    async def silent() -> bool:
        try:
            await client.request("GET", f"/apis/{aggregation.INSIGHT}")
        except ApiError as error:
            if error.status not in (404, 503):
                raise
            return True
        return False

    await until(silent, seconds, "a `kuota run` outside a Deployment still answers; stop it and run the command again")


async def await_leader(client: Client, deployment: Json, namespace: str, name: str, seconds: float) -> None:
    before = dig(await client.get_json(resources.LEASES, namespace, name), "spec.renewTime")

    async def leads() -> bool:
        spec = dig(await client.get_json(resources.LEASES, namespace, name), "spec", {})
        ready = dig(await client.get_json(*kinds.address(deployment)), "status.readyReplicas")
        return bool(ready and spec.get("holderIdentity") and spec.get("renewTime") != before)

    failure = f"{kinds.title(deployment)} is not leading yet; look at its pods, then run the command again"
    await until(leads, seconds, failure)


async def _pods(client: Client, deployment: Json) -> list[Json]:
    """By owner as well as by label: Kueue's selector is the one that every kubebuilder project has."""
    meta = deployment["metadata"]
    labels = ",".join(f"{key}={value}" for key, value in dig(deployment, "spec.selector.matchLabels", {}).items())
    return [
        pod
        for pod in await listed(client, resources.PODS, labels, meta["namespace"])
        if any(owner["name"].rpartition("-")[0] == meta["name"] for owner in dig(pod, "metadata.ownerReferences", []))
    ]
