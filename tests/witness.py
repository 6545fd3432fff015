"""Records every version of a test's Pods, Jobs, Workloads and queues, with none of kuota's code.

All kinds are in one etcd, so resource versions put their changes in one order.
"""

import asyncio
import math
import ssl
import time
from collections import Counter, defaultdict
from contextlib import contextmanager, suppress
from itertools import accumulate, pairwise
from typing import NamedTuple

import aiohttp
from msgspec import json

from tests.builders import GPU
from tests.harness import condition

KINDS = ("Pod", "Job", "Workload", "ClusterQueue", "Cohort")


class Change(NamedTuple):
    obj: dict
    gone: bool
    at: float  # when the witness heard of it
    version: float
    earliest: float  # before `version` only if the watch was broken, so that changes may have been missed


NEVER = Change({}, True, math.inf, math.inf, math.inf)


class History(list):
    """The changes of one object."""

    @property
    def meta(self):
        return self[0].obj["metadata"]

    @property
    def job(self):
        """Tests name a job with one word. Its pods, and the owner of its Workload, begin with that word."""
        owners = self[0].obj["kind"] == "Workload" and self.meta.get("ownerReferences")
        return (owners[0] if owners else self.meta)["name"].partition("-")[0]

    @property
    def now(self):
        return None if self[-1].gone else self[-1].obj

    def spans(self, holds):
        """(first change, the change that ended it) for each stretch in which `holds(obj)`."""
        states = [(change, not change.gone and bool(holds(change.obj))) for change in self]
        edges = [change for (_, was), (change, now) in pairwise([(None, False), *states]) if was != now]
        return list(zip(edges[::2], [*edges[1::2], NEVER], strict=False))


class Run(NamedTuple):
    """A pod's time on a node."""

    pod: History
    start: Change
    end: Change

    @property
    def gpus(self):
        return sum(int(c["resources"].get("limits", {}).get(GPU, 0)) for c in self.start.obj["spec"]["containers"])

    @property
    def succeeded(self):
        return self.end is not NEVER and self.end.obj["status"]["phase"] == "Succeeded"


def on_a_node(pod):
    return pod["spec"].get("nodeName") and pod["status"]["phase"] not in ("Succeeded", "Failed")


def holds(kind):
    return lambda obj: (condition(obj, kind) or ("False",))[0] == "True"


def reserved(workload):
    return holds("QuotaReserved")(workload) and not holds("Finished")(workload)


def peak(spans):
    steps = sorted(step for start, end, n in spans for step in ((start.version, n), (end.earliest, -n)))
    return max(accumulate(n for _, n in steps), default=0)


class Witness:
    """Keeps what is in the namespace `name`, and the namespaces and queues that are called `name-...`."""

    def __init__(self, name):
        self.name, self.last_heard = name, time.time()
        self._histories = {kind: defaultdict(History) for kind in KINDS}

    def see(self, change):
        meta = change.obj["metadata"]
        if f"{meta.get('namespace') or meta['name']}-".startswith(f"{self.name}-"):
            self._histories[change.obj["kind"]][meta["uid"]].append(change)
            self.last_heard = change.at

    def histories(self, kind, job=None):
        return [each for each in list(self._histories[kind].values()) if each and job in (None, each.job)]

    def current(self, kind, job=None):
        return [obj for history in self.histories(kind, job) if (obj := history.now)]

    def runs(self, job=None):
        return [Run(pod, *span) for pod in self.histories("Pod", job) for span in pod.spans(on_a_node)]

    @property
    def peak_running(self):
        """The most GPUs that pods had at once."""
        return peak((run.start, run.end, run.gpus) for run in self.runs())

    @property
    def peak_reserved(self):
        def gpus(workload):
            assigned = workload["status"]["admission"]["podSetAssignments"]
            return sum(int(pods.get("resourceUsage", {}).get(GPU, 0)) for pods in assigned)

        spans = (span for workload in self.histories("Workload") for span in workload.spans(reserved))
        return peak((start, end, gpus(start.obj)) for start, end in spans)

    @property
    def starts(self):
        """How often each Job was unsuspended."""
        return Counter({job.job: len(job.spans(lambda j: not j["spec"]["suspend"])) for job in self.histories("Job")})

    @property
    def evictions(self):
        """For each job, how many for each reason."""
        counts = defaultdict(Counter)
        for workload in self.histories("Workload"):
            stats = workload[-1].obj.get("status", {}).get("schedulingStats", {})
            counts[workload.job] += sum(
                (Counter({entry["reason"]: entry["count"]}) for entry in stats.get("evictions", [])), Counter()
            )
        return counts


class _Watch:
    def __init__(self, cluster, kind, witnesses):
        self._cluster, self._kind, self._witnesses = cluster, kind, witnesses
        self._url = cluster.box.plane.url + cluster.path(kind)
        self._known, self._version = {}, 0
        self.listed = asyncio.Event()

    async def run(self):
        tls = ssl.create_default_context(cafile=self._cluster.box.plane.authority)
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=tls),
            headers={"Authorization": self._cluster.http.headers["Authorization"]},
            timeout=aiohttp.ClientTimeout(),
            raise_for_status=True,
            read_bufsize=2**21,
        ) as http:
            while True:
                with suppress(aiohttp.ClientError):  # Tests restart the API server.
                    await self._list(http)
                    await self._follow(http)
                await asyncio.sleep(0.1)

    async def _list(self, http):
        async with http.get(self._url) as reply:
            listing = json.decode(await reply.read())
        version, earliest = int(listing["metadata"]["resourceVersion"]), self._version
        present = {obj["metadata"]["uid"]: obj | {"kind": self._kind} for obj in listing["items"] or ()}
        for uid, obj in (self._known | present).items():
            self._tell(obj, uid not in present, version, earliest)
        self._version = version
        self.listed.set()

    async def _follow(self, http):
        while True:
            async with http.get(self._url, params={"watch": "true", "resourceVersion": self._version}) as reply:
                async for line in reply.content:
                    event = json.decode(line)
                    if event["type"] == "ERROR":
                        return
                    self._version = int(event["object"]["metadata"]["resourceVersion"])
                    self._tell(event["object"], event["type"] == "DELETED", self._version, self._version)

    def _tell(self, obj, gone, version, earliest):
        obj["metadata"].pop("managedFields", None)
        self._known[obj["metadata"]["uid"]] = obj
        if gone:
            del self._known[obj["metadata"]["uid"]]
        for witness in self._witnesses:
            witness.see(Change(obj, gone, time.time(), version, earliest))


@contextmanager
def watching(cluster, *witnesses):
    watches = [_Watch(cluster, kind, witnesses) for kind in KINDS]
    tasks = [cluster.spawn(watch.run()) for watch in watches]
    try:
        for watch in watches:
            cluster.wait(watch.listed.wait())
        yield
        for task in tasks:
            assert not task.done(), task.exception()
    finally:
        for task in tasks:
            task.cancel()
