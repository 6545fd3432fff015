"""The ways into a cluster and out of it. The tests share one cluster, and each leaves it without kuota."""

import json
import re
import shutil
from pathlib import Path

import pytest

from kuota.kube import certificates
from tests.builders import GPU, KUEUE, job, kueue, pod
from tests.harness import ADMISSION, Cluster, Refused, Space, eventually, read_yaml, real_crds
from tests.hosting import NAMESPACE, Hosted, hosting, on_loopback, write

DEPLOY = Path(__file__).parents[2] / "deploy"
OPTED_IN = {"kueue.openshift.io/managed": "true"}
CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


@pytest.fixture(scope="module")
def cluster():
    with Cluster(kuota=False) as cluster:
        for crd in real_crds("cert-manager.io"):
            cluster.create(crd)
        for kind in () if real_crds("cert-manager.io") else ("Issuer", "Certificate"):
            cluster.add_kind("cert-manager.io", "v1", kind)
        for kind in ("ServiceMonitor", "PrometheusRule"):
            cluster.add_kind("monitoring.coreos.com", "v1", kind)
        # OpenShift's restricted profile asks for the same as this one.
        Space(cluster, NAMESPACE, {"pod-security.kubernetes.io/enforce": "restricted"})
        yield cluster


def overlay(folder, base, settings):
    """An overlay of the kind that a user writes, here to move the controller to free loopback ports."""
    if not (folder / "deploy").exists():
        shutil.copytree(DEPLOY, folder / "deploy")
        for name in ("crds", "controller"):
            path = folder / f"deploy/controller/{name}.yaml"
            ports = {"9443": settings["webhook"]["port"], "8082": settings["visibilityServer"]["bindPort"]}
            path.write_text(re.sub("9443|8082", lambda port: str(ports[port[0]]), path.read_text()))
    (folder / "own").mkdir(exist_ok=True)
    write(folder / "own/90-own.json", settings)
    generator = {"name": "kuota-config", "namespace": NAMESPACE, "behavior": "merge", "files": ["90-own.json"]}
    write(folder / "own/kustomization.yaml", {"resources": [f"../deploy/{base}"], "configMapGenerator": [generator]})
    return folder / "own"


def hooked(cluster):
    hooks = cluster.call("GET", cluster.path("MutatingWebhookConfiguration", name="zzz-kuota", version=ADMISSION))
    return {rule["resources"][0] for rule in hooks["webhooks"][0]["rules"]}


def await_controller(cluster):
    insight = cluster.path("APIService", name="v1alpha1.insight.kuota.dev", version="apiregistration.k8s.io/v1")
    eventually(lambda: cluster.call("GET", insight)["status"]["conditions"][0]["status"], "True", 60)


def test_from_git_on_openshift_and_out_again(cluster, tmp_path):
    hosted, settings = Hosted(cluster, "kuota", "kuota"), on_loopback()
    with hosting(hosted):
        cluster.kubectl("apply", "-k", own := overlay(tmp_path, "openshift", settings))
        await_controller(cluster)
        for folder in ("monitoring", "queues-by-gpu", "queues"):
            cluster.kubectl("apply", "-k", DEPLOY / folder)
        inside, outside = Space(cluster, "opted-in", OPTED_IN), Space(cluster, "not-opted-in")
        inside.create(kueue("LocalQueue", "main", spec={"clusterQueue": "main"}))
        inside.create(job("fits", gpus=8))
        eventually(inside.running, {"fits"})
        inside.create(job("waits", gpus=8))
        assert outside.create(job("free", cpu=1))["spec"]["suspend"] is False

        outside.create(kueue("LocalQueue", "main", spec={"clusterQueue": "main"}))
        assert "its jobs run outside quota" in cluster.warnings
        for local in (obj for obj in read_yaml(DEPLOY / "queues/queues.yaml") if obj["kind"] == "LocalQueue"):
            assert cluster.create(job("big", gpus=16), local["metadata"]["namespace"], dryRun="All")["spec"]["suspend"]

        assert {"pods", "deployments", "statefulsets", "mpijobs"} <= hooked(cluster)
        resource = tmp_path / "deploy/openshift/20-kueue.yaml"
        resource.write_text(resource.read_text().replace("- MPIJob", ""))
        cluster.kubectl("apply", "-k", own)
        eventually(lambda: "mpijobs" not in hooked(cluster), seconds=60)
        eventually(lambda: inside.create(pod("gated", gpus=1)), seconds=60)
        assert inside.get("Pod", "gated")["spec"]["schedulingGates"]

        for doomed in (f"{CRDS}/clusterqueues.kueue.x-k8s.io", f"/api/v1/namespaces/{NAMESPACE}"):
            with pytest.raises(Refused, match="kuota's queues depend on it"):
                cluster.call("DELETE", doomed)
        asked = cluster.kuota("uninstall", check=False)
        assert "clusterqueues.kueue.x-k8s.io, with its objects (1)" in asked and "waiting Pods (1)" in asked
        assert f"Cluster: context kuota-sandbox ({cluster.box.plane.url})\nRemove them?" in asked
        assert hosted.running and inside.list("Workload")
        cluster.kuota("uninstall", "--yes")
        assert "Traceback" not in hosted.log() and "forbidden" not in hosted.log()
    released = inside.get("Pod", "gated")
    assert "schedulingGates" not in released["spec"] and "finalizers" not in released["metadata"]
    assert inside.names("Job") == {"fits", "waits"} and inside.running() == {"fits"}
    assert KUEUE[:-1] not in cluster.kubectl("get", "crds,apiservices", "-o", "name")
    assert "not installed" in cluster.kuota("uninstall")


def test_with_a_certificate_from_elsewhere(cluster, tmp_path):
    """No cert-manager runs here, so the test fills the Secret."""
    with hosting(Hosted(cluster, "kuota", "kuota")):
        files = {name: pem.decode() for name, pem in certificates.issue([f"kuota.{NAMESPACE}.svc"]).items()}
        metadata = {"name": "kuota-certificate", "labels": {"app.kubernetes.io/name": "kuota"}}
        cluster.create({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": files}, NAMESPACE)
        settings = on_loopback()
        settings["webhook"]["certDir"] = str(Hosted(cluster, "kuota", "kuota").root / "etc/kuota/certificate")
        cluster.kubectl("apply", "-k", overlay(tmp_path, "cert-manager", settings))
        await_controller(cluster)
        old = kueue("ClusterQueue", "old", "v1beta1", spec={"cohort": "converted"})
        eventually(lambda: cluster.create(old))
        assert cluster.call("GET", cluster.path("ClusterQueue", name="old"))["spec"]["cohortName"] == "converted"
        cluster.kuota("uninstall", "--yes")


def test_each_folder_applies_as_it_stands(cluster):
    """No Pod runs here, so the webhooks are taken out of the way of the queues."""
    for folder in ("cert-manager", "openshift", "controller"):
        cluster.kubectl("apply", "-k", DEPLOY / folder)
    cluster.kubectl("delete", "validatingwebhookconfiguration", "kuota")
    cluster.kubectl("wait", "--for=condition=Established", "crds", "--all")
    cluster.kubectl("apply", "-k", DEPLOY / "argocd")
    assert "clusterqueue.kueue.x-k8s.io/main" in cluster.kubectl("get", "clusterqueues", "-o", "name")
    cluster.kuota("uninstall", "--yes")


def test_the_command_installs_least_privilege(cluster, tmp_path):
    config = write(tmp_path / "config.json", on_loopback(integrations={"frameworks": ["batch/job"]}))
    command = ["install", "--image", "example.com/kuota:1", "--config", config]
    with hosting(Hosted(cluster, "kuota", "kuota")):
        cluster.kuota(*command)
        await_controller(cluster)
        cluster.kubectl("get", "-f", "-", stdin=cluster.kuota(*command, "--dry-run"))
        cluster.furnish()
        space = Space(cluster, "team")
        space.queue(1)
        space.create(job("a", gpus=1))
        eventually(space.usage, {GPU: "1"})

        def may(user, verb, resource, group="", namespace="team"):
            attributes = {"verb": verb, "resource": resource, "group": group, "namespace": namespace}
            review = {"spec": {"user": user, "resourceAttributes": attributes}}
            return cluster.call("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", review)["status"][
                "allowed"
            ]

        controller = f"system:serviceaccount:{NAMESPACE}:kuota"
        assert may(controller, "patch", "jobs", "batch") and not may(controller, "create", "jobs", "batch")
        assert not any(may(controller, *what) for what in (("get", "secrets"), ("create", "pods"), ("delete", "nodes")))
        cluster.kubectl("create", "rolebinding", "user", "-n", "team", "--clusterrole=kuota-user", "--user=tenant")
        eventually(lambda: may("tenant", "list", "workloads", KUEUE[:-1]))
        assert not any(may("tenant", "patch", plural, KUEUE[:-1]) for plural in ("workloads", "localqueues"))
        cluster.kuota("uninstall", "--yes")


def test_migrate_reports_what_is_in_the_way_and_writes_nothing(cluster, tmp_path):
    """Kueue's installation is only outlined here; test_migration.py runs the real one."""
    assert "nothing to move" in cluster.kuota("migrate", "--dry-run", check=False)
    for crd in read_yaml(DEPLOY / "controller/crds.yaml"):
        cluster.create(crd | {"spec": crd["spec"] | {"conversion": {"strategy": "None"}}})
    cluster.add_kind("kueue.openshift.io", "v1", "Kueue")
    cluster.add_kind("argoproj.io", "v1alpha1", "Application")
    cluster.add_kind("ray.io", "v1", "RayService")
    cluster.kubectl("-n", NAMESPACE, "create", "deployment", "kueue", "--image=kueue", "--replicas=0")
    cluster.kubectl("-n", NAMESPACE, "expose", "deployment", "kueue", "--port=443")
    service = {"namespace": NAMESPACE, "name": "kueue", "path": "/validate-kueue-x-k8s-io-v1beta2-workload"}
    hook = {"name": "vworkload.kb.io", "clientConfig": {"service": service}, "sideEffects": "None"}
    hooks = {"apiVersion": ADMISSION, "kind": "ValidatingWebhookConfiguration", "metadata": {"name": "kueue"}}
    cluster.create(hooks | {"webhooks": [hook | {"admissionReviewVersions": ["v1"]}]})
    assert "kuota has all" in cluster.kuota("migrate", "--dry-run")
    asked = cluster.kuota("migrate", "--image", "kuota", "--backup-dir", tmp_path, check=False)
    assert f"Cluster: context kuota-sandbox ({cluster.box.plane.url})\nStop Kueue" in asked

    def make(api_version, kind, name, **fields):
        obj = {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "labels": labels}, **fields}
        cluster.kubectl("create", "--validate=false", "-f", "-", stdin=json.dumps(obj))

    labels = {KUEUE + "queue-name": "main"}
    cluster.create(kueue("MultiKueueConfig", "all", spec={"clusters": ["a"], "quotaManagement": "Automated"}))
    make("ray.io/v1", "RayService", "serve")
    make("argoproj.io/v1alpha1", "Application", "platform", spec={"syncPolicy": {"automated": {}}})
    synced = {"status": {"resources": [{"kind": "Deployment", "namespace": NAMESPACE, "name": "kueue"}]}}
    cluster.call("PATCH", "/apis/argoproj.io/v1alpha1/namespaces/default/applications/platform/status", synced)
    make("kueue.openshift.io/v1", "Kueue", "cluster", spec={"managementState": "Managed"})
    report = cluster.kuota("migrate", "--image", "kuota", "--yes", "--backup-dir", tmp_path, check=False)
    for expected in (
        "MultiKueueConfig all: spec.quotaManagement",
        "RayService default/serve",
        "Application default/platform syncs Kueue",
        "managementState to Unmanaged",
    ):
        assert expected in report
    assert not list(tmp_path.iterdir()) and "not installed" in cluster.kuota("uninstall")
    assert "use `kuota migrate`" in cluster.kuota("install", "--image", "kuota", check=False)
    for content in ("[]", "{", json.dumps({"items": [1]})):
        (tmp_path / "backup").write_text(content)
        assert "not a backup" in cluster.kuota("migrate", "--back", tmp_path / "backup", check=False)
