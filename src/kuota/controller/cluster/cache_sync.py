"""Proves that the Workload cache has every write up to now, without listing thousands of them again.

A consistent list can cost the API server half a millisecond a Workload. Events come in order, so a cache that has
seen a new Workload come and go has seen all that came before.
"""

import asyncio
import logging

from kuota.api.resources import WORKLOADS
from kuota.api.workload import Workload
from kuota.kube.client import ApiError, Client
from kuota.kube.informer import Informer
from kuota.kube.workqueue import persist

_MARKER = "kuota-barrier"
_PATIENCE_SECONDS = 5
_FEW = 500  # These are listed in a moment, which troubles nobody who watches.

log = logging.getLogger(__name__)


async def catch_up(client: Client, workloads: Informer[Workload], namespace: str) -> None:
    few = len(workloads.items) <= _FEW and not workloads.get(namespace, _MARKER)
    if few or not await _pass_barrier(client, workloads, namespace):
        await persist(Informer.relist, workloads)


async def _pass_barrier(client: Client, workloads: Informer[Workload], namespace: str) -> bool:
    marker = WORKLOADS.new(_MARKER, spec={"active": False, "podSets": [{"count": 0, "template": {}}]})
    try:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            await client.delete(WORKLOADS, namespace, _MARKER)  # A replica may have died just here.
            version = workloads.decode(await client.create(WORKLOADS, namespace, marker)).metadata.version
            await client.delete(WORKLOADS, namespace, _MARKER)
            while workloads.version < version or workloads.get(namespace, _MARKER):
                await asyncio.sleep(0.005)
    except (ApiError, TimeoutError) as error:
        log.info("listing the Workloads again", extra={"cause": str(error) or "the watch lags"})
        return False
    return True
