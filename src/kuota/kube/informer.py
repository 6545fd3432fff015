"""A cache of one kind of object that follows the API server, and never moves back in time."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Iterable
from contextlib import aclosing, asynccontextmanager
from typing import Any, Generic, TypeVar

from msgspec import DecodeError, Raw, Struct, field, json

from kuota.api.documents import Json
from kuota.api.meta import Metadata, Object, Resource, object_key
from kuota.kube.client import JSON, ApiError, Client
from kuota.kube.index import Index
from kuota.kube.retry import WATCH, worth_logging
from kuota.kube.workqueue import in_slices

K = TypeVar("K", bound=Hashable)
T = TypeVar("T", bound=Object)
Listener = Callable[[T | None, T | None], None]  # the object before and after
METADATA_LIST = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
_METADATA_ITEM = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
_PAGE = "500"
# The server ends each watch this soon, so a longer silence means a dead connection, even behind a load balancer.
_WATCH_SECONDS = 30
_SILENCE_SECONDS = 45

log = logging.getLogger(__name__)


class _ListMetadata(Struct, rename="camel"):
    resource_version: str
    next_page: str = field(default="", name="continue")


class Page(Struct):
    metadata: _ListMetadata
    items: list[Raw] | None = None


class _Event(Struct):
    type: str
    object: Raw


_EVENTS = json.Decoder(_Event)


async def pages(
    client: Client, resource: Resource, params: dict[str, str] | None = None, accept: str = JSON, namespace: str = ""
) -> AsyncIterator[Page]:
    """A consistent list, in pages, so that neither memory nor the event loop is taken all at once."""
    token = ""
    while True:
        query = {**(params or {}), "limit": _PAGE, "continue": token}
        yield (
            page := json.decode(
                await client.request("GET", resource.path(namespace), None, query, JSON, accept), type=Page
            )
        )
        if not (token := page.metadata.next_page):
            return


class Informer(Generic[T]):
    """With the model Object, only metadata is fetched. Writes go through here, so they are seen at once."""

    def __init__(
        self,
        client: Client,
        resource: Resource,
        model: type[T],
        selector: str = "",
        fields: str = "",
        decode: Callable[[bytes], T] | None = None,
    ) -> None:
        """`selector` is of labels, and `fields` of fields. `decode` can keep less than the model would."""
        self.resource = resource
        self.items: dict[str, T] = {}
        self.listeners: list[Listener[T]] = []
        self.synced = asyncio.Event()
        self.decode: Callable[[Any], T] = decode or json.Decoder(model).decode
        self._client = client
        self._params = {key: value for key, value in (("labelSelector", selector), ("fieldSelector", fields)) if value}
        self._list_as, self._watch_as = (METADATA_LIST, _METADATA_ITEM) if model is Object else (JSON, JSON)
        self.version = 0  # everything up to here has been seen
        self._in_doubt: set[str] = set()
        self._indexes: list[Index[Any, T]] = []

    def get(self, namespace: str, name: str) -> T | None:
        return self.items.get(object_key(namespace, name))

    def index(self, keys_of: Callable[[T], Iterable[K]]) -> Index[K, T]:
        """An index of what is cached now and later. It is up to date before any listener hears of a change."""
        self._indexes.append(index := Index(keys_of))
        for obj in self.items.values():
            self.tell(index.update, None, obj)
        return index

    def subscribe(self, listener: Listener[T]) -> None:
        """Hear of every object that is cached now, and of every change after."""
        self.listeners.append(listener)
        for obj in list(self.items.values()):
            self.tell(listener, None, obj)

    async def subscribe_in_slices(self, listener: Listener[T], order: Callable[[T], Any]) -> None:
        """The same, for a kind with so many objects that the event loop must turn meanwhile.

        An object that changes before its turn is first heard of by that change.
        """
        self.listeners.append(listener)
        async for obj in in_slices(sorted(self.items.values(), key=order)):
            if self.items.get(obj.metadata.key) is obj:
                self.tell(listener, None, obj)

    async def current(self, key: str) -> T | None:
        """The cached object; read again first if a write to it has failed, and so may have landed."""
        if key in self._in_doubt:
            namespace, _, name = key.rpartition("/")
            await self.fetch(namespace, name)
            self._in_doubt.discard(key)
        return self.items.get(key)

    async def fetch(self, namespace: str, name: str) -> T | None:
        """The object as the API server has it now, even if the selector leaves it out."""
        data = await self._client.get(self.resource, namespace, name)
        if data is None:
            return None
        obj = self.decode(data)
        cached = self.items.get(obj.metadata.key)
        # Other labels may have taken it out of the selector, and then the watch would never tell of its end.
        watched = not self._params or (cached and cached.metadata.labels == obj.metadata.labels)
        return self._remember(obj) if watched else obj

    async def create(self, namespace: str, body: object) -> T:
        return self._remember(self.decode(await self._client.create(self.resource, namespace, body)))

    async def patch(self, meta: Metadata, patch: Json, subresource: str = "") -> T:
        """Patch the very version that `meta` describes."""
        patch = {**patch, "metadata": {**patch.get("metadata", {}), "resourceVersion": meta.resource_version}}
        return await self._write(meta, self._client.patch(self.resource, meta.namespace, meta.name, patch, subresource))

    async def replace_status(self, meta: Metadata, status: object) -> T:
        """Of a custom resource, at that very version. The API server does less for this than for a patch."""
        body = self.resource.new(meta.name, status=status) | {"metadata": meta}
        path = self.resource.path(meta.namespace, meta.name, "status")
        return await self._write(meta, self._client.request("PUT", path, body))

    async def delete(self, meta: Metadata) -> None:
        await self._client.delete(self.resource, meta.namespace, meta.name, meta.uid)
        if meta.key in self.items:
            self._in_doubt.add(meta.key)

    async def run(self, may_lag: bool = False) -> None:
        """With `may_lag`, the first list comes from the API server's own cache, which is quicker."""
        failures, listed = 0, False
        while True:
            try:
                if not listed:
                    await self.relist(may_lag and not (failures or self.version))
                listed = True
                await self._watch()
                failures = 0
            except ApiError as error:
                listed = listed and error.status not in (404, 410, 504)
                failures += 1
                if failures > 2 and worth_logging(failures):
                    log.warning("cannot watch", extra={"kind": self.resource.kind, "error": str(error)})
                await asyncio.sleep(WATCH.pause(failures))

    async def relist(self, may_lag: bool = False) -> None:
        seen = set()
        params = self._params | ({"resourceVersion": "0"} if may_lag else {})
        async for page in pages(self._client, self.resource, params, self._list_as):
            version = int(page.metadata.resource_version)
            async for obj in in_slices(filter(None, map(self._read, page.items or ()))):
                seen.add(obj.metadata.key)
                if version >= self.version:  # A watch that has overtaken the list may have seen it deleted.
                    self._store(obj)
        for key in self.items.keys() - seen:
            if self.items[key].metadata.version <= version:
                self._notify(self.items.pop(key), None)
        self.version = max(self.version, version)
        self.synced.set()

    def clear(self) -> None:
        while self.items:
            self._notify(self.items.popitem()[1], None)

    async def _write(self, meta: Metadata, request: Awaitable[bytes]) -> T:
        try:
            obj = self.decode(await request)
        except ApiError as error:
            if not error.refused:
                self._in_doubt.add(meta.key)
            raise
        return self._remember(obj) if meta.key in self.items else obj

    async def _watch(self) -> None:
        params = {
            **self._params,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": str(self.version),
            "timeoutSeconds": str(_WATCH_SECONDS),
        }
        stream = self._client.lines(self.resource.path(), params, self._watch_as, _SILENCE_SECONDS)
        async with aclosing(stream) as lines:
            async for line in lines:
                event = _EVENTS.decode(line)
                if event.type == "ERROR":
                    status = json.decode(event.object)
                    raise ApiError(status.get("code", 500), status.get("message", ""))
                obj = json.decode(event.object, type=Object) if event.type == "BOOKMARK" else self._read(event.object)
                if obj is None or obj.metadata.version < self.version:  # A list has overtaken the watch.
                    continue
                self.version = obj.metadata.version
                if event.type == "DELETED":
                    self._drop(obj)
                elif event.type != "BOOKMARK":
                    self._store(obj)  # type: ignore[arg-type]

    def _read(self, raw: Raw) -> T | None:
        try:
            return self.decode(raw)
        except DecodeError as error:
            key = json.decode(raw, type=Object).metadata.key
            log.error("skipping an object", extra={"kind": self.resource.kind, "object": key, "error": str(error)})
            return None

    def _remember(self, obj: T) -> T:
        # If the watch is past this version, it has delivered it, and perhaps the deletion after it.
        if obj.metadata.version > self.version:
            self._store(obj)
        return obj

    def _store(self, obj: T) -> None:
        key = obj.metadata.key
        old = self.items.get(key)
        if old and old.metadata.version >= obj.metadata.version:
            return
        if old and old.metadata.uid != obj.metadata.uid:
            self._notify(self.items.pop(key), None)
            old = None
        self.items[key] = obj
        self._notify(old, obj)

    def _drop(self, last: Object) -> None:
        key = last.metadata.key
        self._in_doubt.discard(key)
        if key in self.items and self.items[key].metadata.version <= last.metadata.version:
            self._notify(self.items.pop(key), None)

    def _notify(self, old: T | None, new: T | None) -> None:
        for index in self._indexes:
            self.tell(index.update, old, new)
        for listener in self.listeners:
            self.tell(listener, old, new)

    def tell(self, listener: Listener[T], old: T | None, new: T | None) -> None:
        try:
            listener(old, new)
        except Exception:  # One bad object must not stop the others.
            obj = new or old
            log.exception("cannot handle", extra={"kind": self.resource.kind, "object": obj and obj.metadata.key})


@asynccontextmanager
async def watching(informers: list[Informer[Any]]) -> AsyncIterator[None]:
    """They are filled when the block begins, and empty again after it."""
    async with asyncio.TaskGroup() as tasks:
        watches = [tasks.create_task(informer.run()) for informer in informers]
        for informer in informers:
            await informer.synced.wait()
        yield
        for watch in watches:
            watch.cancel()
    for informer in informers:
        informer.clear()
        informer.synced.clear()
