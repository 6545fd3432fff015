"""What a Workload's own status tells, with no scheduler."""

from collections.abc import Iterable, Iterator
from enum import StrEnum

from kuota.api import quantity, resizing
from kuota.api.documents import Json, dig
from kuota.api.meta import Metadata
from kuota.api.times import parse_time
from kuota.api.workload import (
    ADMITTED,
    DEACTIVATION_TARGET,
    EVICTED,
    FINISHED,
    MOVED,
    PODS_READY,
    QUOTA_RESERVED,
    UNSCHEDULABLE,
    Workload,
)
from kuota.insight import words
from kuota.insight.answers import Explanation, Moment, State
from kuota.scheduling.reasons import WaitCode, level_name

_MOST_MOMENTS = 200
_MOST_PLACES = 8
_NO_FULL_STOP = ("'", " -", ":")  # the ends of commands, and of the line before them


class OutOfQueue(StrEnum):
    """Why the scheduler has not been given a Workload."""

    DELETING = "Deleting"
    DEACTIVATED = "Deactivated"
    BACKING_OFF = "BackingOff"
    ADMISSION_CHECK = "AdmissionCheck"


class Milestone(StrEnum):
    """In the order in which a timeline shows those of one second."""

    SUBMITTED = "Submitted"
    EVICTED = "Evicted"
    RESIZED = "Resized"
    MOVED = "Moved"
    ADMITTED = "Admitted"
    READY = "Ready"
    FINISHED = "Finished"


# The reasons of kuota's and Kueue's Events, and the conditions that tell of the same.
_EVENTS = {
    "Started": Milestone.ADMITTED,
    "Admitted": Milestone.ADMITTED,
    "Resized": Milestone.RESIZED,
    "Moved": Milestone.MOVED,
    "Stopped": Milestone.EVICTED,
}
_CONDITIONS = {
    ADMITTED: Milestone.ADMITTED,
    resizing.CONDITION: Milestone.RESIZED,
    MOVED: Milestone.MOVED,
    PODS_READY: Milestone.READY,
    EVICTED: Milestone.EVICTED,
    FINISHED: Milestone.FINISHED,
}
_RANKS: dict[str, int] = {milestone: rank for rank, milestone in enumerate(Milestone)}


def state_of(workload: Workload) -> State:
    if workload.finished:
        return "Finished"
    if workload.status.admission:
        runs = workload.may_run and not workload.unschedulable
        return "Stopping" if workload.evicted else "Running" if runs else "Starting"
    return "Waiting" if workload.spec.active else "Paused"


def waiting_since(workload: Workload) -> str:
    eviction = workload.status.true(EVICTED)
    return eviction.last_transition_time if eviction else workload.metadata.creation_timestamp or ""


def granted(workload: Workload) -> str:
    assert workload.status.admission
    usage = (item for pods in workload.status.admission.pod_set_assignments for item in pods.resource_usage.items())
    return words.size(words.totals((name, quantity.units(name, value)) for name, value in usage))


def whereabouts(workload: Workload) -> str:
    status = workload.status
    assert status.admission
    flavors = sorted({flavor for pods in status.admission.pod_set_assignments for flavor in pods.flavors.values()})
    where = words.named("flavor", flavors) if flavors else "any node"
    return where + (f" in cluster {status.cluster_name}" if status.cluster_name else "")


def why_out_of_queue(workload: Workload, now: float) -> tuple[OutOfQueue | WaitCode, str]:
    """A code and a message, for one without quota that the scheduler has not been given."""
    status, meta = workload.status, workload.metadata
    if meta.deletion_timestamp:
        return OutOfQueue.DELETING, "Its Workload is being deleted"
    if not workload.spec.active or status.true(DEACTIVATION_TARGET):
        patch = f"kubectl patch workload {meta.name} -n {meta.namespace} --type merge"
        return (
            OutOfQueue.DEACTIVATED,
            f"""It is deactivated. To queue it again: {patch} -p '{{"spec":{{"active":true}}}}'""",
        )
    if status.requeue_state and (at := status.requeue_state.requeue_at):
        return OutOfQueue.BACKING_OFF, f"It is backing off, and rejoins the queue in {words.span(parse_time(at) - now)}"
    for check in status.admission_checks:
        if check.state in ("Retry", "Rejected"):
            return OutOfQueue.ADMISSION_CHECK, f"Admission check {check.name} says {check.state}: {check.message}"
    return WaitCode.PENDING_EVALUATION, "It has not had its turn yet"


def from_status(workload: Workload, now: float) -> Explanation:
    """All there is to say of one that holds quota or has ended. For one that waits, the recorded reason."""
    meta, status = workload.metadata, workload.status
    answer = Explanation(
        metadata=Metadata(meta.name, meta.namespace),
        job=words.job_name(workload),
        state=state_of(workload),
        timeline=timeline(workload),
    )
    if ended := status.true(FINISHED):
        answer.reason, answer.headline = ended.reason, f"finished {words.span(now - ended.since)} ago ({ended.reason})"
        details = [ended.message] if ended.message else []
    elif status.admission:
        answer.cluster_queue = status.admission.cluster_queue
        answer.reason = UNSCHEDULABLE if workload.unschedulable else answer.state
        answer.headline, details = _holding_headline(workload, now), list(_holding_details(workload))
    else:
        answer.reason, message = why_out_of_queue(workload, now)
        if answer.reason is WaitCode.PENDING_EVALUATION and (told := status.condition(QUOTA_RESERVED)):
            answer.reason, message = told.reason, told.message
        waited = words.span(now - parse_time(waiting_since(workload)))
        answer.headline = f"has waited {waited}" if answer.state == "Waiting" else "is paused"
        details = [message]
    answer.headline = f"{answer.job} {answer.headline}."
    answer.details = [text if text.endswith(_NO_FULL_STOP) else words.sentence(text) for text in details] + evictions(
        workload
    )
    return answer


def evictions(workload: Workload) -> list[str]:
    stats = workload.status.scheduling_stats
    if not (stats and stats.evictions):
        return []
    causes = [f"{' '.join(filter(None, (e.reason, e.underlying_cause)))}: {e.count}" for e in stats.evictions]
    told = f"It has been evicted {words.count(sum(e.count for e in stats.evictions), 'time')} ({', '.join(causes)})."
    last = workload.status.true(EVICTED)
    return [f"{told} The last time: {words.sentence(last.message)}" if last and not workload.reservation else told]


def _holding_headline(workload: Workload, now: float) -> str:
    assert workload.status.admission
    held = f"{granted(workload)} of ClusterQueue {workload.status.admission.cluster_queue}, on {whereabouts(workload)}"
    if workload.evicted:
        return f"is stopping, and holds {held}, until its pods are gone"
    if stuck := workload.unschedulable:
        return f"holds {held}, but has had pods without a node for {words.span(now - stuck.since)}"
    if admitted := workload.status.true(ADMITTED):
        return f"has run {words.span(now - admitted.since)} with {held}"
    checked = all(check.state == "Ready" for check in workload.status.admission_checks)
    awaited = "room on the nodes" if checked and workload.status.admission.awaits_placement else "its admission checks"
    return f"holds {held}, and waits for {awaited}"


def _holding_details(workload: Workload) -> Iterator[str]:
    status = workload.status
    if eviction := status.true(EVICTED):
        yield eviction.message
    for check in status.admission_checks:
        if check.state != "Ready":
            yield f"Admission check {check.name} is {check.state}" + (f": {check.message}" if check.message else "")
    if status.nominated_cluster_names and not status.cluster_name:
        yield f"It is offered to {words.listing(status.nominated_cluster_names)}"
    asked, got = sum(pods.count for pods in workload.spec.pod_sets), sum(workload.admitted_counts())
    if resized := status.true(resizing.CONDITION):
        yield resized.message
    elif got < asked:
        yield f"It got {got} of the {asked} pods that it asked for"
    else:
        yield f"It has the full size that it asked for: {words.count(got, 'pod')}"
    yield from _places(workload)
    if stuck := workload.unschedulable:
        cause, *remedy = stuck.message.split("\n")
        yield cause
        if remedy and resizing.STEPPED_DOWN in workload.metadata.annotations and status.condition(PODS_READY):
            yield "After the readiness timeout it comes back at its next smaller size, if it has one"
        yield from remedy
    elif workload.may_run and (ready := status.condition(PODS_READY)) and ready.status != "True":
        yield "Not all of its pods are ready; `kubectl describe pods` tells why"


def _places(workload: Workload) -> Iterator[str]:
    assert workload.status.admission
    assigned = workload.status.admission.pod_set_assignments
    for pods in assigned:
        subject = f"Its pod set {pods.name}" if len(assigned) > 1 else "It"
        if placed := pods.topology_assignment:
            domains = ["/".join(path) for path, _ in placed.domains()]
            more = [f"{len(domains) - _MOST_PLACES:,} more"] if len(domains) > _MOST_PLACES else []
            yield f"{subject} is placed on {words.named(level_name(placed.levels[-1]), domains[:_MOST_PLACES] + more)}"
        elif pods.awaits_placement and not workload.status.cluster_name:
            yield f"{subject} is placed once its admission checks are ready, and the nodes have room"
    if failed := [node.name for node in workload.status.unhealthy_nodes]:
        yield f"It needs a replacement for the failed {words.named('node', failed[:_MOST_PLACES])}"


def timeline(workload: Workload) -> list[Moment]:
    """A condition keeps only its last change. `with_events` adds those before."""
    moments = [
        Moment(
            workload.metadata.creation_timestamp or "", Milestone.SUBMITTED, f"To LocalQueue {workload.spec.queue_name}"
        )
    ]
    moments += [
        Moment(condition.last_transition_time, what, condition.message)
        for kind, what in _CONDITIONS.items()
        if (condition := workload.status.true(kind))
    ]
    return _sorted(moments)


def with_events(moments: list[Moment], events: Iterable[Json]) -> list[Moment]:
    """`events` are those of the job itself, oldest first. One replaces the condition that tells of the same."""
    told = [
        Moment(time[:19] + "Z", what, event.get("message") or "")
        for event in events
        if (what := _EVENTS.get(event.get("reason", "")))
        and (time := event.get("firstTimestamp") or event.get("eventTime") or dig(event, "metadata.creationTimestamp"))
    ]
    last = {moment.what: parse_time(moment.time) for moment in told}
    return _sorted([*(m for m in moments if last.get(m.what, 0) < parse_time(m.time)), *told], from_events=True)


def _sorted(moments: list[Moment], from_events: bool = False) -> list[Moment]:
    """Events come in their true order, so those of one second keep it."""

    def rank(moment: Moment) -> tuple[str, int]:
        if from_events and moment.what not in (Milestone.SUBMITTED, Milestone.READY, Milestone.FINISHED):
            return moment.time, _RANKS[Milestone.EVICTED]
        return moment.time, _RANKS[moment.what]

    return sorted(moments, key=rank)[-_MOST_MOMENTS:]
