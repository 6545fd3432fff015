"""Each step of a Workload's life, case by case, with no cluster."""

import pytest

from kuota.api.config import RequeuingStrategy, WaitForPodsReady
from kuota.api.queues import CheckRule
from kuota.api.times import render_time
from kuota.api.workload import CheckState, EvictionReason, UnhealthyNode
from kuota.controller.workloads.lifecycle import Situation, advance
from kuota.controller.workloads.status import StatusUpdate
from kuota.scheduling.model.decisions import Admit, Grow, Move, Preempt
from kuota.scheduling.model.workloads import WorkloadInfo
from kuota.scheduling.reasons import Inadmissible, Preemption, WaitCode
from tests.controller.workloads.states import ONE_GPU, START, changed, workload

INFO = WorkloadInfo("other", "a/other", "a/main", 0, 0, None)
ADMIT = {"admit": Admit(INFO, ONE_GPU)}
PREEMPT = {"eviction": Preempt(INFO, Preemption("InClusterQueue"), INFO, "team")}
CHECKED = {"check_rules": [CheckRule("nodes")]}
TIMED = {"pods_ready": WaitForPodsReady(timeout=100)}
LAST_TRY = {"pods_ready": WaitForPodsReady(timeout=100, requeuing_strategy=RequeuingStrategy(backoff_limit_count=0))}
RESERVED, ADMITTED = "QuotaReserved:QuotaReserved", "QuotaReserved:QuotaReserved Admitted:Admitted"


def checked(state, stage="reserved"):
    def decide(update):
        update.require_checks(["nodes"])
        update.decide(CheckState("nodes", state, render_time(START), ""))

    return changed(workload(stage), decide)


def released(reason):
    return changed(workload("admitted", reason), StatusUpdate.release)


def backing_off():
    return changed(released("PodsReadyTimeout"), lambda update: update.back_off(START + 60, counted=True))


def ready(*history):
    return changed(workload("admitted"), lambda update: [update.report_readiness(now) for now in history])


def stopped(policy, kind="ClusterQueue"):
    return {"stop_policies": {kind: policy}}


# The Workload, its situation, and the seconds that have passed; then its true conditions, and when it is next due.
CASES = {
    "admitted at once": (workload(), ADMIT, 0, ADMITTED, None),
    "reserved until its check passes": (workload(), ADMIT | CHECKED, 0, RESERVED, None),
    "its check is pending": (checked("Pending"), CHECKED, 0, RESERVED, None),
    "its check passes": (checked("Ready"), CHECKED, 0, ADMITTED, None),
    "its check says retry": (checked("Retry"), CHECKED, 0, f"{RESERVED} Evicted:AdmissionCheck", None),
    "its check rejects it": (checked("Rejected"), CHECKED, 0, f"{RESERVED} DeactivationTarget:AdmissionCheck", None),
    "preempted": (workload("admitted"), PREEMPT, 0, f"{ADMITTED} Evicted:Preempted Preempted:InClusterQueue", None),
    "growing": (workload("admitted"), {"eviction": Grow(INFO, ONE_GPU)}, 0, f"{ADMITTED} Evicted:Growing", None),
    "evicted only once": (workload("admitted", "JobChanged"), PREEMPT, 0, f"{ADMITTED} Evicted:JobChanged", None),
    "admitted again": (released("Preempted"), ADMIT, 0, f"{ADMITTED} Requeued:Preempted", None),
    "deactivated": (workload("admitted", active=False), {}, 0, f"{ADMITTED} Evicted:Deactivated", None),
    "deactivated while waiting": (workload(active=False), ADMIT, 0, "Evicted:Deactivated", None),
    "reactivated": (released("Deactivated"), {}, 0, "Evicted:Deactivated Requeued:Reactivated", None),
    "on hold, and running": (workload("admitted"), stopped("Hold"), 0, ADMITTED, None),
    "on hold before it runs": (
        workload("reserved"),
        stopped("Hold"),
        0,
        f"{RESERVED} Evicted:ClusterQueueStopped",
        None,
    ),
    "drained": (
        workload("admitted"),
        stopped("HoldAndDrain", "LocalQueue"),
        0,
        f"{ADMITTED} Evicted:LocalQueueStopped",
        None,
    ),
    "its queue is still stopped": (
        released("ClusterQueueStopped"),
        stopped("Hold"),
        0,
        "Evicted:ClusterQueueStopped",
        None,
    ),
    "its queue runs again": (
        released("ClusterQueueStopped"),
        stopped("None"),
        0,
        "Evicted:ClusterQueueStopped Requeued:ClusterQueueRestarted",
        None,
    ),
    "starting": (workload("admitted"), TIMED, 99, ADMITTED, 100),
    "slow to start": (workload("admitted"), TIMED, 100, f"{ADMITTED} Evicted:PodsReadyTimeout", None),
    "out of tries": (
        workload("admitted"),
        LAST_TRY,
        100,
        f"{ADMITTED} DeactivationTarget:RequeuingLimitExceeded",
        None,
    ),
    "ready": (ready(True), TIMED, 500, f"{ADMITTED} PodsReady:Started", None),
    "slow to recover": (ready(True, False), TIMED, 100, f"{ADMITTED} Evicted:PodsReadyTimeout", None),
    "backing off": (backing_off(), ADMIT, 59, "Evicted:PodsReadyTimeout", 60),
    "backed off": (backing_off(), {}, 60, "Evicted:PodsReadyTimeout Requeued:BackoffFinished", None),
    "within its time": (workload("admitted", maximumExecutionTimeSeconds=50), TIMED, 49, ADMITTED, 50),
    "past its time": (
        workload("admitted", maximumExecutionTimeSeconds=50),
        {},
        50,
        f"{ADMITTED} DeactivationTarget:MaximumExecutionTimeExceeded",
        None,
    ),
}


def advanced(before, facts, seconds=0):
    update = StatusUpdate(before, START + seconds)
    return update, advance(update, Situation(None, None, None, (), [], {}, None)._replace(**facts))


@pytest.mark.parametrize(("before", "facts", "seconds", "conditions", "due"), CASES.values(), ids=CASES)
def test_the_next_step(before, facts, seconds, conditions, due):
    update, next_at = advanced(before, facts, seconds)
    assert {f"{c.type}:{c.reason}" for c in update.status.conditions if c.status == "True"} == set(conditions.split())
    assert next_at == (due and START + due)


def test_a_wait_is_written_with_its_reason():
    update, _ = advanced(workload(), {"reason": Inadmissible(WaitCode.MISCONFIGURED, "It has no queue")})
    told = update.status.condition("QuotaReserved")
    assert (told.status, told.reason, told.message) == ("False", "Misconfigured", "It has no queue")


def test_an_evicted_workload_awaits_no_replacement_for_its_failed_nodes():
    update = StatusUpdate(workload("admitted"), START)
    update.status.unhealthy_nodes = [UnhealthyNode("a0")]
    update.evict(EvictionReason.NODE_FAILURES, "a0 has failed")
    assert update.status.admission and not update.status.unhealthy_nodes


def test_a_job_is_not_ready_while_a_pod_finds_no_node():
    ready = changed(workload("admitted"), lambda update: update.report_readiness(True))
    stuck = changed(ready, lambda update: update.report_unschedulable("No node takes 1 of its pods."))
    assert stuck.status.condition("PodsReady").message == "No node takes 1 of its pods."
    assert changed(stuck, lambda update: update.report_readiness(True)) == stuck
    freed = changed(stuck, lambda update: update.report_unschedulable(""))
    assert changed(freed, lambda update: update.report_readiness(True)).status.true("PodsReady")


@pytest.mark.parametrize(("namespace", "whom"), [(workload().metadata.namespace, "large"), ("b", "uid-1 of team")])
def test_a_move_says_for_whom_and_names_no_other_tenant_s_job(namespace, whom):
    move = Move(INFO, ONE_GPU, INFO._replace(uid="uid-1", name=f"{namespace}/large"), "team")
    stopping = changed(
        workload("admitted"), lambda update: advance(update, Situation(None, move, None, (), [], {}, None))
    )
    assert stopping.status.true("Evicted").reason == "Moving" and not stopping.status.true("Moved")
    update, _ = advanced(changed(stopping, StatusUpdate.release), ADMIT)
    assert update.status.true("Moved").message == f"Moved to other nodes, to make room for Workload {whom}"
