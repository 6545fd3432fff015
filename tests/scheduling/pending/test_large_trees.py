"""An event's work follows what it changes, and what is skipped for that reason is not lost."""

import random

import pytest

from kuota.scheduling.assignment.flavor_assigner import FlavorAssigner
from kuota.scheduling.forecast import Forecast
from kuota.scheduling.pending.preemption_throttle import AT_ONCE
from kuota.scheduling.reasons import Preemption
from tests.builders import GPU, PREEMPTING, cluster_queue, group, kueue
from tests.scheduling.world import World

FLAVORS = [kueue("ResourceFlavor", name) for name in "abcd"]


def member(name, quota, cohort="all", **spec):
    return cluster_queue(name, [group({f: {GPU: n} for f, n in quota.items()})], cohortName=cohort, **spec)


@pytest.fixture
def considered(monkeypatch):
    """The queues that a plan was begun for."""
    names, begin = set(), FlavorAssigner.__init__

    def spy(planner, entry, queue, *rest):
        names.add(queue.name)
        begin(planner, entry, queue, *rest)

    monkeypatch.setattr(FlavorAssigner, "__init__", spy)
    return names


@pytest.mark.parametrize("strategy", ["BestEffortFIFO", "StrictFIFO"])
def test_an_event_concerns_only_the_queues_with_its_flavor(considered, strategy):
    names = [f"{flavor}{n}" for flavor in "ab" for n in range(5)]
    world = World(*FLAVORS, *(member(name, {name[0]: 1}, queueingStrategy=strategy) for name in names), fairSharing={})
    for number in range(3):
        for name in names:
            world.submit(f"{name}-{number}", name, gpus=1)
    considered.clear()
    world.submit("late", "b0", gpus=1)
    assert considered <= {"b0"}
    considered.clear()
    world.end("a0-0")
    assert "a0-1" in world.running and considered == set(names[:5])


def test_a_fall_in_share_reaches_every_queue_of_a_large_tree(considered):
    crowd = [member(f"q{n}", {"c": 0}, preemption=PREEMPTING) for n in range(3 * AT_ONCE)]
    world = World(
        *FLAVORS,
        *(kueue("Cohort", side, spec={"parentName": "all"}) for side in ("ours", "theirs")),
        member("lender", {"a": 5, "b": 2, "c": 0}),
        member("sibling", {"a": 0}, "ours"),
        member("hopeful", {"b": 0}, "ours", preemption=PREEMPTING),
        member("rival", {"b": 0}, "theirs"),
        *crowd,
        fairSharing={},
    )
    for name, queue, gpus in (("large", "sibling", 4), ("one", "rival", 1), ("two", "rival", 1)):
        world.submit(name, queue, gpus=gpus)
    for name in (*(f"q{n}" for n in range(len(crowd))), "hopeful"):
        world.submit(name, name, gpus=1)
    world.submit("brief", "lender", gpus=1)
    world.end("brief")  # Now everybody has seen all the admissions so far.
    for _ in range(4):
        world.settle()
    considered.clear()
    world.end("large")  # It frees nothing that the others can use.
    assert not considered
    world.settle()
    assert len(considered) == AT_ONCE
    for _ in range(3):
        world.settle()
    assert "hopeful" in world.running and world.causes == {"two": Preemption.FAIR_SHARING}


def test_in_a_large_tree_a_new_job_reclaims_at_once_and_free_quota_is_not_throttled():
    crowd = [member(f"q{n}", {"a": 0}, preemption=PREEMPTING) for n in range(3 * AT_ONCE)]
    world = World(*FLAVORS, member("owner", {"a": 2}, preemption=PREEMPTING), *crowd)
    for n in range(len(crowd)):
        world.submit(f"j{n}", f"q{n}", priority=n == 90, gpus=1)
    world.end("j0")
    assert set(world.running) == {"j1", "j90"}
    world.submit("owed", "owner", gpus=2)
    assert set(world.running) == {"owed"}


def test_a_job_that_keeps_losing_to_fair_sharing_is_protected_but_not_from_the_owner():
    queues = [member(name, {"a": n}, preemption=PREEMPTING) for name, n in (("owner", 3), ("big", 0), ("small", 0))]
    world = World(*FLAVORS, *queues, fairSharing={})
    world.submit("loser", "big", gpus=3)
    for name in ("first", "second"):
        world.submit(name, "small", gpus=1)
        world.end(name)
    world.submit("third", "small", gpus=1)
    assert world.evictions["loser"] == 2 and "protected until" in str(world.reason("third"))
    assert Forecast(world.scheduler.view, "small", world.now).run()["third"].start == 1200
    world.wait_until(1200)
    assert set(world.running) == {"third"}
    world.end("third")
    world.submit("owed", "owner", gpus=1)
    assert set(world.running) == {"owed"}


def test_a_full_tree_settles_without_evicting_the_same_jobs_over_and_over():
    rng = random.Random(1)
    cohorts = [kueue("Cohort", f"c{n}", spec={"parentName": "all"}) for n in range(4)]
    queues = [
        member(f"q{n}", dict.fromkeys(rng.sample("abcd", 2), 8), f"c{n % 4}", preemption=PREEMPTING) for n in range(32)
    ]
    world = World(*FLAVORS, *cohorts, *queues, fairSharing={})
    for n in range(800):
        info = world.info(f"j{n}", f"q{rng.randrange(32)}", pods=rng.randint(1, 4), gpus=rng.choice([1, 2, 4]))
        world.scheduler.submit(info)
    world.settle()
    assert max(entry.fair_share_losses for entry in world.scheduler.view.entries.values()) == 2


def test_a_long_queue_is_tried_again_when_a_protection_ends():
    queue = cluster_queue("q", 20, preemption=PREEMPTING)
    queue["metadata"]["annotations"] = {"kuota.dev/min-runtime": "100s"}
    world = World(queue)
    world.submit("holder", "q", gpus=20)
    for gpus in range(11, 21):
        world.scheduler.submit(world.info(f"needs-{gpus}", "q", priority=1, gpus=gpus))
    world.settle()
    assert set(world.running) == {"holder"} and world.reason("needs-20").code == "WaitingForQuota"
    world.wait_until(102)
    assert set(world.running) == {"needs-11"}
