"""Random trees, jobs and edits. KUOTA_EVENTS=1000000 makes it a long run."""

import os
import random
from collections import Counter

import pytest

from kuota.api.quantity import units
from kuota.scheduling.model.decisions import Admit, Wait
from kuota.scheduling.model.shapes import Shapes
from tests.builders import GPU, cluster_queue, group, kueue
from tests.scheduling.world import World

EVENTS_A_SEED = 250
SEEDS = int(os.environ.get("KUOTA_EVENTS", "15000")) // EVENTS_A_SEED
FLAVORS, COHORTS, QUEUES = ("a", "b", "c", "d"), ("c0", "c1", "c2", "c3"), ("q0", "q1", "q2", "q3", "q4")


class RandomWorld(World):
    """Checks the scheduler against a model that works from the manifests alone."""

    def __init__(self, seed):
        self.flavors = FLAVORS if seed % 4 > 1 else FLAVORS[:2]  # With more, not every queue meets every other.
        self.rng = rng = random.Random(seed)
        self.specs = {}
        strategies = [
            ["LessThanOrEqualToFinalShare"],
            ["LessThanInitialShare"],
            ["LessThanOrEqualToFinalShare", "LessThanInitialShare"],
        ]
        settings = {"fairSharing": {"preemptionStrategies": rng.choice(strategies)}} if seed % 2 else {}
        super().__init__(
            *(kueue("ResourceFlavor", f) for f in FLAVORS), admissionFairSharing={"usageHalfLifeTime": "1m"}, **settings
        )
        self.slow = True
        self.strict_allowed = seed % 3 == 0
        for name in (*COHORTS, *QUEUES):
            self.edit(name)

    def quota(self, has_parent):
        def amounts():
            nominal = self.rng.randrange(9)
            limits = [self.rng.choice([None, None, self.rng.randint(0, nominal)]) for _ in range(2)]
            return (nominal, *limits) if has_parent else nominal

        flavors = self.rng.sample(self.flavors, self.rng.choice([1, 2, 2]))
        return [group({flavor: {GPU: amounts(), "memory": amounts()} for flavor in flavors})]

    def edit(self, name):
        pick = self.rng.choice
        weight = {"weight": pick([0, "500m", 1, 1, 2])}
        if name in COHORTS:
            parent = pick(
                [None, *COHORTS[: COHORTS.index(name)] * 4, pick(COHORTS) if self.rng.random() < 0.2 else None]
            )
            obj = kueue(
                "Cohort",
                name,
                spec={"parentName": parent, "fairSharing": weight, "resourceGroups": pick([[], self.quota(parent)])},
            )
        else:
            parent, reclaim = pick([None, *COHORTS * 2]), pick(["Never", "LowerPriority", "Any", "Any"])
            borrowing = {"policy": "LowerPriority", "maxPriorityThreshold": pick([None, 1])}
            search = pick(["MayStopSearch", "TryNextFlavor"]), pick(["MayStopSearch", "TryNextFlavor"])
            obj = cluster_queue(
                name,
                self.quota(parent),
                cohortName=parent,
                fairSharing=weight,
                queueingStrategy=pick(["StrictFIFO", "BestEffortFIFO"]) if self.strict_allowed else "BestEffortFIFO",
                stopPolicy=pick(["None"] * 15 + ["Hold"]),
                admissionScope={"admissionMode": pick(["UsageBasedAdmissionFairSharing", "NoAdmissionFairSharing"])},
                flavorFungibility=dict(zip(("whenCanBorrow", "whenCanPreempt"), search, strict=True)),
                preemption={
                    "withinClusterQueue": pick(["Never", "LowerPriority", "LowerOrNewerEqualPriority"]),
                    "reclaimWithinCohort": reclaim,
                    "borrowWithinCohort": {} if reclaim == "Never" else pick([{}, borrowing]),
                },
            )
        self.specs[name] = obj["spec"]
        self.apply(obj)

    def event(self, number):
        rng, roll = self.rng, self.rng.random()
        waiting = sorted(self.infos.keys() - self.running.keys() - self.stopping.keys())
        if self.stopping and roll < 0.3:
            self.stopped(rng.choice(sorted(self.stopping)))
        elif roll < 0.6 and len(self.infos) < 30:
            name = rng.choice(waiting) if waiting and rng.random() < 0.1 else f"j{number}"
            pods = rng.randint(1, 3)
            info = self.info(
                name,
                rng.choice(QUEUES),
                rng.randrange(4),
                pods,
                rng.choice([None, 1]),
                gpus=rng.randint(1, 3),
                memory=rng.randint(0, 2),
            )
            if rng.random() < 0.3:  # It is resized, and may be restarted to grow.
                shapes = tuple((info.shapes.listed[0][0]._replace(replicas=n),) for n in range(pods, 0, -1))
                self.infos[name] = info._replace(shapes=Shapes(shapes), grow_after=rng.choice([None, 0, 5]))
            self.scheduler.submit(self.infos[name])
            self.settle()
        elif roll < 0.64 and self.running:
            name = rng.choice(sorted(self.running))
            self.infos[name] = self.infos[name]._replace(priority=self.infos[name].priority - 1)
            self.scheduler.reserve(self.infos[name], self.running[name], self.now)
            self.settle()
        elif roll < 0.93 and self.infos:
            self.end(rng.choice(sorted(self.infos)))
        else:
            self.edit(rng.choice((*COHORTS, *QUEUES)))
            self.settle()

    def parent(self, name):
        return self.specs[name].get("cohortName") or self.specs[name].get("parentName")

    def path(self, name):
        """Up to the root, or None if that runs into a cycle."""
        path = [name]
        while parent := self.parent(path[-1]):
            if parent in path:
                return None
            path.append(parent)
        return path

    def setting(self, name, fr, key):
        flavors = [f for g in self.specs[name]["resourceGroups"] for f in g["flavors"] if f["name"] == fr[0]]
        found = [r[key] for flavor in flavors for r in flavor["resources"] if r["name"] == fr[1] and key in r]
        return units(fr[1], found[0]) if found else None

    def balance(self, name, fr, usage):
        """What a subtree has left to lend, or, if negative, what it borrows."""
        own = (self.setting(name, fr, "nominalQuota") or 0) - usage[name, fr]
        for child in (child for child in self.specs if self.parent(child) == name):
            left, limit = self.balance(child, fr, usage), self.setting(child, fr, "lendingLimit")
            own += left if limit is None else min(left, limit)
        return own

    def allowed(self, queue, request, old_debts=False):
        """With `old_debts`, a limit that an edit has left broken counts only if this makes it worse."""
        before = Counter()
        for assignment in (*self.running.values(), *self.stopping.values()):
            before.update({(assignment.queue, fr): amount for fr, amount in assignment.usage.items()})
        after = before + Counter({(queue, fr): amount for fr, amount in request.items()})
        for fr in (fr for fr, amount in request.items() if amount):
            for name in self.path(queue):
                limit = self.setting(name, fr, "borrowingLimit") if self.parent(name) else 0
                left = self.balance(name, fr, after)
                if limit is not None and left < -limit and not (old_debts and left == self.balance(name, fr, before)):
                    return False
        return True

    def decided(self, decision):
        if isinstance(decision, Admit):
            queue = decision.assignment.queue
            assert self.path(queue) and self.specs[queue]["stopPolicy"] == "None"
            assert self.allowed(queue, decision.assignment.usage, old_debts=True), f"{decision} breaks a limit"
        super().decided(decision)

    def check_nothing_waits_in_vain(self):
        # Quota may rightly stand idle for a preemptor, or for the head of a StrictFIFO queue.
        if self.stopping:
            return
        waiting = {name: info for name, info in self.infos.items() if name not in self.running}
        queue_of = {name: info.local_queue.removeprefix("ns/") for name, info in waiting.items()}
        strict = Counter(q for q in queue_of.values() if self.specs[q]["queueingStrategy"] == "StrictFIFO")
        for name, info in waiting.items():
            queue = queue_of[name]
            assert self.reason(name), f"{name} waits for no reason"
            if not self.path(queue) or self.specs[queue]["stopPolicy"] != "None" or strict[queue] > 1:
                continue
            if any(other != queue and (self.path(other) or [None])[-1] == self.path(queue)[-1] for other in strict):
                continue
            (pods,) = info.shapes.listed[-1]
            fewest = info.shapes.tail[1] if info.shapes.tail else pods.replicas
            for flavor in self.specs[queue]["resourceGroups"][0]["flavors"]:
                request = {(flavor["name"], resource): each * fewest for resource, each in pods.requests}
                placeable = self.nodes_would_hold(flavor["name"], pods._replace(replicas=fewest))
                assert not (placeable and self.allowed(queue, request)), f"{name} could start on {flavor['name']}"

    def nodes_would_hold(self, flavor_name, pods):
        return True  # No flavor here has a Topology.

    def moves_on_waking(self, freed):
        """What is started or stopped when every tree is told of a release. None has every queue tried again."""
        scheduler, moves = self.scheduler, []
        trees = {queue.tree: None for queue in scheduler.view.cluster_queues.values()}
        for tree in trees:
            scheduler._state.wake(tree, freed)
        while scheduler.has_work(self.now) or any(tree.active.throttle.deferred for tree in trees):
            self.now += not scheduler.has_work(self.now)  # to the throttle's next tick
            for decision in scheduler.step(self.now):
                self.decided(decision)
                moves += [] if isinstance(decision, Wait) else [decision]
        return moves

    def check_no_wake_up_was_lost(self):
        """Trying every queue again changes nothing, neither by admission nor by preemption."""
        if self.stopping:  # The next release is at hand.
            return
        # As in Kueue, the victims that an admission has made are looked for only at the next release. So first comes
        # a release of nothing. It may preempt, but may not find room that was there all along.
        if moves := self.moves_on_waking(freed={}):
            assert not isinstance(moves[0], Admit), moves
        else:
            assert self.moves_on_waking(freed=None) == []


@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_events_keep_every_promise(seed):
    keep_every_promise(RandomWorld(seed))


def keep_every_promise(world):
    for number in range(EVENTS_A_SEED):
        world.event(number)  # which checks that usage is the sum of admissions
        if number % 10 == 0:
            world.slow = False
            world.settle()  # which fails unless evictions stop
            world.slow = True
        world.check_nothing_waits_in_vain()
        if number % 3 == 0:
            world.check_no_wake_up_was_lost()


@pytest.mark.parametrize("seed", range(20))
def test_the_shortcuts_for_long_queues_and_large_trees_strand_nobody(seed, monkeypatch):
    monkeypatch.setattr("kuota.scheduling.assignment.bulk_rejection._MANY_CLASSES", 1)
    monkeypatch.setattr("kuota.scheduling.pending.preemption_throttle.AT_ONCE", 1)
    test_random_events_keep_every_promise(seed)
