"""Runs the real operators beside a sandbox, on loopback. CONTRIBUTING.md says which programs they are."""

import base64
import json
import os
import shutil
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

from kuota.sandbox.processes import free_port
from tests.builders import SHARED
from tests.harness import ADMISSION, condition, eventually

PROGRAMS = ("TRAINING_OPERATOR_BIN", "MPI_OPERATOR_BIN", "KUBERAY_BIN", "TRAINER_BIN", "JOBSET_BIN")
_AT_HAND = SHARED.is_dir() and all(program in os.environ for program in PROGRAMS)
_REAL = pytest.param(
    "real", marks=pytest.mark.skipif(not _AT_HAND, reason=f"needs the real CRDs and {', '.join(PROGRAMS)}")
)
under_both_operators = pytest.mark.parametrize("cluster", ["simulated", _REAL], indirect=True)
_TRAINING_KINDS = ("pytorchjob", "tfjob", "xgboostjob", "paddlejob", "jaxjob")


@contextmanager
def real_operators(cluster):
    folder = cluster.box.processes.folder
    # This is where controller-runtime looks for a certificate, under the temporary folder.
    certificates = folder / "k8s-webhook-server/serving-certs"
    certificates.mkdir(parents=True)
    for name in ("tls.crt", "tls.key"):
        shutil.copy(folder / name, certificates)

    _start_configured(
        cluster, "JOBSET_BIN", "jobset.x-k8s.io/v1alpha2", "jobset", "internalCertManagement", certDir=str(certificates)
    )
    _start_configured(cluster, "TRAINER_BIN", "trainer.kubeflow.org/v1alpha1", "trainjob", "certManagement")

    port = free_port()
    flags = (f"--webhook-server-port={port}", "--metrics-bind-address=0", "--health-probe-bind-address=0")
    _start(cluster, "TRAINING_OPERATOR_BIN", *flags, *(f"--enable-scheme={kind}" for kind in _TRAINING_KINDS))
    for kind in _TRAINING_KINDS:
        _register_webhook(cluster, port, "kubeflow.org/v1", kind, "validate")

    _start(cluster, "MPI_OPERATOR_BIN", "--lock-namespace=default", "--kube-api-qps=100")

    with _ray_dashboard(cluster) as url:
        flags = ("--metrics-addr=0", "--health-probe-bind-address=0", "--enable-leader-election=false")
        # KubeRay calls each cluster's dashboard by its Service's name, so the stand-in is given to it as a proxy.
        _start(cluster, "KUBERAY_BIN", *flags, HTTP_PROXY=url)
        yield


def _start(cluster, program, *flags, **env):
    box = cluster.box
    box.processes.start(program, [os.environ[program], *flags], KUBECONFIG=str(box.plane.kubeconfig()), **env)


def _start_configured(cluster, program, api_version, kind, certificate_field, **webhook):
    """Trainer and JobSet, which take a configuration file."""
    port = free_port()
    config = {
        "apiVersion": f"config.{api_version.partition('/')[0]}/v1alpha1",
        "kind": "Configuration",
        "health": {"healthProbeBindAddress": f"127.0.0.1:{free_port()}"},
        "metrics": {"bindAddress": "0"},
        "webhook": {"host": "127.0.0.1", "port": port, **webhook},
        "leaderElection": {"leaderElect": False},
        certificate_field: {"enable": False},
    }
    (cluster.box.processes.folder / f"{kind}.json").write_text(json.dumps(config))
    _start(cluster, program, f"--config={kind}.json")
    for verb in ("mutate", "validate"):
        _register_webhook(cluster, port, api_version, kind, verb)


def _register_webhook(cluster, port, api_version, kind, verb):
    def listening():
        cluster.box.processes.check()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    eventually(listening, seconds=60)
    group, version = api_version.split("/")
    rule = {"apiGroups": [group], "apiVersions": [version], "resources": [f"{kind}s"]}
    hook = {
        "name": f"{verb}.{group}",
        "clientConfig": {
            "url": f"https://127.0.0.1:{port}/{verb}-{group.replace('.', '-')}-{version}-{kind}",
            "caBundle": base64.b64encode(cluster.box.plane.authority.read_bytes()).decode(),
        },
        "rules": [rule | {"operations": ["CREATE", "UPDATE"]}],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    }
    configuration = {"mutate": "MutatingWebhookConfiguration", "validate": "ValidatingWebhookConfiguration"}[verb]
    cluster.create({"apiVersion": ADMISSION, "kind": configuration, "metadata": {"name": kind}, "webhooks": [hook]})


@contextmanager
def _ray_dashboard(cluster):
    """Says that a Ray job runs until its submitter has completed, and agrees to any other request."""

    class Dashboard(BaseHTTPRequestHandler):
        def do_GET(self):
            namespace = urlsplit(self.path).hostname.split(".")[1]
            rayjob = self.path.rpartition("/")[2].rpartition("-")[0]  # A job's ID is its name and a random suffix.
            jobs = cluster.call("GET", cluster.path("Job", namespace), fieldSelector=f"metadata.name={rayjob}")["items"]
            self.answer({"status": "SUCCEEDED" if jobs and condition(jobs[0], "Complete") else "RUNNING"})

        def do_POST(self):
            self.answer({"stopped": True})

        def answer(self, body):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Dashboard) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
