"""The few sentences that a report opens with. Each set-up is compared with the first."""

from collections.abc import Iterator

from kuota.simulate.engine import Result
from kuota.simulate.summary import figures_of

_LARGE = 8  # GPUs: a whole node, as a rule


def conclusions(results: list[Result]) -> Iterator[str]:
    """A paragraph for each set-up."""
    before: dict[str, float] = {}
    for result in results:
        waits = _mean_waits(result)
        told = [f"{who} wait {_compared(minutes, before.get(who))}" for who, minutes in waits.items()]
        sentences = [f"With {result.name}, {told[0]} on average." if told else f"With {result.name}, no job starts."]
        if told[1:]:
            sentences.append(f"{' and '.join(told[1:])}.".replace("jobs", "Jobs", 1))
        if told and (unstarted := sum(run.first_start is None for run in result.runs)):
            sentences.append(f"That leaves out {_counted(unstarted, 'job')} that never started.")
        if costs := list(_costs(result)):
            sentences.append(f"The run has {', '.join(costs[:-1])}{' and ' * (len(costs) > 1)}{costs[-1]}.")
        yield " ".join(sentences)
        before = waits if result is results[0] else before


def _mean_waits(result: Result) -> dict[str, float]:
    large = [run for run in result.runs if run.job.gpus >= _LARGE]
    small = [run for run in result.runs if run.job.gpus < _LARGE]
    groups = {"jobs": result.runs}
    if large and small:
        groups |= {f"jobs of {_LARGE} or more GPUs": large, "smaller jobs": small}
    return {who: wait / 60 for who, runs in groups.items() if (wait := figures_of(runs).mean_wait) is not None}


def _compared(minutes: float, before: float | None) -> str:
    text = f"{minutes:,.1f} minutes"
    if before is None:
        return text
    if round(minutes, 1) == round(before, 1):
        return f"{text} (the same)"
    return f"{text} ({'up' if minutes > before else 'down'} from {before:,.1f})"


def _costs(result: Result) -> Iterator[str]:
    counts = {
        "preemption": sum(run.preemptions for run in result.runs),
        "move": sum(run.moves for run in result.runs),
        "stranded GPU-hour": round(result.nodes.stranded_hours) if result.nodes else 0,
    }
    return (_counted(count, noun) for noun, count in counts.items() if count)


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
