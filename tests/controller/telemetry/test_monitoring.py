"""Metrics, the alerts and the dashboard that read them, and the liveness probe."""

import asyncio
import re
from functools import partial

import pytest
from prometheus_client import CollectorRegistry, Counter, Histogram, disable_created_metrics, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from kuota.api.config import Configuration
from kuota.controller.admission.scheduler_loop import SchedulerLoop
from kuota.controller.serving.health import Health
from kuota.controller.telemetry.exposition import exposition
from kuota.install.monitoring import alert_rules, dashboard
from kuota.kube.workqueue import Lane, WorkQueue
from tests.builders import GPU, PREEMPTING, job
from tests.harness import eventually
from tests.kinds import KINDS


def total(space, metric, **labels):
    samples = (s for family in text_string_to_metric_families(space.cluster.metrics()) for s in family.samples)
    return sum(s.value for s in samples if s.name == metric and labels.items() <= s.labels.items())


def test_the_release_of_each_gated_pod_is_timed(space):
    space.queue(4)
    space.create(*KINDS["Pod"]("alone"), *KINDS["PodGroup"]("group"))
    eventually(lambda: len(space.pods(phase="Running")), 3)
    labels = {"name": "kueue.x-k8s.io/admission", "cluster_queue": space.own("main")}
    metric = "kueue_pod_scheduling_gate_removal_seconds_count"
    eventually(lambda: [total(space, metric, is_group=group, **labels) for group in ("false", "true")], [1, 2])


@pytest.mark.settings(metrics={"enableClusterQueueResources": True})
def test_metrics_follow_a_preemption_and_go_with_their_queue(space):
    value = partial(total, space)
    space.queue(4, cohortName="c", preemption=PREEMPTING)
    space.create(job("low", priority="low", gpus=3), job("vast", priority="low", gpus=9))
    eventually(lambda: space.state("low", "PodsReady"), ("True", "Started"))
    space.create(job("high", priority="high", gpus=2))
    eventually(space.running, {"high"})
    queue, local, cohort = {"cluster_queue": space.own("main")}, {"namespace": space.name}, {"cohort": space.own("c")}
    for metric, labels, expected in (
        ("kueue_admitted_workloads_total", queue, 2),
        ("kueue_local_queue_admitted_workloads_total", local | {"priority_class": "high"}, 1),
        ("kueue_evicted_workloads_total", queue | {"reason": "Preempted", "priority_class": "low"}, 1),
        ("kueue_evicted_workloads_once_total", queue, 1),
        ("kueue_workload_eviction_latency_seconds_count", queue, 1),
        ("kueue_preempted_workloads_total", {"preempting_cluster_queue": space.own("main")}, 1),
        ("kueue_pending_workloads", queue | {"status": "inadmissible"}, 2),
        ("kueue_unadmitted_workloads", queue | {"underlying_cause": "ExceedsMaxQuota"}, 1),
        ("kueue_cluster_queue_resource_pending", queue | {"resource": GPU}, 12),
        ("kueue_local_queue_resource_usage", local, 2),
        ("kueue_local_queue_status", local | {"active": "True"}, 1),
        ("kueue_cohort_subtree_quota", cohort, 4),
        ("kueue_cohort_subtree_resource_reservations", cohort, 2),
        ("kueue_cohort_subtree_admitted_workloads_total", cohort, 2),
        ("kuota_leader", {}, 1),
    ):
        eventually(lambda: (metric, value(metric, **labels)), (metric, expected))
    assert value("kueue_admission_attempts_total", result="success") >= 2
    assert value("kueue_workload_creation_latency_seconds_count", job_kind="Job") >= 3
    space.finish("high")
    eventually(lambda: value("kueue_execution_time_seconds_count", **queue), 1)
    assert value("kueue_finished_workloads", **queue) == 1

    queries = [rule["expr"] for rule in alert_rules()["groups"][0]["rules"]]
    queries += [panel["targets"][0]["expr"] for panel in dashboard()["panels"]]
    asked = set(re.findall(r"\b(?:kueue|kuota|process)_\w+", " ".join(queries)))
    assert asked <= set(re.findall(r"\w+", space.cluster.metrics()))

    space.clean_up()
    eventually(lambda: f'"{space.own("main")}"' in space.cluster.metrics(), False)
    eventually(lambda: f'namespace="{space.name}"' in space.cluster.metrics(), False)


@pytest.mark.settings(metrics={"localQueueMetrics": {"localQueueSelector": {"matchLabels": {"watched": "yes"}}}})
def test_a_selector_chooses_the_local_queues_that_have_metrics(space):
    space.queue(1)
    eventually(lambda: space.own("main") in space.cluster.metrics())
    assert f'namespace="{space.name}"' not in space.cluster.metrics()
    space.patch("LocalQueue", "main", {"metadata": {"labels": {"watched": "yes"}}})
    eventually(lambda: f'namespace="{space.name}"' in space.cluster.metrics())


def test_a_scrape_in_slices_is_the_same_text_and_lets_others_have_turns(monkeypatch):
    monkeypatch.setattr("kuota.kube.workqueue.SLICE_SECONDS", 0)
    disable_created_metrics()
    registry = CollectorRegistry()
    Counter("never_total", "Has no series.", ["queue"], registry=registry)
    waits = Histogram("wait_seconds", "Two\nlines.", ["queue"], registry=registry)
    for number in range(100):
        waits.labels(f"q\n{number}").observe(number)

    async def scenario():
        scrape, turns = asyncio.create_task(exposition(registry)), 0
        while not scrape.done():
            turns += 1
            await asyncio.sleep(0)
        assert scrape.result() == generate_latest(registry) and turns > 5

    asyncio.run(scenario())


@pytest.mark.parametrize("stuck", ["a reconciler", "the scheduler"])
def test_healthz_fails_on_a_stuck_loop(stuck):
    async def scenario():
        health, work, scheduler = Health(stuck_after=0.2), WorkQueue(2), SchedulerLoop(Configuration())
        health.watch(work, scheduler)
        work.open()
        freed = asyncio.Event()
        if stuck == "a reconciler":
            work.add(lambda _: freed.wait(), "key", Lane.QUOTA)
        assert (await health.alive(None)).status == 200
        await asyncio.sleep(0.25)
        if stuck == "a reconciler":
            health.note_cycle()
        reply = await health.alive(None)
        assert reply.status == 500 and reply.text.startswith(stuck)
        freed.set()
        await work.close()
        health.note_cycle()
        assert (await health.alive(None)).status == 200

    asyncio.run(scenario())
