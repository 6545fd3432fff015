"""Completes the names of namespaces and jobs. It stays silent about any trouble with the cluster."""

from contextlib import suppress

import click

from kuota.api.errors import KuotaError

VARIABLE = "_KUOTA_COMPLETE"  # by which a shell asks for completions
_TIMEOUT_SECONDS = 3


def namespaces(context: click.Context, parameter: click.Parameter, incomplete: str) -> list[str]:
    return [name for name in _names(context, "") if name.startswith(incomplete)]


def jobs(context: click.Context, parameter: click.Parameter, incomplete: str) -> list[str]:
    from kuota.cli import lookup

    kind, slash, _ = incomplete.partition("/")
    if slash:
        found = [f"{kind}/{name}" for name in _names(context, kind)]
    else:
        kinds = [resource.kind.lower() for resource in lookup.job_kinds() if resource.kind.lower().startswith(kind)]
        one = kind if kind in kinds else kinds[0] if len(kinds) == 1 else ""
        found = [f"{one}/{name}" for name in _names(context, one)] if one else [f"{name}/" for name in kinds]
    return [word for word in found if word.startswith(incomplete)]


def _names(context: click.Context, kind: str) -> list[str]:
    """Of the jobs of a kind, or without one of the namespaces."""
    import asyncio

    from msgspec import json

    from kuota.api.meta import Object
    from kuota.api.resources import NAMESPACES
    from kuota.cli import lookup, runtime
    from kuota.kube.informer import METADATA_LIST, pages

    found: list[str] = []
    given = context.params.get

    async def fetch() -> None:
        resource = lookup.parse_reference(f"{kind}/any")[0] if kind else NAMESPACES
        async with (
            asyncio.timeout(_TIMEOUT_SECONDS),
            runtime.connect(given("kubeconfig"), given("context")) as client,
        ):
            async for page in pages(
                client, resource, None, METADATA_LIST, given("namespace") or client.default_namespace
            ):
                found.extend(json.decode(raw, type=Object).metadata.name for raw in page.items or ())

    with suppress(KuotaError, TimeoutError):
        runtime.run(fetch())
    return found
