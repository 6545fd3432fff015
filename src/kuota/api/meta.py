"""What every Kubernetes object has, and the markers that shape a CRD's schema.

In the API types, the string under a field is its description in `kubectl explain`.
"""

from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta, Raw, Struct, field, json

from kuota.api.documents import Json, to_json
from kuota.api.names import SUBDOMAIN
from kuota.api.times import parse_time

ATOMIC = Meta(extra_json_schema={"x-kubernetes-map-type": "atomic"})
REFERENCE = Meta(extra_json_schema={"maxLength": 253, "pattern": SUBDOMAIN})
Timestamp = Annotated[str, Meta(extra_json_schema={"format": "date-time"})]
# The CRDs refuse more, as Kueue's do. An object that was stored with more can still be read.
INT32 = Meta(extra_json_schema={"maximum": 2**31 - 1})
Count = Annotated[int, Meta(ge=0), INT32]
Opaque = dict[str, Any]


def keyed(*keys: str) -> Meta:
    """A list whose items server-side apply merges by these fields."""
    return Meta(extra_json_schema={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": list(keys)})


class Model(Struct, rename="camel", omit_defaults=True):
    pass


class Value(Struct, rename="camel", omit_defaults=True, frozen=True):
    """A model that can be hashed."""


class Resource(NamedTuple):
    """A kind of object, and where the API server keeps it."""

    group: str
    version: str
    kind: str
    plural: str
    namespaced: bool = True

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}" if self.group else self.version

    @property
    def built_in(self) -> bool:
        return "." not in self.group

    def path(self, namespace: str = "", name: str = "", subresource: str = "") -> str:
        path = f"/apis/{self.group}/{self.version}" if self.group else f"/api/{self.version}"
        if namespace and self.namespaced:
            path += f"/namespaces/{namespace}"
        return "/".join(part for part in (path, self.plural, name, subresource) if part)

    def new(self, name: str, namespace: str = "", **fields: Any) -> Json:
        metadata = {"name": name, **({"namespace": namespace} if namespace else {})}
        return {"apiVersion": self.api_version, "kind": self.kind, "metadata": metadata, **fields}


class OwnerReference(Model, gc=False):
    api_version: str
    kind: str
    name: str
    uid: str
    controller: bool | None = None
    block_owner_deletion: bool | None = None

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]


class Metadata(Model, gc=False):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    finalizers: tuple[str, ...] = ()
    owner_references: tuple[OwnerReference, ...] = ()

    @property
    def key(self) -> str:
        return object_key(self.namespace, self.name)

    @property
    def created(self) -> float:
        return parse_time(self.creation_timestamp or "")

    @property
    def version(self) -> int:
        return int(self.resource_version or 0)

    @property
    def age_rank(self) -> tuple[str, int]:
        """Sorts the oldest first. Timestamps have whole seconds only."""
        return (self.creation_timestamp or "", self.version)

    @property
    def controller(self) -> OwnerReference | None:
        return next((owner for owner in self.owner_references if owner.controller), None)

    def tag(self, key: str) -> str:
        """A setting that may be written as an annotation or as a label."""
        return self.annotations.get(key) or self.labels.get(key, "")


def object_key(namespace: str, name: str) -> str:
    return f"{namespace}/{name}" if namespace else name


class Object(Model):
    metadata: Metadata = field(default_factory=Metadata)


class Packed(Object):
    """An object of any kind, with its body left as bytes until somebody needs it."""

    spec: Raw = Raw(b"{}")
    status: Raw = Raw(b"{}")

    def __post_init__(self) -> None:
        # A decoded Raw is a view that would keep the whole response alive.
        self.spec, self.status = self.spec.copy(), self.status.copy()

    def unpack(self) -> Json:
        spec, status = json.decode(self.spec), json.decode(self.status)
        return {"metadata": to_json(self.metadata), "spec": spec or {}, "status": status or {}}


class Condition(Model, kw_only=True, gc=False):
    """One aspect of an object's state."""

    type: str
    """The aspect, such as Active or Admitted."""
    status: Literal["True", "False", "Unknown"]
    """Whether it holds."""
    reason: str
    """The cause, as one word for programs."""
    message: str
    """The cause, for people."""
    last_transition_time: Timestamp
    """When `status` last changed."""
    observed_generation: Count | None = None
    """The generation of the object that this describes."""

    @property
    def since(self) -> float:
        return parse_time(self.last_transition_time)


# A condition is always written whole. Tracking the owner of each of its fields would cost the API server a fifth more.
Conditions = Annotated[list[Annotated[Condition, ATOMIC]], keyed("type")]


def find_condition(conditions: list[Condition], kind: str) -> Condition | None:
    for condition in conditions:
        if condition.type == kind:
            return condition
    return None


def with_condition(
    conditions: list[Condition], kind: str, holds: bool, reason: str, message: str, now: str, generation: int
) -> list[Condition]:
    """A copy of the list with one condition set. Its time moves only when its status does."""
    old = find_condition(conditions, kind)
    status: Literal["True", "False"] = "True" if holds else "False"
    new = Condition(
        type=kind,
        status=status,
        reason=reason,
        message=message,
        last_transition_time=old.last_transition_time if old and old.status == status else now,
        observed_generation=generation,
    )
    return [new if condition is old else condition for condition in conditions] if old else [*conditions, new]
