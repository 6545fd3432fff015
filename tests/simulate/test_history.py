"""`kuota trace`."""

import csv

import pytest
import yaml

from kuota.api.times import render_time
from kuota.api.topology import HOSTNAME
from kuota.simulate.history import History
from kuota.simulate.trace import TracePods, read_trace
from tests.builders import GPU, job, template, workload
from tests.harness import eventually
from tests.scheduling.placement.racks import flavor, topology

NOW = 10_000
RESUMABLE = {"kuota.dev/resumable": "true"}


def recorded(name="w", admitted=None, finished=None, annotations=None, status=None, **request):
    obj = workload(name, **request or {"gpus": 1})
    obj["metadata"] |= {"namespace": "ns", "creationTimestamp": render_time(100), "annotations": annotations or {}}
    conditions = [
        {"type": kind, "status": "True", "reason": kind, "message": "", "lastTransitionTime": render_time(at)}
        for kind, at in (("Admitted", admitted), ("Finished", finished))
        if at
    ]
    return obj | {"status": {"conditions": conditions, **(status or {})}}


def history_of(*workloads, since=0):
    history = History(NOW, since)
    for obj in workloads:
        history.add(obj)
    return history


def read_back(*workloads):
    trace = read_trace(history_of(*workloads).csv().encode(), "t.csv")
    assert trace.unused_columns == []
    return trace.jobs


EVICTED = {"accumulatedPastExecutionTimeSeconds": 50}
SHRUNK = {"admission": {"podSetAssignments": [{"name": "main", "count": 1}]}}


@pytest.mark.parametrize(
    ("obj", "duration", "basis"),
    [
        (recorded(admitted=200, finished=500), 300, "measured"),
        (recorded(admitted=200, finished=500, status=EVICTED), 300, "measured"),
        (recorded(admitted=200, finished=500, status=EVICTED, annotations=RESUMABLE), 350, "measured"),
        (recorded(admitted=200, finished=500, status=SHRUNK, count=4, gpus=2), 75, "measured"),
        (recorded(admitted=200), 9800, "so far"),
        (recorded(status=EVICTED), 50, "so far"),
        (recorded(annotations={"kuota.dev/expected-runtime": "1h"}), 3600, "declared"),
    ],
)
def test_each_duration_says_what_it_rests_on(obj, duration, basis):
    (row,) = csv.DictReader(history_of(obj).csv().splitlines())
    assert (row["submit_s"], row["duration_s"], row["duration_is"]) == ("100", str(duration), basis)


def test_what_a_job_asked_for_is_read_back():
    annotations = RESUMABLE | {"kuota.dev/gpus": "16, 8", "kuota.dev/grow-after": "soon"}
    obj = recorded("w", 200, 500, annotations, count=2, cpu="1500m", **{"amd.com/gpu": 8})
    workers = obj["spec"]["podSets"][0]
    workers["topologyRequest"] = {"required": "example.com/rack"}
    workers["template"]["spec"] |= {"nodeSelector": {"pool": "a"}, "tolerations": [{"operator": "Exists"}]}
    obj["spec"] |= {"priority": -5, "podSets": [{"name": "launcher", "template": template(cpu=1)}, workers]}
    (read,) = read_back(obj)
    assert read[1:-1] == ("ns/w", "ns/main", 100, 300, 16, "-5", "16,8", True, None, None, None)
    assert read.pods == TracePods(
        8, "amd.com/gpu", 1, (("cpu", "1500m"),), (("pool", "a"),), ("*",), "example.com/rack"
    )
    assert "the kind with the most GPUs: 1." in " ".join(history_of(obj).notes())
    assert read_back(recorded("w", 200, 500, count=5, cpu=2))[0].pods.cpu_pods == 5


def test_what_is_left_out_is_counted():
    broken = recorded("broken", 200, 500, cpu="lots")
    history = history_of(recorded("old", 200, 300), recorded("waits"), broken, recorded("kept", 200, 500), since=400)
    assert [row["name"] for row in history.rows] == ["ns/kept"]
    assert list(history.notes())[1:3] == [
        "Left out, having neither run nor declared a run time: 1.",
        "Left out as unreadable: 1. The first is ns/broken: 'lots' is not a quantity, such as 2, 500m or 16Gi",
    ]


def test_no_cell_is_a_formula():
    hostile = [recorded(f"w{n}", 200, 500, {"kuota.dev/gpus": "=1+1"}, gpus=1, **{"=cmd()/x": 1}) for n in range(4)]
    hostile[1]["spec"]["podSets"][0]["template"]["spec"]["nodeSelector"] = {"@SUM(1)": "x"}
    hostile[2]["spec"]["podSets"][0]["topologyRequest"] = {"preferred": "+cmd()"}
    hostile[3]["spec"]["queueName"] = 'x",=cmd()\n=cmd()'
    rows = list(csv.reader(history_of(*hostile).csv().splitlines(keepends=True)))
    assert len(rows) == 3 and not any(cell.startswith(tuple("=+-@")) for row in rows for cell in row)


def test_a_cluster_s_history_plays_on_its_own_queues_and_nodes(cluster, space, tmp_path):
    space.queue(4)
    space.create(job("done", pods=2, gpus=2))
    space.finish("done")
    space.create(job("runs", gpus=3, annotations=RESUMABLE), job("waits", gpus=4))
    eventually(lambda: space.pods("runs", "Running") and space.workloads("waits"))
    said = cluster.kuota("trace", "-n", space.name, "-o", tmp_path / "trace.csv")
    assert "Jobs in the trace: 2." in said and "so far: 1." in said and "declared a run time: 1." in said
    jobs = read_trace((tmp_path / "trace.csv").read_bytes(), "trace.csv").jobs
    assert [(j.gpus, j.pods.gpus_each, j.resumable) for j in jobs] == [(4, 2, False), (3, 3, True)]

    nodes = cluster.call("GET", "/api/v1/nodes")["items"]
    host = next(n for n in nodes if int(n["status"]["allocatable"].get(GPU, 0)) >= 4)["metadata"]["name"]
    queues = (f"clusterqueue/{space.own('main')}", "localqueue/main")
    files = {
        tmp_path / "nodes.yaml": cluster.kubectl("get", "nodes", "-o", "yaml"),
        tmp_path / "queues.json": cluster.kubectl("get", *queues, "-n", space.name, "-o", "json"),
        tmp_path / "flavor.yaml": yaml.safe_dump_all([topology([HOSTNAME]), flavor("plain", {HOSTNAME: host})]),
    }
    for path, text in files.items():
        path.write_text(text)
    said = cluster.kuota("simulate", *files, "--trace", tmp_path / "trace.csv")
    assert "Stranded GPU-hours" in said and "never ended" not in said
