"""How long a job is expected to run, and what that rests on."""

from collections import deque
from collections.abc import Iterable
from enum import StrEnum
from statistics import median
from typing import NamedTuple

from kuota.api.resizing import is_gpu
from kuota.scheduling.model.shapes import WorkloadShape
from kuota.scheduling.model.usage import Usage

_REMEMBERED = 10  # runs of each size in each LocalQueue


class Basis(StrEnum):
    DECLARED = "declared run times"
    SIZER = "a sizer's rough run times"
    LIMIT = "time limits"
    LEARNED = "recently finished jobs"


class RunTime(NamedTuple):
    seconds: float
    basis: Basis
    gpus: int = 0  # the size that `seconds` is for; 0 if it holds at any size
    by_gpus: tuple[tuple[int, float], ...] = ()  # where the time at another size is known too

    def on(self, gpus: int) -> float:
        return dict(self.by_gpus).get(gpus) or self.seconds * (self.gpus / gpus if self.gpus and gpus else 1)


def gpus_in(usage: Usage) -> int:
    return sum(amount for (_, resource), amount in usage.items() if is_gpu(resource))


def gpus_of(shape: WorkloadShape) -> int:
    return sum(pods.replicas * gpus_of_pod(pods.requests) for pods in shape)


def gpus_of_pod(requests: Iterable[tuple[str, int]]) -> int:
    return sum(each for resource, each in requests if is_gpu(resource))


class RunHistory:
    """The last successful runs in each LocalQueue. Jobs are alike if they have as many GPUs."""

    def __init__(self) -> None:
        self._runs: dict[str, dict[int, deque[tuple[str, float]]]] = {}

    def note(self, uid: str, local_queue: str, gpus: int, seconds: float) -> None:
        runs = self._runs.setdefault(local_queue, {}).setdefault(gpus, deque(maxlen=_REMEMBERED))
        if (run := (uid, max(seconds, 1))) not in runs:
            runs.append(run)

    def recall(self, local_queue: str, gpus: int, cautious: bool) -> RunTime | None:
        """Their median; or, if `cautious`, the longest."""
        if not (runs := self._runs.get(local_queue, {}).get(gpus)):
            return None
        times = [seconds for _, seconds in runs]
        return RunTime(max(times) if cautious else median(times), Basis.LEARNED)

    def forget(self, local_queue: str) -> None:
        self._runs.pop(local_queue, None)

    def snapshot(self, local_queues: list[str]) -> "RunHistory":
        copy = RunHistory()
        copy._runs = {
            key: {gpus: runs.copy() for gpus, runs in self._runs[key].items()}
            for key in local_queues
            if key in self._runs
        }
        return copy
