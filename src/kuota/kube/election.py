"""Leader election on a Lease, compatible with client-go's, so that kuota and Kueue exclude each other."""

import asyncio
import socket
import time
import uuid
from contextlib import suppress
from datetime import UTC, datetime

from kuota.api.config import LeaderElection
from kuota.api.documents import Json, dig
from kuota.api.resources import LEASES
from kuota.kube.client import ApiError, Client

_ADDRESS = "kuota.dev/leader-address"


class Election:
    def __init__(self, client: Client, settings: LeaderElection, namespace: str, address: str = "") -> None:
        self._client, self._settings = client, settings
        self._metadata = {"annotations": {_ADDRESS: address}}
        self.leader_address = ""  # the host and port of another replica that holds the Lease
        self._namespace = settings.resource_namespace or namespace
        self._identity = f"{socket.gethostname()}_{uuid.uuid4()}"
        self._safe_until = 0.0
        # Clocks differ between hosts, so a Lease expires by how long we have seen it unchanged.
        self._seen: tuple[Json, float] = ({}, 0.0)

    def check(self) -> None:
        """Call before each write: a process that was paused must not write on after its successor."""
        if time.monotonic() > self._safe_until:
            raise ApiError(503, "could not renew the Lease in time, so another replica may lead by now")

    async def attempt(self) -> bool:
        """Take or renew the Lease, if that is allowed now."""
        started = time.monotonic()
        with suppress(ApiError, TimeoutError):
            async with asyncio.timeout(self._settings.renew_deadline / 2):
                if await self._write_if_free():
                    self._safe_until = started + self._settings.renew_deadline
                    return True
        return False

    async def win(self) -> None:
        while not await self.attempt():
            await asyncio.sleep(self._settings.retry_period / 4)

    async def keep(self) -> None:
        while True:
            await asyncio.sleep(self._settings.retry_period)
            self.check()
            await self.attempt()

    async def resign(self) -> None:
        self._safe_until = 0.0
        with suppress(ApiError, TimeoutError):
            async with asyncio.timeout(2):
                lease = await self._client.get_json(LEASES, self._namespace, self._settings.resource_name)
                if lease and lease["spec"].get("holderIdentity") == self._identity:
                    await self._update(lease, {"holderIdentity": ""})

    async def _write_if_free(self) -> bool:
        name = self._settings.resource_name
        lease = await self._client.get_json(LEASES, self._namespace, name)
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        seconds = max(1, round(self._settings.lease_duration))
        spec: Json = {"holderIdentity": self._identity, "leaseDurationSeconds": seconds, "renewTime": now}
        if lease is None:
            lease = LEASES.new(name, spec=spec | {"acquireTime": now})
            lease["metadata"] |= self._metadata
            await self._client.create(LEASES, self._namespace, lease)
            return True
        held = lease["spec"]
        if held != self._seen[0]:
            self._seen = (held, time.monotonic())
        if held.get("holderIdentity") != self._identity:
            expired = time.monotonic() > self._seen[1] + held.get("leaseDurationSeconds", seconds)
            if held.get("holderIdentity") and not expired:
                self.leader_address = dig(lease, "metadata.annotations", {}).get(_ADDRESS, "")
                return False
            self.leader_address = ""
            spec |= {"acquireTime": now, "leaseTransitions": held.get("leaseTransitions", 0) + 1}
        await self._update(lease, spec)
        return True

    async def _update(self, lease: Json, spec: Json) -> None:
        patch = {"metadata": {"resourceVersion": lease["metadata"]["resourceVersion"], **self._metadata}, "spec": spec}
        await self._client.patch(LEASES, self._namespace, self._settings.resource_name, patch)
