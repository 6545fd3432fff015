"""How close together a pod set's pods must be: the annotations on its template, and their record on the Workload."""

import re
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

from msgspec import DecodeError, json

from kuota.api import names
from kuota.api.errors import InvalidError
from kuota.api.meta import Value

_PREFIX = f"{names.GROUP}/podset-"
REQUIRED = _PREFIX + "required-topology"
PREFERRED = _PREFIX + "preferred-topology"
UNCONSTRAINED = _PREFIX + "unconstrained-topology"
SLICE_LEVEL = _PREFIX + "slice-required-topology"
SLICE_SIZE = _PREFIX + "slice-size"
SLICE_LAYERS = _PREFIX + "slice-required-topology-constraints"
GROUP_NAME = _PREFIX + "group-name"
ANNOTATIONS = (REQUIRED, PREFERRED, UNCONSTRAINED, SLICE_LEVEL, SLICE_SIZE, SLICE_LAYERS, GROUP_NAME)

_MOST_LAYERS = 3
_BOOLEANS = dict.fromkeys(("1", "t", "T", "true", "True", "TRUE"), True)  # as Go reads them
_BOOLEANS |= dict.fromkeys(("0", "f", "F", "false", "False", "FALSE"), False)


class RankLabels(NamedTuple):
    """The labels from which a pod's rank is read. Each kind of job has its own."""

    pod: str | None = None
    job: str | None = None  # where a pod set is several Jobs
    jobs: int | None = None


UNRANKED = RankLabels()
JOB_RANKS = RankLabels("batch.kubernetes.io/job-completion-index")
KUBEFLOW_RANKS = RankLabels("training.kubeflow.org/replica-index")


class SliceLayer(Value, frozen=True):
    """Each run of so many ranks shares a domain."""

    topology: str = ""
    """The level."""
    size: int = 0
    """How many pods."""


class PodSetTopologyRequest(Value, frozen=True):
    """How close together the pods must be. A level is one of the node labels of the flavor's Topology."""

    required: str | None = None
    """The level at which all of them must share a domain."""
    preferred: str | None = None
    """The level at which they should, if there is room."""
    unconstrained: bool | None = None
    """They are placed on nodes, however far apart."""
    pod_index_label: str | None = None
    """The label that numbers the pods."""
    sub_group_index_label: str | None = None
    """The label that numbers their Jobs, if there are several."""
    sub_group_count: int | None = None
    """How many Jobs there are."""
    pod_set_group_name: str | None = None
    """A leader and its workers have the same one, and are placed together."""
    pod_set_slice_required_topology: str | None = None
    """The level at which each slice must share a domain."""
    pod_set_slice_size: int | None = None
    """How many pods a slice has."""
    podset_slice_required_topology_constraints: tuple[SliceLayer, ...] = ()
    """Up to three layers of slices, from the widest to the narrowest, in place of those two fields."""

    @property
    def layers(self) -> tuple[SliceLayer, ...]:
        if (level := self.pod_set_slice_required_topology) is not None:
            return (SliceLayer(level, self.pod_set_slice_size or 0),)
        return self.podset_slice_required_topology_constraints

    @property
    def names_mode(self) -> bool:
        return (self.required, self.preferred, self.unconstrained) != (None, None, None)

    @property
    def asks_for_topology(self) -> bool:
        """Otherwise it only tells how the pods are numbered."""
        return self.names_mode or bool(self.layers)


_NOTHING = PodSetTopologyRequest()


def read_request(annotations: Mapping[str, str], ranks: RankLabels) -> PodSetTopologyRequest | None:
    """What cannot be read is left out, and `unreadable_annotations` tells of it."""
    request = PodSetTopologyRequest(
        annotations.get(REQUIRED),
        annotations.get(PREFERRED),
        _BOOLEANS.get(annotations.get(UNCONSTRAINED, "")),
        ranks.pod,
        ranks.job,
        ranks.jobs,
        annotations.get(GROUP_NAME),
        annotations.get(SLICE_LEVEL),
        whole_number(annotations.get(SLICE_SIZE, "")),
        _layers(annotations[SLICE_LAYERS]) if SLICE_LAYERS in annotations else (),
    )
    return None if request == _NOTHING else request


def unreadable_annotations(field: str, annotations: Mapping[str, str]) -> Iterator[str]:
    if annotations.get(UNCONSTRAINED, "true") not in _BOOLEANS:
        yield f'{field}[{UNCONSTRAINED}]: must be "true" or "false"'
    for key in (SLICE_SIZE, names.POD_INDEX_OFFSET):
        if key in annotations and whole_number(annotations[key]) is None:
            yield f'{field}[{key}]: must be a whole number, such as "4"'
    if SLICE_LAYERS in annotations and not _layers(annotations[SLICE_LAYERS]):
        yield f'{field}[{SLICE_LAYERS}]: must be a JSON list, such as [{{"topology": "example.com/rack", "size": 4}}]'


def request_problems(request: PodSetTopologyRequest, count: int) -> Iterator[str]:
    """They name the annotations, since those are what people write. A `count` of 0 sets no bound on a slice."""
    if sum(mode is not None for mode in (request.required, request.preferred, request.unconstrained)) > 1:
        yield f"only one of {REQUIRED}, {PREFERRED} and {UNCONSTRAINED} may be set"
    for key, level in ((REQUIRED, request.required), (PREFERRED, request.preferred)):
        if level is not None and not names.is_qualified_name(level):
            yield f"{key}: {level[:63]!r} is not the key of a node label"
    if (group := request.pod_set_group_name) is not None:
        if not group or re.fullmatch("[0-9]+", group) or len(group) > 256:
            yield f"{GROUP_NAME}: must be a name of up to 256 characters, and not a number"
        if not (request.required or request.preferred):
            yield f"{GROUP_NAME}: needs {REQUIRED} or {PREFERRED}"
    try:
        _check_slices(request, count)
    except InvalidError as error:
        yield str(error)


def _check_slices(request: PodSetTopologyRequest, count: int) -> None:
    pair = (request.pod_set_slice_required_topology, request.pod_set_slice_size)
    if pair.count(None) == 1:
        raise InvalidError(f"{SLICE_LEVEL} and {SLICE_SIZE} must be set together")
    if None not in pair and request.podset_slice_required_topology_constraints:
        raise InvalidError(f"{SLICE_LAYERS}: cannot be combined with {SLICE_LEVEL}")
    level_key, size_key = (SLICE_LAYERS, SLICE_LAYERS) if None in pair else (SLICE_LEVEL, SLICE_SIZE)
    layers = request.layers
    if len(layers) > _MOST_LAYERS or len({layer.topology for layer in layers}) < len(layers):
        raise InvalidError(f"{SLICE_LAYERS}: must list 1 to {_MOST_LAYERS} different levels")
    for layer in layers:
        if not names.is_qualified_name(layer.topology):
            raise InvalidError(f"{level_key}: {layer.topology[:63]!r} is not the key of a node label")
        if layer.size < 1 or layer.size > count > 0:
            raise InvalidError(f"{size_key}: a slice must have from 1 to {count or 'all'} pods, not {layer.size}")
    for outer, inner in pairwise(layers):
        if outer.size % inner.size:
            raise InvalidError(f"{SLICE_LAYERS}: slices of {inner.size} do not divide slices of {outer.size}")


def group_problems(members: Mapping[str, tuple[PodSetTopologyRequest, int]]) -> Iterator[str]:
    """`members` are the requests and counts of the pod sets that name one group."""
    listed = ", ".join(members)
    if len(members) != 2:
        yield f"{GROUP_NAME}: a group is exactly two pod sets, and this one has {listed}"
    elif all(count != 1 for _, count in members.values()):
        yield f"{GROUP_NAME}: one of {listed} must be a single pod"
    elif len({(request.required, request.preferred) for request, _ in members.values()}) > 1:
        yield f"{GROUP_NAME}: {listed} must ask for the same level in the same way"


def whole_number(text: str) -> int | None:
    return int(text) if re.fullmatch("[0-9]{1,9}", text) else None


def _layers(text: str) -> tuple[SliceLayer, ...]:
    try:
        return json.decode(text, type=tuple[SliceLayer, ...])
    except (DecodeError, RecursionError):
        return ()
