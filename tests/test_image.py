"""The Containerfile's steps, run outside a container. They download packages, so this runs only on request."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.skipif("KUOTA_IMAGE_STEPS" not in os.environ, reason="set KUOTA_IMAGE_STEPS=1")
def test_the_steps_give_a_program_that_any_uid_can_run():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        (source := Path(folder, "source")).mkdir()
        lines = (ROOT / "Containerfile").read_text().replace("/opt/kuota", f"{folder}/kuota").splitlines()
        steps = [line.partition(" ")[::2] for line in lines]
        builder = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
        for verb, rest in steps:
            for name in rest.split()[:-1] if verb == "COPY" and "--from" not in rest else ():
                (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
            if verb == "RUN":
                subprocess.run(rest, shell=True, cwd=source, env=builder, check=True)
        shutil.rmtree(source)
        last = dict(steps)
        # Root can become a UID that has no name and may write nothing here, as on OpenShift.
        stranger = {"user": 1000680000, "group": 0, "extra_groups": []} if os.getuid() == 0 else {}
        env = dict(pair.split("=") for pair in last["ENV"].split())
        for arguments, expected in (
            (["install", "--image=x", "--dry-run"], "kind: Deployment"),
            (["run"], "kubeconfig"),
        ):
            command = [*json.loads(last["ENTRYPOINT"]), *arguments]
            done = subprocess.run(command, env=env, cwd="/", capture_output=True, text=True, **stranger)
            assert expected in done.stdout + done.stderr and "Traceback" not in done.stderr, done.stderr
