"""An annotation under kuota.dev/ that would be ignored is refused, unless it is stored already."""

import json
import re
from contextlib import contextmanager
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from kuota.api.acceptance import accept
from kuota.api.documents import clone, reach
from kuota.cli.commands.check import command as check
from tests.builders import KUEUE, cluster_queue, container, job, kueue, pod, workload
from tests.harness import ADMISSION, Refused, condition, eventually
from tests.kinds import KINDS

TYPO = {"kuota.dev/gpu": "4"}
NEAREST = r"annotations\[kuota.dev/gpu\]: kuota has no such annotation; did you mean kuota.dev/gpus\?"


def annotated(obj, annotations, at=""):
    reach(obj := clone(obj), f"{at}metadata.annotations").update(annotations)
    return obj


def problems(obj):
    return "; ".join(accept(obj)[1])


@pytest.mark.parametrize(
    ("written", "meant"), [("budgets", "budget"), ("expected_runtime", "expected-runtime"), ("GPUs", "gpus")]
)
def test_the_nearest_name_is_offered(written, meant):
    assert problems(job("a", annotations={f"kuota.dev/{written}": "1"})).endswith(f"did you mean kuota.dev/{meant}?")


@pytest.mark.parametrize(
    ("obj", "at", "name", "place"),
    [
        (job("a"), "spec.template.", "gpus", "the job itself"),
        (job("a"), "", "gpu-memory", "a ResourceFlavor"),
        (cluster_queue("a", 1), "", "resumable", "the job itself"),
        (kueue("ResourceFlavor", "a"), "", "budget", "a queue or Cohort"),
    ],
)
def test_a_known_name_in_the_wrong_place(obj, at, name, place):
    expected = f"{at}metadata.annotations[kuota.dev/{name}]: has no effect here; put it on {place}"
    assert problems(annotated(obj, {f"kuota.dev/{name}": "1"}, at)) == expected


def test_every_annotation_in_a_table_of_the_docs_is_known():
    pages = (page.read_text() for page in (Path(__file__).parents[2] / "docs").glob("*.md"))
    documented = {name for page in pages for name in re.findall(r"^\| `(kuota.dev/[\w-]+)` \|", page, re.M)}
    assert len(documented) > 10
    assert "no such annotation" not in problems(job("a", annotations=dict.fromkeys(documented, "1")))


@given(st.text("abglmsu-_./", max_size=8))
def test_other_domains_are_not_kuotas_concern(name):
    assert problems(job("a", annotations={f"env.kuota.dev/{name}": "", f"example.com/{name}": ""})) == ""


def test_every_kind_is_refused_a_typo_by_the_cluster_and_without_one(space):
    gate = kueue("AdmissionCheck", space.name, spec={"controllerName": "example.com/x"})
    local = kueue("LocalQueue", "main", spec={"clusterQueue": "none"})
    queues = [cluster_queue(space.name, 1), kueue("Cohort", space.name), kueue("ResourceFlavor", space.name)]
    jobs = [make("a")[-1] for make in KINDS.values()]
    wrong = [annotated(obj, TYPO) for obj in (*queues, gate, local, workload("a"), pod("a"), *jobs)]
    for obj in (*wrong, annotated(job("a"), TYPO, "spec.template.")):
        assert re.search(NEAREST, problems(obj))
        with pytest.raises(Refused, match=NEAREST):
            space.create(obj)


@contextmanager
def accepting_typos(cluster):
    def refused():
        try:
            cluster.create(annotated(kueue("Cohort", "probe"), TYPO), dryRun="All")
        except Refused:
            return True
        return False

    path = cluster.path("ValidatingWebhookConfiguration", name="kuota", version=ADMISSION)
    hooks = cluster.call("GET", path)["webhooks"]
    with cluster.without_webhooks():
        cluster.call("PATCH", path, {"webhooks": None})
        eventually(refused, False)
        yield
        cluster.call("PATCH", path, {"webhooks": hooks})
        eventually(refused)


def test_what_is_stored_with_a_typo_can_be_edited_run_and_deleted(cluster, space):
    space.queue(1)
    waiting, selector = job("a", gpus=1, annotations=TYPO), {"app": "server"}
    waiting["spec"]["suspend"] = True
    labels = selector | {KUEUE + "queue-name": "main"}
    template = {"metadata": {"labels": labels, "annotations": TYPO}, "spec": {"containers": [container()]}}
    server = {"replicas": 0, "selector": {"matchLabels": selector}, "template": template}
    with accepting_typos(cluster):
        space.create(waiting, job("server") | {"apiVersion": "apps/v1", "kind": "Deployment", "spec": server})
    space.patch("Deployment", "server", {"spec": {"replicas": 1}})
    assert eventually(lambda: space.pods("server"))[0]["metadata"]["labels"][KUEUE + "managed"] == "true"
    space.patch("Job", "a", {"metadata": {"annotations": {"kuota.dev/gpu": "5", "note": "edited"}}})
    with pytest.raises(Refused, match=r"kuota.dev/resumeable"):
        space.patch("Job", "a", {"metadata": {"annotations": {"kuota.dev/resumeable": "true"}}})
    space.finish("a")
    eventually(lambda: condition(space.workload("a"), "Finished"))
    space.delete("Job", "a", "Foreground")
    eventually(lambda: space.names("Job"), set())


def test_a_queue_that_is_stored_with_a_typo_stays_active_and_can_be_edited(cluster, space):
    space.queue(0)
    with accepting_typos(cluster):
        space.patch("ClusterQueue", queue := space.own("main"), {"metadata": {"annotations": TYPO}})
    space.patch("ClusterQueue", queue, {"spec": cluster_queue(queue, 1)["spec"]})
    space.create(job("a", gpus=1))
    eventually(space.running, {"a"})
    found = CliRunner().invoke(check, ["--live", "-o", "json", "--kubeconfig", str(cluster.box.plane.kubeconfig())])
    (finding,) = (
        finding
        for finding in json.loads(found.output)["findings"]
        if queue in str(finding) and "kuota.dev" in finding["message"]
    )
    assert finding["severity"] == "warning" and re.search(NEAREST, finding["message"])
