"""Under the real Trainer and JobSet controllers, with their webhooks.

TRAINER_BIN and JOBSET_BIN name the programs (Trainer 2.3, JobSet 0.12). Without them this is skipped.
"""

import base64
import json
import os
import shutil
import socket

import pytest

from kuota.sandbox.processes import free_port
from tests.builders import GPU, PREEMPTING, group, job, needs_shared
from tests.harness import ADMISSION, Cluster, eventually, real_crds
from tests.kinds import jobset, runtime, trainjob

pytestmark = [
    needs_shared,
    pytest.mark.skipif(
        not {"TRAINER_BIN", "JOBSET_BIN"} <= os.environ.keys(), reason="needs TRAINER_BIN and JOBSET_BIN"
    ),
]
OPERATORS = {
    "JOBSET_BIN": ("jobset.x-k8s.io", "v1alpha2", "jobset", "internalCertManagement"),
    "TRAINER_BIN": ("trainer.kubeflow.org", "v1alpha1", "trainjob", "certManagement"),
}


def start_operator(cluster, variable, api_group, version, kind, certificates):
    box, port = cluster.box, free_port()
    # Both read their certificate from under the temporary folder.
    folder = box.processes.folder / "k8s-webhook-server/serving-certs"
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("tls.crt", "tls.key"):
        shutil.copy(box.processes.folder / name, folder)
    config = {
        "apiVersion": f"config.{api_group}/v1alpha1",
        "kind": "Configuration",
        "health": {"healthProbeBindAddress": f"127.0.0.1:{free_port()}"},
        "metrics": {"bindAddress": "0"},
        "webhook": {"host": "127.0.0.1", "port": port, **({"certDir": str(folder)} if kind == "jobset" else {})},
        "leaderElection": {"leaderElect": False},
        certificates: {"enable": False},
    }
    (box.processes.folder / f"{kind}.json").write_text(json.dumps(config))
    box.processes.start(kind, [os.environ[variable], f"--config={kind}.json"], KUBECONFIG=str(box.plane.kubeconfig()))

    def listening():
        box.processes.check()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    eventually(listening, seconds=60)
    for configuration, verb in (
        ("MutatingWebhookConfiguration", "mutate"),
        ("ValidatingWebhookConfiguration", "validate"),
    ):
        hook = {
            "name": f"{verb}.{api_group}",
            "clientConfig": {
                "url": f"https://127.0.0.1:{port}/{verb}-{api_group.replace('.', '-')}-{version}-{kind}",
                "caBundle": base64.b64encode(box.plane.authority.read_bytes()).decode(),
            },
            "rules": [
                {
                    "apiGroups": [api_group],
                    "apiVersions": [version],
                    "resources": [f"{kind}s"],
                    "operations": ["CREATE", "UPDATE"],
                }
            ],
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
        }
        cluster.create({"apiVersion": ADMISSION, "kind": configuration, "metadata": {"name": kind}, "webhooks": [hook]})


@pytest.fixture(scope="module")
def cluster():
    with Cluster(crds=real_crds("trainer.kubeflow.org", "jobset.x-k8s.io"), operator=False) as cluster:
        for variable, details in OPERATORS.items():
            start_operator(cluster, variable, *details)
        yield cluster.furnish()
        assert "Traceback" not in cluster.log()


@pytest.mark.parametrize("kind", ["JobSet", "TrainJob"])
def test_run_preempt_run_again_and_finish(space, kind):
    def pools():
        return [pod["spec"]["nodeSelector"]["node-type"] for pod in space.pods("subject", "Running")]

    space.queue(2, flavor="spot-pool", preemption=PREEMPTING)
    space.create(runtime())
    eventually(lambda: space.create((jobset if kind == "JobSet" else trainjob)("subject", priority="low")))
    eventually(pools, ["spot"] * 2)
    eventually(lambda: space.state("subject", "PodsReady"), ("True", "Started"))

    space.create(job("urgent", priority="high", gpus=2))
    eventually(lambda: space.pods("urgent", "Running"))
    assert space.pods("subject") == []

    space.patch("ClusterQueue", space.own("main"), {"spec": {"resourceGroups": [group({"on-demand-pool": {GPU: 2}})]}})
    space.finish("urgent")
    eventually(pools, ["on-demand"] * 2)
    space.finish("subject")
    eventually(lambda: space.state("subject", "Finished"), ("True", "Succeeded"))
    eventually(space.usage, {})
    assert len(space.list("Workload")) == 2


def test_editing_the_runtime_changes_neither_the_pods_nor_the_charge(space):
    space.create(runtime(nodes=2, gpus=2))
    eventually(lambda: space.create(trainjob("subject", trainer={})))
    eventually(lambda: space.exists("JobSet", "subject"))
    space.patch("TrainingRuntime", "torch", runtime(nodes=1, gpus=1))
    space.queue(8)
    eventually(lambda: len(space.pods("subject", "Running")), 2)
    eventually(space.usage, {GPU: "4"})


def test_a_trainjob_shrinks_and_grows_back(space):
    def pods():
        nodes = [pod["spec"]["containers"][0] for pod in space.pods("subject", "Running")]
        told = lambda node: {variable["name"]: variable.get("value") for variable in node["env"]}
        return [(node["resources"]["limits"][GPU], told(node)["PET_NNODES"], told(node)["ACCUM"]) for node in nodes]

    space.queue(16)
    space.create(runtime(), job("other", gpus=14))
    eventually(space.running, {"other"})
    asks = {
        "kuota.dev/gpus": "16,2",
        "kuota.dev/resumable": "true",
        "kuota.dev/grow-after": "1s",
        "kuota.dev/grad-accum-env": "ACCUM",
    }
    manifest = trainjob("subject", 4, 4, annotations=asks)
    manifest["spec"]["trainer"] |= {"numProcPerNode": 4, "env": [{"name": "ACCUM", "value": "1"}]}
    space.apply(manifest)
    eventually(pods, [("2", "1", "8")])
    eventually(space.usage, {GPU: "16"})
    generation = space.get("TrainJob", "subject")["metadata"]["generation"]
    assert space.apply(manifest)["metadata"]["generation"] == generation
    space.finish("other")
    eventually(pods, [("4", "4", "1")] * 4)
    assert space.workload("subject")["status"]["schedulingStats"]["evictions"] == [
        {"reason": "Growing", "underlyingCause": "", "count": 1}
    ]
