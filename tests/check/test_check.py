"""`kuota check` on files."""

import json
import os
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from kuota.api.documents import clone
from kuota.api.errors import InvalidError
from kuota.cli.commands.check import command as check
from tests.builders import GPU, SHARED, cluster_queue, group, job, kueue, needs_shared, pod_spec
from tests.kinds import KINDS, pytorchjob, runtime, trainjob

FLAVOR = kueue("ResourceFlavor", "plain")
LOCAL = kueue("LocalQueue", "main", spec={"clusterQueue": "pool"})
POOL = cluster_queue("pool", 8)
OPT_IN = {
    "apiVersion": "config.kueue.x-k8s.io/v1beta2",
    "kind": "Configuration",
    "managedJobsNamespaceSelector": {"matchLabels": {"queued": "yes"}},
}


def run(*arguments, stdin=None):
    done = CliRunner().invoke(check, [*map(str, arguments), "-o", "json"], stdin, catch_exceptions=False)
    findings = json.loads(done.output)["findings"]
    assert done.exit_code == any(found["severity"] == "error" for found in findings)
    return findings


def said(*objects, flags=()):
    findings = run("-", *flags, stdin=yaml.safe_dump_all(map(clone, objects)))
    return "\n".join(f"{found['severity']}: {found['message']}" for found in findings)


def core(kind, name, labels=None, **fields):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "labels": labels}, **fields}


def within(namespace, obj):
    return obj | {"metadata": obj["metadata"] | {"namespace": namespace}}


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else yaml.safe_dump(content))


@pytest.mark.parametrize("kind", KINDS)
def test_a_sound_set_passes_and_a_job_that_is_too_large_does_not(kind):
    objects = [FLAVOR, LOCAL, *KINDS[kind]("train")]
    assert said(cluster_queue("pool", {GPU: 8, "cpu": 8, "memory": "8Gi"}), *objects) == ""
    assert "error: can never start" in said(cluster_queue("pool", {GPU: 0, "cpu": 8, "memory": "8Gi"}), *objects)


def test_no_part_of_a_sound_set_has_an_error():
    members = [cluster_queue(name, 4, cohortName="all") for name in ("pool", "other")]
    whole = [FLAVOR, LOCAL, *members, runtime(), trainjob("tune"), job("train", gpus=8)]
    assert said(*whole, flags=["--complete"]) == ""
    for chosen in range(1, 2 ** len(whole)):
        part = [obj for bit, obj in enumerate(whole) if chosen >> bit & 1]
        looks_like_a_typo = LOCAL in part and members[1] in part and members[0] not in part
        assert "error" not in said(*part, flags=["--partial"] * looks_like_a_typo)


def test_what_is_missing_is_an_error_only_if_it_cannot_be_elsewhere():
    assert said(POOL).startswith("warning") and "ResourceFlavor plain" in said(POOL)
    assert "error: spec.clusterQueue: there is no ClusterQueue pool" in said(LOCAL, flags=["--complete"])
    misspelt = kueue("ResourceFlavor", "plane")
    assert said(POOL, misspelt).startswith("error") and "define plane" in said(POOL, misspelt)
    assert said(POOL, misspelt, flags=["--partial"]).startswith("warning")


def test_a_cohort_may_have_members_elsewhere_but_a_borrowing_limit_holds():
    big = [FLAVOR, LOCAL, job("train", gpus=8)]
    assert "warning: cannot start unless cohort all" in said(cluster_queue("pool", 4, cohortName="all"), *big)
    assert "error: can never" in said(cluster_queue("pool", 4, cohortName="all"), *big, flags=["--complete"])
    assert "error: can never" in said(cluster_queue("pool", {GPU: (4, 2)}, cohortName="all"), *big)


def test_a_job_that_may_shrink_can_start():
    torch = lambda **annotations: pytorchjob("train", workers=3, gpus=4, annotations=annotations)
    assert "can never start" in said(FLAVOR, LOCAL, POOL, torch())
    assert said(FLAVOR, LOCAL, POOL, torch(**{"kuota.dev/gpus": "16,8"})) == ""
    assert "is not a list of GPU counts" in said(torch(**{"kuota.dev/gpus": "some"}))


def test_a_queue_label_matters_only_on_jobs():
    labelled = lambda version, kind: {"apiVersion": version, "kind": kind, "metadata": job("train")["metadata"]}
    assert said(labelled("rbac.authorization.k8s.io/v1", "Role")) == ""
    assert "would run outside quota" in said(labelled("ray.io/v1", "RayService"))


def test_empty_input_does_not_pass():
    with pytest.raises(InvalidError, match="no Kubernetes objects"):
        run("-", stdin="")


def test_taints_cycles_and_selectors():
    tainted = kueue("ResourceFlavor", "plain", spec={"nodeTaints": [{"key": "spot", "effect": "NoSchedule"}]})
    train = job("train", gpus=1)
    assert "does not tolerate the taint spot" in said(tainted, LOCAL, POOL, train)
    pod_spec(train)["tolerations"] = [{"operator": "Exists"}]
    assert said(tainted, LOCAL, POOL, train) == ""
    loop = [kueue("Cohort", one, spec={"parentName": other}) for one, other in ("ab", "ba")]
    assert "form a cycle" in said(FLAVOR, cluster_queue("pool", 1, cohortName="a"), *loop)
    picky = [FLAVOR, cluster_queue("pool", 1, namespaceSelector={"matchLabels": {"team": "a"}})]
    picky += [within("b", LOCAL), within("b", train)]
    assert said(*picky) == said(*picky, core("Namespace", "b", {"team": "a"})) == ""
    assert "error: the namespaceSelector of ClusterQueue pool does not" in said(*picky, core("Namespace", "b"))


def test_a_namespace_that_is_not_opted_in():
    objects = [FLAVOR, POOL, within("a", LOCAL), within("a", job("train", gpus=1))]
    assert said(OPT_IN, *objects, core("Namespace", "a", {"queued": "yes"})) == ""
    assert "error: namespace a is not opted in" in said(OPT_IN, *objects, core("Namespace", "a"))
    assert "unless it has the label queued=yes" in said(OPT_IN, *objects) and "error" not in said(OPT_IN, *objects)
    assert "error: namespace kube-system is not opted in" in said(within("kube-system", job("train")))


def test_quota_above_the_capacity_of_a_flavors_nodes():
    spot = kueue("ResourceFlavor", "spot", spec={"nodeLabels": {"pool": "spot"}})
    nodes = [core("Node", pool, {"pool": pool}, status={"allocatable": {GPU: "8"}}) for pool in ("spot", "other")]
    queues = [cluster_queue(name, [group({"spot": {GPU: 5}})]) for name in "ab"]
    assert said(spot, *nodes, queues[0]) == ""
    assert "comes to 10 over all queues, above the capacity of its nodes, 8" in said(spot, *nodes, *queues)


@pytest.mark.parametrize("encode", [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")])
def test_each_refusal_has_its_file_and_line(tmp_path, encode):
    text = """\
---
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: pool}
spec:
  cohort: all
  queueingStrategy: Strict
  resourceGroups:
    - coveredResources: [cpu]
      flavors:
        - name: plain
          resources:
            - name: cpu
              nominalQuota: 0.5
"""
    (tmp_path / "queue.yaml").write_bytes(encode(text))
    write(tmp_path, {"broken.yaml": "a: 1\na: 2\n", "values.yaml": "replicas: 1\n"})
    found = {(Path(each["file"]).name, each["line"]): each["message"] for each in run(tmp_path)}
    assert list(found) == [("broken.yaml", 2), ("queue.yaml", 7), ("queue.yaml", 8), ("queue.yaml", 15)]
    assert "did you mean cohortName?" in found["queue.yaml", 7]


def test_kustomizations(tmp_path, monkeypatch):
    patch = [{"op": "replace", "path": "/spec/resourceGroups/0/flavors/0/resources/0/nominalQuota", "value": 2}]
    overlay = {"resources": ["../base"], "patches": [{"target": {"kind": "ClusterQueue"}, "patch": json.dumps(patch)}]}
    base = {"flavor.yaml": FLAVOR, "local.yaml": LOCAL, "pool.yaml": POOL, "job.yaml": job("train", gpus=4)}
    write(
        tmp_path / "base", base | {"kustomization.yaml": {"resources": list(base), "namespace": "a"}, "old.yaml": "{"}
    )
    write(tmp_path / "small", {"kustomization.yaml": overlay})
    write(tmp_path / ".odd", {"kustomization.yaml": {"resources": [".", "gone.yaml", "https://localhost/base"]}})
    assert run(tmp_path / "base", "--complete") == []
    assert [each["severity"] for each in run(tmp_path / ".odd")] == ["error", "error", "warning"]
    if not (binaries := os.environ.get("KUBEBUILDER_ASSETS")):
        pytest.skip("needs kubectl")
    monkeypatch.setenv("PATH", binaries)
    (found,) = run(tmp_path)
    assert (found["file"], found["object"]) == (str(tmp_path / "base/job.yaml"), "Job a/train")
    assert "can never have more than 2" in found["message"]


@needs_shared
def test_a_real_repository_whose_queue_does_not_cover_gpus():
    (found,) = (
        each for each in run(SHARED / "samples/rhoai") if "kueue-config/cluster-queue.yaml:1)" in each["message"]
    )
    assert found["severity"] == "error" and found["object"].startswith("RayJob")
    assert "needs nvidia.com/gpu, which the queue does not cover" in found["message"]


def places(value, path=()):
    inner = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return [path] * bool(path) + [place for key, each in inner for place in places(each, (*path, key))]


SOUND = [FLAVOR, LOCAL, POOL, OPT_IN, runtime(), trainjob("tune"), job("train", gpus=1), pytorchjob("torch")]


@settings(max_examples=60)
@given(
    st.sampled_from(places(SOUND)), st.sampled_from([None, -1, 0.5, True, "", "X y", [], [1], {}, {1: 2}, {True: None}])
)
def test_a_wrong_value_anywhere_gives_findings_and_no_crash(place, value):
    parent = objects = clone(SOUND)
    for key in place[:-1]:
        parent = parent[key]
    parent[place[-1]] = value
    assert all(found["line"] for found in run("-", stdin=yaml.safe_dump_all(objects)))
