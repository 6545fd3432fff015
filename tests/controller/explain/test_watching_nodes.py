"""Racks and nodes in status, explain, check and the dashboard, on a real cluster."""

import json
import re

import pytest
import requests

from kuota.api.topology import HOSTNAME
from kuota.sandbox.nodes import add_node
from kuota.sandbox.racks import RACK
from tests.builders import GPU, KUEUE, group, job, kueue, pod
from tests.controller.explain.test_watching import TENANT, tenant_kubeconfig
from tests.dashboard.test_dashboard import browser_page, dashboard
from tests.harness import eventually

NO_NODE = "16 GPUs are free in flavor {}, but no node has 8."


@pytest.fixture
def fragmented(space):
    """Two racks of two nodes. An unqueued pod and three jobs each leave 4 GPUs of one free, and job/big waits."""
    cluster, names = space.cluster, [space.own(f"n{number}") for number in range(4)]
    for number, name in enumerate(names):
        cluster.wait(add_node(cluster.box.client, name, {"pool": space.name, RACK: f"r{number // 2}"}, {GPU: "8"}))
    stray = pod("stray", queue=None, gpus=4)
    stray["spec"]["nodeName"] = names[0]
    space.create(
        stray,
        kueue("Topology", space.name, spec={"levels": [{"nodeLabel": RACK}, {"nodeLabel": HOSTNAME}]}),
        kueue("ResourceFlavor", space.name, spec={"nodeLabels": {"pool": space.name}, "topologyName": space.name}),
    )
    space.queue([group({space.name: {GPU: 100}})])
    for number, name in enumerate(names[1:]):
        small = job(f"small{number}", gpus=4)
        small["spec"]["template"]["spec"]["nodeSelector"] = {HOSTNAME: name}
        space.create(small)
    eventually(lambda: len(space.pods(phase="Running")), 4, seconds=40)
    space.create(job("big", gpus=8))
    eventually(lambda: space.state("big"), ("False", "TopologyPlacementFailed"))
    yield space
    for name in names:
        space.delete("Node", name)


def test_an_admin_a_tenant_and_the_client_by_itself(cluster, fragmented, tmp_path):
    name, tenant = fragmented.name, tenant_kubeconfig(fragmented, tmp_path, TENANT)

    def answers():
        nodes = json.loads(cluster.kuota("status", "--within", name, "-o", "json"))
        explained = json.loads(cluster.kuota("explain", "job/big", "-n", name, "-o", "json"))
        # The small jobs are alike, so any of them may be named as the one in its way.
        details = [re.sub(r"job/small\d", "job/small", line) for line in explained["details"]]
        return nodes["domains"], details, explained["advice"]

    live = answers()
    assert live[1][0] == NO_NODE.format(name)
    assert re.search(r"r1 +rack +2 +#{10}\+{10} +8/16 +8 +8", cluster.kuota("status", "--nodes"))
    assert "has no r9 in it" in cluster.kuota("status", "--within", f"{name}/r9", check=False)

    assert NO_NODE.format(name) in cluster.kuota("explain", "job/big", kubeconfig=tenant)
    assert "forbidden" in cluster.kuota("status", "--nodes", kubeconfig=tenant, check=False)
    with dashboard(cluster, tenant) as url, requests.Session() as http:
        http.trust_env = False
        assert http.get(f"{url}api/nodes").json().keys() == {"error", "forbidden"}

    huge = job("huge", pods=3, gpus=8)
    huge["spec"]["template"]["metadata"]["annotations"][f"{KUEUE}podset-required-topology"] = RACK
    fragmented.create(huge)
    found = [line for line in cluster.kuota("check", "--live", check=False).splitlines() if f"Job {name}/" in line]
    assert len(found) == 1 and "huge: can never start" in found[0] and "no rack has room for its 3 pods" in found[0]

    cluster.kill()
    assert answers() == live
    cluster.revive()


def test_the_dashboard_shows_racks_and_leads_into_one(cluster, fragmented):
    with browser_page() as page, dashboard(cluster) as url:
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(url)
        page.get_by_role("img", name=f"{fragmented.own('n3')}: used 4, free 4, stranded 4").wait_for()
        page.locator(f"[data-path='{fragmented.name}/r1']").click()
        page.get_by_role("cell", name=f"{fragmented.own('n3')} node").wait_for()
        assert fragmented.own("n0") not in page.locator("#domains").inner_html()
        page.get_by_role("button", name="All flavors").click()
        page.locator(f"[data-path='{fragmented.name}/r0']").wait_for()
        assert not errors
