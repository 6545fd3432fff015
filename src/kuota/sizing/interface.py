"""What a sizer is asked, and what it answers."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

MAX_SHAPES = 128
MAX_GPUS = 8192  # in a job that is resized
MAX_GPUS_PER_POD = 128


class PodSetInfo(Struct, frozen=True):
    name: str
    count: int
    resources: dict[str, str]
    """The requests of the main container: the first with GPUs, or else the first."""
    gpus: int
    """In each pod."""
    fewest: int | None
    """The fewest pods that it can have. None means that the count cannot change."""
    step: int
    """The count must be a multiple of this."""
    resizable: bool
    """Whether `resources` can change."""
    gpus_resizable: bool
    """Whether the GPUs among them can."""
    template: dict[str, Any]


class FlavorInfo(Struct, frozen=True):
    name: str
    node_labels: dict[str, str]
    annotations: dict[str, str]
    resources: list[str]
    """Those that the job's queue has quota for in this flavor."""


class Question(Struct, frozen=True):
    annotations: dict[str, str]
    pod_sets: list[PodSetInfo]
    flavors: list[FlavorInfo]
    accumulation: int | None = None
    """Its gradient accumulation steps at its request, if kuota scales them with its GPUs."""

    @property
    def gpus(self) -> int:
        """How many the job asks for in all."""
        return sum(pods.count * pods.gpus for pods in self.pod_sets)


class PodSetShape(Struct, frozen=True, forbid_unknown_fields=True):
    """Whatever is left out stays as it was asked for."""

    count: int | None = None
    resources: dict[str, str] = {}


class Shape(Struct, frozen=True, forbid_unknown_fields=True):
    """One size for the job. `Shape()` is its own request."""

    pod_sets: dict[str, PodSetShape] = {}
    flavors: list[str] | None = None
    """The flavors that it suits. None means any."""
    expected_seconds: float | None = None
    """How long the job would run at this size, for start estimates and backfill."""


class Answer(Struct, frozen=True, forbid_unknown_fields=True):
    shapes: list[Shape] = []
    """Best first. With none, the job keeps its request."""
    notes: list[str] = []
    """Shown to the user."""


# It must depend on the question alone. To refuse the user's annotations, raise InvalidError.
Sizer = Callable[[Question], Answer]
