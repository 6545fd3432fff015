"""The scheduler's decisions that are not yet on their Workloads.

An admission is charged from the moment of the decision, and goes through these states:

    decided ── note_attempt ──► in flight ── the Workload shows it ──► gone
       ▲                            │
       └────── note_rejection ──────┘

One that is only decided can be taken back. One that is in flight may have landed, even if its write failed, so it
stands until a newer version of the Workload tells. An eviction stands until the Workload has given its quota back.
"""

from collections import Counter
from collections.abc import Iterable

from kuota.scheduling.model.decisions import Admit, Stop


class PendingWrites:
    def __init__(self) -> None:
        # All by UID.
        self._admissions: dict[str, Admit] = {}
        self._attempts = Counter[str]()
        self._evictions: dict[str, Stop] = {}

    @property
    def admissions(self) -> Iterable[Admit]:
        return self._admissions.values()

    def admission(self, uid: str) -> Admit | None:
        return self._admissions.get(uid)

    def eviction(self, uid: str) -> Stop | None:
        return self._evictions.get(uid)

    def in_flight(self, uid: str) -> bool:
        return uid in self._attempts

    def admit(self, decision: Admit) -> None:
        self._admissions[decision.info.uid] = decision

    def evict(self, decision: Stop) -> Admit | None:
        """If nobody knows yet that the Workload was admitted, the admission is taken back instead, and returned."""
        uid = decision.info.uid
        if uid in self._admissions and not self.in_flight(uid):
            return self._admissions.pop(uid)
        self._evictions[uid] = decision
        return None

    def note_attempt(self, uid: str) -> None:
        self._attempts[uid] += 1

    def note_rejection(self, uid: str) -> bool:
        """The API server has said no. Returns whether that settles it: an earlier attempt could still land."""
        if settled := self._attempts[uid] == 1:
            del self._attempts[uid]
        return settled

    def note_admitted(self, uid: str) -> None:
        self._admissions.pop(uid, None)
        self._attempts.pop(uid, None)

    def drop(self, uid: str) -> None:
        self.note_admitted(uid)
        self._evictions.pop(uid, None)
