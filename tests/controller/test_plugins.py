"""The example plugins, installed as packages, and sizers that misbehave."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from kuota.install.bundle import generated_files
from tests.builders import GPU, job, template
from tests.controller.resizing.test_resizing import AMPLE, layout, torch
from tests.harness import eventually, stays
from tests.kinds import manifest

EXAMPLES = Path(__file__).parents[2] / "examples"
ROGUES = """
import os, time
from kuota.sizing import Answer, PodSetShape, Shape

def raises(question): raise RuntimeError("no luck")
def hangs(question): time.sleep(1000)
def exits(question): os._exit(1)
def babbles(question):
    print("not json")
    return {"shapes": "many"}
def invents(question): return Answer([Shape({"nobody": PodSetShape(1)})])
"""
NAMES = ("raises", "hangs", "exits", "babbles", "invents")


@pytest.fixture(scope="module")
def plugins(shared_cluster, tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    packages = [EXAMPLES / "halving-sizer", EXAMPLES / "job-kind"]
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, *packages], check=True)
    (site / "rogues.py").write_text(ROGUES)
    (site / "rogues-1.dist-info").mkdir()
    (site / "rogues-1.dist-info/METADATA").write_text("Name: rogues\nVersion: 1\n")
    (site / "rogues-1.dist-info/entry_points.txt").write_text(
        "[kuota.sizers]\n" + "".join(f"{n} = rogues:{n}\n" for n in NAMES)
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(site)
        patch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
        shared_cluster.kill()
        yield
        shared_cluster.kill()


pytestmark = pytest.mark.usefixtures("plugins")


def test_a_plugin_that_happens_to_be_installed_stays_out_of_deploy(cluster):
    assert "sweeps" in cluster.kuota("install", "--image", "any", "--dry-run")
    assert "sweeps" not in generated_files()["controller/rbac.yaml"]


def test_the_example_sizer(space):
    space.queue({GPU: 7, **AMPLE})
    halving = torch(gpus=None, sizer="halving")
    halving["metadata"]["annotations"]["example.com/halvings"] = "2"
    space.create(halving)
    eventually(lambda: layout(space), [2, 2])
    space.cluster.restart()
    stays(lambda: space.state("train", "Evicted"), None)


def test_a_sizer_that_misbehaves_costs_only_its_own_answer(space):
    space.queue({GPU: 16 * len(NAMES) + 1, "cpu": 1000, "memory": "1Ti"})
    space.create(*(torch(name, gpus=None, sizer=name) for name in NAMES), job("bystander", gpus=1))
    eventually(space.running, {"bystander"})
    assert layout(space, "hangs") == []
    for name, cause in zip(
        NAMES, ("no luck", "no answer within", "process ended", "not an Answer", "no pod set"), strict=True
    ):
        assert cause in eventually(lambda: space.events(name)["SizerFailed"])
        eventually(lambda: layout(space, name), [4] * 4)


def test_the_example_kind_is_picked_up_when_its_crd_appears(space):
    space.queue(4, flavor="spot-pool")
    eventually(space.usage, {})
    space.cluster.add_kind("example.com", "v1", "Sweep")
    sweep = manifest("example.com/v1", "Sweep", {"trials": 3, "template": template(gpus=1)}, "sweep")
    assert space.create(sweep)["spec"]["paused"] is True
    # The API server learns which kinds may own an object every 30 seconds, and until then refuses the Workload.
    eventually(lambda: space.get("Sweep", "sweep")["spec"]["paused"], False, seconds=60)
    assert space.get("Sweep", "sweep")["spec"]["template"]["spec"]["nodeSelector"] == {"node-type": "spot"}
    eventually(space.usage, {GPU: "3"})
    space.patch("Sweep", "sweep", {"status": {"conditions": [{"type": "Done", "status": "True"}]}}, "status")
    eventually(space.usage, {})
