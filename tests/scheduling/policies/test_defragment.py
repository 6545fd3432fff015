"""Moves, rule by rule. In most tests, two nodes of 8 GPUs have a job of 2 on one and of 4 on the other."""

import pytest

from kuota.api.timing import DEFRAGMENT, MIN_RUNTIME, MOVE_INTERVAL, RESTART_TIME
from kuota.scheduling.forecast import Forecast
from kuota.scheduling.model.decisions import Move
from kuota.scheduling.model.run_times import Basis, RunTime
from kuota.scheduling.model.shapes import Shapes
from kuota.scheduling.model.workloads import AssignedPodSet, Assignment, DisruptionBudget, WorkloadInfo
from kuota.scheduling.policies.movers import BUDGET_LAG, Obstacle
from kuota.scheduling.reasons import AWAITING_MOVES, WaitCode
from tests.builders import GPU
from tests.scheduling.placement.racks import BLOCK, BY_PRIORITY, LEVELS, RACK, Racks, pods, queue

N0, N1, N2 = "b0-r0-n0", "b0-r0-n1", "b0-r0-n2"


def opted_in(name="main", annotations=None, **spec):
    obj = queue(name, **spec)
    obj["metadata"]["annotations"] = {DEFRAGMENT: "true", **(annotations or {})}
    return obj


class Pinned(Racks):
    """Jobs run where the test says, though their pods could go anywhere."""

    def __init__(self, *objects, blocks=(((8, 8),),), **settings):
        self.moves = []
        super().__init__(blocks, *objects or [opted_in()], **settings)

    def put(self, name, hosts, gpus, queue="main", priority=0, movable=True, request=None, **fields):
        hosts = {hosts: 1} if isinstance(hosts, str) else hosts
        asked = pods(count := sum(hosts.values()), gpus, **request or {})
        info = WorkloadInfo(
            name, name, f"ns/{queue}", priority, self.now, Shapes(((asked,),)), movable=movable, **fields
        )
        demand = self.scheduler._state.placer.demand("gpu", asked)
        placement = demand.placement({demand.flavor.tree.leaves[host].path: n for host, n in hosts.items()})
        assigned = AssignedPodSet("main", count, {GPU: "gpu"}, {GPU: count * gpus}, placement)
        self.infos[name], self.running[name] = info, Assignment.of(queue, [assigned], (asked,))
        self.scheduler.reserve(info, self.running[name], self.now)
        self.settle()

    def decided(self, decision):
        self.moves += [decision] if isinstance(decision, Move) else []
        super().decided(decision)

    @property
    def moved(self):
        return sorted(move.info.name for move in self.moves)

    def outlook(self, name):
        found = self.scheduler.view.move_outlook(name, self.now)
        return found and ({entry.info.name: why for entry, why in found.in_the_way.items()}, found.would_help)


def two_and_four(*objects, two=None, four=None, **settings):
    world = Pinned(*objects, **settings)
    world.put("two", N0, 2, **two or {})
    world.put("four", N1, 4, **four or {})
    return world


def test_the_cheapest_job_moves_and_both_start():
    world = two_and_four()
    assert world.run("large", pods(1, 8)) == {N0: 1}
    assert [(move.info.name, move.by.name, move.by_queue) for move in world.moves] == [("two", "large", "main")]
    assert (world.hosts("two"), world.hosts("four"), world.evictions) == ({N1: 1}, {N1: 1}, {})


def test_nobody_gets_the_quota_or_the_places_in_between():
    world = two_and_four(opted_in(gpus=15))
    world.slow = True
    world.run("large", pods(1, 8))
    assert world.reason("large") is AWAITING_MOVES
    assert world.run("more-quota", pods(1, 2), priority=1) is None
    assert world.run("fits", pods(1, 1)) == {N1: 1}
    world.stopped("two")
    assert [world.hosts(name) for name in ("large", "two", "more-quota")] == [{N0: 1}, {N1: 1}, None]


@pytest.mark.parametrize(
    ("two", "obstacle"),
    [
        ({"movable": False}, Obstacle.NOT_RESUMABLE),
        ({"priority": 1}, Obstacle.HIGHER_PRIORITY),
        ({"queue": "plain"}, Obstacle.NOT_OPTED_IN),
        ({"queue": "protected"}, Obstacle.PROTECTED),
        ({"moved_at": 0}, Obstacle.MOVED_RECENTLY),
        ({"disruption_budgets": (DisruptionBudget("ns/a", 1, 0),)}, Obstacle.DISRUPTION_BUDGET),
        ({"disruption_budgets": None}, Obstacle.BUDGETS_UNREAD),
        ({"queue": "stopped"}, Obstacle.CANNOT_RESTART),
        ({"queue": "overdrawn"}, Obstacle.CANNOT_RESTART),
    ],
)
@pytest.mark.parametrize("other_may_move", [True, False])
def test_a_job_stays(two, obstacle, other_may_move):
    others = [
        queue("plain"),
        opted_in("protected", {MIN_RUNTIME: "1h"}),
        opted_in("stopped", stopPolicy="Hold"),
        opted_in("overdrawn", gpus=1),
    ]
    world = two_and_four(opted_in(), *others, two=two, four={"movable": other_may_move})
    world.run("large", pods(1, 8))
    assert world.moved == (["four"] if other_may_move else [])
    assert world.outlook("large") == (None if other_may_move else ({"two": obstacle}, True))


@pytest.mark.parametrize(
    ("annotations", "two", "at"),
    [({MIN_RUNTIME: "10m"}, {}, 601), ({}, {"moved_at": 0}, 3600), ({MOVE_INTERVAL: "2m"}, {"moved_at": 0}, 120)],
)
def test_it_moves_as_soon_as_time_allows(annotations, two, at):
    world = two_and_four(opted_in(annotations=annotations), two=two, four={"movable": False})
    world.run("large", pods(1, 8))
    world.wait_until(at - 1)
    assert world.moved == []
    world.wait_until(at)
    assert world.moved == ["two"]


def test_a_job_moves_once_an_hour():
    world = two_and_four(four={"movable": False})
    world.run("large", pods(1, 8))
    first = world.now
    world.end("large")
    world.end("four")
    world.put("other", N0, 4, movable=False)
    assert world.run("next", pods(1, 8)) is None
    world.wait_until(first + 3600)
    assert (world.moved, world.hosts("next")) == (["two", "two"], {N1: 1})


def test_a_queue_that_has_not_opted_in_moves_nobody_but_is_told_what_would_help():
    world = two_and_four(queue(), opted_in("other"), two={"queue": "other"})
    assert world.run("large", pods(1, 8)) is None
    assert world.outlook("large") == ({"two": None}, True)
    world.apply(opted_in())
    world.settle()
    assert (world.moved, world.hosts("large")) == (["two"], {N0: 1})


def test_the_other_queue_s_opting_in_is_heard_in_another_tree():
    world = two_and_four(opted_in(), queue("other"), two={"queue": "other"}, four={"queue": "other"})
    world.run("large", pods(1, 8))
    world.apply(opted_in("other"))
    world.settle()
    assert world.moved == ["two"]


def test_nothing_moves_unless_all_fit():
    world = Pinned(blocks=[[[8, 8, 8]]])
    for name, host, gpus in (("a", N0, 1), ("b", N0, 4), ("c", N1, 5), ("d", N2, 5)):
        world.put(name, host, gpus)
    assert (world.run("large", pods(1, 8)), world.moved) == (None, [])
    in_the_way, would_help = world.outlook("large")
    assert in_the_way and not would_help


def test_nothing_moves_for_a_job_without_quota():
    world = two_and_four(opted_in(gpus=13))
    assert (world.run("large", pods(1, 8)), world.moved, world.outlook("large")) == (None, [], None)


def test_nothing_moves_where_placements_name_only_racks():
    world = two_and_four(levels=LEVELS[:2])
    assert (world.run("large", pods(1, 8)), world.moved) == (None, [])


def test_a_move_is_preferred_to_a_preemption():
    world = two_and_four(opted_in(preemption=BY_PRIORITY))
    assert world.run("large", pods(1, 8), priority=1) == {N0: 1}
    assert (world.moved, world.evictions) == (["two"], {})


def test_it_preempts_where_no_move_helps():
    world = two_and_four(opted_in(preemption=BY_PRIORITY), two={"movable": False}, four={"movable": False})
    assert world.run("large", pods(1, 8), priority=1)
    assert world.moved == [] and world.evictions


def test_a_moved_job_keeps_to_its_required_level():
    world = Pinned(blocks=[[[8, 8], [8], [8]]])
    world.put("pair", {N0: 1, N1: 1}, 2, request={"required": RACK})
    world.put("full", "b0-r1-n0", 6, movable=False)
    world.put("half", "b0-r2-n0", 4, movable=False)
    assert world.run("large", pods(2, 8, required=BLOCK)) == {N0: 1, N1: 1}
    assert world.hosts("pair") == {"b0-r2-n0": 2}


@pytest.mark.parametrize(("allowed", "moved"), [(1, ["big"]), (2, ["a", "b"])])
def test_a_disruption_budget_counts_all_that_move_together(allowed, moved):
    world = Pinned()
    for name in "ab":
        world.put(name, N0, 1, disruption_budgets=(DisruptionBudget("ns/both", 1, allowed),))
    world.put("big", N1, 4)
    world.run("large", pods(1, 8))
    assert world.moved == moved


def test_a_disruption_budget_counts_a_move_that_it_may_not_show_yet():
    budgets = (DisruptionBudget("ns/both", 1, 1),)
    world = two_and_four(two={"disruption_budgets": budgets}, four={"disruption_budgets": budgets, "moved_at": 0})
    world.run("large", pods(1, 8))
    world.wait_until(BUDGET_LAG - 1)
    assert world.moved == []
    world.wait_until(BUDGET_LAG)
    assert world.moved == ["two"]


def test_a_budget_that_comes_to_allow_it_wakes_the_queue():
    closed = (DisruptionBudget("ns/a", 1, 0),)
    world = two_and_four(two={"disruption_budgets": closed}, four={"movable": False})
    world.run("large", pods(1, 8))
    world.infos["two"] = world.infos["two"]._replace(disruption_budgets=(DisruptionBudget("ns/a", 1, 1),))
    world.scheduler.reserve(world.infos["two"], world.running["two"], 0)
    world.settle()
    assert world.moved == ["two"]


@pytest.mark.parametrize(("seconds", "restart", "moves"), [(200, "5m", False), (400, "5m", True), (200, "1m", True)])
def test_no_move_for_room_that_comes_sooner_than_a_restart(seconds, restart, moves):
    world = two_and_four(
        opted_in(annotations={RESTART_TIME: restart}), four={"run_time": RunTime(seconds, Basis.DECLARED)}
    )
    world.run("large", pods(1, 8))
    assert bool(world.moves) == moves
    world.wait_until(seconds + 10)  # It is overdue now.
    assert world.moved == ["two"]


def test_a_job_that_asks_for_less_after_its_stop_still_starts_at_once():
    world = Pinned(opted_in(gpus=14))
    world.put("pair", {N0: 2}, 1)
    world.put("four", N1, 4)
    world.slow = True
    world.run("large", pods(1, 8))
    world.run("urgent", pods(1, 2), priority=1)
    world.infos["pair"] = world.infos["pair"]._replace(shapes=Shapes(((pods(1, 1),),)))
    world.stopped("pair")
    assert (world.hosts("pair"), world.hosts("large"), world.hosts("urgent")) == ({N1: 1}, {N0: 1}, None)


def test_a_job_that_asks_for_more_after_its_stop_queues():
    world = two_and_four(opted_in(gpus=14))
    world.slow = True
    world.run("large", pods(1, 8))
    world.infos["two"] = world.infos["two"]._replace(shapes=Shapes(((pods(1, 3),),)))
    world.stopped("two")
    assert (world.hosts("large"), world.reason("two").code) == ({N0: 1}, WaitCode.WAITING_FOR_QUOTA)


@pytest.mark.parametrize("stopped", [False, True])
def test_a_new_scheduler_goes_on_with_a_move(stopped):
    before = two_and_four()
    before.slow = True
    before.run("large", pods(1, 8))
    world = Pinned(opted_in(gpus=14))
    world.slow = True
    world.put("four", N1, 4)
    world.infos["large"] = before.infos["large"]
    world.infos["urgent"] = WorkloadInfo("urgent", "urgent", "ns/main", 9, 0, Shapes(((pods(1, 2),),)))
    for name in ("large", "urgent"):
        world.scheduler.submit(world.infos[name])
    move = {"moving_to": before.moves[0].assignment, "moving_for": "large", "moved_at": 0}
    info = world.infos["two"] = before.infos["two"]._replace(**move)
    if stopped:
        world.scheduler.submit(info)
        world.settle()
    else:
        world.stopping["two"] = before.stopping["two"]
        world.scheduler.reserve(info, before.stopping["two"], 0, leaving=True)
        world.settle()
        world.stopped("two")
    assert [world.hosts(name) for name in ("two", "large", "urgent")] == [{N1: 1}, {N0: 1}, None]


def test_a_forecast_takes_a_move_for_done():
    world = two_and_four(four={"movable": False})
    world.slow = True
    world.run("large", pods(1, 8))
    assert Forecast(world.scheduler.view, "main", world.now).run()["large"].start == world.now
