"""Finds an informer's objects by something other than their names. Made by `Informer.index`."""

from collections.abc import Callable, Hashable, Iterable, KeysView
from typing import Generic, TypeVar

from kuota.api.meta import Object

K = TypeVar("K", bound=Hashable)
T = TypeVar("T", bound=Object)


class Index(Generic[K, T]):
    def __init__(self, keys_of: Callable[[T], Iterable[K]]) -> None:
        self._keys_of = keys_of
        self._objects: dict[K, dict[str, T]] = {}  # each by its namespace/name
        self._filed_under: dict[str, tuple[K, ...]] = {}

    def get(self, key: K) -> list[T]:
        return list(self._objects.get(key, {}).values())

    def count(self, key: K) -> int:
        return len(self._objects.get(key, ()))

    def keys(self) -> KeysView[K]:
        """Those that have an object. The view is live, so copy it before an `await`."""
        return self._objects.keys()

    def update(self, old: T | None, new: T | None) -> None:
        if old:
            for key in self._filed_under.pop(old.metadata.key, ()):
                del self._objects[key][old.metadata.key]
                if not self._objects[key]:
                    del self._objects[key]
        if new and (keys := tuple(set(self._keys_of(new)))):
            self._filed_under[new.metadata.key] = keys
            for key in keys:
                self._objects.setdefault(key, {})[new.metadata.key] = new
