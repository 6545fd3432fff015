"""What the reconciler asks of a job.

An adapter wraps one job as plain JSON and edits it in place; the controller writes the difference.
A change that takes several writes does one step for each call, and is called until it changes nothing.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from types import MappingProxyType
from typing import ClassVar, NamedTuple, Self

from kuota.api import names
from kuota.api.documents import Json, dig, put
from kuota.api.errors import KuotaError
from kuota.api.topology_request import UNCONSTRAINED, UNRANKED, RankLabels
from kuota.api.workload import PodSet
from kuota.jobs import before_start, templates
from kuota.jobs.job_object import JobObject, Outcome
from kuota.jobs.templates import Placement

PLACEMENT_KEYS = frozenset({UNCONSTRAINED, names.POD_INDEX_OFFSET, names.BEFORE_START}).union(
    *names.POD_ACCOUNT_KEYS.values()
)


class UnqueueableError(KuotaError):
    """The job cannot be queued yet. It stays stopped, and is told why."""


class Progress(NamedTuple):
    outcome: Outcome | None = None
    active: bool = False  # whether any of its pods still exist
    ready: bool = False  # whether all that can exist by now are ready or have succeeded
    remaining: Mapping[str, int] = MappingProxyType({})  # pods still needed, for pod sets that need fewer
    stage: int = 0  # It rises when more pods can exist than before, and those get the whole readiness timeout.
    needs_replacements: bool = False  # whether it lacks pods that only its owner can create again
    shrunk_to: Sequence[PodSet] = ()  # its pod sets, if its pods have been made smaller in place


class Job(JobObject, ABC):
    """The first five methods are required. Most kinds get three of them from SuspendableJob."""

    framework: ClassVar[str]  # its name in integrations.frameworks

    @abstractmethod
    def pod_sets(self) -> list[PodSet]:
        """All the pods that will run. May raise UnqueueableError."""

    @abstractmethod
    def progress(self) -> Progress: ...

    @property
    @abstractmethod
    def running(self) -> bool:
        """Whether it is allowed to run pods."""

    @abstractmethod
    def start(self, placements: list[Placement]) -> None: ...

    @abstractmethod
    def stop(self) -> None: ...

    def hold(self) -> None:
        """Keep a job that is being created from running."""
        self.stop()

    def restore(self, original: Sequence[PodSet]) -> None:
        """Undo what `start` added, once the pods are gone."""

    def pod_sets_before_start(self) -> list[PodSet]:
        """For `restore`, where the job shows a start that was never undone. Otherwise there are none."""
        return []

    def guard(self, before: Self) -> None:
        """Undo, or refuse with InvalidError, what a user's edit may not change."""

    def problems(self) -> Iterator[str]:
        """Why it can never be queued, each starting with the field."""
        yield from ()

    @property
    def startable(self) -> bool:
        return not self.running


class Role(NamedTuple):
    """A pod set. `template` is the very object inside the job, so that edits to it reach the job."""

    name: str
    replicas: int
    template: Json
    ranks: RankLabels = UNRANKED


class SuspendableJob(Job):
    """A kind with a suspend field and pod templates in its spec. It needs only `roles` and `progress`."""

    suspend_path: ClassVar[str] = "spec.suspend"

    @abstractmethod
    def roles(self) -> list[Role]: ...

    def pod_sets(self) -> list[PodSet]:
        return [templates.pod_set(*role) for role in self.roles()]

    @property
    def running(self) -> bool:
        return not dig(self.obj, self.suspend_path)

    def stop(self) -> None:
        put(self.obj, self.suspend_path, True)

    def start(self, placements: list[Placement]) -> None:
        for role, placement in zip(self.roles(), placements, strict=True):
            before_start.place_and_note(role.template, role.replicas, placement)
        put(self.obj, self.suspend_path, False)

    def restore(self, original: Sequence[PodSet]) -> None:
        by_name = {pod_set.name: pod_set for pod_set in original}
        for role in self.roles():
            if role.name.lower() in by_name:
                templates.unplace(role.template, by_name[role.name.lower()].unpack())

    def pod_sets_before_start(self) -> list[PodSet]:
        with suppress(UnqueueableError):  # The step that needs its pod sets will say why.
            if any(before_start.has_note(role.template) for role in self.roles()):
                return [before_start.as_noted(pod_set) for pod_set in self.pod_sets()]
        return []

    def guard(self, before: Self) -> None:
        if self.running != before.running:
            put(self.obj, self.suspend_path, not before.running)
        if before.running:
            self.keep_placement(before)

    def keep_placement(self, before: Self) -> None:
        placed = {role.name: role.template for role in before.roles()}
        for role in self.roles():
            templates.keep_placement(role.template, placed.get(role.name, {}), PLACEMENT_KEYS)
