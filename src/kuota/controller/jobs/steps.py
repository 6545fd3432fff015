"""What the job reconciler can do. A plan is a list of these, and `steps_runner` carries it out.

A plan ends early at a step that writes the Workload, since that write brings the job up again.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

Change = Callable[[], None]  # a method of the job's adapter


@dataclass(frozen=True, slots=True)
class Step:
    pass


Plan = list[Step]

# On the job.


@dataclass(frozen=True, slots=True)
class Edit(Step):
    change: Change
    repeat: bool = True  # until it changes nothing


@dataclass(frozen=True, slots=True)
class Prepare(Step):
    """One edit without which it cannot start. If that is refused, its Workload is deactivated."""

    change: Change
    problem: str


@dataclass(frozen=True, slots=True)
class Tidy(Step):
    ended: bool


@dataclass(frozen=True, slots=True)
class Start(Step):
    pass


@dataclass(frozen=True, slots=True)
class Stop(Step):
    event: str = ""


@dataclass(frozen=True, slots=True)
class Restore(Step):
    """Take out what the start put in. If that is refused, the job is told, and its quota still comes back."""

    changes: Sequence[Change]


# On the Workload.


@dataclass(frozen=True, slots=True)
class Create(Step):
    pass


@dataclass(frozen=True, slots=True)
class Adopt(Step):
    prebuilt: str


@dataclass(frozen=True, slots=True)
class Follow(Step):
    """Make it say what the job says, as far as its quota allows."""


@dataclass(frozen=True, slots=True)
class ReportProgress(Step):
    readiness: bool


@dataclass(frozen=True, slots=True)
class LowerCharge(Step):
    """To what the job's pods have shrunk to."""


@dataclass(frozen=True, slots=True)
class Evict(Step):
    message: str


@dataclass(frozen=True, slots=True)
class Release(Step):
    pass


@dataclass(frozen=True, slots=True)
class Deactivate(Step):
    problem: str


@dataclass(frozen=True, slots=True)
class Finish(Step):
    reason: str
    message: str


@dataclass(frozen=True, slots=True)
class Delete(Step):
    pass


# In memory.


@dataclass(frozen=True, slots=True)
class Forget(Step):
    """Give back the quota of a Workload that has been deleted."""


@dataclass(frozen=True, slots=True)
class NoteMatch(Step):
    matches: bool  # A Workload that is unlike its job stays out of the queue.


@dataclass(frozen=True, slots=True)
class ChargeUnadmitted(Step):
    charged: bool


@dataclass(frozen=True, slots=True)
class AwaitPods(Step):
    """Go on only if they are gone."""


@dataclass(frozen=True, slots=True)
class LookAgain(Step):
    """Something will change that no watch reports."""


@dataclass(frozen=True, slots=True)
class Halt(Step):
    """The rest must wait for a change to the job or its Workload."""
