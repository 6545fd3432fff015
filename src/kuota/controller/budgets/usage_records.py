"""Fetches the usage records, for the controller and for `kuota usage`."""

from msgspec import json

from kuota.api.resources import CONFIG_MAPS
from kuota.api.usage import LABEL, UsageConfigMap
from kuota.kube.client import Client
from kuota.kube.informer import pages


async def stored_records(client: Client, namespace: str) -> list[UsageConfigMap]:
    listing = pages(client, CONFIG_MAPS, {"labelSelector": LABEL}, namespace=namespace)
    return [json.decode(raw, type=UsageConfigMap) async for page in listing for raw in page.items or ()]
