"""The CRDs, conversion between their versions, and what is refused at apply time."""

import json

import pytest

from kuota.api.crds import DEFINITIONS, crd
from kuota.api.manifests import read_manifests
from tests.builders import GPU, KUEUE, SHARED, cluster_queue, group, job, kueue, needs_shared, pod_spec, workload
from tests.harness import Refused, eventually, read_yaml

OLD, NEW = KUEUE + "v1beta1", KUEUE + "v1beta2"


def test_a_v1beta1_queue_keeps_its_meaning_and_its_words(space):
    old = cluster_queue(space.name, 1, cohort="all", admissionChecks=["a", "b"]) | {"apiVersion": OLD}
    old["spec"]["flavorFungibility"] = {"whenCanBorrow": "Borrow", "whenCanPreempt": "Preempt"}
    check = kueue(
        "AdmissionCheck", space.name, "v1beta1", spec={"controllerName": "example.com/x", "retryDelayMinutes": 5}
    )
    for manifest in (old, check):
        for how in ([], ["--server-side"]):
            space.cluster.kubectl("apply", "-f", "-", *how, stdin=json.dumps(manifest))
            assert space.get(manifest["kind"], space.name)["metadata"]["generation"] == 1
            assert space.cluster.kubectl("diff", "-f", "-", *how, stdin=json.dumps(manifest)) == ""

    stored = space.get("ClusterQueue", space.name)["spec"]
    assert stored["cohortName"] == "all"
    assert stored["admissionChecksStrategy"] == {"admissionChecks": [{"name": "a"}, {"name": "b"}]}
    assert set(stored["flavorFungibility"].values()) == {"MayStopSearch"}

    strategy = {"admissionChecks": [{"name": "a", "onFlavors": ["plain"]}]}
    space.patch("ClusterQueue", space.name, {"spec": {"admissionChecksStrategy": strategy}})
    edited = space.get("ClusterQueue", space.name, OLD)["spec"]
    assert (edited["admissionChecksStrategy"], "admissionChecks" in edited) == (strategy, False)


def test_a_v1beta1_workload(space):
    space.queue(1)
    old = workload("a", gpus=1) | {"apiVersion": OLD}
    priority = {"priority": 5, "priorityClassName": "low", "priorityClassSource": KUEUE + "workloadpriorityclass"}
    old["spec"] |= priority
    space.create(old)
    assert space.get("Workload", "a")["spec"]["priorityClassRef"] == {
        "group": "kueue.x-k8s.io",
        "kind": "WorkloadPriorityClass",
        "name": "low",
    }
    eventually(lambda: space.get("Workload", "a", OLD)["status"]["admission"])
    assert priority.items() <= space.get("Workload", "a", OLD)["spec"].items()


def test_kubectl_explains_the_fields(cluster):
    assert "may be borrowed" in cluster.kubectl("explain", "cq.spec.resourceGroups.flavors.resources.borrowingLimit")


def fields(schema, path=""):
    yield path, schema
    for name, inner in schema.get("items", schema).get("properties", {}).items():
        yield from fields(inner, f"{path}.{name}")


@needs_shared
@pytest.mark.parametrize("definition", DEFINITIONS, ids=lambda definition: definition.resource.kind)
def test_the_crds_have_kueues_names_columns_fields_and_defaults(definition):
    ours = crd(definition, {})["spec"]
    theirs = read_yaml(SHARED / f"crds/kueue/kueue.x-k8s.io_{definition.resource.plural}.yaml")[0]["spec"]
    assert (ours["names"], ours["scope"]) == (theirs["names"], theirs["scope"])
    for our, their in zip(ours["versions"], theirs["versions"], strict=True):
        columns = [
            [(c["name"], c["jsonPath"], c.get("priority")) for c in v.get("additionalPrinterColumns", [])]
            for v in (our, their)
        ]
        assert columns[0] == columns[1]
        have = dict(fields(our["schema"]["openAPIV3Schema"]))
        assert all(schema.get("description") for path, schema in have.items() if path.count(".") > 1)
        opaque = tuple(
            f"{path}." for path, s in have.items() if s.get("items", s).get("x-kubernetes-preserve-unknown-fields")
        )
        for path, schema in fields(their["schema"]["openAPIV3Schema"]):
            if not path.startswith(opaque) and (path.startswith(".spec") or our["name"] == "v1beta2"):
                assert path in have
                if path.startswith(".spec") and schema.get("default") and not isinstance(schema["default"], dict):
                    assert have[path].get("default") == schema["default"] or path == ".spec.retryDelayMinutes", path


def queue(**spec):
    return cluster_queue("bad", spec.pop("quota", 1), **spec)


def with_pod(manifest, **spec):
    pod_spec(manifest).update(spec)
    return manifest


@pytest.mark.parametrize(
    ("bad", "problem"),
    [
        (queue(quota=-1), r"resources\[0\].nominalQuota: must not be negative"),
        (queue(quota="8 GPUs"), "nominalQuota"),
        (queue(quota={GPU: (1, 1)}), "borrowingLimit: must be unset, since the queue is in no cohort"),
        (queue(quota={GPU: (1, None, 2)}, cohortName="c"), "lendingLimit: must not be above nominalQuota"),
        (queue(quota=[group({"a": {GPU: 1}}), group({"a": {"cpu": 1}})]), "flavor a is listed twice"),
        (queue(quota=[group({"a": {GPU: 1}, "b": {"cpu": 1}})]), "must list exactly the coveredResources"),
        (queue(preemption={"borrowWithinCohort": {"policy": "LowerPriority"}}), "spec.preemption.borrowWithinCohort"),
        (queue(queueingStrategy="FIFO"), "spec.queueingStrategy"),
        (queue(namespaceSelector={"matchExpressions": [{"key": "a", "operator": "In"}]}), "values: must not be empty"),
        (
            queue(concurrentAdmissionPolicy={"migration": {}}),
            "spec.concurrentAdmissionPolicy: kuota does not implement",
        ),
        (kueue("Cohort", "bad", spec={"resourceGroups": [group({"a": {GPU: (1, 1)}})]}), "the cohort has no parent"),
        (kueue("ResourceFlavor", "bad", spec={"topologyName": "racks"}), "a topologyName needs at least one"),
        (kueue("Topology", "bad", spec={"levels": [{"nodeLabel": "a"}] * 2}), "spec.levels: a is listed twice"),
        (job("bad", annotations={KUEUE + "podset-required-topology": "rack"}), "put it on the pod template"),
        (kueue("ResourceFlavor", "bad", spec={"nodeLabels": {"a b": "c"}}), "spec.nodeLabels"),
        (job("bad", queue="Not_A_Name"), "queue-name"),
        (job("bad", labels={KUEUE + "max-exec-time-seconds": "1h"}), "max-exec-time-seconds"),
        (job("bad", pods=2, annotations={KUEUE + "job-min-parallelism": "3"}), "from 1 to 2"),
        (job("bad", annotations={KUEUE + "elastic-job": "true"}), "elastic-job.*kuota does not implement"),
        (with_pod(job("bad"), resourceClaims=[{"name": "gpu", "resourceClaimName": "x"}]), "resourceClaims"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else value["kind"],
)
def test_bad_objects_are_refused_with_the_field(space, bad, problem):
    with pytest.raises(Refused, match=problem):
        space.create(bad)


def test_a_local_queue_cannot_be_pointed_elsewhere(space):
    space.queue(1)
    with pytest.raises(Refused, match=r"spec\.clusterQueue"):
        space.patch("LocalQueue", "main", {"spec": {"clusterQueue": "other"}})


def test_nobody_else_grants_or_frees_quota(space):
    space.queue(1)
    space.create(job("runs", gpus=1), workload("waits", gpus=2))
    eventually(space.running, {"runs"})
    admission = space.workload("runs")["status"]["admission"]
    finished = {
        "type": "Finished",
        "status": "True",
        "reason": "X",
        "message": "",
        "lastTransitionTime": "2027-01-01T00:00:00Z",
    }
    for name, status in (
        ("waits", {"admission": admission}),
        ("runs", {"admission": None}),
        ("runs", {"conditions": [finished]}),
        ("runs", {"reclaimablePods": [{"name": "main", "count": 1}]}),
    ):
        with pytest.raises(Refused, match="only kuota can change this"):
            space.edit_workload(name, {"status": status}, "status")


def test_yaml_is_read_as_kubectl_reads_it(cluster):
    text = """apiVersion: example.com/v1
kind: Note
metadata: {name: note}
base: &base {a: 1}
spec: {<<: *base, list: [y, N, on, Off, yEs, "no", 010, 0o17, 0x1f, 1_000, 1e3, 1.5, .5, 1:30, 2027-01-02, ~, 1Gi, 08]}
"""
    cluster.add_kind("example.com", "v1", "Note")
    printed = eventually(
        lambda: json.loads(
            cluster.kubectl("create", "--dry-run=client", "--validate=false", "-o", "json", "-f", "-", stdin=text)
        )
    )
    assert read_manifests(text.encode(), "f")[0]["spec"] == printed["spec"]
