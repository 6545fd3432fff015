"""Which queues of a tree are worth trying, so that an event costs nothing in the queues that it cannot affect."""

from collections.abc import Hashable, Iterable
from typing import Generic, Protocol, TypeVar

from kuota.scheduling.model.usage import Usage
from kuota.scheduling.pending.pending_queue import PendingQueue
from kuota.scheduling.pending.preemption_throttle import PreemptionThrottle
from kuota.scheduling.pending.queueing import Queueing


class _ClusterQueue(Hashable, Protocol):
    flavor_names: list[str]
    pending: PendingQueue
    queueing: Queueing

    @property
    def reclaims(self) -> bool: ...

    @property
    def preempts(self) -> bool: ...


Q = TypeVar("Q", bound=_ClusterQueue)


class ActiveQueues(Generic[Q]):
    def __init__(self) -> None:
        self.waiting: dict[Q, None] = {}  # those with pending Workloads
        self.awake: dict[Q, None] = {}  # those that may have a head to try
        self.next_up: dict[Q, None] = {}  # those to wake when these are done
        self.first_at_release: dict[Q, None] = {}  # those that go first at the next release of one of their flavors
        self.throttle = PreemptionThrottle[Q]()
        self._with_flavor: dict[str, dict[Q, None]] = {}  # of those with pending Workloads
        self._stalled: dict[str, dict[Q, None]] = {}  # those whose blocked head holds up the rest, by flavor
        self._freed: set[str] = set()
        self._taken: set[str] = set()
        self._released = self._anything = False

    def join(self, queue: Q) -> None:
        if queue not in self.waiting:
            self.waiting[queue] = None
            for flavor in queue.flavor_names:
                self._with_flavor.setdefault(flavor, {})[queue] = None
            if queue.reclaims and not queue.queueing.allows_passing:  # A head that cannot preempt would be passed.
                self.throttle.reclaimers[queue] = None

    def leave(self, queue: Q) -> None:
        self.throttle.forget(queue)
        for table in (self.waiting, self.first_at_release):
            table.pop(queue, None)
        for flavor in queue.flavor_names:
            for index in (self._with_flavor, self._stalled):
                index.get(flavor, {}).pop(queue, None)

    def note_freed(self, usage: Usage | None) -> None:
        """None stands for a change that may concern any queue."""
        self._released = True
        self._anything |= usage is None
        self._freed.update(flavor for flavor, _ in usage or ())

    def note_taken(self, usage: Usage) -> None:
        """There may be new victims in these flavors. As in Kueue, they are looked for at the next release."""
        self._taken.update(flavor for flavor, _ in usage)

    def take_concerned(self, fair: bool) -> list[Q] | None:
        """The queues that the releases since the last call may help. None if there were no releases."""
        if not self._released:
            return None
        if self._anything:
            concerned = dict(self.waiting)
        else:
            concerned = _among(self._with_flavor, self._freed)
            concerned |= {queue: None for queue in _among(self._with_flavor, self._taken) if queue.preempts}
        self._freed, self._taken, self._released, self._anything = set(), set(), False, False
        rivals = self.throttle.reclaimers if fair else {}  # Shares span flavors.
        self.throttle.defer(concerned | rivals)
        return list(concerned if self.throttle.needed else concerned | rivals)

    def offer(self, queues: Iterable[Q]) -> None:
        """As in Kueue, the heads of StrictFIFO queues and returning victims go before queues that had given up."""
        for queue in queues:
            queue.pending.wake()
            self.next_up[queue] = None
            if queue in self.first_at_release:
                del self.first_at_release[queue]
                self.awake[queue] = None

    def wake_next_up(self) -> None:
        self.awake |= self.next_up
        self.next_up.clear()

    def stall(self) -> None:
        """Call when no more can start. Whoever is still awake has a head that holds up the rest."""
        for queue in self.awake:
            for flavor in queue.flavor_names:
                self._stalled.setdefault(flavor, {})[queue] = None
        self.first_at_release |= self.awake
        self.awake.clear()
        self.throttle.searching.clear()

    def sleep(self, queue: Q) -> None:
        """All of its pending Workloads are parked."""
        del self.awake[queue]
        if queue not in self.next_up:
            self.throttle.searching.pop(queue, None)

    def wake_stalled_neighbours(self, queue: Q) -> list[Q]:
        """Wake the stalled queues that share a flavor with this one, since they may guard it or yield to it."""
        stalled = (other for flavor in queue.flavor_names for other in self._stalled.pop(flavor, ()))
        woken = dict.fromkeys(other for other in stalled if other not in self.awake)
        self.awake |= woken
        return list(woken)


def _among(index: dict[str, dict[Q, None]], flavors: set[str]) -> dict[Q, None]:
    return {queue: None for flavor in sorted(flavors) for queue in index.get(flavor, ())}
