"""Times each interface once at a given number of waiting jobs, on a sandbox.

python -m benchmarks.width --jobs 50 500 5000
"""

import argparse
import json
import os
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import psutil
import requests
import yaml

from kuota.scheduling.forecast import Forecast
from kuota.scheduling.model.run_times import Basis, RunTime
from tests.builders import GPU, KUEUE, cluster_queue, job, kueue
from tests.controller.checks.test_provisioning import provisioned_queue
from tests.dashboard.test_dashboard import dashboard
from tests.harness import Cluster, Space, condition, eventually
from tests.kinds import KINDS, group_member, pytorchjob, runtime
from tests.scheduling.world import World

QUOTA = {GPU: 0, "cpu": 1000, "memory": "1Pi"}
HOUR = {"kuota.dev/expected-runtime": "1h"}


@contextmanager
def timed(figures, name):
    began = time.perf_counter()
    yield
    figures[name] = f"{time.perf_counter() - began:.2f} s"


def typical_ms(action, times=15):
    def once():
        began = time.perf_counter()
        action()
        return 1000 * (time.perf_counter() - began)

    return f"{statistics.median(once() for _ in range(times)):.1f} ms"


def create_all(space, manifests):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda manifest: space.cluster.create(manifest, space.name), manifests))


def submit(space, manifests, count, field):
    """Until the queue's status counts them all."""
    create_all(space, manifests)
    while space.get("LocalQueue", "main").get("status", {}).get(field) != count:
        time.sleep(0.05)


def kinds(cluster, count, figures):
    for kind, build in KINDS.items():
        space = Space(cluster, kind.lower())
        space.queue(QUOTA)
        space.create(runtime())
        manifests = [obj for n in range(count) for obj in build(f"j{n}") if obj["kind"] != "TrainingRuntime"]
        with timed(figures, f"queue a tenth as many of {kind}"):
            submit(space, manifests, count * (2 if kind == "Deployment" else 1), "pendingWorkloads")
    space = Space(cluster, "resized")
    space.queue(QUOTA)
    ranged = [pytorchjob(f"j{n}", workers=15, annotations={"kuota.dev/gpus": "2-16"}) for n in range(count)]
    with timed(figures, "queue a tenth as many resizable PyTorchJobs"):
        submit(space, ranged, count, "pendingWorkloads")


def pod_group(cluster, count, figures):
    space = Space(cluster, "one-group")
    space.queue(count)
    with timed(figures, "admit one group of a fifth as many Pods"):
        submit(space, [group_member(f"p{n}", "all", count) for n in range(count)], 1, "admittedWorkloads")


def many_queues(cluster, count, figures):
    """In one tree, each with a budget, a job that runs and one that waits."""
    space, names = Space(cluster, "many"), [f"q{n}" for n in range(count)]
    queues = [cluster_queue(name, {GPU: (1, 0)}, cohortName="many") for name in names]
    for queue in queues:
        queue["metadata"]["annotations"] = {"kuota.dev/budget": "500 GPU-hours a week"}
    with timed(figures, "make a fifth as many queues, with two Jobs each"):
        create_all(space, [*queues, *(kueue("LocalQueue", name, spec={"clusterQueue": name}) for name in names)])
        create_all(space, [job(f"{name}-{n}", name, gpus=1) for name in names for n in range(2)])
        while sum("status" in workload for workload in space.list("Workload")) < 2 * count:
            time.sleep(count / 500)
    with timed(figures, "/metrics, with those queues"):
        cluster.metrics()
    for command in ("status", "list workloads"):
        with timed(figures, f"kuota {command}, with those queues"):
            cluster.kuota(*command.split(), "-n", space.name)


def provisioning(cluster, count, figures):
    space = Space(cluster, "provisioned")
    provisioned_queue(space, gpus=count)
    eventually(lambda: condition(space.get("LocalQueue", "main"), "Active")[0], "True")
    with timed(figures, "ask the autoscaler for a tenth as many"):
        create_all(space, [job(f"j{n}", gpus=1) for n in range(count)])
        eventually(lambda: len(space.names("ProvisioningRequest")), count, seconds=600)


def estimates(count, figures):
    """On the pure scheduler, since the commands do not wait long for them."""
    world = World(cluster_queue("main", 64))
    for n in range(count):
        info = world.info(f"j{n}", "main", priority=n % 3, gpus=1 + n * 7 % 16)
        world.scheduler.submit(info._replace(run_time=RunTime(600 + n * 37 % 7200, Basis.DECLARED)))
    world.settle()
    with timed(figures, "estimate every start"):
        Forecast(world.scheduler.view, "main", world.now).run()


def browse(cluster, space, workload, figures):
    with dashboard(cluster) as url, requests.Session() as http:
        http.trust_env = False
        for name, path in (("overview", "overview"), ("page of a job", f"jobs/{space.name}/{workload}")):
            address = f"{url}api/{path}"
            figures[f"the dashboard's {name}"] = typical_ms(lambda at=address: http.get(at).raise_for_status(), 5)


def backlog(cluster, count, figures):
    space = Space(cluster, "backlog")
    space.queue(8)
    jobs = [job(f"j{n}", gpus=8, annotations=HOUR) for n in range(count + 1)]
    with timed(figures, "queue the Jobs"):
        submit(space, jobs, count, "pendingWorkloads")
    while not space.state(f"j{count}"):
        time.sleep(1)
    probe = job("probe", gpus=1)
    figures["create a Job through the webhook"] = typical_ms(lambda: cluster.create(probe, space.name, dryRun="All"))
    figures["/metrics"] = typical_ms(cluster.metrics)
    with timed(figures, "list the Workloads as v1beta1"):
        cluster.http.get(cluster.box.plane.url + space.path("Workload", version=KUEUE + "v1beta1")).raise_for_status()
    with timed(figures, "kubectl get workloads -A"):
        cluster.kubectl("get", "workloads", "-A")
    for command in (("explain", f"job/j{count}", "-n", space.name), ("status", "-A"), ("usage",)):
        with timed(figures, f"kuota {command[0]}"):
            cluster.kuota(*command)
    browse(cluster, space, space.workload(f"j{count}")["metadata"]["name"], figures)
    rss = psutil.Process(cluster.box.processes.running["kuota"].pid).memory_info().rss
    figures["the controller's memory"] = f"{rss / 2**20:.0f} MiB"
    return jobs


def offline(cluster, jobs, figures):
    queues = [kueue("ResourceFlavor", "plain"), cluster_queue("main", 8)]
    queues.append(kueue("LocalQueue", "main", spec={"clusterQueue": "main"}))
    rows = (f"j{n},main,{n * 50},{30 + n * 37 % 200},{1 + n % 5}\n" for n in range(10 * len(jobs)))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "queues.yaml").write_text(yaml.safe_dump_all(queues))
        Path(folder, "jobs.yaml").write_text(yaml.safe_dump_all(json.loads(json.dumps(jobs))))
        Path(folder, "trace.csv").write_text("name,queue,submit_s,duration_s,gpus\n" + "".join(rows))
        with timed(figures, "kuota check"):
            cluster.kuota("check", folder)
        with timed(figures, "kuota simulate, ten times as many"):
            cluster.kuota("simulate", Path(folder, "queues.yaml"), "--trace", Path(folder, "trace.csv"))


def measure(count):
    figures = {}
    with timed(figures, "start a sandbox"):
        cluster = Cluster()
    with cluster:
        cluster.furnish()
        offline(cluster, backlog(cluster, count, figures), figures)
        kinds(cluster, max(1, count // 10), figures)
        provisioning(cluster, max(1, count // 10), figures)
    for part in (pod_group, many_queues):  # Their pods would slow whatever came next.
        with Cluster() as cluster:
            part(cluster.furnish(), max(2, count // 5), figures)
    estimates(count, figures)
    return figures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, nargs="+", default=[50, 500])
    sizes = parser.parse_args().jobs
    columns = [measure(size) for size in sizes]
    print(f"| With this many waiting Jobs, on {os.cpu_count()} cores |", *(f"{size:,} |" for size in sizes))
    print("|---" * (1 + len(sizes)) + "|")
    for name in columns[0]:
        print(f"| {name} |", *(f"{column[name]} |" for column in columns))
