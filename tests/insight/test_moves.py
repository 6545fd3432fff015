"""What `explain` says of the jobs that are in the way."""

import pytest

from kuota.insight.moves import in_the_way
from kuota.insight.view import ClusterView
from kuota.scheduling.model.run_times import Basis, RunTime
from tests.scheduling.placement.racks import pods, queue
from tests.scheduling.policies.test_defragment import N0, N1, N2, Pinned, opted_in, two_and_four

HELPS = "Moving it to other nodes would make room"


def told(world, named=True):
    world.run("large", pods(1, 8))
    view = ClusterView(None, world.scheduler.view, world.now, {}, {}, {}, {}, {})
    main = world.scheduler.view.cluster_queues["main"]
    return list(in_the_way(view, world.infos["large"], main, lambda info: info.name if named else ""))


def test_a_queue_that_has_not_opted_in():
    opt_in = 'ClusterQueue main moves no jobs; an admin can annotate it kuota.dev/defragment: "true"'
    assert told(two_and_four(queue())) == [f"In its way: two. {HELPS}", opt_in]


@pytest.mark.parametrize(
    ("named", "who", "which"), [(True, "two", "two"), (False, "1 job of other namespaces", "one of those jobs")]
)
def test_a_job_that_may_not_move(named, who, which):
    world = two_and_four(two={"priority": 1}, four={"priority": 1})
    assert told(world, named) == [
        f"In its way: {who}. {HELPS}",
        f"Nothing is moved while {which} has a higher priority",
    ]


def test_room_that_is_due_soon():
    world = two_and_four(opted_in(), four={"run_time": RunTime(121, Basis.DECLARED)})
    assert told(world)[-1].endswith("which is sooner than a restart would take")


def test_jobs_with_nowhere_to_go():
    world = Pinned(blocks=[[[8, 8, 8]]])
    for name, host, gpus in (("a", N0, 5), ("b", N1, 6), ("c", N2, 5)):
        world.put(name, host, gpus)
    assert told(world) == ["In its way: c. Moving it would not help, since no other place was found for it"]
