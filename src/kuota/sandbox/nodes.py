"""Simulated nodes: the pods bound to them become ready, run for a stated time, and end."""

import math
import re
import time

from kuota.api.documents import Json, dig
from kuota.api.errors import InvalidError
from kuota.api.meta import Packed
from kuota.api.resources import NODES, PODS
from kuota.api.times import parse_duration, render_time
from kuota.kube.client import ApiError, Client
from kuota.kube.informer import Informer
from kuota.kube.workqueue import Lane, WorkQueue

# Annotations on a pod that say how it runs and ends. The last is for nodes too.
READY_AFTER = "kuota.dev/sandbox-ready-after"
RUN_FOR = "kuota.dev/sandbox-run-for"
STOP_AFTER = "kuota.dev/sandbox-stop-after"
FAIL = "kuota.dev/sandbox-fail"

GPU_NODE = {"cpu": "96", "memory": "1Ti", "ephemeral-storage": "10Ti", "nvidia.com/gpu": "8"}
_DEFAULT_RUN_SECONDS = 30.0
_SLEEP = re.compile(r"\bsleep (\d{1,9}|infinity)s?\b(?![\s;]*done)")  # but not the pause in a polling loop


async def add_node(client: Client, name: str, labels: dict[str, str], capacity: dict[str, str]) -> None:
    capacity = {"pods": "250", **capacity}
    ready = {"type": "Ready", "status": "True", "reason": "Simulated"}
    node = NODES.new(name, status={"capacity": capacity, "allocatable": capacity, "conditions": [ready]})
    node["metadata"]["labels"] = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", **labels}
    await client.create(NODES, "", node)


class Kubelet:
    def __init__(self, client: Client, pods: Informer[Packed], nodes: Informer[Packed], work: WorkQueue) -> None:
        self._client, self._pods, self._nodes, self._work = client, pods, nodes, work
        self._first_seen: dict[str, dict[str, float]] = {}  # by UID: when it was bound, and when deleted
        pods.listeners.append(self._on_pod)
        nodes.listeners.append(self._on_node)

    def _on_node(self, old: Packed | None, new: Packed | None) -> None:
        if _has_failed(new) and not _has_failed(old):
            for key in self._pods.items:
                self._work.add(self.reconcile, key, Lane.QUOTA)

    def _on_pod(self, old: Packed | None, new: Packed | None) -> None:
        if new:
            self._work.add(self.reconcile, new.metadata.key, Lane.QUOTA)
        elif old:
            self._first_seen.pop(old.metadata.uid, None)

    async def reconcile(self, key: str) -> float | None:
        packed = await self._pods.current(key)
        if packed is None or not dig(pod := packed.unpack(), "spec.nodeName"):
            return None
        meta, phase = packed.metadata, dig(pod, "status.phase")
        moment = "deleted" if meta.deletion_timestamp else "bound"
        elapsed = time.monotonic() - self._first_seen.setdefault(meta.uid, {}).setdefault(moment, time.monotonic())
        ended = phase in ("Succeeded", "Failed")
        if meta.deletion_timestamp and ended:
            await self._remove(packed)
            return None
        if not ended and _has_failed(self._nodes.get("", pod["spec"]["nodeName"])):
            due, then = 0.0, "Failed"
        elif meta.deletion_timestamp:
            due, then = _stated(pod, STOP_AFTER, 0), "Failed"
        elif phase == "Running":
            due = _stated(pod, READY_AFTER, 0) + _stated(pod, RUN_FOR, _default_run_time(pod))
            then = "Failed" if meta.annotations.get(FAIL) == "true" else "Succeeded"
        else:
            due, then = math.inf if ended else _stated(pod, READY_AFTER, 0), "Running"
        if elapsed < due:
            return due - elapsed if due < math.inf else None
        await self._pods.patch(meta, {"status": _status(pod, then)}, "status")
        return None

    async def _remove(self, pod: Packed) -> None:
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod.metadata.uid}}
        try:
            await self._client.request("DELETE", PODS.path(pod.metadata.namespace, pod.metadata.name), options)
        except ApiError as error:
            if error.status not in (404, 409):
                raise


def _has_failed(node: Packed | None) -> bool:
    """Only once it is tainted, so that no new pod is bound to it just to fail."""
    return (
        node is not None and node.metadata.annotations.get(FAIL) == "true" and bool(dig(node.unpack(), "spec.taints"))
    )


def _stated(pod: Json, annotation: str, otherwise: float) -> float:
    try:
        return parse_duration(dig(pod, "metadata.annotations", {})[annotation])
    except (KeyError, InvalidError):
        return otherwise


def _default_run_time(pod: Json) -> float:
    """A server runs for ever, and a container that only sleeps runs for as long as it says."""
    if pod["spec"]["restartPolicy"] == "Always":
        return math.inf
    first = pod["spec"]["containers"][0]
    sleep = _SLEEP.search(" ".join(dig(first, "command", []) + dig(first, "args", [])))
    return float(sleep[1]) if sleep else _DEFAULT_RUN_SECONDS


def _status(pod: Json, phase: str) -> Json:
    now, running = render_time(time.time()), phase == "Running"
    ours = ("Initialized", "ContainersReady", "Ready")
    conditions = [condition for condition in dig(pod, "status.conditions", []) if condition["type"] not in ours]
    conditions += [
        {"type": kind, "status": str(running or kind == ours[0]), "lastTransitionTime": now} for kind in ours
    ]
    state = (
        {"running": {"startedAt": now}}
        if running
        else {"terminated": {"exitCode": int(phase == "Failed"), "finishedAt": now}}
    )
    containers = [
        {
            "name": c["name"],
            "image": c.get("image", ""),
            "imageID": "",
            "ready": running,
            "restartCount": 0,
            "state": state,
            "resources": dig(c, "resources", {}),
        }
        for c in pod["spec"]["containers"]
    ]
    return {
        "phase": phase,
        "conditions": conditions,
        "containerStatuses": containers,
        "startTime": dig(pod, "status.startTime", now),
    }
