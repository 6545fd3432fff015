"""Which queues of a tree are worth a turn, so that an event costs nothing in the queues that it cannot affect."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from kuota.scheduling.pacing import Pacing
from kuota.scheduling.quota import Usage

if TYPE_CHECKING:
    from kuota.scheduling.queues import Queue


class Rota:
    def __init__(self) -> None:
        self.waiting: dict[Queue, None] = {}  # those with a line
        self.awake: dict[Queue, None] = {}  # those whose line may have a head to try
        self.next_up: dict[Queue, None] = {}  # those to wake when these are done
        self.expectant: dict[Queue, None] = {}  # those that go first at the next release of one of their flavors
        self.pacing = Pacing()
        self._with_flavor: dict[str, dict[Queue, None]] = {}  # of those with a line
        self._stalled: dict[str, dict[Queue, None]] = {}  # those whose blocked head holds up their line, by flavor
        self._freed: set[str] = set()
        self._taken: set[str] = set()
        self._released = self._anything = False

    def join(self, queue: Queue) -> None:
        if queue not in self.waiting:
            self.waiting[queue] = None
            for flavor in queue.flavor_names:
                self._with_flavor.setdefault(flavor, {})[queue] = None
            if queue.reclaims and not queue.timing.backfill:  # A head that cannot preempt would be passed.
                self.pacing.reclaimers[queue] = None

    def leave(self, queue: Queue) -> None:
        self.pacing.forget(queue)
        for table in (self.waiting, self.expectant):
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

    def take_concerned(self, fair: bool) -> list[Queue] | None:
        """The queues that the releases since the last call may help. None if there were no releases."""
        if not self._released:
            return None
        if self._anything:
            concerned = dict(self.waiting)
        else:
            concerned = _among(self._with_flavor, self._freed)
            concerned |= {queue: None for queue in _among(self._with_flavor, self._taken) if queue.preempts}
        self._freed, self._taken, self._released, self._anything = set(), set(), False, False
        rivals = self.pacing.reclaimers if fair else {}  # Shares span flavors.
        self.pacing.put_off(concerned | rivals)
        return list(concerned if self.pacing.needed else concerned | rivals)

    def offer(self, queues: Iterable[Queue]) -> None:
        """As in Kueue, the heads of StrictFIFO queues and returning victims go before queues that had given up."""
        for queue in queues:
            queue.line.wake()
            self.next_up[queue] = None
            if queue in self.expectant:
                del self.expectant[queue]
                self.awake[queue] = None

    def call_next_up(self) -> None:
        self.awake |= self.next_up
        self.next_up.clear()

    def stall(self) -> None:
        """Call when no more can start. Whoever is still awake has a head that holds up its line."""
        for queue in self.awake:
            for flavor in queue.flavor_names:
                self._stalled.setdefault(flavor, {})[queue] = None
        self.expectant |= self.awake
        self.awake.clear()
        self.pacing.searching.clear()

    def sleep(self, queue: Queue) -> None:
        """All of its line is parked."""
        del self.awake[queue]
        if queue not in self.next_up:
            self.pacing.searching.pop(queue, None)

    def rouse_neighbours(self, queue: Queue) -> list[Queue]:
        """Wake the stalled queues that share a flavor with this one, since they may guard it or yield to it."""
        stalled = (other for flavor in queue.flavor_names for other in self._stalled.pop(flavor, ()))
        roused = dict.fromkeys(other for other in stalled if other not in self.awake)
        self.awake |= roused
        return list(roused)


def _among(index: dict[str, dict[Queue, None]], flavors: set[str]) -> dict[Queue, None]:
    return {queue: None for flavor in sorted(flavors) for queue in index.get(flavor, ())}
