import csv
import json
import re
import subprocess
import sys
from pathlib import Path
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kuota.api.errors import InvalidError
from kuota.simulate.engine import Simulation
from kuota.simulate.setups import build_setups
from kuota.simulate.trace import read_trace
from tests.builders import PREEMPTING, SHARED, cluster_queue, kueue, needs_shared

EXAMPLES = Path(__file__).parents[2] / "examples/simulate"
HEADER = "name,queue,submit_s,duration_s,gpus,priority,gpu_options,resumable\n"


def queues(names=("q",), gpus=8, **spec):
    objects = [kueue("ResourceFlavor", "plain"), kueue("WorkloadPriorityClass", "high", value=9)]
    for name in names:
        objects += [cluster_queue(name, gpus, **spec), kueue("LocalQueue", name, spec={"clusterQueue": name})]
    return objects


def play(trace, objects=None, resize=True):
    trace = read_trace((HEADER + trace).encode(), "t.csv") if isinstance(trace, str) else trace
    (setup,) = build_setups({"q.yaml": objects or queues(preemption=PREEMPTING)})
    return Simulation(setup, trace, 300, resize).run().runs


def times(trace):
    return {run.job.name: (run.first_start, run.end) for run in play(trace)}


def test_a_shrunk_job_stretches_and_a_resumable_one_grows_back_at_a_cost():
    assert times("a,q,0,1000,4\nb,q,0,2000,8,,4-8\n") == {"a": (0, 1000), "b": (0, 4000)}
    assert times("a,q,0,1000,4\nb,q,0,2000,8,,4-8,true\n")["b"] == (0, 1000 + 300 + 1500)


def test_a_preempted_job_starts_over_unless_it_is_resumable():
    assert times("a,q,0,1000,8\nb,q,600,100,8,high\n")["a"] == (0, 700 + 1000)
    assert times("a,q,0,1000,8,,,yes\nb,q,600,100,8,5\n")["a"] == (0, 700 + 300 + 400)


def test_a_job_that_can_never_run_says_why():
    assert "can never have more than 8" in play("a,q,0,10,9\n")[0].stuck_because


@needs_shared
def test_resizing_cuts_waits_on_the_philly_trace_at_almost_no_cost():
    trace = read_trace((SHARED / "traces/philly-week1.csv").read_bytes(), "philly")
    options = lambda gpus: ",".join(str(max(1, gpus >> halvings)) for halvings in range(3))
    trace = trace._replace(
        jobs=[j._replace(gpu_options=options(j.gpus), resumable=True) if j.gpus > 1 else j for j in trace.jobs]
    )
    objects, means = queues({job.queue for job in trace.jobs}, 112), []
    for resize in (False, True):
        runs = [run for run in play(trace, objects, resize) if run.job.gpus > 1]
        means.append(
            [fmean(getattr(run, moment) - run.job.submit for run in runs) for moment in ("first_start", "end")]
        )
    print(means)
    assert means[0][0] / means[1][0] >= 2.5 and means[1][1] / means[0][1] <= 1.02


@given(
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["", "\ufeff"]),
    st.sampled_from(["", "Jobs in January\n\n", "sep=;\n"]),
    st.sampled_from([str.lower, str.upper, str.title]),
    st.permutations(range(5)),
)
def test_a_trace_reads_the_same_however_it_was_saved(separator, line_end, mark, title, case, order):
    rows = [
        list(map(case, ["name", "queue", "submit_s", "duration_s", "gpus"])),
        ["a", "q", " 1.5", "60", "2.0"],
        [""] * 5,
    ]
    text = mark + title + "".join(separator.join(row[index] for index in order) + "\n" for row in rows)
    (job,) = read_trace(text.replace("\n", line_end).encode(), "t").jobs
    assert job[1:6] == ("a", "q", 1.5, 60, 2)


@pytest.mark.parametrize(
    ("rows", "problem"),
    [
        ("a,q,0,10,1\na,q,0,10,1", "t.csv:3: the name 'a' is used on line 2"),
        ('a,q,0,"1,200",1', "may be a fraction or thousands"),
        ("a,q,0,nan,1", "duration_s is 'nan'"),
        ("a,q,-1,10,1", "submit_s is '-1'"),
        ("a,q,0,10,1.5", "not a whole number"),
        ("a,q,0,10,8,,8,4,2", "quote a value"),
        ("a,q,0,10,8,,half", "t.csv:2: gpu_options: 'half' is not a list of GPU counts"),
        ("a,q,0,10,1,urgent", "neither a number nor a WorkloadPriorityClass"),
        ("a,elsewhere,0,10,1", "q.yaml has no LocalQueue 'elsewhere'"),
        ("a,q,0,10", "gpus is empty"),
        ("", "there are no jobs"),
    ],
)
def test_mistakes_in_a_trace_are_named(rows, problem):
    with pytest.raises(InvalidError, match=problem):
        play(rows)


@pytest.mark.parametrize(
    ("spec", "problem"),
    [
        ({"queuingStrategy": "StrictFIFO"}, "queuingStrategy: there is no such field; did you mean queueingStrategy"),
        ({"queueingStrategy": "Strict"}, "spec.queueingStrategy: 'Strict' is not one of"),
        ({"cohortName": "Team A"}, "spec.cohortName: 'Team A' is not a valid name"),
        ({"flavor": "missing"}, "ResourceFlavor missing does not exist"),
        ({"namespaceSelector": None}, "namespaceSelector"),
    ],
)
def test_mistakes_in_the_queues_are_named(spec, problem):
    with pytest.raises(InvalidError, match=problem):
        play("a,q,0,10,1", queues(**spec))


def test_a_quota_written_as_a_whole_float_is_read_as_kubectl_sends_it():
    assert play("a,q,0,10,8", queues(gpus=8.0))[0].end == 10


def kuota(*arguments):
    return subprocess.run([sys.executable, "-m", "kuota", *map(str, arguments)], capture_output=True, text=True)


def test_the_example_compares_two_set_ups(tmp_path):
    done = kuota(
        "simulate",
        *sorted(EXAMPLES.glob("*.yaml")),
        "--trace",
        EXAMPLES / "trace.csv",
        "--jobs-out",
        tmp_path / "jobs.csv",
    )
    waits = [float(line.split()[4]) for line in done.stdout.splitlines() if line.startswith("all queues")]
    assert waits[0] > waits[1] and done.stderr == ""
    rows = list(csv.DictReader((tmp_path / "jobs.csv").read_text().splitlines()))
    assert len(rows) == 240 and all(float(row["end_s"]) > float(row["first_start_s"]) for row in rows)


def test_the_example_with_nodes_shows_moves():
    done = kuota("simulate", *sorted(EXAMPLES.glob("nodes/*.yaml")), "--trace", EXAMPLES / "nodes/trace.csv")
    assert re.search(r"8 or more GPUs wait \S+ minutes \(down from .* [0-9]+ moves", done.stdout) and done.stderr == ""


def test_users_text_stays_text(tmp_path):
    (tmp_path / "q.json").write_text(json.dumps({"kind": "List", "items": queues()}))
    (tmp_path / "t.csv").write_text(HEADER + "=cmd()<script>\x1b[2J,q,0,10,9\n")
    outputs = ["--jobs-out", tmp_path / "jobs.csv", "--html", tmp_path / "report.html"]
    done = kuota("simulate", tmp_path / "q.json", "--trace", tmp_path / "t.csv", *outputs)
    assert "never ended" in done.stderr and "\x1b" not in done.stderr
    assert "\n'=cmd" in (tmp_path / "jobs.csv").read_text()
    assert "&lt;script&gt;" in (tmp_path / "report.html").read_text()
    assert (
        "would be overwritten"
        in kuota(
            "simulate", tmp_path / "q.json", "--trace", tmp_path / "t.csv", "--jobs-out", tmp_path / "t.csv"
        ).stderr
    )
