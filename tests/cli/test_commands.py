"""The commands as users run them."""

import os
import re
import signal
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules

import psutil
import pytest

from kuota.cli import commands
from kuota.cli.main import COMMANDS
from tests.harness import eventually

KUOTA = [sys.executable, "-m", "kuota"]


def kuota(*arguments, **env):
    return subprocess.run([*KUOTA, *map(str, arguments)], capture_output=True, text=True, env=os.environ | env)


def test_the_demo_tells_its_story():
    done = kuota("demo")
    assert done.returncode == 0, done.stderr
    states = lambda job: re.findall(rf"^  {job} +(\d) GPUs  (\w+)", done.stdout, re.MULTILINE)
    assert [state for _, state in states("tune-granite")] == ["Running", "Stopping", "Waiting", "Running", "Finished"]
    assert (states("tune-qwen")[0], states("tune-qwen")[-1]) == (("4", "Shrunk"), ("8", "Running"))
    assert re.search(r"pretrain .*Waiting .*12 GPUs are free in flavor racked, but no node has 8", done.stdout)
    assert re.search(r"pretrain .*Running +On simulated-", done.stdout)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "SIGKILL"])
def test_the_sandbox_keeps_to_itself_and_leaves_nothing_behind(how, tmp_path):
    theirs = tmp_path / "kubeconfig"
    theirs.write_text("not to be read or written")
    process = subprocess.Popen(
        [*KUOTA, "sandbox"], stdout=subprocess.PIPE, text=True, env=os.environ | {"KUBECONFIG": str(theirs)}
    )
    with process:
        try:
            kubeconfig = Path(next(line for line in process.stdout if "KUBECONFIG=" in line).strip().partition("=")[2])
            children = psutil.Process(process.pid).children(recursive=True)
            assert {"etcd", "kube-apiserver", "kube-scheduler"} <= {child.name() for child in children}
            assert kubeconfig.stat().st_mode & 0o077 == kubeconfig.parent.stat().st_mode & 0o077 == 0
            listening = {(c.name(), s.laddr.ip) for c in children for s in c.net_connections() if s.status == "LISTEN"}
            assert {address for _, address in listening} == {"127.0.0.1"} and "etcd" not in dict(listening)
        finally:
            process.send_signal(how)
    eventually(lambda: [child for child in children if child.is_running() and child.status() != "zombie"], [])
    assert not kubeconfig.parent.exists() and theirs.read_text() == "not to be read or written"


def test_failures_are_one_line(tmp_path):
    (tmp_path / "secret").write_text("users: [{token: hunter2")
    (tmp_path / "config.yaml").write_text("apiVersion: config.kueue.x-k8s.io/v1beta2\nkind: Configuration\nwebhok: {}")
    for arguments, env, expected in (
        (["run", "--config", tmp_path / "missing"], {}, "cannot read"),
        (["run", "--config", tmp_path / "config.yaml"], {}, "unknown field `webhok`"),
        (["install", "--image", "kuota"], {"KUBECONFIG": str(tmp_path / "secret")}, "cannot use the kubeconfig"),
        (["sandbox"], {"KUBEBUILDER_ASSETS": str(tmp_path)}, "lacks etcd"),
    ):
        done = kuota(*arguments, **env)
        assert done.returncode == 1 and expected in done.stderr.splitlines()[-1]
        assert "Traceback" not in done.stderr and "hunter2" not in done.stderr


def test_help_does_not_load_the_controller():
    imports = subprocess.run(
        [sys.executable, "-X", "importtime", *KUOTA[1:], "--help"], capture_output=True, text=True
    ).stderr
    assert "kuota.cli.main" in imports and not re.search("kuota.controller|aiohttp", imports)


def test_every_command_is_listed_with_the_first_line_of_its_help():
    found = (import_module(f"{commands.__name__}.{file.name}").command for file in iter_modules(commands.__path__))
    assert {command.name: command.help.splitlines()[0] for command in found} == COMMANDS
