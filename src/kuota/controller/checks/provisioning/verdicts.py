"""What an autoscaler's answer means for the admission check. No I/O."""

from msgspec.structs import replace

from kuota.api.documents import Json, dig
from kuota.api.workload import ADMITTED, CheckState, PodSetUpdate
from kuota.controller.checks.provisioning.requests import Wanted
from kuota.jobs.job_object import true_condition

_PREFIX = "autoscaling.x-k8s.io/"


def verdict(wanted: Wanted, request: Json, hint: str) -> CheckState:
    """`hint` is added to the message of a failure."""
    check = wanted.check
    if failure := true_condition(request, "Failed"):
        return _failed(wanted, f"{dig(failure, 'message', '')}{hint}")
    if revoked := true_condition(request, "CapacityRevoked"):
        return replace(check, state="Rejected", message=f"Its nodes were taken away: {dig(revoked, 'message', '')}")
    if expired := true_condition(request, "BookingExpired"):
        admitted = wanted.workload.status.true(ADMITTED)
        return check if admitted else _failed(wanted, f"The booking expired: {dig(expired, 'message', '')}")
    if check.state == "Ready":
        return check
    if provisioned := true_condition(request, "Provisioned"):
        return replace(
            check, state="Ready", message=dig(provisioned, "message", ""), pod_set_updates=_updates(wanted, request)
        )
    estimate = next((c for c in dig(request, "status.conditions", []) if c["type"] == "Provisioned"), None)
    return replace(check, message=dig(estimate, "message", ""))


def _failed(wanted: Wanted, message: str) -> CheckState:
    retry, attempt = wanted.spec.retry_strategy, wanted.attempt
    if attempt > retry.backoff_limit_count:
        return replace(wanted.check, state="Rejected", message=f"Attempt {attempt}, the last, failed: {message}")
    pause = min(retry.backoff_base_seconds * 2 ** min(attempt - 1, 40), retry.backoff_max_seconds)
    return replace(
        wanted.check, state="Retry", message=f"Attempt {attempt} failed: {message}", requeue_after_seconds=pause
    )


def _updates(wanted: Wanted, request: Json) -> list[PodSetUpdate]:
    annotations = {
        f"{_PREFIX}consume-provisioning-request": wanted.name,
        f"{_PREFIX}provisioning-class-name": request["spec"]["provisioningClassName"],
    }
    details, asked = dig(request, "status.provisioningClassDetails", {}), wanted.spec.pod_set_updates
    rules = asked.node_selector if asked else []
    selector = {
        rule.key: details[rule.value_from_provisioning_class_detail]
        for rule in rules
        if rule.value_from_provisioning_class_detail in details
    }
    return [PodSetUpdate(name, annotations=annotations, node_selector=selector) for name in wanted.covered()]
