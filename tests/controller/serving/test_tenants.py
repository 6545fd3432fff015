"""A tenant who can only write Jobs in one namespace stays within quota, whatever the Job claims."""

import pytest

from kuota.api import names
from tests.builders import GPU, job, kueue
from tests.harness import Refused, eventually, stays

TENANT = {"user": "tenant"}


@pytest.fixture
def full(space):
    """A namespace whose one GPU is taken by the Job `holder`."""
    rbac = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": "tenant"}}
    binding = {"roleRef": {"kind": "Role", "name": "tenant"}, "subjects": [{"kind": "User", "name": "tenant"}]}
    rules = [{"apiGroups": ["batch"], "resources": ["jobs"], "verbs": ["*"]}]
    space.create(rbac | {"kind": "Role", "rules": rules}, rbac | {"kind": "RoleBinding", **binding})
    space.queue(1)
    eventually(lambda: space.create(job("holder", gpus=1), **TENANT))
    eventually(space.usage, {GPU: "1"})
    return space


def owner(obj, **changes):
    named = {key: obj["metadata"][key] for key in ("name", "uid")}
    return [{"apiVersion": obj["apiVersion"], "kind": obj["kind"], "controller": True, **named, **changes}]


def assert_within_quota(space):
    stays(space.running, {"holder"})
    assert [pod["metadata"]["labels"]["job-name"] for pod in space.pods()] == ["holder"]
    assert space.usage() == {GPU: "1"}


def test_forged_labels_annotations_and_owners_start_nothing(full):
    holder, admitted = full.get("Job", "holder"), full.workload("holder")
    uid, workload = holder["metadata"]["uid"], admitted["metadata"]["name"]
    claims = {
        names.MANAGED: "true",
        names.JOB_UID: uid,
        names.POD_OF: uid,
        names.WORKLOAD: workload,
        names.PREBUILT_WORKLOAD: workload,
        names.POD_GROUP: workload,
        names.IS_GROUP_WORKLOAD: "true",
        names.SUSPENDING_PARENT: "statefulset",
        names.STOPPING: "true",
        names.ORIGIN: "multikueue",
        names.WORKER_POD: "true",
        names.CLUSTER_QUEUE: "another",
    }
    forgeries = [{part: {key: value}} for key, value in claims.items() for part in ("labels", "annotations")]
    forgeries.remove({"annotations": {names.POD_OF: uid}})  # That is refused, as kuota has no such annotation.
    forgeries += [{"ownerReferences": owner(admitted)}, {"ownerReferences": owner(holder, controller=False)}]
    for number, forgery in enumerate(forgeries):
        manifest = job(f"forged-{number}", gpus=1)
        for part, value in forgery.items():
            manifest["metadata"][part] = (
                manifest["metadata"].get(part, {}) | value if isinstance(value, dict) else value
            )
        assert full.create(manifest, **TENANT)["spec"]["suspend"], forgery
        assert full.patch("Job", f"forged-{number}", {"spec": {"suspend": False}}, **TENANT)["spec"]["suspend"], forgery
    child = job("child", gpus=1)
    child["metadata"]["ownerReferences"] = owner(holder)
    with pytest.raises(Refused, match="only the controller of a queued Job"):
        full.create(child, **TENANT)
    assert_within_quota(full)


def test_a_parent_that_is_queued_later_does_not_set_its_child_free(full):
    parent = job("parent", queue=None)
    parent["spec"]["suspend"] = True
    child = job("child", gpus=1)
    child["metadata"]["ownerReferences"] = owner(full.create(parent, **TENANT))
    full.create(child, **TENANT)
    full.patch("Job", "parent", {"metadata": {"labels": {names.QUEUE: "missing"}}}, **TENANT)
    full.workload("parent")
    with pytest.raises(Refused, match="runs on the quota of a Job"):
        full.patch("Job", "child", {"spec": {"suspend": False}}, **TENANT)
    assert_within_quota(full)


def test_the_default_queue_cannot_be_shaken_off(full):
    full.create(kueue("LocalQueue", "default", spec={"clusterQueue": full.own("main")}))
    full.create(job("unlabelled", queue=None, gpus=1), **TENANT)
    freed = {"metadata": {"labels": {names.QUEUE: None}}, "spec": {"suspend": False}}
    with pytest.raises(Refused, match="cannot be removed where there is a default LocalQueue"):
        full.patch("Job", "unlabelled", freed, **TENANT)
    assert_within_quota(full)


def test_an_unlabelled_child_cannot_be_enlarged_or_disowned_where_there_is_a_default_queue(full):
    full.create(kueue("LocalQueue", "default", spec={"clusterQueue": full.own("main")}))
    child = job("child", queue=None, gpus=1)
    child["metadata"]["ownerReferences"], child["spec"]["suspend"] = owner(full.get("Job", "holder")), True
    assert names.QUEUE not in full.create(child)["metadata"].get("labels", {})
    stays(full.running, {"holder"})
    with pytest.raises(Refused, match="runs on the quota of a Job"):
        full.patch("Job", "child", {"spec": {"parallelism": 8}}, **TENANT)
    with pytest.raises(Refused, match="only the controller of a queued Job can take from it"):
        full.patch("Job", "child", {"metadata": {"ownerReferences": None}}, **TENANT)
    assert_within_quota(full)
