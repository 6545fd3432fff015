"""The ProvisioningRequest check. The ids are rows of the known failures of job queues."""

import pytest

from tests.builders import GPU, PREEMPTING, SHARED, container, job, kueue, needs_shared, pod, pod_spec
from tests.controller.checks.test_admission_checks import checks, now
from tests.controller.topology.racks import RACK, Racks, in_one_rack
from tests.harness import Cluster, Space, condition, eventually, message, stays
from tests.kinds import pytorchjob

FUSE = "smarter-devices/fuse"
SIMULATED, MANUAL = "queued-provisioning.gke.io", "manual.example.com"
EXCLUDING = {"resources": {"excludeResourcePrefixes": ["smarter-devices/"]}}
CONSUME = "autoscaling.x-k8s.io/consume-provisioning-request"


def provisioned_queue(space, class_name=MANUAL, gpus=16, flavor="plain", retries=3, **spec):
    retry = {"backoffLimitCount": retries, "backoffBaseSeconds": 0}
    space.create(
        kueue(
            "ProvisioningRequestConfig",
            space.name,
            spec={"provisioningClassName": class_name, "retryStrategy": retry, **spec},
        )
    )
    reference = {"apiGroup": "kueue.x-k8s.io", "kind": "ProvisioningRequestConfig", "name": space.name}
    space.create(
        kueue(
            "AdmissionCheck",
            space.own("nodes"),
            spec={"controllerName": "kueue.x-k8s.io/provisioning-request", "parameters": reference},
        )
    )
    strategy = {"admissionChecks": [{"name": space.own("nodes")}]}
    space.queue(
        {GPU: gpus, "cpu": 100, FUSE: 100}, flavor=flavor, admissionChecksStrategy=strategy, preemption=PREEMPTING
    )


def request(space, attempt=1):
    (found,) = eventually(
        lambda: [r for r in space.list("ProvisioningRequest") if r["metadata"]["name"].endswith(f"-{attempt}")]
    )
    return found


def answer(space, attempt=1, details=None, **conditions):
    written = [
        {
            "type": kind,
            "status": str(holds),
            "reason": "Test",
            "message": f"{kind} is {holds}",
            "lastTransitionTime": now(),
        }
        for kind, holds in conditions.items()
    ]
    status = {"conditions": written, "provisioningClassDetails": details}
    space.patch("ProvisioningRequest", request(space, attempt)["metadata"]["name"], {"status": status}, "status")


def leftovers(space):
    return space.names("ProvisioningRequest") | space.names("PodTemplate")


def test_pods_are_placed_once_their_nodes_have_come_and_only_on_those(space):
    racks = Racks(space, "a0 a1", name="unused")
    only_new = {"nodeSelector": [{"key": RACK, "valueFromProvisioningClassDetail": "Rack"}]}
    provisioned_queue(space, flavor=space.name, podSetUpdates=only_new)
    space.create(in_one_rack("train", 2))
    answer(space, details={"Rack": "b"}, Provisioned=True)
    eventually(lambda: "cannot be placed yet" in message(space.workload("train"), "Admitted"))
    (pods,) = space.workload("train")["status"]["admission"]["podSetAssignments"]
    assert pods["delayedTopologyRequest"] == "Pending" and not space.running()
    eventually(lambda: space.events(space.workload("train")["metadata"]["name"])["SecondPassFailed"])
    racks.add("b0", "b1")
    eventually(lambda: racks.nodes_of("train"), ["b0", "b1"])
    assert space.workload("train")["status"]["admission"]["podSetAssignments"][0]["delayedTopologyRequest"] == "Ready"


def with_fuse(kind):
    manifest = {"Pod": pod("a", gpus=1), "Job": job("a", gpus=1), "PyTorchJob": pytorchjob("a", master=False)}[kind]
    spec = manifest["spec"]
    spec = (
        spec
        if kind == "Pod"
        else (spec if kind == "Job" else spec["pytorchReplicaSpecs"]["Worker"])["template"]["spec"]
    )
    spec["containers"][0]["resources"]["limits"][FUSE] = 1
    spec["initContainers"] = [container("mount", **{FUSE: 1})]
    return manifest


@pytest.mark.parametrize("kind", ["Pod", "Job", "PyTorchJob"])
def test_c2_without_the_exclusion_provisioning_fails_and_says_why(space, kind):
    provisioned_queue(space, SIMULATED, retries=0)
    space.create(with_fuse(kind))
    eventually(lambda: space.state("a", "Evicted"), ("True", "DeactivatedDueToAdmissionCheck"))
    why = message(space.workload("a"), "Evicted")
    assert f"No node pool offers {FUSE}. No node advertises {FUSE}." in why and "excludeResourcePrefixes" in why


@pytest.mark.settings(**EXCLUDING)
@pytest.mark.parametrize("kind", ["Pod", "Job", "PyTorchJob"])
def test_c2_with_the_exclusion_it_runs_and_keeps_the_resource(space, kind):
    provisioned_queue(space, SIMULATED)
    space.create(with_fuse(kind))
    (running,) = eventually(lambda: space.pods("a", "Running"))
    assert [running["spec"][key][0]["resources"]["limits"][FUSE] for key in ("containers", "initContainers")] == [
        "1",
        "1",
    ]
    assert running["metadata"]["annotations"][CONSUME] == request(space)["metadata"]["name"]
    (template,) = space.list("PodTemplate")
    assert FUSE not in str(template["template"])
    assert template["template"]["spec"]["containers"][0]["resources"] == {"limits": {GPU: "1"}, "requests": {GPU: "1"}}
    eventually(space.usage, {GPU: "1"})
    space.finish("a")
    eventually(lambda: leftovers(space), set())


def test_nothing_looks_stale_after_a_restart_a_new_setting_or_a_policy_engine(space):
    provisioned_queue(space, parameters={"ttl": "1", "zone": "a"})
    manifest = with_fuse("Job")
    manifest["metadata"]["annotations"]["provreq.kueue.x-k8s.io/ttl"] = "600"
    space.create(manifest)
    assert request(space)["spec"]["parameters"] == {"ttl": "600", "zone": "a"}
    (template,) = space.names("PodTemplate")
    space.patch("PodTemplate", template, {"template": {"spec": {"initContainers": None, "priority": 5}}})
    uids = lambda: [
        obj["metadata"]["uid"]
        for kind in ("Workload", "ProvisioningRequest", "PodTemplate")
        for obj in space.list(kind)
    ]
    before = uids()
    space.cluster.configure(EXCLUDING)
    answer(space, Provisioned=True)
    eventually(space.running, {"a"})
    assert uids() == before


def test_c3_order_ownership_and_clean_up(space):
    provisioned_queue(space, gpus=1, flavor="spot-pool")
    space.create(job("a", priority="low", gpus=1))
    first = request(space)
    (template,) = space.list("PodTemplate")
    assert template["template"]["spec"]["nodeSelector"] == {"node-type": "spot"}
    assert first["spec"]["podSets"] == [{"count": 1, "podTemplateRef": {"name": template["metadata"]["name"]}}]
    eventually(lambda: space.list("PodTemplate")[0]["metadata"]["ownerReferences"][0]["uid"], first["metadata"]["uid"])

    answer(space, Accepted=True, Provisioned=False)
    eventually(lambda: checks(space)["nodes"]["message"], "Provisioned is False")
    answer(space, Provisioned=True)
    eventually(space.running, {"a"})
    space.delete("ProvisioningRequest", first["metadata"]["name"])
    stays(lambda: leftovers(space), set())

    space.edit_workload("a", {"spec": {"active": False}})
    eventually(space.usage, {})
    space.edit_workload("a", {"spec": {"active": True}})
    request(space)
    space.edit_workload("a", {"spec": {"active": False}})
    eventually(lambda: leftovers(space), set())


def test_c3_no_request_is_made_until_its_template_exists(space):
    provisioned_queue(space)
    with space.cluster.failing(space, "podtemplates", "true", ["CREATE"], refusing=True):
        space.create(job("a", gpus=1))
        eventually(lambda: "Cannot ask for nodes" in checks(space)["nodes"]["message"])
        assert leftovers(space) == set()


def test_c1_each_failure_gives_one_retry_up_to_the_limit(space):
    provisioned_queue(space, retries=2)
    space.create(job("a", gpus=1))
    answer(space, 1, Failed=True)
    answer(space, 2, BookingExpired=True)
    request(space, 3)
    assert checks(space)["nodes"]["retryCount"] == 2
    answer(space, 3, Failed=True)
    eventually(lambda: space.workload("a")["spec"]["active"], False)
    eventually(lambda: leftovers(space), set())


def test_a_running_job_outlives_its_booking_but_not_its_nodes(space):
    details = {
        "nodeSelector": [{"key": key, "valueFromProvisioningClassDetail": key} for key in ("node-type", "absent")]
    }
    provisioned_queue(space, podSetUpdates=details)
    space.create(job("a", gpus=1))
    answer(space, details={"node-type": "spot"}, Provisioned=True)
    eventually(lambda: pod_spec(space.get("Job", "a"))["nodeSelector"], {"node-type": "spot"})
    answer(space, Provisioned=True, BookingExpired=True)
    stays(space.running, {"a"}, seconds=0.5)
    answer(space, Provisioned=True, BookingExpired=True, CapacityRevoked=True)
    eventually(lambda: space.state("a", "Evicted"), ("True", "DeactivatedDueToAdmissionCheck"))


def test_new_settings_replace_a_request_that_still_waits(space):
    provisioned_queue(space)
    space.create(job("a", gpus=1))
    request(space)
    space.patch("ProvisioningRequestConfig", space.name, {"spec": {"parameters": {"zone": "b"}}})
    eventually(lambda: request(space)["spec"]["parameters"], {"zone": "b"})
    stays(lambda: len(leftovers(space)), 2)


def test_only_managed_resources_are_provisioned(space):
    provisioned_queue(space, managedResources=[GPU])
    space.create(job("a", cpu=1))
    eventually(space.running, {"a"})
    assert leftovers(space) == set()


@pytest.mark.parametrize(
    ("policy", "counts"),
    [(None, [1, 1]), ("IdenticalPodTemplates", [1, 1]), ("IdenticalWorkloadSchedulingRequirements", [2])],
)
def test_merging_and_a_resized_job(space, policy, counts):
    provisioned_queue(space, gpus=4, podSetMergePolicy=policy)
    manifest = pytorchjob("a", workers=3, gpus=4, annotations={"kuota.dev/gpus": "16,4"})
    manifest["spec"]["pytorchReplicaSpecs"]["Master"]["template"]["spec"]["containers"][0]["args"] = ["--lead"]
    space.create(manifest)
    assert [pods["count"] for pods in request(space)["spec"]["podSets"]] == counts
    assert {
        t["template"]["spec"]["containers"][0]["resources"]["requests"][GPU] for t in space.list("PodTemplate")
    } == {"2"}
    answer(space, Provisioned=True)
    eventually(lambda: [CONSUME in pod["metadata"]["annotations"] for pod in space.pods("a", "Running")], [True, True])


def test_a_check_says_when_its_config_is_missing(space):
    provisioned_queue(space)
    active = lambda: condition(space.get("AdmissionCheck", space.own("nodes")), "Active")
    eventually(active, ("True", "Active"))
    space.delete("ProvisioningRequestConfig", space.name)
    eventually(active, ("False", "BadParametersRef"))


def test_a_crash_after_any_write_leaves_no_duplicate_and_no_orphan(space):
    provisioned_queue(space)
    space.create(job("a", gpus=1))
    request(space)

    def sound():
        requests = space.list("ProvisioningRequest")
        assert len(requests) <= 1
        assert all(
            pods["podTemplateRef"]["name"] in space.names("PodTemplate")
            for r in requests
            for pods in r["spec"]["podSets"]
        )

    with space.cluster.dying_after_each_write(
        ("workloads", "provisioningrequests", "podtemplates"), sound
    ) as limp_until:
        answer(space, 1, Failed=True)
        limp_until(lambda: [name for name in space.names("ProvisioningRequest") if name.endswith("-2")])
        answer(space, 2, Provisioned=True)
        limp_until(lambda: space.pods("a", "Running"))
        space.finish("a")
        assert limp_until(lambda: not leftovers(space)) >= 10


@needs_shared
def test_kueues_example_works_unchanged(cluster):
    folder = SHARED / "samples/kueue/provisioning"
    cluster.kubectl("apply", "-f", folder / "provisioning-setup.yaml")
    cluster.kubectl("create", "-f", folder / "sample-job.yaml")
    eventually(lambda: cluster.kubectl("get", "pods").count("Running"), 3)
    assert (
        cluster.kubectl(
            "get", "provisioningrequests", "-o", "jsonpath={.items[0].spec.parameters.maxRunDurationSeconds}"
        )
        == "600"
    )
    cluster.kubectl("delete", "jobs", "--all")
    cluster.kubectl("delete", "-f", folder / "provisioning-setup.yaml")


def test_a_cluster_that_gains_only_v1beta1_later():
    with Cluster(crds=[], operator=False) as cluster:
        space = Space(cluster.furnish(), "old")
        provisioned_queue(space)
        eventually(
            lambda: condition(space.get("AdmissionCheck", "old-nodes"), "Active"), ("False", "NoProvisioningAPI")
        )
        cluster.add_kind("autoscaling.x-k8s.io", "v1beta1", "ProvisioningRequest")
        cluster.versions = cluster.versions | {"ProvisioningRequest": "autoscaling.x-k8s.io/v1beta1"}
        space.create(job("a", gpus=1))
        answer(space, Provisioned=True)
        eventually(space.running, {"a"})
