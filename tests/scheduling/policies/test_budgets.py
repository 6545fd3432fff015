"""Budgets are reviewed only when they may have changed, and that misses nothing."""

import random

import pytest

from kuota.scheduling.policies.budgets import DAY, Payer
from tests.builders import GPU, cluster_queue
from tests.scheduling.world import World


@pytest.mark.parametrize("seed", range(10))
def test_a_queue_is_closed_exactly_while_the_days_hours_are_spent(seed):
    rng, world, now = random.Random(seed), World(), 0
    spending, budgets, runs = world.scheduler.budgets, {}, []
    for number in range(300):
        now += rng.randrange(3 * 3600)
        name, roll = rng.choice("abc"), rng.random()
        payer = Payer(name, f"ns/{name}")
        if roll < 0.15:
            budgets[name], queue = rng.choice([None, 5, 20]), cluster_queue(name, 8)
            if budgets[name]:
                queue["metadata"]["annotations"] = {"kuota.dev/budget": f"{budgets[name]} GPU-hours a day"}
            world.apply(queue)
        elif roll < 0.4:
            runs.append({"queue": name, "uid": str(number), "start": now, "end": None})
            spending.start(payer, str(number), {("plain", GPU): 1}, now)
        elif run := next((run for run in runs if run["queue"] == name and run["end"] is None), None):
            run["end"] = now
            spending.stop(payer, run["uid"], now)
        spending.enforce(now)

        def seconds_today(queue):
            own = (run for run in runs if run["queue"] == queue)
            return sum(max(0, (run["end"] or now) - max(run["start"], now - now % DAY)) for run in own)

        spent = {queue for queue, hours in budgets.items() if hours and seconds_today(queue) >= hours * 3600}
        assert {name for name, q in world.scheduler.view.cluster_queues.items() if spending.closed_in(q.tree)} == spent
