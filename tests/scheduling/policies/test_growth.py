"""Shrinking to start, holding out, and growing back."""

from kuota.scheduling.model.shapes import Shapes
from tests.builders import PREEMPTING, cluster_queue
from tests.scheduling.world import World


def submit(world, name, queue="q", sizes=(8, 4, 2), priority=0, **settings):
    info = world.info(name, queue, priority, gpus=1)
    (pods,) = info.shapes.listed[0]
    world.infos[name] = info._replace(shapes=Shapes(tuple((pods._replace(replicas=n),) for n in sizes)), **settings)
    world.scheduler.submit(world.infos[name])
    world.settle()


def busy(quota=8, taken=4, **spec):
    world = World(cluster_queue("q", quota, **spec))
    world.submit("other", "q", gpus=taken)
    return world


def test_it_starts_at_the_largest_shape_that_fits():
    world = busy(taken=3)
    submit(world, "job")
    assert world.pods("job") == 4


def test_the_full_size_with_preemption_comes_before_a_smaller_one():
    world = busy(preemption=PREEMPTING)
    submit(world, "job", priority=9)
    assert (world.pods("job"), world.evictions) == (8, {"other": 1})


def test_it_holds_out_for_as_long_as_it_says():
    world = busy()
    submit(world, "job", shrink_at=100)
    world.wait_until(99)
    assert "job" not in world.running
    world.wait_until(100)
    assert world.pods("job") == 4


def test_only_a_resumable_job_grows_and_only_after_its_least_run_time():
    for grow_after, pods in ((None, 4), (100, 8)):
        world = busy()
        submit(world, "job", grow_after=grow_after)
        world.end("other")
        assert world.pods("job") == 4
        world.wait_until(1000)
        assert world.pods("job") == pods


def test_waiting_jobs_come_before_growth():
    world = busy()
    submit(world, "job", grow_after=0)
    world.submit("waiting", "q", gpus=1)
    world.end("other")
    assert (world.pods("job"), "waiting" in world.running) == (4, True)


def test_the_larger_quota_is_kept_while_the_job_stops():
    world = busy()
    submit(world, "job", grow_after=0)
    world.slow = True
    world.end("other")
    world.submit("latecomer", "q", gpus=1)
    world.stopped("job")
    assert (world.pods("job"), "latecomer" in world.running) == (8, False)


def test_it_never_grows_into_borrowed_quota():
    world = World(cluster_queue("q", 4, cohortName="c"), cluster_queue("lender", 4, cohortName="c"))
    world.submit("theirs", "lender", gpus=4)
    world.submit("other", "q", gpus=2)
    submit(world, "job", grow_after=0)
    world.end("theirs")
    assert world.pods("job") == 2
    world.end("other")
    assert world.pods("job") == 4
