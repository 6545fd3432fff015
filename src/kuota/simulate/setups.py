"""A set-up: the queues, and perhaps a Configuration, that a trace is played against."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any

import msgspec

from kuota.api import validation
from kuota.api.checks import AdmissionCheck
from kuota.api.config import Configuration
from kuota.api.config_file import parse_configuration
from kuota.api.conversion import to_stored
from kuota.api.documents import Json, clone, dig, without_nulls
from kuota.api.errors import InvalidError
from kuota.api.meta import Object
from kuota.api.names import GROUP
from kuota.api.queues import ClusterQueue, Cohort, LocalQueue, ResourceFlavor, WorkloadPriorityClass
from kuota.api.resources import OLD_VERSION, STORED_VERSION

_MODELS = (ResourceFlavor, ClusterQueue, Cohort, LocalQueue, AdmissionCheck, WorkloadPriorityClass)
_KINDS: dict[str, type[Object]] = {model.__name__: model for model in _MODELS}
_WITHOUT_EFFECT = ("ProvisioningRequestConfig",)


@dataclass
class Setup:
    name: str
    config: Configuration = field(default_factory=Configuration)
    objects: list[Object] = field(default_factory=list)
    namespaces: dict[str, dict[str, str]] = field(default_factory=dict)  # their labels


def build_setups(sources: dict[str, list[Json]]) -> list[Setup]:
    """Each source with ClusterQueues is a set-up. What the other sources hold is common to all of them."""
    own = [name for name, objects in sources.items() if any(obj.get("kind") == "ClusterQueue" for obj in objects)]
    if not own:
        raise InvalidError(f"{', '.join(sources)}: there is no ClusterQueue")
    setups = []
    for name in own:
        setups.append(setup := Setup(name))
        for source in (*(source for source in sources if source not in own), name):
            for obj in sources[source]:
                try:
                    _add(setup, clone(obj))
                except (InvalidError, msgspec.ValidationError) as error:
                    title = f"{obj.get('kind')} {dig(obj, 'metadata.name', '')}".strip()
                    raise InvalidError(f"{source}: {title}: {str(error).replace('`$.', '`')}") from None
    return setups


def _add(setup: Setup, obj: Json) -> None:
    kind, api_version = obj.get("kind"), obj.get("apiVersion")
    if not (isinstance(kind, str) and isinstance(api_version, str)):
        raise InvalidError("an object needs apiVersion and kind")
    if kind == "Configuration":
        setup.config = parse_configuration(obj)
    elif kind == "Namespace":
        meta = msgspec.convert(obj, Object).metadata
        setup.namespaces[meta.name] = meta.labels
    elif kind in _KINDS or api_version.startswith(f"{GROUP}/"):
        if api_version not in (f"{GROUP}/{OLD_VERSION}", f"{GROUP}/{STORED_VERSION}"):
            raise InvalidError(f"apiVersion must be {GROUP}/{STORED_VERSION} or {OLD_VERSION}")
        if kind not in _WITHOUT_EFFECT:
            setup.objects.append(_typed(kind, without_nulls(obj)))


def _typed(kind: str, obj: Json) -> Object:
    if kind not in _KINDS:
        raise InvalidError(
            "this kind cannot be simulated"
            + "".join(f"; did you mean {k}?" for k in get_close_matches(kind, _KINDS, 1))
        )
    model, problems = _KINDS[kind], list(validation.old_version_problems(obj))
    obj.pop("status", None)
    typed = msgspec.convert(to_stored(obj), model)
    typed.metadata.namespace = (typed.metadata.namespace or "default") if model is LocalQueue else ""
    problems += [
        *_unknown_fields(obj, typed),
        *validation.object_problems(typed),
        *(["metadata.name is missing"] * (not typed.metadata.name)),
    ]
    if problems:
        raise InvalidError("; ".join(problems))
    return typed


def _unknown_fields(written: Any, typed: Any, path: str = "") -> Iterator[str]:
    """kubectl refuses these, and a misspelt policy must not pass for its default."""
    if isinstance(typed, msgspec.Struct):
        fields = {info.encode_name: info.name for info in msgspec.structs.fields(typed)}
        for key in written.keys() - {"apiVersion", "kind", "metadata"}:
            if key in fields:
                yield from _unknown_fields(written[key], getattr(typed, fields[key]), f"{path}{key}.")
            else:
                yield f"{path}{key}: there is no such field"
    elif isinstance(typed, list | tuple):
        for index, (one, other) in enumerate(zip(written, typed, strict=True)):
            yield from _unknown_fields(one, other, f"{path[:-1]}[{index}].")
