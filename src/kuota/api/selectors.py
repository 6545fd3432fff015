"""Label selectors, node affinity, taints and tolerations."""

from collections.abc import Mapping
from typing import Literal

from kuota.api.meta import Model, Timestamp, Value


class Requirement(Value, frozen=True):
    """A test of one label."""

    key: str
    """The label."""
    operator: str
    """In, NotIn, Exists or DoesNotExist."""
    values: tuple[str, ...] = ()
    """The values for In and NotIn."""

    def matches(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        return _compares(value or "", self.operator, self.values[0] if self.values else "")


def _compares(left: str, operator: str, right: str) -> bool:
    try:
        return {"Gt": int(left) > int(right), "Lt": int(left) < int(right)}.get(operator, False)
    except ValueError:
        return False


class LabelSelector(Model, forbid_unknown_fields=True):
    """Selects objects by their labels. An empty selector selects all of them."""

    match_labels: dict[str, str] = {}
    """Labels that must have these values."""
    match_expressions: list[Requirement] = []
    """Tests that must all pass."""

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(labels.get(key) == value for key, value in self.match_labels.items()) and all(
            requirement.matches(labels) for requirement in self.match_expressions
        )


class Taint(Value, frozen=True):
    """A mark on nodes that keeps away the pods that do not tolerate it."""

    key: str
    """The taint's key."""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]
    """What happens to other pods. PreferNoSchedule does not affect admission."""
    value: str = ""
    """The taint's value."""
    time_added: Timestamp | None = None
    """When the taint was added."""


class Toleration(Value, frozen=True):
    """Lets a pod run on nodes with a matching taint."""

    key: str = ""
    """The taint's key. Empty matches every key, and needs the operator Exists."""
    operator: str = ""
    """Equal (the default) or Exists."""
    value: str = ""
    """The taint's value, for Equal."""
    effect: str = ""
    """The taint's effect. Empty matches every effect."""
    toleration_seconds: int | None = None
    """How long a pod stays on a node with a NoExecute taint."""

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        if self.operator in ("", "Equal"):
            return self.value == taint.value
        return self.operator == "Exists" or _compares(taint.value, self.operator, self.value)
