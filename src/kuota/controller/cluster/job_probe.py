"""Whether this cluster lets the resources of a suspended Job change. Its version does not tell."""

import asyncio
import logging
import time

from msgspec import json

from kuota.api.documents import Json
from kuota.api.resources import JOBS
from kuota.kube.client import MERGE_PATCH, ApiError, Client

_NAME = "kuota-probe"
_REMEMBER_SECONDS = 3600
_RETRY_SECONDS = 60
log = logging.getLogger(__name__)


def _spec(cpu: str) -> Json:
    container = {"name": "never-runs", "image": "none", "resources": {"requests": {"cpu": cpu}}}
    return {"template": {"spec": {"restartPolicy": "Never", "containers": [container]}}}


class JobProbe:
    def __init__(self, client: Client, namespace: str) -> None:
        self._client, self._namespace = client, namespace
        self._lock = asyncio.Lock()
        self._mutable, self._until = False, 0.0

    async def mutable_resources(self) -> bool:
        """If the probe fails, as under a policy that refuses its Job, the last answer stands. The first is no."""
        async with self._lock:
            if time.monotonic() > self._until:
                try:
                    self._mutable, self._until = await self._probe(), time.monotonic() + _REMEMBER_SECONDS
                except ApiError as error:
                    log.warning("cannot tell whether a Job's resources may change", extra={"error": str(error)})
                    self._until = time.monotonic() + _RETRY_SECONDS
        return self._mutable

    async def _probe(self) -> bool:
        """A dry run needs an object to try its patch on, so make one that can never have a pod."""
        client, namespace = self._client, self._namespace
        job = JOBS.new(_NAME, namespace, spec=_spec("1m") | {"suspend": True, "parallelism": 0})
        uid = json.decode(await client.apply(JOBS, job))["metadata"]["uid"]
        try:
            await client.request(
                "PATCH", JOBS.path(namespace, _NAME), {"spec": _spec("2m")}, {"dryRun": "All"}, MERGE_PATCH
            )
        except ApiError as error:
            if error.status != 422:
                raise
            return False
        finally:
            await client.delete(JOBS, namespace, _NAME, uid)
        return True
