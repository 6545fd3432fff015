"""Runs examples/resumable-training for real, on the CPU. TORCH_VENV is a virtual environment that has PyTorch."""

import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

from kuota.sandbox.nodes import RUN_FOR
from tests.builders import GPU, KUEUE, PREEMPTING, job
from tests.harness import eventually
from tests.real_operators import under_both_operators

pytestmark = pytest.mark.skipif("TORCH_VENV" not in os.environ, reason="needs TORCH_VENV")
EXAMPLE = Path(__file__).parents[3] / "examples/resumable-training"
PROGRAMS = Path(os.environ.get("TORCH_VENV", ""), "bin")
NAME = "resumable-training"
COMPARE = """
import sys, torch
first, second = map(torch.load, sys.argv[1:])
assert first["step"] == second["step"] == 600
torch.testing.assert_close(first["model"], second["model"], rtol=0, atol=1e-5)
"""


@pytest.fixture
def isolated():
    """A command prefix that enters a network with only loopback, since torchrun listens on every address."""
    holder = ["unshare", "--map-root-user", "--net", "sh", "-c", "ip link set lo up && echo up && exec cat"]
    with subprocess.Popen(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as network:
        assert network.stdout.readline() == "up\n"
        yield ["nsenter", f"--target={network.pid}", "--user", "--net", "--preserve-credentials"]


@contextmanager
def running(pods, checkpoints, isolated):
    """Runs each pod's own command with its own variables; only host names and mount points are replaced.

    Yields the master's output. Whatever still runs afterwards gets SIGTERM, as from the kubelet.
    """
    processes = []
    checkpoints.mkdir(exist_ok=True)
    for pod in pods:
        (container,) = pod["spec"]["containers"]
        env = {variable["name"]: variable["value"] for variable in container["env"]}
        env |= {"MASTER_ADDR": "127.0.0.1", "PET_MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
        env["PATH"] = f"{PROGRAMS}:{os.environ['PATH']}"
        command = [
            word.replace("/scripts", str(EXAMPLE)).replace("/checkpoints", str(checkpoints))
            for word in container["command"]
        ]
        processes.append(subprocess.Popen([*isolated, *command], env=env, stdout=subprocess.PIPE, text=True))
    try:
        yield processes[0].stdout
    finally:
        for process in processes:
            process.terminate()
        for process in processes:
            process.communicate()


def submit(space):
    manifests = yaml.safe_load_all(space.cluster.kubectl("kustomize", EXAMPLE))
    (manifest,) = (obj for obj in manifests if obj["kind"] == "PyTorchJob")
    manifest["metadata"]["labels"][KUEUE + "priority-class"] = "low"
    manifest["metadata"]["annotations"]["kuota.dev/grow-after"] = "0s"
    for role in manifest["spec"]["pytorchReplicaSpecs"].values():
        role["template"]["metadata"] = {"annotations": {RUN_FOR: "1h"}}
    space.create(manifest)


def pods_with(space, gpus):
    """The master comes first."""
    layout = lambda: [int(p["spec"]["containers"][0]["resources"]["limits"][GPU]) for p in space.pods(NAME, "Running")]
    eventually(layout, gpus)
    return space.pods(NAME, "Running")


@under_both_operators
def test_a_job_that_starts_shrunk_and_resumes_at_full_size_ends_with_the_same_weights(space, tmp_path, isolated):
    uninterrupted, resized = tmp_path / "uninterrupted", tmp_path / "resized"
    space.queue(6, preemption=PREEMPTING)
    submit(space)
    with running(pods_with(space, [2, 2, 2]), uninterrupted, isolated) as output:
        assert output.readlines()[0] == "from step 0, with 6 processes that each accumulate 2 batches\n"
    space.delete("PyTorchJob", NAME)

    space.create(job("other", priority="high", gpus=4))
    eventually(space.running, {"other"})
    submit(space)
    with running(pods_with(space, [1, 1]), resized, isolated) as output:
        assert output.readline() == "from step 0, with 2 processes that each accumulate 6 batches\n"
        assert output.readline() == "saved step 25\n"
    space.create(job("urgent", priority="high", gpus=2))
    eventually(space.running, {"other", "urgent"})

    space.finish("other")
    space.finish("urgent")
    eventually(space.running, set())
    with running(pods_with(space, [2, 2, 2]), resized, isolated) as output:
        resumed, *saved = output.readlines()
    assert resumed.endswith("with 6 processes that each accumulate 2 batches\n")
    assert not resumed.startswith("from step 0,") and saved[-1] == "saved step 600\n"
    subprocess.run([PROGRAMS / "python", "-c", COMPARE, uninterrupted / "latest.pt", resized / "latest.pt"], check=True)
