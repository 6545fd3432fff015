"""The account's running sums, and the flavors that pods are charged to, with no cluster."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import convert, json

from kuota.api import names
from kuota.api.config import Configuration
from kuota.api.queues import ClusterQueue, ResourceFlavor
from kuota.api.workload import Admission, PodSetAssignment
from kuota.controller.pods.account import WorkloadPods
from kuota.controller.pods.queued_pod import PodReader
from kuota.controller.pods.usage import usage_of
from kuota.scheduling.model.requests import RequestCalculator
from kuota.scheduling.scheduler import Scheduler
from tests import builders
from tests.builders import GPU, cluster_queue, group, kueue

READER = PodReader(RequestCalculator(Configuration().resources))
STATES = {
    "gated": {"schedulingGates": [{"name": names.QUOTA_GATE}]},
    "pending": {},
    "bound": {"nodeName": "node"},
}


def pod(name="a", state="bound", deleted=False, gpus=1, selector=None):
    labels = {names.POD_SET: "main", names.CLUSTER_QUEUE: "team"}
    made = builders.pod(name, labels=labels, annotations={names.WORKLOAD: "it"}, gpus=gpus)
    made["metadata"] |= {"deletionTimestamp": "2030-01-01T00:00:00Z"} if deleted else {}
    made["spec"] |= STATES[state] | {"nodeSelector": selector}
    return READER.read(json.encode(made))


@pytest.mark.parametrize(
    ("state", "deleted", "started"),
    [("gated", False, False), ("pending", False, True), ("pending", True, False), ("bound", True, True)],
)
def test_a_pod_counts_while_it_is_on_a_node_or_could_get_onto_one(state, deleted, started):
    assert pod(state=state, deleted=deleted).started == started


pods = st.builds(pod, st.sampled_from("abc"), st.sampled_from(list(STATES)), st.booleans(), st.integers(1, 2))


@given(st.lists(st.tuples(st.sampled_from(["seen", "gone", "let in", "given up"]), pods), max_size=30))
def test_the_sums_are_those_of_the_pods_that_are_seen_or_expected(events):
    account = WorkloadPods()
    for event, one in events:
        name = one.metadata.name
        if event == "seen":
            account.put(one)
        elif event == "gone":
            account.remove(name)
        elif event == "given up":
            account.stop_expecting(name)
        elif name in account.awaiting_quota or not (name in account.pods or name in account.expected):
            account.expect(name, one.demand)
        started = [each for each in account.pods.values() if each.started]
        assert account.started == Counter([*(each.demand for each in started), *account.expected.values()])
        assert account.stopping == sum(each.stopping for each in started)
        assert not any(each.metadata.name in account.expected for each in started)


@pytest.mark.parametrize(
    ("selector", "admitted", "charged"),
    [
        ({"pool": "a"}, "a", "a"),
        ({"pool": "a"}, None, "a"),
        ({"pool": "a"}, "b", "a"),  # It is left from an earlier admission.
        ({"pool": "a"}, "any", "any"),
        ({"pool": "renamed"}, "a", "a"),
        ({}, "removed", "removed"),
        ({}, None, "any other"),  # Nothing tells them apart.
    ],
)
def test_the_flavor_that_a_pod_is_charged_to(selector, admitted, charged):
    scheduler, flavors = Scheduler(Configuration()), {"a": {"pool": "a"}, "b": {"pool": "b"}, "any": {}, "other": {}}
    for name, labels in flavors.items():
        scheduler.apply(convert(kueue("ResourceFlavor", name, spec={"nodeLabels": labels}), ResourceFlavor))
    scheduler.apply(convert(cluster_queue("team", [group({name: {GPU: 8} for name in flavors})]), ClusterQueue))
    scheduler.refresh()
    admission = admitted and Admission("team", [PodSetAssignment("main", {GPU: admitted})])
    usage = usage_of({pod(gpus=2, selector=selector).demand: 3}, admission, scheduler.view)
    assert usage == {"team": {(flavor, GPU): 6 for flavor in charged.split()}}
