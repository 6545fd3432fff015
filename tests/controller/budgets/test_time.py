"""Run times, backfill, protection and budgets in the live controller, across restarts."""

import csv
import json
import time

import pytest

from tests.builders import GPU, PREEMPTING, job
from tests.harness import Refused, eventually, message, stays


def expect(run_time):
    return {"kuota.dev/expected-runtime": run_time}


def annotate(space, **notes):
    notes = {f"kuota.dev/{key.replace('_', '-')}": value for key, value in notes.items()}
    path = space.cluster.path("ClusterQueue", name=space.own("main"))
    space.cluster.call("PATCH", path, {"metadata": {"annotations": notes}})


def test_a_job_that_passed_on_a_promise_is_held_to_it_across_a_restart(space):
    space.queue(8)
    annotate(space, backfill="true")
    limited = job("running", gpus=4)
    limited["spec"]["activeDeadlineSeconds"] = 3600
    space.create(limited)
    eventually(space.running, {"running"})
    space.create(job("big", gpus=8))
    eventually(lambda: space.state("big"), ("False", "WaitingForQuota"))
    space.create(job("long", annotations=expect("2h"), gpus=4))
    eventually(lambda: "may pass only if" in message(space.workload("long"), "QuotaReserved"))
    space.create(job("liar", annotations=expect("3s"), gpus=4))
    eventually(space.running, {"running", "liar"})
    assert space.state("liar", "Backfilled") == ("True", "Backfilled")
    space.cluster.restart()
    space.finish("running")
    eventually(space.running, {"big"})
    assert space.state("liar", "Preempted") == ("True", "OverranBackfill")


def test_protection_ends_by_itself_and_survives_a_restart(space):
    space.queue(1, preemption=PREEMPTING)
    annotate(space, min_runtime="8s")
    began = time.time()
    space.create(job("a", priority="low", gpus=1))
    eventually(space.running, {"a"})
    space.create(job("b", priority="high", gpus=1))
    eventually(lambda: "is protected until" in message(space.workload("b"), "QuotaReserved"))
    space.cluster.restart()
    eventually(space.running, {"b"})
    assert time.time() - began >= 7


def test_a_budget_stays_spent_when_jobs_are_deleted_and_the_controller_dies(space):
    def used(*flags):
        return space.cluster.kuota("usage", "--since", "2020-01-01", *flags)

    def hours():
        items = json.loads(used("-o", "json"))["items"]
        return sum(item["amount"] for item in items if (item["namespace"], item["resource"]) == (space.name, GPU))

    space.queue(7200)
    annotate(space, budget="1 GPU-hour a month")
    began = time.time()
    space.create(job("a", gpus=3600))  # an hour each second
    eventually(space.running, {"a"})
    time.sleep(2)
    space.create(job("b", gpus=1))
    eventually(lambda: space.state("b"), ("False", "BudgetSpent"))
    assert space.running() == {"a"}
    space.delete("Job", "a")
    eventually(lambda: space.workloads("a"), [])
    lasted = time.time() - began
    time.sleep(1)
    assert 2 <= (total := hours()) <= lasted + 1

    space.cluster.restart()
    stays(space.running, set())
    assert hours() == total
    assert [space.name, GPU, "hours", str(total)] in csv.reader(used("--by", "namespace", "-o", "csv").splitlines())
    assert space.own("main") in used()
    annotate(space, budget="1000 GPU-hours a month")
    eventually(space.running, {"b"})


def test_a_job_that_is_deleted_while_the_records_are_being_loaded_is_billed(space):
    cluster = space.cluster
    space.queue(3600)
    space.create(job("a", gpus=3600))
    eventually(lambda: space.pods("a", "Running"))
    with cluster.behind_proxy() as proxy:
        cluster.kill()
        proxy.fails = lambda request: request.path.endswith("/kueue-system/configmaps")
        cluster.revive()
        eventually(lambda: proxy.injected["500"], seconds=60)
        space.delete("Job", "a")
        eventually(lambda: space.workloads("a") + space.pods(), [])
        tries = proxy.injected["500"]
        eventually(lambda: proxy.injected["500"] > tries)  # By then its watch has told it.
        proxy.fails = lambda request: False
        eventually(lambda: space.name in cluster.kuota("usage", "--by", "namespace", "-o", "csv"), seconds=40)


def test_malformed_annotations_are_refused_with_an_example(space):
    space.queue(1)
    for key, example in {"budget": "500 GPU-hours a week", "min_runtime": "1h30m", "backfill": '"true"'}.items():
        with pytest.raises(Refused, match=example):
            annotate(space, **{key: "lots"})
    with pytest.raises(Refused, match="1h30m"):
        space.create(job("a", annotations=expect("2 hours")))
    with pytest.raises(Refused, match="put it on a queue or Cohort"):
        space.create(job("a", annotations={"kuota.dev/min-runtime": "1h"}))
