"""A sandbox that runs in a background thread, and a plain blocking client for tests."""

import asyncio
import base64
import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import AsyncExitStack, contextmanager, suppress
from functools import cache

import requests
import yaml

from kuota.api.errors import KuotaError
from kuota.api.meta import Resource
from kuota.install.hooks import MUTATING_NAME, PROBE_HOOK
from kuota.install.installer import install_crds
from kuota.sandbox.control_plane import ADMIN, CONTROLLER
from kuota.sandbox.nodes import RUN_FOR, add_node
from kuota.sandbox.processes import free_port
from kuota.sandbox.sandbox import sandbox
from kuota.sandbox.simulated_operator import stand_in_crd
from tests.builders import KUEUE, SHARED, cluster_queue, kueue
from tests.proxy import Proxy

ADMISSION = "admissionregistration.k8s.io/v1"
CLUSTER_SCOPED = {
    *("AdmissionCheck", "ClusterQueue", "Cohort", "ProvisioningRequestConfig", "ResourceFlavor"),
    *("MultiKueueCluster", "MultiKueueConfig", "APIService", "Topology", "PersistentVolume"),
    *("WorkloadPriorityClass", "ClusterTrainingRuntime", "CustomResourceDefinition", "Namespace", "Node"),
    *("PriorityClass", "RuntimeClass", "ClusterRole", "ClusterRoleBinding", "ValidatingAdmissionPolicy"),
    *("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration", "ValidatingAdmissionPolicyBinding"),
}
VERSIONS = {
    **dict.fromkeys(("Pod", "Event", "Namespace", "LimitRange", "PodTemplate", "ConfigMap", "Node"), "v1"),
    "Job": "batch/v1",
    "PyTorchJob": "kubeflow.org/v1",
    "RayJob": "ray.io/v1",
    "TrainJob": "trainer.kubeflow.org/v1alpha1",
    "Lease": "coordination.k8s.io/v1",
    "JobSet": "jobset.x-k8s.io/v1alpha2",
    "TrainingRuntime": "trainer.kubeflow.org/v1alpha1",
    "ProvisioningRequest": "autoscaling.x-k8s.io/v1",
}


class Refused(Exception):
    def __init__(self, reply):
        # The aggregator answers in plain text while it holds an APIService to be unavailable.
        as_json = reply.headers.get("Content-Type", "").startswith("application/json")
        super().__init__(reply.json().get("message") if as_json else reply.text)
        self.status = reply.status_code


def eventually(probe, expected=True, seconds=20):
    """Wait until probe() gives `expected`; True stands for anything truthy."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            found = probe()
        except (KeyError, IndexError, TypeError, Refused) as error:
            found = error
        if not isinstance(found, Exception) and (found if expected is True else found == expected):
            return found
        assert time.monotonic() < deadline, f"expected {expected!r}, last saw {found!r}"
        time.sleep(0.05)


def stays(probe, expected=True, seconds=1.0):
    eventually(probe, expected)
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        found = probe()
        assert found if expected is True else found == expected, f"{expected!r} became {found!r}"
        time.sleep(0.05)


def condition(obj, kind):
    """(status, reason), or None."""
    found = [c for c in obj.get("status", {}).get("conditions") or [] if c["type"] == kind]
    return (found[0]["status"], found[0].get("reason")) if found else None


def message(obj, kind):
    return next((c["message"] for c in obj.get("status", {}).get("conditions", []) if c["type"] == kind), "")


def marker_hook(marker):
    """A webhook that nobody serves. It fails ConfigMaps with that marker, once the API server knows of it."""
    return {
        "name": f"{marker}.marker.example.com",
        "clientConfig": {"url": f"https://127.0.0.1:{free_port()}"},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE"]}],
        "objectSelector": {"matchLabels": {"marker": marker}},
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    }


def read_yaml(path):
    return [obj for obj in yaml.load_all(path.read_text(), yaml.CSafeLoader) if obj]


@cache
def real_crds(*groups):
    return [read_yaml(path)[0] for group in groups for path in sorted(SHARED.glob(f"crds/{group}_*.yaml"))]


class Cluster:
    def __init__(self, start=sandbox, **options):
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self._stack = AsyncExitStack()
        self.box = self.wait(self._stack.enter_async_context(start(**options)))
        self.settings = options.get("settings") or {}
        self.http = requests.Session()
        self.http.trust_env, self.http.verify = False, str(self.box.plane.authority)
        self.http.headers["Authorization"] = f"Bearer {self.box.plane.tokens[ADMIN]}"
        self.warnings = ""
        self.versions = VERSIONS  # shared, so that a kind that one cluster has seen can be read from another

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.wait(self._stack.aclose())
        self._loop.call_soon_threadsafe(self._loop.stop)

    def spawn(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    def wait(self, coroutine):
        return self.spawn(coroutine).result(timeout=300)

    def furnish(self):
        """What most tests need: flavors, priorities, and nodes that are never the limit."""
        for pool in ("on-demand", "spot"):
            capacity = {"cpu": "100k", "memory": "1Pi", "nvidia.com/gpu": "10k", "pods": "10k"}
            self.wait(add_node(self.box.client, f"vast-{pool}", {"node-type": pool}, capacity))
            self.create(kueue("ResourceFlavor", f"{pool}-pool", spec={"nodeLabels": {"node-type": pool}}))
        self.create(kueue("ResourceFlavor", "plain"))
        for name, value in (("low", 1), ("medium", 50), ("high", 100)):
            self.create(kueue("WorkloadPriorityClass", name, value=value))
        return self

    def add_kind(self, group, version, kind):
        self.wait(install_crds(self.box.client, [stand_in_crd(Resource(group, version, kind, f"{kind.lower()}s"))]))

    def configure(self, settings):
        process = self.box.processes.running.get("kuota")
        if process and (ended := process.poll()) is not None:  # An earlier test has failed of that. Spare the rest.
            print(f"kuota ended with status {ended}:", self.log()[-3000:])
        if settings != self.settings or process is None or process.returncode is not None:
            self.kill()
            self.settings = settings
            self.wait(self.box.install_kuota(settings))
            self.revive()

    def kill(self, how=signal.SIGKILL):
        if "kuota" in self.box.processes.running:
            return self.box.processes.stop("kuota", how)
        return None

    def revive(self):
        self.wait(self.box.start_kuota())

    def restart(self):
        self.kill()
        self.revive()

    @contextmanager
    def without_webhooks(self):
        path = self.path("MutatingWebhookConfiguration", name=MUTATING_NAME, version=ADMISSION)
        hooks = self.call("GET", path)["webhooks"]
        self.call("PATCH", path, {"webhooks": [marker_hook("bypassed")]})
        eventually(lambda: self._in_effect("bypassed"))
        yield
        self.call("PATCH", path, {"webhooks": hooks})
        eventually(lambda: not self._in_effect("bypassed"))

    @contextmanager
    def with_webhook(self, kind, name, hook):
        """Another tool's webhook configuration, which is in effect exactly while the block runs."""
        hooks = [hook | {"admissionReviewVersions": ["v1"], "sideEffects": "None"}, marker_hook(name)]
        self.create({"apiVersion": ADMISSION, "kind": kind, "metadata": {"name": name}, "webhooks": hooks})
        try:
            eventually(lambda: self._in_effect(name))
            yield
        finally:
            self.call("DELETE", self.path(kind, name=name))
            eventually(lambda: not self._in_effect(name))

    def _in_effect(self, marker):
        probe = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "probe", "labels": {"marker": marker}}}
        try:
            self.create(probe, "default", dryRun="All")
        except Refused as error:
            assert f"{marker}.marker.example.com" in str(error)
            return True
        return False

    @contextmanager
    def failing(self, space, plural, expression, operations=("UPDATE",), refusing=False):
        """Fail the writes that match a CEL expression: with 500 from a webhook that nobody serves, or
        with 403 from kuota's probe webhook, which refuses whatever it is shown.
        """
        hook = {
            "name": "broken.example.com",
            "clientConfig": self._refusing_hook() if refusing else {"url": f"https://127.0.0.1:{free_port()}"},
            "rules": [{"apiGroups": ["*"], "apiVersions": ["*"], "resources": [plural], "operations": operations}],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": space.name}},
            "matchConditions": [{"name": "chosen", "expression": expression}],
        }
        with self.with_webhook("ValidatingWebhookConfiguration", "broken", hook):
            yield

    def _refusing_hook(self):
        hooks = self.call("GET", self.path("MutatingWebhookConfiguration", name=MUTATING_NAME, version=ADMISSION))
        return next(hook["clientConfig"] for hook in hooks["webhooks"] if hook["name"] == PROBE_HOOK)

    @contextmanager
    def behind_proxy(self, **faults):
        """Restart the controller with a faulty proxy between it and the API server."""
        proxy, kubeconfig = Proxy(self.box, **faults), self.box.plane.kubeconfig(CONTROLLER)
        direct = kubeconfig.read_text()
        self.wait(proxy.start())
        kubeconfig.write_text(direct.replace(self.box.plane.url, f"https://127.0.0.1:{proxy.port}"))
        self.restart()
        try:
            yield proxy
        finally:
            self.kill()
            kubeconfig.write_text(direct)
            self.wait(proxy.stop())
            self.revive()

    @contextmanager
    def dying_after_each_write(self, plurals, check):
        """Yields a function that revives the controller after each death until a goal is reached.

        `check` is called while it is dead. The function returns how often it has died so far.
        """
        deaths = []

        def limp_until(goal):
            def step():
                if self.box.processes.running["kuota"].poll() is not None:
                    deaths.append(check())
                    self.kill()
                    with suppress(KuotaError):  # It may be dead again before it is seen to listen.
                        self.revive()
                return goal()

            eventually(step, seconds=120)
            return len(deaths)

        def on_write(request):
            if any(f"/{plural}" in request.path for plural in plurals) and "kuota" in self.box.processes.running:
                self.box.processes.running["kuota"].kill()

        with self.behind_proxy() as proxy:
            proxy.after_write = on_write
            yield limp_until

    def metrics(self, **options):
        url = f"https://127.0.0.1:{self.box.ports['metrics']}/metrics"
        return self.http.get(url, verify=self.webhook_authority(), **options).text

    def webhook_authority(self):
        secret = self.call("GET", self.path("Secret", "kueue-system", "kuota-certificate", "v1"))
        path = self.box.processes.folder / "webhook-ca.crt"
        path.write_bytes(base64.b64decode(secret["data"]["ca.crt"]))
        return str(path)

    def log(self):
        return self.box.processes.log("kuota").read_text()

    def kubectl(self, *arguments, stdin=None, check=True):
        command = [self.box.binaries / "kubectl", "--kubeconfig", self.box.plane.kubeconfig(), *map(str, arguments)]
        command += ["--cache-dir", self.box.processes.folder / "kubectl"]
        done = subprocess.run(command, input=stdin, capture_output=True, text=True)
        assert done.returncode == 0 or not check, done.stderr
        return done.stdout + done.stderr

    def kuota(self, *arguments, check=True, kubeconfig=None):
        command = [sys.executable, "-m", "kuota", *map(str, arguments)]
        env = os.environ | {
            "KUBECONFIG": str(kubeconfig or self.box.plane.kubeconfig()),
            "PATH": f"{self.box.binaries}:{os.environ['PATH']}",
        }
        done = subprocess.run(command, capture_output=True, text=True, env=env, stdin=subprocess.DEVNULL)
        assert (done.returncode == 0) == check and "Traceback" not in done.stderr, done.stdout + done.stderr
        return done.stdout + done.stderr

    def path(self, kind, namespace="", name="", version=None):
        version = version or self.versions.get(kind, KUEUE + "v1beta2")
        plural = kind.lower() + ("es" if kind.endswith("s") else "s")
        scope = f"/namespaces/{namespace}" if namespace and kind not in CLUSTER_SCOPED else ""
        return f"/{'apis' if '/' in version else 'api'}/{version}{scope}/{plural.replace('ys', 'ies')}/{name}".rstrip(
            "/"
        )

    def call(self, method, path, body=None, content_type=None, user=None, **params):
        default = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Content-Type": content_type or default, **({"Impersonate-User": user} if user else {})}
        data = None if body is None else json.dumps(body)
        reply = self.http.request(method, self.box.plane.url + path, data=data, headers=headers, params=params)
        self.warnings = reply.headers.get("Warning", "")
        if reply.status_code >= 400:
            raise Refused(reply)
        return reply.json()

    def create(self, obj, namespace="", **options):
        if not obj["apiVersion"].startswith(KUEUE):
            self.versions[obj["kind"]] = obj["apiVersion"]
        return self.call("POST", self.path(obj["kind"], namespace, version=obj["apiVersion"]), obj, **options)


class Space:
    """One test's namespace. Its ClusterQueues are named NAMESPACE-NAME, and its LocalQueues NAME."""

    def __init__(self, cluster, name, labels=None):
        self.cluster, self.name = cluster, name
        self._made = []
        cluster.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels or {}}})

    def own(self, name):
        return f"{self.name}-{name}"

    def queue(self, quota, name="main", **spec):
        if "cohortName" in spec:
            spec["cohortName"] = self.own(spec["cohortName"])
        self.create(cluster_queue(self.own(name), quota, **spec))
        self.create(kueue("LocalQueue", name, spec={"clusterQueue": self.own(name)}))

    def create(self, *objects, **options):
        for obj in objects:
            made = self.cluster.create(obj, self.name, **options)
            self._made.append((obj["kind"], made["metadata"]["name"]))
        return made

    def delete_later(self, kind, name):
        self._made.append((kind, name))

    def path(self, kind, name="", version=None):
        return self.cluster.path(kind, self.name, name, version)

    def get(self, kind, name, version=None):
        return self.cluster.call("GET", self.path(kind, name, version))

    def exists(self, kind, name):
        return name in self.names(kind)

    def list(self, kind):
        return self.cluster.call("GET", self.path(kind))["items"]

    def names(self, kind):
        return {obj["metadata"]["name"] for obj in self.list(kind)}

    def patch(self, kind, name, patch, subresource="", **options):
        return self.cluster.call("PATCH", f"{self.path(kind, name)}/{subresource}".rstrip("/"), patch, **options)

    def apply(self, obj, subresource="", manager="argocd"):
        path = f"{self.path(obj['kind'], obj['metadata']['name'], obj['apiVersion'])}/{subresource}".rstrip("/")
        return self.cluster.call("PATCH", path, obj, "application/apply-patch+yaml", fieldManager=manager, force="true")

    def delete(self, kind, name, policy="Background"):
        self.cluster.call("DELETE", self.path(kind, name), {"propagationPolicy": policy})

    def workloads(self, job):
        def belongs(meta):
            return meta["name"] == job or any(owner["name"] == job for owner in meta.get("ownerReferences", []))

        return [workload for workload in self.list("Workload") if belongs(workload["metadata"])]

    def workload(self, job):
        return eventually(lambda: self.workloads(job))[-1]

    def state(self, job, kind="QuotaReserved"):
        return condition(self.workload(job), kind)

    def evictions(self, job):
        counted = self.workload(job).get("status", {}).get("schedulingStats", {}).get("evictions", [])
        return {entry["reason"]: entry["count"] for entry in counted}

    def edit_workload(self, job, patch, subresource=""):
        return self.patch("Workload", self.workload(job)["metadata"]["name"], patch, subresource)

    def running(self):
        return {
            job["metadata"]["name"]
            for job in self.list("Job")
            if not job["spec"]["suspend"] and not (condition(job, "Complete") or condition(job, "Failed"))
        }

    def pods(self, job=None, phase=None):
        return [
            pod
            for pod in self.list("Pod")
            if pod["metadata"]["name"].startswith(job or "") and phase in (None, pod["status"]["phase"])
        ]

    def finish(self, job, only=None, fail=False):
        """Let the job's pods end, once it has some."""
        script = {RUN_FOR: "0s", **({"kuota.dev/sandbox-fail": "true"} if fail else {})}
        for pod in eventually(lambda: self.pods(job, "Running"))[:only]:
            with suppress(Refused):  # An operator deletes the rest once the first has ended.
                self.patch("Pod", pod["metadata"]["name"], {"metadata": {"annotations": script}})

    def usage(self, queue="main", field="flavorsUsage"):
        """What is in use, as {resource: amount}, leaving out zeros."""
        flavors = self.get("ClusterQueue", self.own(queue))["status"][field]
        return {r["name"]: r["total"] for flavor in flavors for r in flavor["resources"] if r["total"] != "0"}

    def events(self, name):
        events = [event for event in self.list("Event") if event["involvedObject"]["name"] == name]
        return {event["reason"]: event["message"] for event in events if event["source"].get("component") == "kuota"}

    def clean_up(self, kinds=None):
        for kind, name in reversed(self._made):
            try:
                if kinds is None or kind in kinds:
                    self.delete(kind, name)
            except Refused as error:
                assert error.status == 404
