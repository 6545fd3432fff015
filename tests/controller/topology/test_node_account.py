from collections import Counter
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st
from msgspec import json

from kuota.api import names
from kuota.api.config import ResourceRules
from kuota.api.topology import HOSTNAME
from kuota.api.topology_request import UNCONSTRAINED
from kuota.controller.pods.queued_pod import PodReader
from kuota.controller.topology.node_account import NodeAccount, beyond_placements
from kuota.scheduling.model.nodes import NodeInfo, Placement
from kuota.scheduling.model.requests import RequestCalculator
from kuota.scheduling.model.shapes import PodSetRequest
from tests.builders import GPU, pod

READER = PodReader(RequestCalculator(ResourceRules(exclude_resource_prefixes=("nvidia.com/",))))
NODES = SimpleNamespace(node=lambda name: NodeInfo(name, {HOSTNAME: f"host-{name}"}, {}))
nodes = st.sampled_from("abc")


def bound(node, gpus, stopping):
    manifest = pod("p", annotations={names.WORKLOAD: "w"}, gpus=gpus)
    manifest["spec"]["nodeName"] = node
    manifest["metadata"]["deletionTimestamp"] = "2025-01-01T00:00:00Z" if stopping else None
    return READER.read(json.encode(manifest))


def test_the_pods_of_a_pod_set_share_one_demand_that_still_selects_a_flavor_of_one_node():
    manifests = [pod("p", annotations={UNCONSTRAINED: "true"}) for _ in range(2)]
    for manifest, hostname in zip(manifests, "ab", strict=True):
        manifest["spec"]["nodeSelector"] = {HOSTNAME: hostname}
    one, other = (READER.read(json.encode(manifest)) for manifest in manifests)
    assert one.demand is other.demand and (one.pinned_to, other.pinned_to) == ("a", "b")
    assert one.demand.selects({HOSTNAME: "a"}) and not one.demand.selects({"pool": "spot"})


@given(st.lists(st.tuples(nodes, st.integers(1, 3), st.booleans())), st.dictionaries(nodes, st.integers(1, 3)))
def test_a_node_is_charged_the_larger_of_the_places_and_the_pods_on_it(pods, places):
    domains = tuple(((f"host-{node}",), count) for node, count in places.items())
    placement = Placement(PodSetRequest("main", sum(places.values()), ((GPU, 2),)), (HOSTNAME,), domains)
    account = NodeAccount()
    for node, charge in beyond_placements([bound(*each) for each in pods], [placement], False, NODES).items():
        account.set(node, "w", charge)
    for node in "abc":
        held, (staying, leaving) = 2 * places.get(node, 0), account.totals(node)
        here = [(gpus, stopping) for on, gpus, stopping in pods if on == node]
        assert held + staying[GPU] == max(held, sum(gpus for gpus, stopping in here if not stopping))
        assert held + staying[GPU] + leaving[GPU] == max(held, sum(gpus for gpus, _ in here))
        account.set(node, "w", None)
        assert account.totals(node) == (Counter(), Counter())
