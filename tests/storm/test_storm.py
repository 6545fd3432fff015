"""Users and admins do everything at once, while kuota is killed and paused. The real Pods must stay within quota.

KUOTA_STORM_SEEDS=200 runs seeds 0 to 199, and KUOTA_STORM_SEEDS=7-7,40-49 those. A seed fixes the queues, the jobs
and the order of actions, but not who wins each race.
"""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor, wait
from random import Random

import pytest

from tests.storm import actions, ending, rules
from tests.storm.queues import SETTINGS
from tests.storm.report import timeline
from tests.storm.tenant import Tenant
from tests.witness import KINDS, watching

AT_ONCE = 10  # seeds, which share kuota's settings and its outages
STEPS = 30
UNSAVED_SECONDS = 12  # Under a budget, usage is saved every 10.


def chosen_seeds():
    for part in os.environ.get("KUOTA_STORM_SEEDS", "5").split(","):
        first, ranged, last = part.partition("-")
        yield from range(int(first), int(last) + 1) if ranged else range(int(first))


def rage(tenant):
    for step in range(STEPS):
        rng = Random(f"{tenant.seed}/{step}")
        actions.act(tenant, rng, actions.submit if step < 4 else None)
        tenant.answer_checks(lambda: rng.choices(("Ready", "Retry", "Rejected"), (15, 4, 1))[0])
        time.sleep(rng.uniform(0, 1))


def disrupt(cluster, rng, raging):
    """Returns what was done to kuota and when, and the stretches of usage that it may not have saved."""
    outages, unsaved = [], []
    while wait(raging, timeout=rng.uniform(3, 10)).not_done:
        began = time.time()
        if rng.random() < 0.5:
            cluster.kill()
            time.sleep(rng.uniform(0, 2))
            cluster.revive()
            unsaved.append((began - UNSAVED_SECONDS, time.time() + rules.WATCH_LAG))
            outages += [(began, "kuota is killed"), (time.time(), "kuota listens again")]
        else:
            cluster.box.processes.running["kuota"].send_signal(signal.SIGSTOP)
            time.sleep(rng.uniform(0.5, 2))
            cluster.box.processes.running["kuota"].send_signal(signal.SIGCONT)
            outages += [(began, "kuota is paused"), (time.time(), "kuota goes on")]
    return outages, unsaved


def judge(tenant, unsaved):
    witness, jobs = tenant.witness, tenant.jobs
    actions.act(tenant, None, actions.make_queues_again)
    found = ending.until_none(tenant, lambda: ending.unsettled_jobs(tenant))
    tenant.note("delete every job")
    for job in jobs.values():
        if not job.deleted:
            tenant.delete_job(job)
    found = found or ending.until_none(tenant, lambda: ending.leftovers(tenant))
    if not found:
        found += ending.until_none(tenant, lambda: rules.unbilled_use(witness, jobs, unsaved, ending.billed(tenant)))
        claims = list(ending.claim_all_quota(tenant))
        found += ending.until_none(tenant, lambda: ending.refused_claims(tenant, claims))
    tenant.tear_down()
    return [*rules.pods_past_quota(witness, jobs), *rules.work_done_twice(witness, jobs), *found]


def settings_of(seed):
    return SETTINGS[seed // AT_ONCE % len(SETTINGS)]


def waves():
    for settings in SETTINGS:
        seeds = [seed for seed in chosen_seeds() if settings_of(seed) is settings]
        yield from (seeds[first : first + AT_ONCE] for first in range(0, len(seeds), AT_ONCE))


@pytest.mark.parametrize("seeds", list(waves()), ids=lambda seeds: f"{seeds[0]}-{seeds[-1]}")
def test_pods_stay_within_quota_and_all_work_is_done(cluster, seeds, tmp_path):
    cluster.configure(settings_of(seeds[0]))
    tenants = [Tenant(cluster, seed) for seed in seeds]
    with watching(cluster, *(tenant.witness for tenant in tenants)), ThreadPoolExecutor(AT_ONCE) as pool:
        list(pool.map(lambda tenant: tenant.set_up(Random(tenant.seed)), tenants))
        raging = [pool.submit(rage, tenant) for tenant in tenants]
        outages, unsaved = disrupt(cluster, Random(seeds[0] // AT_ONCE), raging)
        for each in raging:
            each.result()
        verdicts = list(pool.map(lambda tenant: judge(tenant, unsaved), tenants))

    reports = []
    for tenant, breaches in zip(tenants, verdicts, strict=True):
        if breaches:
            headline = "\n".join(f"seed {tenant.seed}: {breach}" for breach in breaches)
            record = tmp_path / f"seed-{tenant.seed}.txt"
            record.write_text(f"{headline}\n{timeline(tenant, outages, KINDS)}\n")
            reports.append(f"{headline}\n{timeline(tenant, outages)}\nEvery change is in {record}")
    if reports:
        pytest.fail("\n\n".join(reports), pytrace=False)
