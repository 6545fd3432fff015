"""What real pods cost kuota: Jobs of 8 pods all run at once on a sandbox, and then all end.

    git worktree add ../before COMMIT
    python benchmarks/pods.py ../before

Each checkout that is named is measured after this one, with its own sandbox, webhooks and RBAC.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
from prometheus_client.parser import text_string_to_metric_families

PODS_A_JOB = 8
WRITES = ["create", "update", "patch", "delete"]
# The API server counts requests by the first FlowSchema that matches, so no proxy has to stand in their way.
COUNTED = {
    "pod-writes": (WRITES, ["pods", "pods/status"]),
    "event-writes": (WRITES, ["events"]),
    "other-writes": (WRITES, ["*"]),
    "reads": (["get", "list"], ["*"]),
}


def count_requests(cluster):
    subject = {"kind": "Group", "group": {"name": "system:serviceaccounts:kueue-system"}}
    for precedence, (name, (verbs, resources)) in enumerate(COUNTED.items(), 10):
        rule = {"verbs": verbs, "apiGroups": ["*"], "resources": resources, "namespaces": ["*"], "clusterScope": True}
        spec = {
            "priorityLevelConfiguration": {"name": "workload-low"},
            "matchingPrecedence": precedence,
            "rules": [{"subjects": [subject], "resourceRules": [rule]}],
        }
        version = "flowcontrol.apiserver.k8s.io/v1"
        cluster.create({"apiVersion": version, "kind": "FlowSchema", "metadata": {"name": name}, "spec": spec})


def counters(cluster, kuota):
    counts = Counter(cpu=sum(kuota.cpu_times()[:2]), wall=time.monotonic())
    for family in text_string_to_metric_families(cluster.http.get(f"{cluster.box.plane.url}/metrics").text):
        for sample in family.samples:
            if sample.name == "apiserver_flowcontrol_dispatched_requests_total":
                counts[sample.labels["flow_schema"]] += sample.value
            elif sample.name == "apiserver_admission_webhook_request_total":
                counts["webhook calls"] += sample.value
    return counts


def measure(jobs):
    # These come from the checkout that is measured.
    from tests.builders import job
    from tests.harness import Cluster, Space, condition

    def await_all(state):
        deadline = time.monotonic() + 60 + 2 * jobs
        while sum((condition(w, state) or ("",))[0] == "True" for w in space.list("Workload")) < jobs:
            assert time.monotonic() < deadline, f"not every Workload became {state}"
            time.sleep(max(0.2, jobs / 200))

    def end(pod):
        space.patch("Pod", pod, {"metadata": {"annotations": {"kuota.dev/sandbox-run-for": "0s"}}})

    pods = jobs * PODS_A_JOB
    with Cluster() as cluster, ThreadPoolExecutor(4) as pool:
        count_requests(cluster.furnish())
        kuota = psutil.Process(cluster.box.processes.running["kuota"].pid)
        space = Space(cluster, "pods")
        space.queue(pods)
        while not condition(space.get("LocalQueue", "main"), "Active"):
            time.sleep(0.1)
        idle, before = kuota.memory_info().rss, counters(cluster, kuota)
        list(pool.map(space.create, (job(f"j{n}", pods=PODS_A_JOB, gpus=1) for n in range(jobs))))
        await_all("PodsReady")
        busy, started = kuota.memory_info().rss, time.monotonic()
        list(pool.map(end, space.names("Pod")))
        await_all("Finished")
        used = counters(cluster, kuota) - before
    return {
        "API writes a job, Events aside": (used["other-writes"] + used["pod-writes"]) / jobs,
        "Events a job": used["event-writes"] / jobs,
        "API writes to pods, a pod": used["pod-writes"] / pods,
        "API reads a job": used["reads"] / jobs,
        "webhook calls a job": used["webhook calls"] / jobs,
        "memory when idle, MiB": idle / 2**20,
        "memory added a running pod, with its share of the job, KiB": (busy - idle) / 1024 / pods,
        "CPU a job, ms": 1000 * used["cpu"] / jobs,
        "until all pods run, s": started - before["wall"],
        "until all jobs have finished, s": used["wall"],
    }


def measure_in(checkout, jobs):
    env = os.environ | {"PYTHONPATH": f"{checkout / 'src'}{os.pathsep}{checkout}"}
    command = [sys.executable, "-P", __file__, "--jobs", str(jobs), "--json"]
    return json.loads(subprocess.run(command, env=env, stdout=subprocess.PIPE, check=True).stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkouts", nargs="*", type=Path)
    parser.add_argument("--jobs", type=int, default=500)
    parser.add_argument("--json", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.json:
        print(json.dumps(measure(options.jobs)))
        return
    for checkout in options.checkouts:
        if not (checkout / "src/kuota").is_dir():
            parser.error(f"{checkout} is no checkout of kuota")
    columns = [measure_in(path.resolve(), options.jobs) for path in (Path(__file__).parents[1], *options.checkouts)]
    heading = f"{options.jobs} Jobs of {PODS_A_JOB} pods, on {os.cpu_count()} cores"
    print(f"| {heading} | this tree |", *(f"{checkout.resolve().name} |" for checkout in options.checkouts))
    print("|---" * (1 + len(columns)) + "|")
    for name in columns[0]:
        print(f"| {name} |", *(f"{column[name]:.2f} |" for column in columns))


if __name__ == "__main__":
    main()
