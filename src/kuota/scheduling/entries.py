"""A Workload as the scheduler knows it, and what the scheduler decides about it."""

from dataclasses import dataclass
from typing import NamedTuple

from kuota.scheduling.quota import Usage
from kuota.scheduling.reasons import Obstacle, Preemption, Reason
from kuota.scheduling.run_times import RunTime
from kuota.scheduling.shapes import Pods, Shape, Shapes


class Ticket(NamedTuple):
    """What the scheduler is told about a Workload."""

    uid: str
    name: str  # namespace/name
    local_queue: str  # namespace/name
    priority: int
    queued_at: float
    shapes: Shapes
    obstacle: Obstacle | None = None
    shrink_at: float = 0  # until then it accepts only its first shape
    grow_after: float | None = None  # the least run time before a restart at a better shape; None for never
    run_time: RunTime | None = None


class Assignment(NamedTuple):
    """The quota of one pod set."""

    name: str
    replicas: int
    flavors: dict[str, str]
    amounts: dict[str, int]


class Grant(NamedTuple):
    """Quota in one ClusterQueue for all the pod sets of a Workload."""

    queue: str
    assignments: tuple[Assignment, ...]
    usage: Usage
    shape: Shape = ()  # left out where it does not matter: for a Workload that will never grow

    @classmethod
    def of(cls, queue: str, assignments: list[Assignment], shape: Shape = ()) -> "Grant":
        usage: Usage = {}
        for assignment in assignments:
            for resource, flavor in assignment.flavors.items():
                usage[flavor, resource] = usage.get((flavor, resource), 0) + assignment.amounts[resource]
        return cls(queue, tuple(assignments), usage, shape)

    def likely_shape(self) -> Shape:
        """Pods that would take the same quota."""
        return tuple(
            Pods(
                name,
                replicas,
                tuple((r, n // replicas) for r, n in amounts.items() if r != "pods"),
                flavors=frozenset(flavors.values()),
            )
            for name, replicas, flavors, amounts in self.assignments
            if replicas
        )


@dataclass(slots=True, eq=False)
class Entry:
    """Its grants tell its state: both while it runs, `held` alone while it stops, `planned` alone
    while it waits for its victims to stop, and neither while it waits in line.
    """

    ticket: Ticket
    arrival: int  # breaks ties between timestamps, which have whole seconds only
    planned: Grant | None = None
    held: Grant | None = None
    since: tuple[float, int] = (0, 0)  # when it got its quota, and a tie-breaker
    started: float = 0  # when it was admitted, which admission checks may put later
    obstacle: Obstacle | None = None
    holding_out: bool = False  # for its first shape
    growing: bool = False  # `planned` is the larger grant that it is being restarted for
    fair_share_losses: int = 0  # how often fair sharing has evicted it
    told: Reason | None = None  # the last reason that a Wait carried

    @property
    def order(self) -> tuple[int, float, int]:
        return (-self.ticket.priority, self.ticket.queued_at, self.arrival)

    @property
    def shapes(self) -> Shapes:
        """Those that it accepts now."""
        return Shapes(self.ticket.shapes.listed[:1]) if self.holding_out else self.ticket.shapes


class Admit(NamedTuple):
    """The quota is charged already. Record it, then start the job."""

    ticket: Ticket
    grant: Grant


class Preempt(NamedTuple):
    """Stop the job. Its quota stays charged until it is submitted again or removed."""

    ticket: Ticket
    cause: Preemption
    by: Ticket
    by_queue: str


class Grow(NamedTuple):
    """Stop the job. A larger grant is set aside, and it gets that as soon as it is submitted again."""

    ticket: Ticket
    grant: Grant


class Wait(NamedTuple):
    """The Workload waits, for another kind of reason than before."""

    ticket: Ticket
    reason: Reason


Decision = Admit | Preempt | Grow | Wait
