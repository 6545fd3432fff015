"""Queues, cohorts and flavors may be deleted under Workloads in any state."""

from itertools import permutations

import pytest

from kuota.scheduling.reasons import WaitCode
from tests.builders import PREEMPTING, cluster_queue, kueue
from tests.scheduling.test_properties import COHORTS, QUEUES, RandomWorld
from tests.scheduling.world import World


@pytest.mark.parametrize("kinds", list(permutations(["LocalQueue", "ClusterQueue"])))
def test_a_preemptor_whose_queues_are_deleted_together_waits_for_them(kinds):
    owner = cluster_queue("owner", 2, cohortName="all", preemption=PREEMPTING)
    world = World(owner, cluster_queue("borrower", 0, cohortName="all"))
    world.slow = True
    world.submit("victim", "borrower", gpus=2)
    world.submit("preemptor", "owner", gpus=2)
    world.apply(*(kueue(kind, "owner", spec={}) for kind in kinds), present=False)
    world.stopped("victim")
    assert not world.running and world.reason("preemptor").code is WaitCode.MISCONFIGURED
    world.apply(owner)
    world.slow = False
    world.settle()
    assert set(world.running) == {"preemptor"}


class DeletingWorld(RandomWorld):
    decided = World.decided  # The model of limits knows nothing of deletions.

    def delete_some(self):
        """In one batch, as when a folder of manifests is deleted."""
        name = self.rng.choice(QUEUES)
        objects = [("LocalQueue", name), ("ClusterQueue", name), ("Cohort", self.rng.choice(COHORTS))]
        objects.append(("ResourceFlavor", self.rng.choice(self.flavors)))
        for kind, name in self.rng.sample(objects, self.rng.randint(1, 4)):
            self.apply(kueue(kind, name, spec={}), present=False)

    def restore_all(self):
        self.apply(*(kueue("ResourceFlavor", name) for name in self.flavors))
        for name, spec in self.specs.items():
            self.apply(kueue("Cohort" if name in COHORTS else "ClusterQueue", name, spec=spec))


@pytest.mark.parametrize("seed", range(12))
def test_random_deletions_lose_no_workload_and_no_quota(seed):
    world = DeletingWorld(seed)
    for number in range(0, 200, 5):
        for offset in range(5):
            if offset == 3:
                world.delete_some()
            if offset < 3 or world.rng.random() < 0.5:
                world.event(number + offset)  # which checks that usage is the sum of admissions
        world.restore_all()
        world.settle()
        world.check_nothing_waits_in_vain()
    world.apply(*(kueue(k, name, spec={}) for k in ("ClusterQueue", "LocalQueue") for name in QUEUES), present=False)
    for name in list(world.infos):
        world.end(name)
    view = world.scheduler.view
    assert not view.cluster_queues and not view.local_queues
