"""A cluster with no Topology does not pay for watching its nodes."""

import pytest

from tests.builders import job, kueue
from tests.controller.topology.racks import Racks
from tests.harness import Refused, eventually, stays


def watches_of_volumes(cluster):
    """Those that the API server is serving, to anyone."""
    lines = cluster.http.get(f"{cluster.box.plane.url}/metrics").text.splitlines()
    wanted = ("apiserver_longrunning_requests{", 'resource="persistentvolumes"', 'verb="WATCH"')
    return sum(float(line.split()[-1]) for line in lines if all(part in line for part in wanted))


def test_the_watches_end_with_the_last_topology_and_start_again_with_the_next(spaces):
    first, second = spaces(), spaces()
    Racks(first, "a0").run(job("train", gpus=8), "a0")
    watching = watches_of_volumes(first.cluster)
    first.clean_up()
    eventually(lambda: watches_of_volumes(first.cluster), watching - 1)
    racks = Racks(second, "a0")
    racks.run(job("train", gpus=8), "a0")
    second.create(job("next", gpus=1))
    stays(lambda: second.state("next")[0], "False")


@pytest.mark.settings(featureGates={"TopologyAwareScheduling": False})
def test_with_the_gate_off_a_flavor_cannot_have_a_topology(space):
    with pytest.raises(Refused, match="turns TopologyAwareScheduling off"):
        space.create(kueue("ResourceFlavor", space.name, spec={"nodeLabels": {"a": "b"}, "topologyName": "racks"}))
