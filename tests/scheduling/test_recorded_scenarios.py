"""Scenarios that were recorded from real Kueue, played on the pure scheduler."""

import json

from tests.builders import KUEUE, SHARED, kueue, needs_shared
from tests.scheduling.world import World

SPOT = [{"key": "spot", "value": "true", "effect": "NoSchedule"}]
POOLS = [
    kueue("ResourceFlavor", name, spec={"nodeLabels": {"pool": name}, "nodeTaints": SPOT * (name == "spot")})
    for name in ("a100", "l40s", "spot")
]


def first_difference(scenario):
    world = World(*POOLS, **({"fairSharing": {}} if scenario["fairSharing"] else {}))
    world.apply(*(o for o in scenario["objects"] if o["kind"] != "Namespace"), with_local_queue=False)
    for index, step in enumerate(scenario["steps"]):
        if job := step.get("submit"):
            meta, spec = job["metadata"], job["spec"]
            least = meta.get("annotations", {}).get(KUEUE + "job-min-parallelism")
            world.submit(
                meta["name"],
                meta["labels"][KUEUE + "queue-name"],
                priority=int(meta["labels"].get(KUEUE + "priority-class", "p0")[1:]),
                pods=spec["parallelism"],
                least=least and int(least),
                pod=spec["template"],
            )
        elif "replace" in step:
            world.apply(step["replace"], with_local_queue=False)
            world.settle()
        elif "delete" in step or step["finish"] in world.running:
            world.end(step.get("delete") or step["finish"])
        ran = {n: f"{min(world.flavor(n) - {'plain'}, default='-')} x{world.pods(n)}" for n in world.running}
        if ran != step["running"]:
            return (
                index,
                sorted(step["running"].items() - ran.items()),
                sorted(ran.items() - step["running"].items()),
            )
    return None


@needs_shared
def test_the_same_jobs_run_as_under_kueue():
    scenarios = [json.loads(line) for line in (SHARED / "yardstick/scenarios.jsonl").read_text().splitlines()]
    differences = {s["name"]: found for s in scenarios if (found := first_difference(s))}
    assert differences == {}
