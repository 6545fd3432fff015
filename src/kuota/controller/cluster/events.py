"""Kubernetes Events: the least urgent writes, and the only ones that may be dropped."""

import time
from collections import deque
from contextlib import suppress

from kuota.api import resizing, resources
from kuota.api.documents import Json
from kuota.api.meta import Metadata, OwnerReference
from kuota.api.times import render_time
from kuota.api.workload import EVICTED, MOVED, QUOTA_RESERVED, Workload
from kuota.jobs.base import Job
from kuota.kube.client import ApiError, Client
from kuota.kube.workqueue import Lane, WorkQueue

_MOST_UNSENT = 5000
_MOST_OWNERS = 8


class Events:
    def __init__(self, client: Client, work: WorkQueue) -> None:
        self._client, self._work = client, work
        self._unsent: deque[Json] = deque()
        self._stamp = 0

    def on_job(self, job: Job, reason: str, message: str, warning: bool = False) -> None:
        for owner in job.owners()[:_MOST_OWNERS]:
            self._emit(job.meta.namespace, owner, reason, message, warning)

    def on_owners(self, workload: Workload, reason: str, message: str, warning: bool = False) -> None:
        """On the job, where `kubectl describe` shows it; on the Workload if it has none."""
        meta = workload.metadata
        for owner in meta.owner_references[:_MOST_OWNERS] or (_itself(meta),):
            self._emit(meta.namespace, owner, reason, message, warning)

    def on_workload(self, workload: Workload, reason: str, message: str, warning: bool = False) -> None:
        self._emit(workload.metadata.namespace, _itself(workload.metadata), reason, message, warning)

    def on_pod(self, pod: Metadata, reason: str, message: str) -> None:
        self._emit(pod.namespace, OwnerReference("v1", "Pod", pod.name, pod.uid), reason, message, False)

    def announce(self, old: Workload | None, new: Workload | None) -> None:
        """Tell of the unusual turns in a Workload's life: a wait, an eviction, and pods that find no node."""
        if old is None or new is None:
            return
        meta = new.metadata
        was, now = (workload.status.condition(QUOTA_RESERVED) for workload in (old, new))
        if now and now.status == "False" and now != was and not old.status.admission:
            self.on_owners(new, now.reason, now.message)
        was, now = (workload.status.true(EVICTED) for workload in (old, new))
        if now and (was is None or was.reason != now.reason):
            self._emit(meta.namespace, _itself(meta), f"EvictedDueTo{now.reason}", now.message, False)
        if (stuck := new.unschedulable) and not old.unschedulable:
            self.on_owners(new, stuck.reason, stuck.message, warning=True)
        if (size := new.status.true(resizing.CONDITION)) and not old.status.true(resizing.CONDITION):
            self.on_owners(new, "Resized", size.message)
        elif new.grew_from(old):
            self.on_owners(new, "Resized", f"Grown back to the requested {resizing.describe(new.spec.pod_sets)}")
        if (moved := new.status.true(MOVED)) and not old.status.true(MOVED):
            self.on_owners(new, MOVED, moved.message)
        rejected = [{c.name: c for c in w.status.admission_checks if c.state == "Rejected"} for w in (old, new)]
        for name in rejected[1].keys() - rejected[0].keys():
            self._emit(
                meta.namespace,
                _itself(meta),
                "AdmissionCheckRejected",
                f"{name}: {rejected[1][name].message}",
                True,
            )

    def _emit(self, namespace: str, about: OwnerReference, reason: str, message: str, warning: bool) -> None:
        if len(self._unsent) >= _MOST_UNSENT:
            return
        self._stamp = max(self._stamp + 1, time.time_ns())
        now = render_time(time.time())
        event = resources.EVENTS.new(
            f"{about.name[:230].rstrip('.-')}.{self._stamp:x}",
            namespace,
            involvedObject={
                "apiVersion": about.api_version,
                "kind": about.kind,
                "namespace": namespace,
                "name": about.name,
                "uid": about.uid,
            },
            reason=reason,
            message=message[:1024],
            type="Warning" if warning else "Normal",
            source={"component": "kuota"},
            firstTimestamp=now,
            lastTimestamp=now,
            count=1,
        )
        self._unsent.append(event)
        # The pause keeps it from competing with the writes that somebody is waiting for.
        self._work.add(self._send_next, "Events", Lane.NOTICES, after=0.1)

    async def _send_next(self, key: str) -> None:
        """One at a time, so that the busier the API server is, the fewer it gets."""
        if self._unsent:
            event = self._unsent.popleft()
            with suppress(ApiError):
                await self._client.create(resources.EVENTS, event["metadata"]["namespace"], event)
            self._work.add(self._send_next, key, Lane.NOTICES)


def _itself(meta: Metadata) -> OwnerReference:
    return OwnerReference(resources.WORKLOADS.api_version, resources.WORKLOADS.kind, meta.name, meta.uid)
