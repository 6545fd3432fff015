"""What becomes of the rest of a queue while its head cannot start."""

from dataclasses import dataclass

from kuota.scheduling.reasons import Behind


@dataclass(frozen=True, slots=True)
class Queueing:
    """Kueue's two strategies are below. A policy may give a queue one of its own."""

    strict: bool  # the head holds up the rest
    skips_hopeless: bool = False  # unless it can never fit
    # A policy may admit others past the head. So every arrival counts, and the head is always planned in full.
    allows_passing: bool = False
    behind: type[Behind] = Behind  # what those that are held up are told


BEST_EFFORT_FIFO = Queueing(strict=False)
STRICT_FIFO = Queueing(strict=True)
