"""Which queues of a tree are worth a turn, so that an event costs nothing in the queues that it cannot affect."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable
from typing import TYPE_CHECKING

from kuota.scheduling.quota import Usage

if TYPE_CHECKING:
    from kuota.scheduling.queues import Queue

# Under fair sharing, a release in one flavor may let a queue preempt in any other, since shares span flavors. That
# is rare and dear to find out, so a large tree is looked through a part at a time.
RIVALS_AT_ONCE = 32
RIVALS_EVERY_SECONDS = 0.1


class Rota:
    def __init__(self) -> None:
        self.waiting: dict[Queue, None] = {}  # those with a line
        self.awake: dict[Queue, None] = {}  # those whose line may have a head to try
        self.next_up: dict[Queue, None] = {}  # those to wake when these are done
        self.expectant: dict[Queue, None] = {}  # those that go first at the next release of one of their flavors
        self.rivals_left = 0  # how many of those that reclaim have not been tried since the last release
        self._with_flavor: dict[str, dict[Queue, None]] = {}  # of those with a line
        self._stalled: dict[str, dict[Queue, None]] = {}  # those whose blocked head holds up their line, by flavor
        self._rivals: OrderedDict[Queue, None] = OrderedDict()  # those that reclaim, the longest untried first
        self._freed: set[str] = set()
        self._taken: set[str] = set()
        self._released = self._anything = False

    def join(self, queue: Queue) -> None:
        if queue not in self.waiting:
            self.waiting[queue] = None
            for flavor in queue.flavor_names:
                self._with_flavor.setdefault(flavor, {})[queue] = None
            if queue.reclaims:
                self._rivals[queue] = None

    def leave(self, queue: Queue) -> None:
        for table in (self.waiting, self._rivals, self.expectant):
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

    def take_concerned(self) -> dict[Queue, None] | None:
        """The queues that the releases since the last call may help. None if there were no releases."""
        if not self._released:
            return None
        if self._anything:
            concerned = dict(self.waiting)
        else:
            concerned = _among(self._with_flavor, self._freed)
            concerned |= {queue: None for queue in _among(self._with_flavor, self._taken) if queue.preempts}
        self.rivals_left = 0 if self._anything else len(self._rivals)
        self._freed, self._taken, self._released, self._anything = set(), set(), False, False
        return concerned

    def take_rivals(self) -> list[Queue]:
        rivals = []
        for _ in range(min(self.rivals_left, len(self._rivals), RIVALS_AT_ONCE)):
            rivals.append(queue := next(iter(self._rivals)))
            self._rivals.move_to_end(queue)
        self.rivals_left = self.rivals_left - len(rivals) if rivals else 0
        return rivals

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

    def rouse_neighbours(self, queue: Queue) -> list[Queue]:
        """Wake the stalled queues that share a flavor with this one, since they may guard it or yield to it."""
        stalled = (other for flavor in queue.flavor_names for other in self._stalled.pop(flavor, ()))
        roused = dict.fromkeys(other for other in stalled if other not in self.awake)
        self.awake |= roused
        return list(roused)


def _among(index: dict[str, dict[Queue, None]], flavors: set[str]) -> dict[Queue, None]:
    return {queue: None for flavor in sorted(flavors) for queue in index.get(flavor, ())}
