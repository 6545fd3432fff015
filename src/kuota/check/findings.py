"""An object with the place that it came from, and what is said about it."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import yaml

from kuota.api.documents import Json, dig
from kuota.api.manifests import line_of

Severity = Literal["error", "warning"]
CLUSTER = "cluster"


class Finding(NamedTuple):
    file: str
    line: int | None
    severity: Severity
    object: str
    message: str

    def __str__(self) -> str:
        return ": ".join(filter(None, (_place(self.file, self.line), self.severity, self.object, self.message)))


class Key(NamedTuple):
    group: str
    kind: str
    namespace: str
    name: str


@dataclass(eq=False)
class Item:
    obj: Json
    file: str
    node: yaml.Node | None = None
    live: bool = False

    @property
    def key(self) -> Key:
        paths = ("apiVersion", "kind", "metadata.namespace", "metadata.name")
        version, kind, namespace, name = (str(dig(self.obj, path, "")) for path in paths)
        return Key(version.rpartition("/")[0], kind, namespace, name or str(dig(self.obj, "metadata.generateName", "")))

    @property
    def place(self) -> str:
        return _place(self.file, self._line(""))

    def error(self, message: str, field: str | None = None) -> Finding:
        return self.finding("error", message, field)

    def warning(self, message: str, field: str | None = None) -> Finding:
        return self.finding("warning", message, field)

    def finding(self, severity: Severity, message: str, field: str | None = None) -> Finding:
        """Without `field`, the line is that of the field that the message starts with."""
        _, kind, namespace, name = self.key
        title = f"{kind} {namespace}/{name}" if namespace else f"{kind} {name}".strip()
        return Finding(self.file, self._line(message if field is None else field), severity, title, message)

    def _line(self, field: str) -> int | None:
        return None if self.node is None else line_of(self.node, field)


def _place(file: str, line: int | None) -> str:
    return f"{file}:{line}" if line else file
