"""The scheduler's rules, one at a time. The ids are rows of the known failures of job queues."""

import pytest

from tests.builders import GPU, PREEMPTING, cluster_queue, group, kueue, template
from tests.scheduling.world import World

FLAVORS = [kueue("ResourceFlavor", name, spec={"nodeLabels": {"pool": name}}) for name in ("a", "b")]
RECLAIMING = {"reclaimWithinCohort": "Any"}


def member(name, quota, cohort="all", **spec):
    return cluster_queue(name, quota, cohortName=cohort, **spec)


def fill(world, queue, count, priority=0, gpus=1):
    for index in range(count):
        world.submit(f"{queue}{index}", queue, priority, gpus=gpus)


def held(world, queue):
    return sum(sum(assignment.usage.values()) for assignment in world.running.values() if assignment.queue == queue)


@pytest.mark.parametrize(("strategy", "running"), [("BestEffortFIFO", {"first", "small"}), ("StrictFIFO", {"first"})])
def test_whether_a_blocked_head_holds_back_the_rest(strategy, running):
    world = World(cluster_queue("q", 4, queueingStrategy=strategy))
    for name, gpus in (("first", 2), ("big", 4), ("small", 1)):
        world.submit(name, "q", gpus=gpus)
    assert set(world.running) == running
    assert world.reason("big").code == "WaitingForQuota"


def test_limits_hold_at_every_level_of_a_tree():
    world = World(
        kueue("Cohort", "root", spec={"resourceGroups": [group({"plain": {GPU: 2}})]}),
        kueue("Cohort", "left", spec={"parentName": "root", "resourceGroups": [group({"plain": {GPU: (1, 4)}})]}),
        kueue(
            "Cohort", "right", spec={"parentName": "root", "resourceGroups": [group({"plain": {GPU: (0, None, 3)}})]}
        ),
        member("greedy", 1, "left"),
        member("capped", {GPU: (0, 2)}, "root"),
        member("owner", {GPU: (10, None, 8)}, "right"),
    )
    fill(world, "greedy", 20)
    assert held(world, "greedy") == 1 + 1 + 4
    fill(world, "capped", 20)
    assert held(world, "capped") == 2 + 3 - 4
    fill(world, "owner", 20)
    assert held(world, "owner") == 10 - 3


def test_victims_are_the_lowest_and_newest_and_as_few_as_will_do():
    world = World(cluster_queue("q", 8, preemption=PREEMPTING))
    for name, priority, gpus in (("old", 1, 2), ("new", 1, 2), ("tiny", 0, 1), ("valued", 5, 3)):
        world.submit(name, "q", priority, gpus=gpus)
    world.submit("urgent", "q", 9, gpus=2)
    assert world.evictions == {"new": 1}


def test_an_older_job_preempts_a_newer_one_of_equal_priority():
    world = World(cluster_queue("q", 4, preemption={"withinClusterQueue": "LowerOrNewerEqualPriority"}))
    for name, gpus in (("first", 2), ("big", 4), ("newer", 2)):
        world.submit(name, "q", gpus=gpus)
    world.end("first")
    assert set(world.running) == {"big"}


@pytest.mark.parametrize(("threshold", "evicted"), [(5, {"b0": 1}), (4, {})])
def test_preempting_in_order_to_borrow_stops_at_the_threshold(threshold, evicted):
    policy = {**RECLAIMING, "borrowWithinCohort": {"policy": "LowerPriority", "maxPriorityThreshold": threshold}}
    world = World(member("a", 0, preemption=policy), member("b", 0), member("idle", 1))
    fill(world, "b", 1, priority=5)
    fill(world, "a", 1, priority=9)
    assert world.evictions == evicted


@pytest.mark.parametrize(
    ("fungibility", "flavor", "evicted"),
    [
        ({}, "b", {}),
        ({"whenCanPreempt": "MayStopSearch"}, "a", {"low": 1}),
        ({"whenCanBorrow": "TryNextFlavor"}, "b", {}),
        ({"whenCanBorrow": "TryNextFlavor", "preference": "PreemptionOverBorrowing"}, "a", {"low": 1}),
    ],
)
def test_flavor_fungibility(fungibility, flavor, evicted):
    world = World(
        *FLAVORS,
        member("q", [group({"a": {GPU: 1}, "b": {GPU: 0}})], preemption=PREEMPTING, flavorFungibility=fungibility),
        member("lender", [group({"b": {GPU: 1}})]),
    )
    world.submit("low", "q", 0, pod={"spec": template(gpus=1)["spec"] | {"nodeSelector": {"pool": "a"}}})
    world.submit("high", "q", 9, gpus=1)
    assert (world.flavor("high"), world.evictions) == ({flavor}, evicted)


def required(*terms):
    terms = [{"matchExpressions": [{"key": k, "operator": op, "values": v} for k, op, v in term]} for term in terms]
    return {
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}
    }


@pytest.mark.parametrize(
    ("rules", "flavor"),
    [
        ({}, "a"),
        ({"tolerations": [{"key": "spot", "operator": "Exists"}]}, "spot"),
        ({"tolerations": [{"key": "spot", "value": "no"}]}, "a"),
        ({"nodeSelector": {"pool": "b", "zone": "east"}}, "b"),
        (required([("pool", "NotIn", ["a"])]), "b"),
        (required([("pool", "In", ["b"])], [("zone", "In", ["east"])]), "a"),
    ],
)
def test_flavors_are_matched_by_taints_labels_and_affinity(rules, flavor):
    spot = kueue(
        "ResourceFlavor", "spot", spec={"nodeTaints": [{"key": "spot", "value": "yes", "effect": "NoSchedule"}]}
    )
    world = World(*FLAVORS, spot, cluster_queue("q", [group({name: {GPU: 1} for name in ("spot", "a", "b")})]))
    world.submit("job", "q", pod={"spec": template(gpus=1)["spec"] | rules})
    assert world.flavor("job") == {flavor}


def test_partial_admission_takes_the_most_that_fits_but_preempts_first():
    world = World(cluster_queue("q", 7_000, preemption=PREEMPTING))
    world.submit("huge", "q", pods=1_000_000, least=2, gpus=1)
    assert world.pods("huge") == 7_000
    world.submit("urgent", "q", 9, pods=10, least=1, gpus=1)
    assert (world.pods("urgent"), world.pods("huge")) == (10, 6_990)


def test_fair_sharing_splits_spare_quota_by_weight():
    world = World(
        member("light", 0, preemption=RECLAIMING),
        member("heavy", 0, preemption=RECLAIMING, fairSharing={"weight": 3}),
        member("idle", 12),
        fairSharing={},
    )
    fill(world, "light", 12)
    fill(world, "heavy", 12)
    assert (held(world, "light"), held(world, "heavy")) == (3, 9)
    assert set(world.causes.values()) == {"InCohortFairSharing"}


def test_fair_sharing_compares_the_sides_of_a_tree():
    sides = [kueue("Cohort", name, spec={"parentName": "root"}) for name in ("left", "right")]
    queues = [
        member(name, 0, side, preemption=RECLAIMING) for name, side in (("a", "left"), ("b", "left"), ("c", "right"))
    ]
    world = World(*sides, *queues, member("idle", 8, "root"), fairSharing={})
    for name in "abc":
        fill(world, name, 8)
    assert [held(world, name) for name in "abc"] == [2, 2, 4]


@pytest.mark.parametrize(
    ("strategy", "evicted"), [("LessThanOrEqualToFinalShare", {}), ("LessThanInitialShare", {"a0": 1})]
)
def test_the_two_fair_sharing_strategies(strategy, evicted):
    queues = [member(name, 0, preemption=RECLAIMING) for name in "ab"]
    world = World(*queues, member("idle", 4), fairSharing={"preemptionStrategies": [strategy]})
    fill(world, "a", 1, gpus=4)
    fill(world, "b", 1, gpus=3)
    assert world.evictions == evicted


def test_local_queues_alternate_within_a_burst():
    world = World(
        cluster_queue("q", 4, admissionScope={"admissionMode": "UsageBasedAdmissionFairSharing"}),
        kueue("LocalQueue", "late", spec={"clusterQueue": "q"}),
        kueue("LocalQueue", "blocker", spec={"clusterQueue": "q"}),
        admissionFairSharing={"usageHalfLifeTime": "10m"},
    )
    world.submit("blocker", "blocker", gpus=4)
    fill(world, "q", 4)
    fill(world, "late", 4)
    world.end("blocker")
    assert set(world.running) == {"q0", "q1", "late0", "late1"}


def test_a_preemptor_keeps_its_quota_while_its_victims_stop():
    world = World(
        member("one", {"cpu": 10, "memory": 0}, preemption=RECLAIMING),
        member("two", {"cpu": 0, "memory": 10}),
        fairSharing={},
    )
    world.slow = True
    for name in "ab":
        world.submit(name, "two", 100, cpu=1)
    world.submit("big", "one", cpu=10, memory=10)
    world.stopped("a")
    assert world.running == {}
    world.stopped("b")
    assert (set(world.running), world.evictions) == ({"big"}, {"a": 1, "b": 1})


def test_fair_sharing_comes_to_rest():
    world = World(
        *(member(name, 0, preemption=PREEMPTING) for name in ("one", "two")), member("idle", 8), fairSharing={}
    )
    fill(world, "one", 4, gpus=2)
    for gpus in (6, 5, 4, 3):
        world.submit(f"size{gpus}", "two", gpus=gpus)
    assert (held(world, "one"), held(world, "two")) == (4, 4)
    assert max(world.evictions.values()) == 1


def test_shares_are_judged_after_spared_victims_are_put_back():
    world = World(
        *(member(name, 0, preemption=PREEMPTING) for name in ("one", "two")), member("idle", 8), fairSharing={}
    )
    world.submit("theirs", "two", gpus=4)
    world.submit("ours", "one", gpus=2)
    world.submit("ours-too", "one", 9, gpus=2)
    world.submit("urgent", "one", 5, gpus=3)
    assert "theirs" not in world.evictions


def test_queues_that_own_different_resources_do_not_evict_each_other_for_ever():
    world = World(
        member("one", {"cpu": 1, "memory": 0}, preemption=RECLAIMING),
        member("two", {"cpu": 0, "memory": 1}, preemption=RECLAIMING),
        fairSharing={},
    )
    world.submit("a", "one", cpu=1, memory=1)
    world.submit("b", "two", cpu=1, memory=1)
    assert len(world.running) == 1 and world.evictions.total() <= 1


def test_a_job_that_never_fits_does_not_undo_a_preemption():
    world = World(member("a", 3, preemption=RECLAIMING), member("b", 0))
    world.slow = True
    for name, queue, gpus in (("one", "b", 1), ("four", "a", 4), ("three", "a", 3)):
        world.submit(name, queue, gpus=gpus)
    world.stopped("one")
    assert (set(world.running), world.evictions) == ({"three"}, {"one": 1})


def test_nobody_else_is_evicted_while_a_victim_stops():
    world = World(member("owner", 9, preemption=RECLAIMING), member("b", 0))
    world.slow = True
    fill(world, "b", 8)
    world.submit("mine", "owner", gpus=2)
    world.apply(member("bystander", 0))
    world.submit("more", "b", gpus=1)
    assert (world.evictions, "mine" in world.running) == ({"b7": 1}, False)
    world.stopped("b7")
    assert "mine" in world.running and world.evictions == {"b7": 1}


def test_a_preemptor_takes_another_flavor_that_comes_free_while_its_victim_hangs():
    world = World(*FLAVORS, cluster_queue("q", [group({"a": {GPU: 1}, "b": {GPU: 1}})], preemption=PREEMPTING))
    world.slow = True
    fill(world, "q", 2)
    world.submit("urgent", "q", 9, gpus=1)
    world.end("q1")
    assert set(world.stopping) == {"q0"} and world.flavor("urgent") == {"b"}


def test_quota_that_was_set_aside_is_offered_at_once_when_its_preemptor_leaves():
    world = World(cluster_queue("q", 4, preemption=PREEMPTING))
    world.slow = True
    world.submit("victim", "q", gpus=2)
    world.submit("preemptor", "q", priority=1, gpus=4)
    world.submit("small", "q", gpus=2)
    assert not world.running
    world.end("preemptor")
    assert set(world.running) == {"small"} and set(world.stopping) == {"victim"}


def test_one_release_admits_all_that_fit_in_order():
    world = World(cluster_queue("q", 500))
    world.submit("whale", "q", gpus=500)
    for index in range(536):
        world.scheduler.submit(world.info(f"q{index}", "q", gpus=1))
    world.end("whale")
    assert list(world.running) == [f"q{index}" for index in range(500)]


@pytest.mark.parametrize("queue_comes_last", [False, True])
def test_a_head_that_is_passed_before_it_was_tried_is_told_why_it_waits(queue_comes_last):
    queue = cluster_queue("a", 1, queueingStrategy="StrictFIFO")
    world, told = World(*[queue] * (not queue_comes_last)), {}
    world.decided = lambda wait: told.update({wait.info.uid: wait.reason.code})
    for name, priority in (("low", 0), ("high", 1)):
        world.scheduler.submit(world.info(name, "a", priority, gpus=2))
    world.apply(*[queue] * queue_comes_last)
    world.settle()
    assert told == {"high": "ExceedsMaxQuota", "low": "PendingEvaluation"}
