import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import convert as typed

from kuota.api import topology_request as asks
from kuota.api.conversion import convert
from kuota.api.documents import clone, to_json
from kuota.api.topology import HOSTNAME, Topology
from kuota.api.topology_assignment import TopologyAssignment
from kuota.api.validation import object_problems, pod_set_problems
from kuota.api.workload import Workload
from kuota.jobs.templates import pod_set
from tests.builders import KUEUE, kueue

RACK, BLOCK = "example.com/rack", "example.com/block"
placements = st.integers(1, 3).flatmap(
    lambda depth: st.lists(st.tuples(st.tuples(*[st.text("ab-", max_size=5)] * depth), st.integers(1, 3)), min_size=1)
)


def placed(version, assignment):
    admission = {"podSetAssignments": [{"name": "main", "topologyAssignment": assignment}]}
    return kueue("Workload", "a", version, status={"admission": admission})


@given(placements)
def test_a_placement_reads_the_same_in_both_versions(domains):
    levels = [BLOCK, RACK, HOSTNAME][: len(domains[0][0])]
    old = placed("v1beta1", {"levels": levels, "domains": [{"values": [*path], "count": n} for path, n in domains]})
    stored = convert(clone(old), KUEUE + "v1beta2")
    (pods,) = typed(stored, Workload).status.admission.pod_set_assignments
    assert pods.topology_assignment.domains() == tuple(domains)
    assert convert(stored, KUEUE + "v1beta1") == old


def test_hostnames_are_stored_without_what_they_share():
    assignment = TopologyAssignment.of([HOSTNAME], [((f"gpu-{n}.example.com",), 2) for n in (8, 9, 10)])
    individual = {"prefix": "gpu-", "suffix": ".example.com", "roots": ["8", "9", "10"]}
    assert to_json(assignment)["slices"] == [
        {"domainCount": 3, "valuesPerLevel": [{"individual": individual}], "podCounts": {"universal": 2}}
    ]


def test_several_slices_are_read_in_order():
    slices = [
        {
            "domainCount": 2,
            "valuesPerLevel": [{"universal": "b1"}, {"individual": {"prefix": "r", "roots": ["2", "1"]}}],
            "podCounts": {"individual": [3, 1]},
        },
        {"domainCount": 1, "valuesPerLevel": [{"universal": "b0"}, {"universal": "r9"}], "podCounts": {"universal": 4}},
    ]
    old = convert(placed("v1beta2", {"levels": [BLOCK, RACK], "slices": slices}), KUEUE + "v1beta1")
    domains = old["status"]["admission"]["podSetAssignments"][0]["topologyAssignment"]["domains"]
    assert [(*domain["values"], domain["count"]) for domain in domains] == [
        ("b1", "r2", 3),
        ("b1", "r1", 1),
        ("b0", "r9", 4),
    ]


def problems(*pod_sets):
    made = [pod_set(f"p{n}", count, {"metadata": {"annotations": asked}}) for n, (count, asked) in enumerate(pod_sets)]
    return "; ".join(pod_set_problems(made))


def layers(*pairs):
    return {asks.SLICE_LAYERS: "[" + ",".join(f'{{"topology":"{level}","size":{size}}}' for level, size in pairs) + "]"}


GROUPED = {asks.GROUP_NAME: "g", asks.REQUIRED: RACK}


@pytest.mark.parametrize(
    ("pod_sets", "problem"),
    [
        ([(4, {asks.REQUIRED: RACK, asks.SLICE_LEVEL: HOSTNAME, asks.SLICE_SIZE: "2"})], ""),
        ([(8, layers((BLOCK, 8), (RACK, 2)))], ""),
        ([(1, GROUPED), (4, GROUPED)], ""),
        ([(1, GROUPED), (4, GROUPED | layers((HOSTNAME, 2)))], ""),
        ([(4, {asks.REQUIRED: RACK, asks.UNCONSTRAINED: "true"})], "only one of"),
        ([(4, {asks.PREFERRED: "a rack"})], "is not the key of a node label"),
        ([(4, {asks.UNCONSTRAINED: "yes"})], 'must be "true" or "false"'),
        ([(4, {asks.SLICE_SIZE: "2"})], "must be set together"),
        ([(4, {asks.SLICE_LEVEL: RACK, asks.SLICE_SIZE: "two"})], "must be a whole number"),
        ([(4, {asks.SLICE_LEVEL: RACK, asks.SLICE_SIZE: "5"})], "from 1 to 4 pods, not 5"),
        ([(4, {asks.SLICE_LAYERS: "[]"})], "must be a JSON list"),
        ([(4, {asks.SLICE_LEVEL: RACK, asks.SLICE_SIZE: "2", **layers((RACK, 2))})], "cannot be combined"),
        ([(4, layers((RACK, 2), (RACK, 1)))], "different levels"),
        ([(8, layers((BLOCK, 4), (RACK, 3)))], "slices of 3 do not divide slices of 4"),
        ([(1, GROUPED)], "exactly two pod sets"),
        ([(2, GROUPED), (4, GROUPED)], "must be a single pod"),
        ([(1, GROUPED), (4, GROUPED | {asks.REQUIRED: BLOCK})], "the same level"),
        ([(1, {asks.GROUP_NAME: "g"})] * 2, "needs"),
        ([(1, GROUPED | {asks.GROUP_NAME: "7"})] * 2, "not a number"),
    ],
)
def test_the_rules_of_the_annotations(pod_sets, problem):
    assert problem in problems(*pod_sets) if problem else not problems(*pod_sets)


@given(st.dictionaries(st.sampled_from(asks.ANNOTATIONS), st.text() | st.sampled_from([RACK, "2", "true", "[{}]"])))
def test_no_annotation_is_silently_dropped(annotations):
    request = pod_set("a", 4, {"metadata": {"annotations": annotations}}).topology_request
    assert problems((4, annotations)) or len(to_json(request or {})) == len(annotations)


def topology(*levels):
    return typed(kueue("Topology", "t", spec={"levels": [{"nodeLabel": level} for level in levels]}), Topology)


@pytest.mark.parametrize(
    ("new", "old", "problem"),
    [
        ((BLOCK, RACK, HOSTNAME), (RACK, HOSTNAME), ""),
        ((RACK,), (RACK,), ""),
        ((RACK, HOSTNAME), (RACK,), "can be changed only while"),
        ((HOSTNAME, RACK), None, "can only be the lowest"),
        ((RACK, RACK), None, "listed twice"),
        (("a rack",), None, "not a valid key"),
    ],
)
def test_the_rules_of_a_topology(new, old, problem):
    found = "; ".join(object_problems(topology(*new), old and topology(*old)))
    assert problem in found if problem else not found
