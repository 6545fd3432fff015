"""One consistent set of objects, which may be only a part of what the cluster has."""

from collections.abc import Callable, Iterable, Iterator
from difflib import get_close_matches
from typing import TypeVar

from kuota.api import names
from kuota.api.config import Configuration
from kuota.api.meta import Object
from kuota.check.findings import Finding, Item, Key
from kuota.check.objects import Read

T = TypeVar("T", bound=Object)


class Inventory:
    def __init__(self, config: Configuration, objects: Iterable[Read], complete: Callable[[str], bool | None]) -> None:
        """`complete` says whether all objects of a kind are here. None means that nobody has said."""
        self.config, self.complete = config, complete
        self.objects = {read.item.key: read for read in objects}
        self.used: set[Key] = set()

    def all(self, model: type[T]) -> Iterator[tuple[Item, T]]:
        return ((item, typed) for item, typed in self.objects.values() if isinstance(typed, model))

    def find(self, kind: str, name: str, namespace: str = "", group: str = names.GROUP) -> Read | None:
        """A manifest without a namespace goes wherever it is applied, so it may match one in any."""
        if found := self.objects.get(key := Key(group, kind, namespace, name)):
            return found
        if kind not in ("LocalQueue", "TrainingRuntime"):
            return None
        near = [
            read
            for other, read in self.objects.items()
            if other._replace(namespace=namespace) == key and not (other.namespace and namespace)
        ]
        return near[0] if len(near) == 1 else None

    def get(self, model: type[T], name: str) -> T | None:
        found = self.find(model.__name__, name)
        return found.typed if found and isinstance(found.typed, model) else None

    def namespace_labels(self, name: str) -> tuple[dict[str, str], bool]:
        """And whether those are all of them."""
        found = self.find("Namespace", name, group="")
        labels = found.typed.metadata.labels if found and found.typed else None
        return (labels or {}) | {"kubernetes.io/metadata.name": name}, labels is not None

    def missing(self, item: Item, field: str, kind: str, name: str, namespace: str = "") -> Finding:
        complete = self.complete(kind)
        title = f"{kind} {name} in namespace {namespace}" if namespace else f"{kind} {name}"
        if complete:
            return item.error(f"{field}: there is no {title}")
        defined = {key for key in self.objects if key[:3] == (names.GROUP, kind, namespace)}
        spare = sorted(key.name for key in defined - self.used)
        # A reference to nothing beside a definition for nobody is a slip, not a set that is partial.
        suspects = spare[:5] if len(spare) == len(defined) else get_close_matches(name, spare, 1, 0.85)
        if suspects and complete is None and kind != "WorkloadPriorityClass":
            unused = f"which define {', '.join(suspects)} and never use it (if that is meant, pass --partial)"
            return item.error(f"{field}: {title} is not in these files, {unused}")
        return item.warning(f"{field}: {title} is not among the objects that were read, so it must come from elsewhere")
