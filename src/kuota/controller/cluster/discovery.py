"""Runs an informer for as long as its CRD is served, so that kinds can come and go with no restart."""

import asyncio
from collections.abc import Callable
from typing import Any

from msgspec import Raw, field, json

from kuota.api.meta import Model, Object, Resource
from kuota.api.resources import CRDS
from kuota.controller.listeners import Listeners
from kuota.kube.client import ApiError, Client
from kuota.kube.informer import Informer
from kuota.kube.retry import OUTAGE


class _Fields(Model):
    properties: dict[str, Raw] = {}


class _Root(Model):
    properties: dict[str, _Fields] = {}


class _Schema(Model):
    root: _Root = field(name="openAPIV3Schema")


class _Version(Model):
    name: str
    served: bool
    schema: _Schema


class _Spec(Model):
    versions: list[_Version]


class _Crd(Model):
    spec: _Spec


class Discovery:
    def __init__(self, client: Client, spawn: Callable[[Any], "asyncio.Task[None]"]) -> None:
        self._client, self._spawn = client, spawn
        self.crds = Informer(client, CRDS, Object)
        self.crds.listeners.append(self._on_crd)
        self.spec_fields: dict[Resource, frozenset[str]] = {}
        self.on_change = Listeners[[]]()  # when a CRD that is followed has changed
        self._wanted: dict[str, tuple[Informer[Any], tuple[str, ...]]] = {}
        self._running: dict[str, asyncio.Task[None]] = {}
        self._changed: set[str] = set()
        self._news = asyncio.Event()

    def follow(self, informer: Informer[Any], *other_versions: str) -> None:
        """`other_versions` have the same shape, and are used if the informer's own is not served."""
        resource = informer.resource
        self._wanted[f"{resource.plural}.{resource.group}"] = (informer, (resource.version, *other_versions))

    @property
    def served(self) -> list[Informer[Any]]:
        return [self._wanted[name][0] for name in self._running]

    async def run(self, first_look: asyncio.Event) -> None:
        await self.crds.synced.wait()
        while True:
            self._news.clear()
            for name in list(self._changed):
                try:
                    self._changed.remove(name)
                    await self._look(name)
                except ApiError:
                    self._changed.add(name)
                    await asyncio.sleep(OUTAGE.pause(1))
            if not self._changed:
                first_look.set()
                await self._news.wait()

    def _on_crd(self, old: Object | None, new: Object | None) -> None:
        crd = new or old
        if crd and crd.metadata.name in self._wanted:
            self._changed.add(crd.metadata.name)
            self._news.set()

    async def _look(self, name: str) -> None:
        informer, acceptable = self._wanted[name]
        data = await self._client.get(CRDS, "", name)
        served = {v.name: v for v in json.decode(data, type=_Crd).spec.versions if v.served} if data else {}
        version = next((served[version] for version in acceptable if version in served), None)
        if name in self._running and (version is None or version.name != informer.resource.version):
            self._running.pop(name).cancel()
            informer.synced.clear()
            informer.clear()
        if version:
            informer.resource = informer.resource._replace(version=version.name)
            self.spec_fields[informer.resource] = frozenset(
                version.schema.root.properties.get("spec", _Fields()).properties
            )
            if name not in self._running:
                self._running[name] = self._spawn(informer.run())
        self.on_change.notify()
