import itertools

import pytest
from hypothesis import settings

from tests.builders import SHARED
from tests.harness import Cluster, Space, real_crds
from tests.witness import Witness

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
_numbers = itertools.count()


@pytest.fixture(scope="session")
def shared_cluster():
    """On the operators' real CRDs where those are at hand, and otherwise on the sandbox's stand-ins."""
    groups = ("kubeflow.org", "trainer.kubeflow.org", "jobset.x-k8s.io", "ray.io", "autoscaling.x-k8s.io")
    with Cluster(crds=real_crds(*groups) if SHARED.is_dir() else None) as cluster:
        yield cluster.furnish()


@pytest.fixture
def cluster(shared_cluster, request):
    marker = request.node.get_closest_marker("settings")
    shared_cluster.configure(marker.kwargs if marker else {})
    before = len(shared_cluster.log())
    yield shared_cluster
    log = shared_cluster.log()[before:]
    print(log)
    assert "Traceback" not in log


@pytest.fixture
def spaces(cluster):
    made = []

    def make(labels=None):
        made.append(Space(cluster, f"test-{next(_numbers)}", labels))
        return made[-1]

    yield make
    for space in made:
        space.clean_up()


@pytest.fixture
def space(spaces):
    return spaces()


@pytest.fixture
def witness(space):
    witness = Witness(space)
    space.cluster.wait(witness.follow())
    yield witness
    for task in witness.tasks:
        task.cancel()
