"""kuota's webhooks beside other tools', and the ways in which a queue label can come to an object."""

import re

import pytest

from kuota.api import names
from kuota.api.documents import reach
from kuota.api.timing import EXPECTED_RUNTIME, MIN_RUNTIME
from kuota.install.hooks import MUTATING_NAME, default_queue_namespaces
from tests.builders import GPU, cluster_queue, group, job, kueue, metadata, pod, pod_spec, workload
from tests.harness import ADMISSION, Refused, eventually, stays
from tests.kinds import KINDS, manifest, runtime, serving, trainjob
from tests.other_webhook import other_webhook

GATE = [{"name": names.ADMISSION_GATE}, {"name": names.TOPOLOGY_GATE}]
RETRIES_NEVER = {"provisioningClassName": "c", "retryStrategy": {"backoffMaxSeconds": 2**62}}
MUTATING = "MutatingWebhookConfiguration"


def add_queue_label(obj):
    reach(obj, "metadata.labels")[names.QUEUE] = "main"


def running(space):
    return {pod["metadata"]["name"] for pod in space.pods(phase="Running")}


def test_what_another_tool_labels_is_held(space):
    space.queue(1)
    with other_webhook(space, "kyverno-resource-mutating-webhook-cfg", ["jobs", "pods"], add_queue_label):
        assert space.create(job("first", queue=None, gpus=1))["spec"]["suspend"]
        eventually(lambda: running(space))
        assert space.create(pod("second", queue=None, gpus=1))["spec"]["schedulingGates"] == GATE
        eventually(lambda: space.state("second")[0], "False")
    assert len(space.list("Workload")) == 2


def test_what_a_still_later_webhook_labels_is_refused(space):
    with other_webhook(space, "zzzz", ["*"], add_queue_label):
        for kind, build in KINDS.items():
            *needed, last = build(kind.lower(), queue=None)
            if kind == "TrainJob":
                space.create(*needed)
            with pytest.raises(Refused, match="a name that sorts before zzz-kuota"):
                space.create(last)


def test_a_later_webhook_cannot_release_a_job_and_its_edits_are_applied_once(space):
    def release(obj):
        obj["spec"]["suspend"] = False
        reach(obj, "metadata.annotations")["example.com/seen"] = "true"

    space.create(runtime())
    resizable = {"annotations": {"kuota.dev/gpus": "2,1"}}
    plain = space.create(job("plain", pods=2, gpus=1, **resizable))
    with other_webhook(space, "zzzz", ["jobs", "trainjobs"], release):
        again = space.create(job("again", pods=2, gpus=1, **resizable))
        train = space.create(trainjob("train", **resizable))
    assert again["spec"]["suspend"] and pod_spec(again) == pod_spec(plain)
    assert train["spec"]["suspend"]
    assert space.names("TrainingRuntime") == {"torch", train["spec"]["runtimeRef"]["name"]}


def test_a_trainjob_is_passed_on_only_once_trainer_knows_its_runtime(space):
    space.create(runtime())
    answers = iter([False] * 3)  # Its cache lags by three looks.

    def like_trainer(obj):
        name = obj["spec"]["runtimeRef"]["name"]
        return None if next(answers, True) else f'TrainingRuntime.trainer.kubeflow.org "{name}" not found'

    with other_webhook(space, "zzzz", ["trainjobs"], like_trainer):
        space.create(trainjob("train", annotations={"kuota.dev/gpus": "2,1"}))
    assert len(space.names("TrainingRuntime")) == 2


@pytest.mark.parametrize("driver", [pod, job])
def test_the_pods_that_a_pod_owns_are_queued_each(space, driver):
    rbac = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": "spark"}}
    binding = {"roleRef": {"kind": "Role", "name": "spark"}, "subjects": [{"kind": "User", "name": "spark"}]}
    rules = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["create"]}]
    space.create(rbac | {"kind": "Role", "rules": rules}, rbac | {"kind": "RoleBinding", **binding})
    space.queue(2)
    space.create(driver("driver", gpus=1))
    meta = eventually(lambda: space.pods(phase="Running"))[0]["metadata"]
    owner = {"apiVersion": "v1", "kind": "Pod", "name": meta["name"], "uid": meta["uid"], "controller": True}
    for name, user in (("executor-1", "spark"), ("executor-2", None)):
        executor = pod(name, gpus=1)
        executor["metadata"]["ownerReferences"] = [owner]
        assert space.create(executor, user=user)["spec"]["schedulingGates"] == GATE
    eventually(space.usage, {GPU: "2"})
    stays(lambda: running(space), {meta["name"], "executor-1"}, seconds=0.5)


@pytest.mark.parametrize("kind", ["CronJob", "DaemonSet", "ReplicaSet", "ReplicationController"])
def test_a_queue_label_that_no_job_or_pod_would_get_is_refused(space, kind):
    obj, template = serving(kind, "x", count=0), "spec.template"
    if kind == "CronJob":
        spec = {"schedule": "0 0 1 1 *", "jobTemplate": {"spec": job("x")["spec"]}}
        obj, template = manifest("batch/v1", kind, spec, "x"), "spec.jobTemplate"
    elif kind == "ReplicationController":
        obj["apiVersion"], obj["spec"]["selector"] = "v1", {"app": "x"}
    with pytest.raises(Refused, match=f"put the label in {template}.metadata.labels"):
        space.create(obj)
    add_queue_label(reach(obj, template))
    space.create(obj)
    reach(unlabelled := {}, f"{template}.metadata.labels")[names.QUEUE] = None
    with pytest.raises(Refused, match="put the label in"):
        space.patch(kind, "x", unlabelled)


def test_gated_pods_can_be_given_their_queue_and_group_later(space):
    space.queue(2)
    for name in "ab":
        early = pod(name, queue=None, annotations={names.SUSPENDING_PARENT: "other-controller"}, gpus=1)
        early["spec"]["schedulingGates"] = GATE[:1]
        space.create(early)
    labels = {names.QUEUE: "main", names.POD_GROUP: "g", names.MANAGED: "true"}
    for name in "ab":
        space.patch("Pod", name, {"metadata": {"labels": labels, "annotations": {names.POD_GROUP_SIZE: "2"}}})
    eventually(lambda: running(space), {"a", "b"})
    assert space.names("Workload") == {"g"}


def test_a_toleration_is_not_added_twice_however_it_is_spelt(space):
    own = {"key": "gpu", "value": "true", "effect": "NoSchedule"}
    space.create(kueue("ResourceFlavor", space.own("tainted"), spec={"tolerations": [own | {"operator": "Equal"}]}))
    space.queue([group({space.own("tainted"): {GPU: 1}})])
    tolerant = job("a", gpus=1)
    pod_spec(tolerant)["tolerations"] = [own]
    space.create(tolerant)
    eventually(space.running, {"a"})
    assert pod_spec(space.get("Job", "a"))["tolerations"] == [own]


def test_a_default_queue_catches_the_very_next_job(spaces):
    for space in (spaces() for _ in range(5)):
        space.create(kueue("LocalQueue", "default", spec={"clusterQueue": "none"}))
        assert space.create(job("bare", queue=None))["spec"]["suspend"]


def test_an_upgrade_replaces_the_former_registration_and_keeps_the_default_queues(space):
    cluster, path = space.cluster, space.cluster.path(MUTATING, name=MUTATING_NAME, version=ADMISSION)
    space.queue(1, "default")
    cluster.kill()
    cluster.create(cluster.call("GET", path) | {"metadata": {"name": "kuota"}})
    cluster.call("DELETE", path)
    for _ in range(2):
        cluster.wait(cluster.box.install_kuota({}))
        assert space.names(MUTATING) == {MUTATING_NAME}
        assert space.name in default_queue_namespaces(cluster.call("GET", path))


def test_amounts_and_durations_beyond_what_kubernetes_can_hold_are_refused(space):
    forever = "999999999999999999h"
    for bad, problem in (
        (cluster_queue("q", "1e100"), "nominalQuota: 1e100 is above the largest quantity"),
        (cluster_queue("q", {GPU: (1, "9Ei")}, cohortName="c"), "borrowingLimit: 9Ei is above"),
        (cluster_queue("q", 1, fairSharing={"weight": "1e-320"}), "must be 0, or above 1n"),
        (kueue("LocalQueue", "q", spec={"fairSharing": {"weight": "1e999"}}), "largest quantity"),
        (cluster_queue("q", 1) | {"metadata": metadata("q", annotations={MIN_RUNTIME: forever})}, "longest duration"),
        (job("a", annotations={EXPECTED_RUNTIME: forever}), "longest duration"),
        (job("a", gpus=1, annotations={"kuota.dev/gpus": "1", "kuota.dev/shrink-after": forever}), "longest duration"),
        (workload("w", memory="1e100"), "largest quantity"),
        (workload("w", count=2**31), "less than or equal to 2147483647"),
        (kueue("ProvisioningRequestConfig", "p", spec=RETRIES_NEVER), "less than or equal to 2147483647"),
    ):
        with pytest.raises(Refused, match=problem):
            space.create(bad)


def test_the_largest_quota_works(space):
    for name in ("main", "other"):
        space.queue({GPU: "8Ei", "cpu": 2**63 - 1}, name, cohortName="vast")
    space.create(job("a", gpus=1, cpu=1, annotations={EXPECTED_RUNTIME: "2562047h"}))
    eventually(space.running, {"a"})
    assert space.own("main") in space.cluster.kuota("status", "-n", space.name)


def test_a_cohort_leaves_the_metrics_with_its_object_and_its_last_member(space):
    space.create(kueue("Cohort", space.own("team"), spec={"parentName": space.own("implied")}))
    space.queue(1, cohortName="team")
    space.create(job("a", gpus=1))
    series = lambda: {line.partition("{")[0] for line in space.cluster.metrics().splitlines() if cohort.search(line)}
    cohort = re.compile(f'[{{,]cohort="{space.name}-')
    eventually(lambda: {"kueue_cohort_info", "kueue_cohort_subtree_admitted_workloads_total"} <= series())
    space.clean_up()
    eventually(series, set())
