"""Runs a Deployment's container as a process on this host, since the sandbox's nodes run nothing."""

import base64
import json
import shutil
import signal
import sys
import threading
from contextlib import contextmanager

from kuota.sandbox.processes import free_port
from tests.harness import Refused

NAMESPACE = "kueue-system"
CONFIGURATION = {"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration"}
LOOPBACK = {"type": "ExternalName", "externalName": "127.0.0.1", "clusterIP": None, "clusterIPs": None}


def on_loopback(**settings):
    """A Configuration whose listeners are on free loopback ports."""
    return CONFIGURATION | {
        "webhook": {"host": "127.0.0.1", "port": free_port()},
        "visibilityServer": {"bindPort": free_port()},
        "health": {"healthProbeBindAddress": f"127.0.0.1:{free_port()}"},
        "metrics": {"bindAddress": "0"},
        "leaderElection": {
            "leaderElect": True,
            "resourceName": "c1f6bfd2.kueue.x-k8s.io",
            "resourceNamespace": NAMESPACE,
        },
        **settings,
    }


class Hosted:
    """One process stands for the newest pods of a Deployment, with their arguments, files and ServiceAccount."""

    def __init__(self, cluster, deployment, service, program=(sys.executable, "-m", "kuota")):
        self.cluster, self.name, self._service, self._program = cluster, deployment, service, program
        self.root = cluster.box.processes.folder / f"{deployment}-root"
        self._revision = None
        self.pullable = True

    @property
    def running(self):
        return self.name in self.cluster.box.processes.running

    def log(self):
        path = self.cluster.box.processes.log(self.name)
        return path.read_text() if path.exists() else ""

    def sync(self):
        pods = [
            pod
            for pod in self._get("Pod")["items"]
            if pod["metadata"]["name"].startswith(self.name) and "deletionTimestamp" not in pod["metadata"]
        ]
        pod = max(pods, key=lambda pod: pod["metadata"]["creationTimestamp"], default=None)
        revision = pod and pod["metadata"]["labels"]["pod-template-hash"]
        if revision != self._revision:
            self.stop()
            shutil.rmtree(self.root, ignore_errors=True)
        if pod:
            self._mount(pod["spec"])
        if pod and self.pullable and not self.running:
            self._start(pod["spec"])
        self._revision = revision

    def stop(self):
        if self.running:
            self.cluster.box.processes.stop(self.name, signal.SIGTERM)

    def arguments(self, container):
        return [argument.replace("=/", f"={self.root}/") for argument in container["args"]]

    def _start(self, spec):
        cluster, account = self.cluster, spec["serviceAccountName"]
        cluster.call("PATCH", cluster.path("Service", NAMESPACE, self._service, "v1"), {"spec": LOOPBACK})
        token = cluster.call("POST", cluster.path("ServiceAccount", NAMESPACE, account, "v1") + "/token", {"spec": {}})
        cluster.box.plane.set_token(account, token["status"]["token"])
        command = [*self._program, *self.arguments(spec["containers"][0])]
        kubeconfig = str(cluster.box.plane.kubeconfig(account))
        cluster.box.processes.start(self.name, command, KUBECONFIG=kubeconfig, NAMESPACE=NAMESPACE)

    def _mount(self, spec):
        volumes = {volume["name"]: volume for volume in spec["volumes"]}
        for mount in spec["containers"][0]["volumeMounts"]:
            volume, files = volumes[mount["name"]], {}
            if "configMap" in volume:
                files = {k: v.encode() for k, v in self._get("ConfigMap", volume["configMap"]["name"])["data"].items()}
            elif "secret" in volume:
                stored = self._get("Secret", volume["secret"]["secretName"]).get("data", {})
                files = {name: base64.b64decode(value) for name, value in stored.items()}
            folder = self.root / mount["mountPath"].lstrip("/")
            for name, data in files.items():
                path = folder if "subPath" in mount else folder / name
                path.parent.mkdir(parents=True, exist_ok=True)
                if not path.exists() or path.read_bytes() != data:
                    path.write_bytes(data)

    def _get(self, kind, name=""):
        return self.cluster.call("GET", self.cluster.path(kind, NAMESPACE, name, "v1"))


@contextmanager
def hosting(*programs):
    done = threading.Event()

    def keep(program):
        while not done.wait(0.3):
            try:
                program.sync()
            except Refused as error:  # A kubelet too waits for what a pod mounts.
                assert error.status == 404, error

    threads = [threading.Thread(target=keep, args=[program]) for program in programs]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        done.set()
        for thread, program in zip(threads, programs, strict=True):
            thread.join()
            program.stop()
            print(program.log()[-3000:])


def write(path, document):
    path.write_text(json.dumps(document))
    return path
