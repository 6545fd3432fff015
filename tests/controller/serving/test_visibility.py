"""The aggregated API, asked through the API server."""

import pytest
import requests

from tests.builders import job, kueue
from tests.harness import Refused, condition, eventually

VISIBILITY = "/apis/visibility.kueue.x-k8s.io/"
RBAC = "rbac.authorization.k8s.io"


def places(cluster, path, version="v1beta2", **options):
    items = cluster.call("GET", f"{VISIBILITY}{version}/{path}/pendingworkloads", **options)["items"]
    return [
        (i["metadata"]["ownerReferences"][0]["name"], i["positionInClusterQueue"], i["positionInLocalQueue"])
        for i in items
    ]


def test_pending_workloads_come_in_order_and_in_pages(cluster, space):
    space.queue(1)
    space.create(kueue("LocalQueue", "side", spec={"clusterQueue": space.own("main")}), job("running", gpus=1))
    eventually(space.running, {"running"})
    for name, queue, priority in (("c", "main", "low"), ("b", "side", "medium"), ("a", "main", "high")):
        space.create(job(name, queue, priority, gpus=1))
    whole, local = f"clusterqueues/{space.own('main')}", f"namespaces/{space.name}/localqueues/main"
    eventually(lambda: places(cluster, whole), [("a", 0, 0), ("b", 1, 0), ("c", 2, 1)])
    assert places(cluster, whole, "v1beta1", offset=1, limit=1) == [("b", 1, 0)]
    assert places(cluster, local) == [("a", 0, 0), ("c", 2, 1)]
    assert places(cluster, local, offset=1) == [("c", 2, 1)]
    for path, options, status in (("clusterqueues/none", {}, 404), (local + "x", {}, 404), (whole, {"limit": -1}, 400)):
        with pytest.raises(Refused) as refusal:
            places(cluster, path, **options)
        assert refusal.value.status == status


def test_a_tenant_sees_its_own_local_queue_only(cluster, space):
    space.queue(0)
    rule = {"apiGroups": ["visibility.kueue.x-k8s.io"], "resources": ["localqueues/pendingworkloads"], "verbs": ["get"]}
    head = {"apiVersion": f"{RBAC}/v1", "metadata": {"name": "viewer"}}
    binding = {"roleRef": {"kind": "Role", "name": "viewer"}, "subjects": [{"kind": "User", "name": "tenant"}]}
    space.create(head | {"kind": "Role", "rules": [rule]}, head | {"kind": "RoleBinding", **binding}, job("a", gpus=1))
    eventually(lambda: places(cluster, f"namespaces/{space.name}/localqueues/main", user="tenant"), [("a", 0, 0)])
    with pytest.raises(Refused, match="forbidden"):
        places(cluster, f"clusterqueues/{space.own('main')}", user="tenant")


def test_only_the_front_proxy_may_say_who_calls(cluster, space):
    space.queue(0)
    folder, http = cluster.box.processes.folder, requests.Session()
    http.trust_env, http.verify = False, cluster.webhook_authority()
    url = f"https://127.0.0.1:{cluster.box.ports['visibility']}{VISIBILITY}v1beta2/clusterqueues/{space.own('main')}"
    url += "/pendingworkloads"
    admin = {"X-Remote-User": "someone", "X-Remote-Group": "system:masters"}
    proxy = (folder / "front-proxy-tls.crt", folder / "front-proxy-tls.key")
    eventually(lambda: http.get(url, headers=admin, cert=proxy).status_code, 200)
    assert http.get(url, headers={"X-Remote-User": "someone"}, cert=proxy).status_code == 403
    http.close()
    assert http.get(url, headers=admin).status_code == 401
    assert http.get(url, headers={"X-Kuota-Replica": "wrong", "X-Kuota-User": "{}"}).status_code == 401
    with pytest.raises(requests.ConnectionError):
        http.get(url, headers=admin, cert=(folder / "tls.crt", folder / "tls.key"))


def test_webhooks_answer_an_api_server_that_shows_a_certificate_of_its_own(cluster):
    folder, http = cluster.box.processes.folder, requests.Session()
    http.trust_env, http.verify = False, cluster.webhook_authority()
    review = {"request": {"uid": "1", "desiredAPIVersion": "kueue.x-k8s.io/v1beta2", "objects": []}}
    url = f"https://127.0.0.1:{cluster.box.ports['webhook']}/convert"
    reply = http.post(url, json=review, cert=(folder / "tls.crt", folder / "tls.key"))
    assert reply.json()["response"]["result"] == {"status": "Success"}


def test_discovery_and_namespace_deletion_work_right_after_a_restart(cluster):
    cluster.restart()
    path = cluster.path("APIService", name="v1alpha1.insight.kuota.dev", version="apiregistration.k8s.io/v1")
    eventually(lambda: condition(cluster.call("GET", path), "Available"), ("True", "Passed"))
    eventually(lambda: "error" not in cluster.kubectl("api-resources", check=False), seconds=5)
    cluster.kubectl("create", "namespace", "short-lived")
    cluster.kubectl("delete", "namespace", "short-lived", "--timeout=25s")
    assert "couldn't get" not in cluster.kubectl("get", "localqueues", "-A")
