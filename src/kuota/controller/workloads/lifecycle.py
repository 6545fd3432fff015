"""What happens to a Workload next, given its queues, the scheduler's word and the time. No I/O."""

from typing import NamedTuple

from kuota.api import names, quantity, resizing
from kuota.api.config import WaitForPodsReady
from kuota.api.queues import CheckRule
from kuota.api.times import parse_time, render_duration
from kuota.api.workload import (
    ADMITTED,
    DEACTIVATION_TARGET,
    EVICTED,
    MOVED,
    PODS_READY,
    PREEMPTED,
    QUOTA_RESERVED,
    REQUEUED,
    EvictionReason,
    PodSetRequest,
    RequeueState,
)
from kuota.controller.workloads.status import StatusUpdate
from kuota.scheduling.model.decisions import Admit, Grow, Move, Preempt, Stop
from kuota.scheduling.model.shapes import WorkloadShape
from kuota.scheduling.reasons import Reason


class Situation(NamedTuple):
    admit: Admit | None
    eviction: Stop | None
    reason: Reason | None
    request: WorkloadShape
    check_rules: list[CheckRule]
    stop_policies: dict[str, str]  # of its LocalQueue and ClusterQueue, by kind
    pods_ready: WaitForPodsReady | None


def advance(update: StatusUpdate, situation: Situation) -> float | None:
    """Take the next step. Returns the time at which another will fall due by itself."""
    if _handed_back(update):
        return None
    if not update.workload.spec.active:
        _deactivated(update)
        return None
    if _failed_checks(update):
        return None
    if update.status.admission is None:
        return _waiting(update, situation)
    return None if update.workload.evicted else _holding(update, situation)


def _handed_back(update: StatusUpdate) -> bool:
    """Another framework's controller does it with a server-side apply, which leaves the fields that kuota wrote."""
    status, reserved = update.status, update.status.condition(QUOTA_RESERVED)
    if not (status.admission and reserved and reserved.status == "False"):
        return False
    status.admission, status.unhealthy_nodes = None, []
    return True


def _deactivated(update: StatusUpdate) -> None:
    status = update.status
    target, eviction = status.true(DEACTIVATION_TARGET), status.true(EVICTED)
    if target or not (eviction and eviction.reason.startswith(EvictionReason.DEACTIVATED)):
        status.conditions = [condition for condition in status.conditions if condition is not target]
        status.requeue_state = None
        because = f": {target.message}" if target else ""
        update.evict(
            EvictionReason.DEACTIVATED, f"The Workload is deactivated{because}", target.reason if target else ""
        )


def _failed_checks(update: StatusUpdate) -> bool:
    checks = update.status.admission_checks
    for state in ("Rejected", "Retry"):
        if failed := [check for check in checks if check.state == state]:
            message = "; ".join(f"admission check {c.name} says {state}: {c.message}" for c in failed)[:4096]
            if state == "Rejected":
                update.deactivate(EvictionReason.ADMISSION_CHECK, message)
            else:
                until = max(parse_time(c.last_transition_time) + (c.requeue_after_seconds or 0) for c in failed)
                update.back_off(until, counted=False)
                update.evict(EvictionReason.ADMISSION_CHECK, f"Evicted because {message}")
            return True
    return False


def _waiting(update: StatusUpdate, situation: Situation) -> float | None:
    status = update.status
    if status.requeue_state and (at := status.requeue_state.requeue_at):
        if update.now < parse_time(at):
            return parse_time(at)
        status.requeue_state = RequeueState(status.requeue_state.count) if status.requeue_state.count else None
    _rejoin(update, situation)
    if situation.admit:
        update.reserve(situation.admit.assignment)
        if resizing.REQUESTED in update.workload.metadata.annotations:
            update.note_size()
        return _holding(update, situation)
    reason, told = situation.reason, status.condition(QUOTA_RESERVED)
    if reason and not (told and told.reason == reason.code and reason.volatile):
        update.wait(reason.code, str(reason)[:4096])
        update.require_checks([rule.name for rule in situation.check_rules if not rule.on_flavors])
        status.resource_requests = [
            PodSetRequest(pods.name, {name: quantity.render(name, n * pods.replicas) for name, n in pods.requests})
            for pods in situation.request
        ]
    return None


def _rejoin(update: StatusUpdate, situation: Situation) -> None:
    requeued = update.status.condition(REQUEUED)
    if requeued is None or requeued.status == "True":
        return
    if requeued.reason.startswith(EvictionReason.DEACTIVATED):
        update.set(REQUEUED, True, "Reactivated", "The Workload is active again")
    elif (kind := requeued.reason.removesuffix("Stopped")) == requeued.reason:
        update.set(REQUEUED, True, "BackoffFinished", "Its back-off is over")
    elif situation.stop_policies.get(kind) == "None":
        update.set(REQUEUED, True, f"{kind}Restarted", f"Its {kind} runs again")


def _holding(update: StatusUpdate, situation: Situation) -> float | None:
    status = update.status
    admitted = status.true(ADMITTED)
    if isinstance(situation.eviction, Grow):
        gpus = sum(amount for (_, name), amount in situation.eviction.assignment.usage.items() if resizing.is_gpu(name))
        update.evict(EvictionReason.GROWING, f"Restarting at a larger size, for which quota is set aside ({gpus} GPUs)")
        return None
    if isinstance(situation.eviction, Move):
        message = f"Moving to other nodes, to make room for Workload {_for_whom(update, situation.eviction)}"
        update.evict(EvictionReason.MOVING, message)
        update.set(MOVED, False, EvictionReason.MOVING, message)
        return None
    if preempt := situation.eviction:
        message = f"Preempted for Workload {_for_whom(update, preempt)}, {preempt.cause.explanation}"
        update.evict(EvictionReason.PREEMPTED, message)
        update.set(PREEMPTED, True, preempt.cause.value, message)
        return None
    meta = update.workload.metadata
    if meta.deletion_timestamp and names.DISPATCHED in meta.finalizers:
        update.evict(EvictionReason.JOB_CHANGED, "Its Workload is being deleted")
        return None
    for kind, policy in situation.stop_policies.items():
        if policy == "HoldAndDrain" or (policy == "Hold" and not admitted):
            update.evict(EvictionReason(f"{kind}Stopped"), f"Its {kind} is stopped")
            return None
    if not admitted:
        assert status.admission
        flavors = status.admission.flavors
        update.require_checks([r.name for r in situation.check_rules if not r.on_flavors or flavors & {*r.on_flavors}])
        update.admit_if_checked()
        return None
    deadlines = (
        _limit_run_time(update, admitted.since),
        _await_pods(update, admitted.since, situation.pods_ready),
    )
    return min(filter(None, deadlines), default=None)


def _for_whom(update: StatusUpdate, stop: Preempt | Move) -> str:
    """Another tenant's job is known here only by its UID."""
    same_tenant = stop.by.name.startswith(f"{update.workload.metadata.namespace}/")
    return stop.by.name.partition("/")[2] if same_tenant else f"{stop.by.uid} of {stop.by_queue}"


def _limit_run_time(update: StatusUpdate, since: float) -> float | None:
    if (limit := update.workload.spec.maximum_execution_time_seconds) is None:
        return None
    if update.now < (deadline := since + limit - update.past_execution):
        return deadline
    update.deactivate("MaximumExecutionTimeExceeded", f"it has run for its maximum of {render_duration(limit)}")
    return None


def _await_pods(update: StatusUpdate, since: float, settings: WaitForPodsReady | None) -> float | None:
    if settings is None or update.status.true(PODS_READY) or update.status.true(DEACTIVATION_TARGET):
        return None
    cause, timeout = "WaitForStart", settings.timeout
    if (readiness := update.status.condition(PODS_READY)) and readiness.reason == "WaitForRecovery":
        cause, since = readiness.reason, readiness.since
        timeout = timeout if settings.recovery_timeout is None else settings.recovery_timeout
    elif readiness and update.stage:
        since = max(since, readiness.since)
    if not timeout or update.now < since + timeout:
        return since + timeout if timeout else None
    strategy, state = settings.requeuing_strategy, update.status.requeue_state
    retries = (state.count or 0) if state else 0
    message = f"its pods were not ready within {render_duration(timeout)}"
    if unschedulable := update.workload.unschedulable:
        cause_only = unschedulable.message.partition("\n")[0].removesuffix(".")
        message += f" ({cause_only})"
    if strategy.backoff_limit_count is not None and retries >= strategy.backoff_limit_count:
        update.deactivate("RequeuingLimitExceeded", f"{message}, after {retries} retries")
    else:
        pause = min(strategy.backoff_base_seconds * 2 ** min(retries, 40), strategy.backoff_max_seconds)
        update.back_off(update.now + pause, counted=True)
        update.evict(EvictionReason.PODS_READY_TIMEOUT, f"Evicted because {message}", cause)
    return None
