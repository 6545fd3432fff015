import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import json

from kuota.api.errors import InvalidError
from kuota.api.times import parse_time, render_time
from tests.builders import GPU, KUEUE, PREEMPTING, cluster_queue, group, job, kueue, pod_spec
from tests.insight.world import World

HOUR = {"kuota.dev/expected-runtime": "1h"}


def annotated(obj, **annotations):
    obj["metadata"]["annotations"] = {f"kuota.dev/{key.replace('_', '-')}": v for key, v in annotations.items()}
    return obj


def test_a_full_queue_says_who_holds_what_and_what_would_help():
    world = World(cluster_queue("a", 8))
    world.submit("a", "first", gpus=4)
    world.submit("a", "big", count=4, gpus=2)
    answer = world.explain("a", "big")
    assert answer.headline.endswith("for 8 GPUs, at place 1 of 1 in ClusterQueue a.")
    assert answer.details == [
        "It needs 8 GPUs of flavor plain, which has 4 free. The quota is held by workload/first (4).",
        "It cannot borrow, because the queue is in no cohort.",
        "It cannot preempt, because the queue's preemption.withinClusterQueue is Never.",
    ]
    assert [advice.text for advice in answer.advice] == [
        "It would start now with 4 GPUs (2 pods instead of 4).",
        "It would start now if an admin raised the queue's nominalQuota of flavor plain to 12 GPUs.",
    ]
    assert answer.start.time is None


@pytest.mark.parametrize(
    ("own", "other", "expected"),
    [
        ((2, 1), 8, "the queue's borrowingLimit is 1 GPU"),
        (2, (8, None, 1), "a lendingLimit keeps idle quota in b"),
        (2, 1, "the queue can never have more than 3"),
    ],
)
def test_why_it_cannot_borrow(own, other, expected):
    world = World(cluster_queue("a", own, cohortName="c"), cluster_queue("b", other, cohortName="c"))
    world.submit("a", "big", gpus=4)
    assert expected in world.text("a", "big")


def test_a_tenant_learns_no_name_of_another():
    world = World(*(cluster_queue(name, 4, cohortName="c", queueingStrategy="StrictFIFO") for name in "ab"))
    world.apply(kueue("LocalQueue", "shared", spec={"clusterQueue": "a"}), "b")
    world.submit("b", "secret-runs", gpus=8)
    world.submit("a", "mine", gpus=2)
    assert "held by 1 job of b (8)" in world.text("a", "mine")
    assert "workload/secret-runs in b (8)" in world.text("a", "mine", see_all=True)
    assert "secret" not in json.encode(world.explain("a", "mine")).decode()
    world.submit("b", "secret-waits", queue="shared", priority=5, gpus=4)
    assert "First in the queue is a job of another namespace." in world.text("a", "mine")
    answers = [world.explain("a", "mine"), world.overview("a"), world.preview("a", job("new", "a", gpus=1))]
    assert "secret" not in json.encode(answers).decode()


def test_priority_is_advised_with_its_cost():
    world = World(cluster_queue("a", 4, preemption=PREEMPTING))
    world.submit("a", "first", priority=50, gpus=4)
    world.submit("a", "second", gpus=4)
    text = world.text("a", "second")
    assert "It may preempt jobs of a lower priority in its own queue, but that would not free enough" in text
    assert "It would start now with priority class high, by preempting 1 job." in text
    assert world.runs("a", "first")


def test_an_owner_is_told_the_size_at_which_it_can_take_its_quota_back():
    world = World(*(cluster_queue(name, 4, cohortName="c", preemption=PREEMPTING) for name in "ab"))
    world.submit("a", "runs", gpus=2)
    world.submit("b", "borrows", gpus=6)
    world.submit("a", "big", count=4, gpus=1)
    text = world.text("a", "big")
    assert "It cannot take quota back from other queues, because its own would go above its nominal quota" in text
    assert "It would start now with 2 GPUs (2 pods instead of 4), by preempting 1 job." in text
    assert world.overview().waiting[0].message == "Needs 4 GPUs: plain has 0 free"


def test_a_spent_budget_says_when_it_starts_again():
    world = World(annotated(cluster_queue("a", 4), budget="500 GPU-hours/week"))
    until = int(time.time()) + 86_400
    world.sync.loop.budgets.close("a", until)
    world.submit("a", "it", gpus=1)
    assert "ClusterQueue a has spent its budget" in world.text("a", "it")
    assert world.explain("a", "it").start.time == world.overview().waiting[0].start.time == render_time(until)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"kuota.dev/shrink-after": "2h"}, "It holds out for its full size for another 1h59m"),
        ({"kuota.dev/expected-runtime": "10h"}, "It waits for its full size, due at"),
        ({"kuota.dev/gpus": "4,3"}, "None of the smaller sizes that it accepts fits either"),
    ],
)
def test_the_waits_of_a_resizable_job(settings, expected):
    world = World(cluster_queue("a", 4))
    world.submit("a", "runs", gpus=2, annotations=HOUR)
    resizable = {"kuota.dev/gpus": "4,2", "kuota.dev/leeway": '{"podSets":{"main":{"fewest":1}}}'}
    world.submit("a", "it", count=4, gpus=1, annotations=resizable | settings)
    assert expected in world.text("a", "it")


def test_victims_that_are_stopping_and_past_evictions():
    world = World(cluster_queue("a", 4, preemption=PREEMPTING))
    world.slow = True
    world.submit("a", "victim", gpus=4)
    world.submit("a", "urgent", priority=9, gpus=4)
    assert "will be free when the pods of evicted Workloads have stopped" in world.text("a", "urgent")
    assert "is stopping" in (text := world.text("a", "victim")) and "evicted 1 time (Preempted: 1)" in text


def test_behind_the_head_of_a_strict_queue():
    world = World(cluster_queue("a", 4, queueingStrategy="StrictFIFO"))
    for name, gpus in (("runs", 3), ("head", 4), ("small", 1)):
        world.submit("a", name, gpus=gpus, annotations=HOUR)
    text = world.text("a", "small")
    assert "place 2 of 2" in text and "First in the queue is workload/head" in text
    assert "It would start now with priority class low." in text
    assert parse_time(world.explain("a", "small").start.time) == pytest.approx(time.time() + 7200, abs=30)
    assert parse_time(world.overview().waiting[0].start.time) == pytest.approx(time.time() + 3600, abs=30)


def test_quota_that_is_kept_for_its_owner():
    world = World(
        cluster_queue("a", 4, cohortName="c", queueingStrategy="StrictFIFO"), cluster_queue("b", 0, cohortName="c")
    )
    world.submit("a", "runs", gpus=2)
    world.submit("a", "head", gpus=4)
    world.submit("b", "borrower", gpus=2)
    assert "kept for the first Workload in ClusterQueue a" in world.text("b", "borrower")


def test_backfill_and_protected_run_time():
    world = World(annotated(cluster_queue("a", 4), backfill="true"))
    for name, gpus in (("runs", 3), ("head", 4)):
        world.submit("a", name, gpus=gpus, annotations=HOUR)
    world.submit("a", "long", gpus=1, annotations={"kuota.dev/expected-runtime": "5h"})
    assert "expected not to delay that one" in world.text("a", "long")

    world = World(annotated(cluster_queue("a", 4, preemption=PREEMPTING), min_runtime="30m"))
    world.submit("a", "runs", gpus=4)
    world.submit("a", "urgent", priority=9, gpus=4)
    assert "within its protected run time for another 29m" in world.text("a", "urgent")
    assert parse_time(world.explain("a", "urgent").start.time) == pytest.approx(time.time() + 1800, abs=30)


def test_admission_that_is_blocked_by_unready_pods_gets_no_advice():
    world = World(cluster_queue("a", 4), waitForPodsReady={"timeout": "5m", "blockAdmission": True})
    world.submit("a", "unready", gpus=1)
    world.submit("a", "next", gpus=1)
    world.submit("a", "big", gpus=4)
    assert "until the pods of every admitted Workload are ready" in world.text("a", "next")
    assert not world.explain("a", "next").advice and not world.explain("a", "big").advice


TAINTED = kueue("ResourceFlavor", "spot", spec={"nodeTaints": [{"key": "spot", "effect": "NoSchedule"}]})
RETRY = {"name": "nodes", "state": "Retry", "message": "none left", "lastTransitionTime": render_time(0)}


@pytest.mark.parametrize(
    ("queue", "options", "expected"),
    [
        ({}, {"queue": "typo"}, "LocalQueue typo does not exist in namespace a. Namespace a has the LocalQueue a."),
        ({}, {"queue": "typo"}, "It would start now in LocalQueue a."),
        ({}, {"queue": ""}, "It names no LocalQueue"),
        ({"stopPolicy": "Hold"}, {}, "ClusterQueue a is inactive: its stopPolicy is Hold"),
        ({"flavor": "absent"}, {}, "ResourceFlavor absent does not exist"),
        ({"admissionChecksStrategy": {"admissionChecks": [{"name": "x"}]}}, {}, "AdmissionCheck x does not exist"),
        ({"namespaceSelector": {"matchLabels": {"team": "x"}}}, {}, "does not select a"),
        ({"flavor": "spot"}, {}, "It does not tolerate the taint spot of flavor spot"),
        ({}, {"cpu": 1}, "It needs cpu, which the queue does not cover"),
        ({}, {"annotations": {KUEUE + "admission-gated-by": "example.com/x"}}, "gated by example.com/x"),
        ({}, {"annotations": {KUEUE + "multikueue-cluster-names": "east"}}, "It is pinned to east"),
        ({}, {"spec": {"active": False}}, "is paused. It is deactivated. To queue it again: kubectl patch workload it"),
        ({}, {"status": {"requeueState": {"requeueAt": render_time(time.time() + 9000)}}}, "rejoins the queue in 2h"),
        ({}, {"status": {"admissionChecks": [RETRY]}}, "Admission check nodes says Retry: none left"),
        ({}, {"status": {"admissionChecks": [RETRY | {"state": "Pending"}]}}, "Admission check nodes is Pending"),
    ],
)
def test_other_ways_to_wait(queue, options, expected):
    world = World(TAINTED, cluster_queue("a", 4, **queue))
    world.submit("a", "it", gpus=1, **options)
    assert expected in world.text("a", "it")


def test_an_admission_that_the_api_server_refused():
    world = World(cluster_queue("a", 1))
    world.submit("a", "it", gpus=2)
    world.sync.workloads.set_aside(world.caches.workloads.get("a", "it"), "a policy says no")
    assert "Its admission could not be written: a policy says no" in world.text("a", "it")


def test_a_sizer_that_has_not_answered(monkeypatch):
    world = World(cluster_queue("a", 4))
    monkeypatch.setattr(world.sizing, "offers", lambda _: None)
    world.submit("a", "it", gpus=1, annotations={"kuota.dev/sizer": "slow", "kuota.dev/leeway": "{}"})
    assert "Its sizer is working out its shapes" in world.text("a", "it")


def test_a_stopped_or_dangling_local_queue():
    world = World(cluster_queue("a", 4))
    world.apply(kueue("LocalQueue", "held", spec={"clusterQueue": "a", "stopPolicy": "Hold"}), "a")
    world.apply(kueue("LocalQueue", "dangling", spec={"clusterQueue": "gone"}), "a")
    for name in ("held", "dangling"):
        world.submit("a", name, queue=name, gpus=1)
    assert "LocalQueue held is stopped" in world.text("a", "held")
    assert "ClusterQueue gone does not exist" in world.text("a", "dangling")


def test_before_submission():
    world = World(cluster_queue("a", 4, preemption=PREEMPTING))
    world.submit("a", "runs", gpus=3, annotations=HOUR)
    assert (
        world.preview("a", job("x", "a", gpus=1)).headline
        == "job/x would get quota now: 1 GPU of ClusterQueue a, on flavor plain."
    )
    assert world.preview("a", job("x", "a", "high", gpus=2)).details == ["That would preempt 1 job."]
    waits = world.preview("a", job("x", "a", gpus=2))
    assert waits.headline == "job/x would wait for 2 GPUs, at place 1 of 1 in ClusterQueue a."
    assert waits.advice[0].text == "It would start now with 1 GPU."
    assert parse_time(waits.start.time) == pytest.approx(time.time() + 3600, abs=30)
    assert "It has no label kueue.x-k8s.io/queue-name" in world.preview("a", job("x", None, gpus=1)).details[0]
    assert world.preview("a", job("x", "a", "typo")).details == ["WorkloadPriorityClass typo does not exist."]
    assert world.runs("a", "runs") and len(world.sync.loop.view.entries) == 1


JUNK = st.sampled_from([None, [], {}, "x", -1, 1.5, True, [1], [{}], {"a": None}])


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.data())
def test_a_broken_manifest_gets_an_answer_or_one_line(data):
    manifest = job("x", "a", gpus=1)
    container = pod_spec(manifest)["containers"][0]
    parts = [manifest, manifest["metadata"], manifest["spec"], manifest["spec"]["template"], pod_spec(manifest)]
    part = data.draw(st.sampled_from([*parts, container, container["resources"], container["resources"]["limits"]]))
    part[data.draw(st.sampled_from(sorted(part)))] = data.draw(JUNK)
    try:
        assert World(cluster_queue("a", 4)).preview("a", manifest).headline
    except InvalidError as error:
        assert "\n" not in str(error)


def test_loans_add_up():
    world = World(
        kueue("Cohort", "left", spec={"parentName": "top"}),
        cluster_queue("a", 2, cohortName="left"),
        cluster_queue("b", 2, cohortName="left"),
        cluster_queue("c", 6, cohortName="top"),
        cluster_queue("d", (6, None, 0), cohortName="top"),
    )
    world.submit("a", "borrows", gpus=7)

    def flat(branch):
        (quota,) = branch.quotas
        below = {key: value for child in branch.children for key, value in flat(child).items()}
        return {branch.name: (quota.used, quota.borrowed, quota.lent), **below}

    assert flat(world.overview().trees[0]) == {
        "top": (7, 0, 0), "left": (7, 3, 0), "a": (7, 5, 0), "b": (0, 0, 2), "c": (0, 0, 3), "d": (0, 0, 0),
    }  # fmt: skip


QUEUES = st.fixed_dictionaries(
    {
        "gpus": st.tuples(st.integers(0, 8), st.none() | st.integers(0, 4)),
        "queueingStrategy": st.sampled_from(["StrictFIFO", "BestEffortFIFO"]),
        "preemption": st.sampled_from([{}, PREEMPTING, {"withinClusterQueue": "LowerOrNewerEqualPriority"}]),
    }
)
JOBS = st.tuples(
    st.sampled_from("ab"), st.sampled_from([0, 1, 50]), st.integers(1, 4), st.integers(1, 4), st.integers(1, 3)
)


def test_following_advice_starts_the_job():
    followed = set()

    @settings(max_examples=120, deadline=None, derandomize=True)
    @given(st.tuples(QUEUES, QUEUES), st.lists(JOBS, min_size=4, max_size=10), st.booleans(), st.randoms())
    def check(queues, jobs, fair, random):
        def queue(name, raised=None):
            spec = dict(queues["ab".index(name)])
            quotas = {"plain": {GPU: spec.pop("gpus"), "cpu": (12, None)}, "spare": {GPU: (2, None), "cpu": (4, None)}}
            for flavor, amounts in (raised or {}).items():
                quotas[flavor] |= {r: (amount, quotas[flavor][r][1]) for r, amount in amounts.items()}
            return cluster_queue(name, [group(quotas)], cohortName="c", **spec)

        def build():
            sharing = {"fairSharing": {"preemptionStrategies": ["LessThanInitialShare"]}} if fair else {}
            world = World(kueue("ResourceFlavor", "spare"), queue("a"), queue("b"), **sharing)
            world.apply(kueue("LocalQueue", "b", spec={"clusterQueue": "b"}), "a")
            for index, (namespace, priority, pods, gpus, cpu) in enumerate(jobs):
                world.submit(namespace, f"job-{index}", priority, count=pods, gpus=gpus, cpu=cpu)
            return world

        first = build()
        waiting = [index for index, (namespace, *_) in enumerate(jobs) if not first.runs(namespace, f"job-{index}")]
        for index in random.sample(waiting, min(2, len(waiting))):
            name, (namespace, priority, pods, gpus, cpu) = f"job-{index}", jobs[index]
            for advice in first.explain(namespace, name).advice:
                world = build()
                if advice.nominal_quota:
                    world.apply(queue(namespace, advice.nominal_quota))
                else:
                    world.submit(
                        namespace,
                        name,
                        {"": priority, "low": 1, "high": 100}[advice.priority_class],
                        queue=advice.local_queue or namespace,
                        count=advice.pods or pods,
                        gpus=advice.requests.get(GPU, gpus),
                        cpu=advice.requests.get("cpu", cpu),
                    )
                assert world.runs(namespace, name), advice.text
                followed.update(
                    k for k in ("pods", "priority_class", "local_queue", "nominal_quota") if getattr(advice, k)
                )

    check()
    assert len(followed) == 4
