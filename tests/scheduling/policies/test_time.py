"""Backfill, protected run time, budgets and estimates, played through the simulator."""

import random
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kuota.api.errors import InvalidError
from kuota.api.times import parse_time
from kuota.api.timing import Budget, parse_budget
from kuota.scheduling.invariants import check_invariants
from kuota.scheduling.model.decisions import Preempt
from kuota.scheduling.model.run_times import Basis, RunTime
from kuota.scheduling.reasons import Inadmissible, WaitCode
from kuota.simulate.engine import Simulation
from kuota.simulate.setups import build_setups
from kuota.simulate.trace import read_trace
from tests.builders import PREEMPTING, SHARED, cluster_queue, kueue, needs_shared
from tests.scheduling.world import World

HEADER = "name,queue,submit_s,duration_s,gpus,expected_s,priority,gpu_options,resumable\n"
BACKFILL = {"backfill": "true"}
STRICT = {"queueingStrategy": "StrictFIFO"}


def annotated(obj, notes):
    obj["metadata"]["annotations"] = {f"kuota.dev/{key}": value for key, value in notes.items()}
    return obj


def queue(name="q", gpus=8, notes=(), **spec):
    local = kueue("LocalQueue", name, spec={"clusterQueue": name})
    return [annotated(cluster_queue(name, gpus, **spec), dict(notes)), local]


def simulation(trace, objects, restart_cost=0, **options):
    trace = read_trace((HEADER + trace).encode(), "t.csv") if isinstance(trace, str) else trace
    (setup,) = build_setups({"q.yaml": [kueue("ResourceFlavor", "plain"), *objects]})
    return Simulation(setup, trace, restart_cost, True, **options)


def play(trace, objects, **options):
    played = simulation(trace, objects, **options)
    runs = played.run().runs
    check_invariants(played._scheduler)
    return {run.job.name: run for run in runs}


def starts(trace, objects):
    return {name: run.first_start for name, run in play(trace, objects).items()}


def random_trace(rng, queues=("q",), priorities=(0,), jobs=25, span=600):
    lengths, pick = [rng.randint(1, 200) for _ in range(jobs)], rng.choice
    return "".join(
        f"j{n},{pick(queues)},{rng.randint(0, span)},{length},{rng.randint(1, 8)},{length},{pick(priorities)}\n"
        for n, length in enumerate(lengths)
    )


BLOCKED = "running,q,0,100,4,100\nbig,q,1,50,6,50\n"


def test_a_job_passes_if_it_ends_in_time_or_takes_what_the_reserved_one_leaves():
    later = "long,q,2,500,3,500\nunknown,q,3,5,3\nshort,q,4,96,2,96\nspare,q,5,500,2,500\n"
    found = starts(BLOCKED + later, queue(notes=BACKFILL))
    assert found == {"running": 0, "big": 100, "long": 150, "unknown": 150, "short": 4, "spare": 5}


def test_understating_a_run_time_gains_nothing():
    runs = play(BLOCKED + "liar,q,2,500,4,10\n", queue(notes=BACKFILL))
    assert (runs["big"].first_start, runs["liar"].preemptions, runs["liar"].end) == (100, 1, 650)


def test_an_overrun_is_preempted_by_the_clock_alone():
    runs = play("running,q,0,20,4,100\nbig,q,1,50,6,50\nliar,q,2,500,4,60\n", queue(notes=BACKFILL))
    assert runs["big"].first_start == 62


@pytest.mark.parametrize("absence", ["gated", "not submitted", "of a lower priority", "too large"])
def test_a_job_that_made_no_promise_is_not_held_to_one(absence):
    """The older job is not a blocked head when the newer one starts, and becomes one later."""
    early = queue(gpus=4 if absence == "too large" else 8, notes=BACKFILL)
    world = World(early[0])
    older = world.info("older", "q", gpus=8)
    newer = world.info("newer", "q", gpus=4)._replace(queued_at=1, run_time=RunTime(10, Basis.DECLARED))
    if absence == "gated":
        world.scheduler.submit(older._replace(inadmissible=Inadmissible(WaitCode.ADMISSION_GATED, "gated")))
    elif absence != "not submitted":
        world.scheduler.submit(older if absence == "too large" else older._replace(priority=-1))
    world.scheduler.submit(newer)
    world.settle()
    world.wait_until(100)
    world.apply(queue(notes=BACKFILL)[0])
    world.scheduler.submit(older)
    world.settle()
    assert set(world.running) == {"newer"} and not world.evictions


def test_a_job_that_can_never_fit_reserves_nothing():
    runs = play("huge,q,0,10,9,10\nsmall,q,1,10,8\n", queue(notes=BACKFILL))
    assert runs["small"].first_start == 1 and "never have more than 8" in runs["huge"].stuck_because


def test_run_times_are_learned_from_jobs_of_the_same_size():
    trace = "past,q,0,10,3\nrunning,q,20,100,4,100\nbig,q,21,50,6,50\nalike,q,22,10,3\n"
    assert starts(trace, queue(notes=BACKFILL))["alike"] == 22


@pytest.mark.parametrize("seed", range(60))
def test_backfill_never_delays_the_reserved_job(seed):
    """Each job starts as soon as it is first in line and those that were running by then have made room."""
    runs = sorted(play(random_trace(random.Random(seed)), queue(notes=BACKFILL)).values(), key=lambda r: r.job.submit)
    assert not any(run.preemptions for run in runs)
    first_since = 0
    for index, run in enumerate(runs):
        first_since = max(first_since, run.job.submit)
        ahead = runs[:index] + [other for other in runs[index + 1 :] if other.first_start < first_since]
        moments = sorted({first_since, *(other.end for other in ahead if other.end > first_since)})
        reserved = next(at for at in moments if sum(o.job.gpus for o in ahead if o.end > at) + run.job.gpus <= 8)
        assert run.first_start <= reserved
        first_since = max(first_since, run.first_start)


def test_the_preemptor_starts_by_itself_when_the_protection_ends():
    objects = queue(notes={"min-runtime": "30s"}, preemption=PREEMPTING)
    assert starts("low,q,0,100,8\nhigh,q,5,10,8,,9\n", objects)["high"] == 30


@pytest.mark.parametrize(("allowed", "start"), [("false", 5), ("true", 30)])
def test_protection_keeps_borrowed_quota_from_its_owner_only_if_the_cohort_allows(allowed, start):
    objects = [
        annotated(kueue("Cohort", "all"), {"protect-borrowers": allowed}),
        *queue("q", 0, {"min-runtime": "30s"}, cohortName="all"),
        *queue("owner", 8, cohortName="all", preemption=PREEMPTING),
    ]
    assert starts("borrower,q,0,100,8\nmine,owner,5,10,8\n", objects)["mine"] == start


@pytest.mark.parametrize("fair", [False, True])
def test_a_protected_job_is_never_a_victim(fair, monkeypatch):
    ages, carry_out = [], Simulation._carry_out

    def watch(self, decision, now):
        if isinstance(decision, Preempt):
            ages.append(now - self._runs[decision.info.uid].started)
        carry_out(self, decision, now)

    monkeypatch.setattr(Simulation, "_carry_out", watch)
    sharing = {"fairSharing": {"preemptionStrategies": ["LessThanOrEqualToFinalShare"]}} if fair else {}
    for seed in range(30):
        objects = [
            {"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration", **sharing},
            annotated(kueue("Cohort", "all"), {"protect-borrowers": "true"}),
            *queue("a", 6, {"min-runtime": "40s"}, cohortName="all", preemption=PREEMPTING),
            *queue("b", 6, {"min-runtime": "40s"} | BACKFILL, cohortName="all", preemption=PREEMPTING),
        ]
        runs = play(random_trace(random.Random(seed), "ab", (0, 1, 2)), objects)
        assert all(run.end for run in runs.values())
    assert len(ages) > 50 and min(ages) == 40


@pytest.mark.parametrize("kind", ["ClusterQueue", "LocalQueue"])
def test_a_spent_budget_holds_new_jobs_until_the_next_period(kind):
    objects = [annotated(o, {"budget": "4 GPU-hours a day"}) if o["kind"] == kind else o for o in queue()]
    runs = play("a,q,0,7200,4\nin-time,q,3599,1,1\nlate,q,3601,10,1\n", objects)
    assert (runs["a"].end, runs["in-time"].first_start, runs["late"].first_start) == (7200, 3599, 86_400)


def test_a_budget_of_nothing_says_so():
    (run,) = play("a,q,0,10,1\n", queue(notes={"budget": "0 GPU-hours/week"})).values()
    assert "has spent its budget of 0 GPU-hours a week" in run.stuck_because


@given(
    st.integers(0, 10**9),
    st.sampled_from(["GPU", "CPU"]),
    st.sampled_from([" a ", " per ", "/", " / "]),
    st.sampled_from(["day", "week", "month"]),
    st.sampled_from([str, str.lower, str.upper]),
    st.integers(0, 2**32),
)
def test_budgets_read_as_people_write_them(hours, unit, per, period, case, now):
    budget = parse_budget(case(f"{hours} {unit}-hours{per}{period}"))
    assert budget == Budget(hours, unit, period) == parse_budget(str(budget))
    start, end = budget.bounds(now)
    assert start <= now < end == budget.bounds(end)[0]


def test_a_week_begins_on_monday_and_a_bad_budget_gets_an_example():
    assert Budget(1, "GPU", "week").bounds(parse_time("2027-01-03T23:00:00Z"))[1] == parse_time("2027-01-04T00:00:00Z")
    with pytest.raises(InvalidError, match="500 GPU-hours a week"):
        parse_budget("500")


@pytest.mark.parametrize(("blocker", "resumable", "start"), [(50, "", 50), (150, "", 1), (50, "true", 1)])
def test_a_job_that_cannot_resume_waits_for_its_full_size_if_that_ends_sooner(blocker, resumable, start):
    trace = f"blocker,q,0,{blocker},4,{blocker}\na,q,1,100,8,100,,4-8,{resumable}\n"
    assert starts(trace, queue())["a"] == start


def test_it_starts_small_after_all_when_the_job_that_it_awaits_is_overdue():
    assert starts("blocker,q,0,900,4,50\na,q,1,100,8,100,,4-8\n", queue())["a"] == 50


@pytest.mark.parametrize("seed", range(40))
def test_with_exact_run_times_under_strict_fifo_each_estimate_is_the_start(seed):
    runs = play(random_trace(random.Random(seed)), queue(**STRICT), estimate=True).values()
    waited = [run for run in runs if run.first_start > run.job.submit]
    assert waited and [run.estimated_start for run in waited] == [run.first_start for run in waited]


def test_behind_a_job_of_unknown_length_the_start_is_unknown():
    assert play("a,q,0,100,8\nb,q,1,10,8,10\n", queue(), estimate=True)["b"].estimated_start is None


@needs_shared
def test_backfill_cuts_waits_on_the_philly_trace_and_starves_nobody():
    trace = read_trace((SHARED / "traces/philly-week1.csv").read_bytes(), "philly")
    trace = trace._replace(jobs=[job._replace(expected=job.duration) for job in trace.jobs])
    figures = []
    for settings in (STRICT, {"notes": BACKFILL}):
        objects = [obj for name in {job.queue for job in trace.jobs} for obj in queue(name, 112, **settings)]
        waits = [(run.first_start - run.job.submit, run.job.gpus) for run in play(trace, objects).values()]
        figures.append((fmean(wait for wait, _ in waits), max(wait for wait, gpus in waits if gpus >= 8)))
    (strict_mean, strict_longest), (mean, longest) = figures
    assert mean <= 0.92 * strict_mean and longest <= 1.05 * strict_longest
