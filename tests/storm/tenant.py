"""One seed's share of the cluster: two namespaces, three queues and their jobs."""

import time
from contextlib import suppress
from itertools import product

from tests.builders import kueue
from tests.harness import Refused, Space
from tests.storm.queues import draw_cohorts, draw_queue
from tests.witness import Witness

QUEUES = "abc"


def now():
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


def patiently(write, *arguments, **options):
    """As a client does, try again while kuota's webhooks are down."""
    deadline = time.monotonic() + 120
    while True:
        try:
            return write(*arguments, **options)
        except Refused as error:
            if error.status < 500 or time.monotonic() > deadline:
                raise
        time.sleep(0.5)


class Tenant:
    def __init__(self, cluster, seed):
        self.cluster, self.seed, self.name = cluster, seed, f"storm{seed}"
        self.witness = Witness(self.name)
        self.jobs, self.spaces, self.queues = {}, {}, {}
        self.deleted_spaces = set()
        self.diary = []  # (time, what was done)

    def set_up(self, rng):
        self.spaces = {name: Space(self.cluster, name) for name in (f"{self.name}-x", f"{self.name}-y")}
        self.check = kueue("AdmissionCheck", f"{self.name}-check", spec={"controllerName": "example.com/checker"})
        self.cohorts = draw_cohorts(self.name, rng)
        self.queues = {name: draw_queue(self.name, name, rng, self.cluster.settings) for name in QUEUES}
        for obj in (self.check, *self.cohorts):
            self.cluster.create(obj)
        active = {"type": "Active", "status": "True", "reason": "Up", "message": "", "lastTransitionTime": now()}
        self.patch("AdmissionCheck", "", f"{self.name}-check", {"status": {"conditions": [active]}}, "status")
        for name in QUEUES:
            self.make_queue(name)

    def tear_down(self):
        for workload in self.witness.current("Workload"):
            self.delete("Workload", workload["metadata"]["namespace"], workload["metadata"]["name"])
        for namespace, name in product(self.namespaces, QUEUES):
            self.delete("LocalQueue", namespace, name)
        for obj in (*self.queues.values(), *self.cohorts, self.check):
            self.delete(obj["kind"], "", obj["metadata"]["name"])

    @property
    def namespaces(self):
        return [name for name in self.spaces if name not in self.deleted_spaces]

    def note(self, what):
        self.diary.append((time.time(), what))

    def make_queue(self, name):
        """Whatever is missing of a ClusterQueue and its LocalQueues."""
        local = kueue("LocalQueue", name, spec={"clusterQueue": f"{self.name}-{name}"})
        for obj, namespace in ((self.queues[name], ""), *((local, namespace) for namespace in self.namespaces)):
            try:
                self.create(obj, namespace)
            except Refused as error:
                if error.status != 409:
                    raise

    def create(self, obj, namespace=""):
        return patiently(self.cluster.create, obj, namespace)

    def patch(self, kind, namespace, name, patch, subresource=""):
        path = f"{self.cluster.path(kind, namespace, name)}/{subresource}".rstrip("/")
        return patiently(self.cluster.call, "PATCH", path, patch)

    def delete(self, kind, namespace, name, policy="Background", version=None):
        path = self.cluster.path(kind, namespace, name, version)
        try:
            patiently(self.cluster.call, "DELETE", path, {"propagationPolicy": policy})
        except Refused as error:
            if error.status != 404:
                raise

    def delete_job(self, job, policy="Background"):
        job.deleted, job.leaves_pods = True, job.leaves_pods or policy == "Orphan"
        for manifest in reversed(job.manifests):
            if manifest["kind"] != "TrainingRuntime":
                self.delete(manifest["kind"], job.namespace, manifest["metadata"]["name"], policy)
        if job.kind == "PodGroup":  # Or it would wait for replacements.
            self.delete("Workload", job.namespace, job.name)

    def answer_checks(self, choose):
        """Stand in for an admission check's controller."""
        for workload in self.witness.current("Workload"):
            meta, status = workload["metadata"], workload.get("status", {})
            if "admission" in status and [c["state"] for c in status.get("admissionChecks", [])] == ["Pending"]:
                verdict = status["admissionChecks"][0] | {"state": choose(), "lastTransitionTime": now()}
                patch = {
                    "metadata": {"resourceVersion": meta["resourceVersion"]},
                    "status": {"admissionChecks": [verdict]},
                }
                with suppress(Refused):  # It has changed meanwhile.
                    self.patch("Workload", meta["namespace"], meta["name"], patch, "status")
                    self.note(f"the check says {verdict['state']} to {meta['name']}")
