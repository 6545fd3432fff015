"""The queues and settings that a storm runs under."""

from tests.builders import GPU, cluster_queue, group, kueue

FLAVORS = ("on-demand-pool", "spot-pool")
AMPLE_BUDGET = "1000 GPU-hours a month"  # Every queue has a budget, since its usage is then saved promptly.

SETTINGS = (
    {},
    {"fairSharing": {"preemptionStrategies": ["LessThanOrEqualToFinalShare", "LessThanInitialShare"]}},
    {
        "admissionFairSharing": {"usageHalfLifeTime": "30s", "usageSamplingInterval": "2s"},
        # Without the limit, a busy machine would have jobs time out for ever.
        "waitForPodsReady": {"timeout": "10s", "requeuingStrategy": {"backoffBaseSeconds": 1, "backoffLimitCount": 1}},
    },
)


def draw_quota(rng, flavors, in_cohort):
    def amounts():
        nominal = rng.choice((0, 2, 2, 3, 3, 4, 4, 4, 4))
        limits = (rng.choice((None, 0, 0, 2)), rng.choice((None, None, nominal // 2)))
        return (nominal, *limits) if in_cohort else nominal

    return [group({flavor: {GPU: amounts(), "cpu": 1000, "memory": "1Ti"} for flavor in flavors})]


def draw_cohorts(prefix, rng):
    """A root, and a cohort below it."""
    below = {"parentName": f"{prefix}-root"}
    if rng.random() < 0.5:
        below["resourceGroups"] = [group({FLAVORS[0]: {GPU: (rng.choice((0, 1)), rng.choice((None, 0, 1)))}})]
    return [kueue("Cohort", f"{prefix}-root", spec={}), kueue("Cohort", f"{prefix}-below", spec=below)]


def draw_queue(prefix, name, rng, settings):
    cohort = rng.choice((None, "root", "root", "below", "below"))
    preemption = {"withinClusterQueue": rng.choice(("Never", "LowerPriority", "LowerOrNewerEqualPriority"))}
    spec = {
        "queueingStrategy": rng.choice(("BestEffortFIFO", "BestEffortFIFO", "StrictFIFO")),
        "flavorFungibility": {
            "whenCanBorrow": rng.choice(("MayStopSearch", "TryNextFlavor")),
            "whenCanPreempt": rng.choice(("MayStopSearch", "TryNextFlavor")),
        },
        "preemption": preemption,
        "fairSharing": {"weight": rng.choice((1, 1, 3))},
    }
    if cohort:
        spec["cohortName"] = f"{prefix}-{cohort}"
        preemption["reclaimWithinCohort"] = rng.choice(("Never", "LowerPriority", "Any", "Any"))
        if preemption["reclaimWithinCohort"] != "Never" and rng.random() < 0.3:
            preemption["borrowWithinCohort"] = {"policy": "LowerPriority"}
    if rng.random() < 0.25:
        spec["admissionChecksStrategy"] = {"admissionChecks": [{"name": f"{prefix}-check"}]}
    if "admissionFairSharing" in settings and rng.random() < 0.5:
        spec["admissionScope"] = {"admissionMode": "UsageBasedAdmissionFairSharing"}
    flavors = rng.choice((*[FLAVORS[:1]] * 3, FLAVORS, FLAVORS[::-1]))
    queue = cluster_queue(f"{prefix}-{name}", draw_quota(rng, flavors, cohort), **spec)
    notes = queue["metadata"]["annotations"] = {"kuota.dev/budget": AMPLE_BUDGET}
    if "admissionScope" not in spec and rng.random() < 0.3:
        notes["kuota.dev/backfill"] = "true"
    if rng.random() < 0.2:
        notes["kuota.dev/min-runtime"] = "2s"
    return queue
