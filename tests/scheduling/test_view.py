"""What everyone outside the scheduler reads."""

from kuota.scheduling.reasons import WaitCode
from tests.builders import cluster_queue
from tests.scheduling.world import World


def test_asking_about_a_missing_queue_does_not_create_it():
    view = World(cluster_queue("q", 1)).scheduler.view
    assert not view.cluster_queue("gone").exists and view.local_queue("ns/gone").spec is None
    assert view.queue_behind("ns/gone") is None
    assert view.why_inadmissible("ns/gone").code is WaitCode.MISCONFIGURED
    assert (set(view.cluster_queues), set(view.local_queues)) == ({"q"}, {"ns/q"})
