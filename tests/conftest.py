import itertools

import pytest
from hypothesis import settings

from tests.builders import SHARED, job
from tests.harness import Cluster, Space, eventually, real_crds
from tests.real_operators import real_operators
from tests.witness import Witness, watching

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
_numbers = itertools.count()
_OPERATOR_GROUPS = ("kubeflow.org", "trainer.kubeflow.org", "jobset.x-k8s.io", "ray.io")


@pytest.fixture(scope="session")
def shared_cluster():
    """On the operators' real CRDs where those are at hand, and otherwise on the sandbox's stand-ins."""
    with Cluster(crds=real_crds(*_OPERATOR_GROUPS, "autoscaling.x-k8s.io") if SHARED.is_dir() else None) as cluster:
        yield cluster.furnish()


@pytest.fixture(scope="session")
def cluster_with_real_operators():
    with Cluster(crds=real_crds(*_OPERATOR_GROUPS), operator=False) as cluster, real_operators(cluster):
        yield cluster.furnish()


@pytest.fixture
def cluster(request):
    """The parameter comes from `under_both_operators`."""
    real = getattr(request, "param", None) == "real"
    shared = request.getfixturevalue("cluster_with_real_operators" if real else "shared_cluster")
    marker = request.node.get_closest_marker("settings")
    shared.configure(marker.kwargs if marker else {})
    before = len(shared.log())
    yield shared
    log = shared.log()[before:]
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
def neighbours(spaces):
    """Theirs has borrowed half of our quota, and our big job waits."""
    ours, theirs = spaces(), spaces()
    ours.queue(4, cohortName="lab")
    theirs.queue(2)
    theirs.patch("ClusterQueue", theirs.own("main"), {"spec": {"cohortName": ours.own("lab")}})
    theirs.create(job("secret", gpus=4))
    eventually(theirs.running, {"secret"})
    ours.create(job("big", pods=4, gpus=1))
    eventually(lambda: ours.state("big"), ("False", "WaitingForQuota"))
    return ours, theirs


@pytest.fixture
def space(spaces):
    return spaces()


@pytest.fixture
def witness(space):
    with watching(space.cluster, witness := Witness(space.name)):
        yield witness
