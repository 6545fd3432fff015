"""The storm's rules find what they are meant to find, in histories that are written by hand."""

from itertools import count

import pytest

from tests.builders import GPU, KUEUE, cluster_queue, kueue, pod
from tests.storm import rules
from tests.storm.jobs import Submitted
from tests.witness import Change, Witness


class Story:
    """One change every ten seconds."""

    def __init__(self):
        self.witness, self.jobs, self._clock = Witness("t"), {}, count(1)

    def tell(self, obj, gone=False, **meta):
        tick = next(self._clock)
        obj = obj | {"metadata": obj["metadata"] | {"uid": obj["metadata"]["name"], **meta}}
        self.witness.see(Change(obj, gone, 10 * tick, tick, tick))

    def queue(self, name, quota, **spec):
        self.tell(cluster_queue(f"t-{name}", quota, "spot-pool", **spec))

    def pod(self, name, gpus, queue="a", phase="Running", **meta):
        job = name.partition("-")[0]
        self.jobs.setdefault(job, Submitted(job, "Job", [], 1, gpus, queues=[queue]))
        body = pod(name, gpus=gpus, annotations={KUEUE + "workload": job}) | {"status": {"phase": phase}}
        body["spec"]["nodeName"] = "spot-1"
        self.tell(body, namespace="t", **meta)

    def workload(self, name, *conditions, **status):
        conditions = [{"type": kind, "status": "True", "reason": reason} for kind, reason in conditions]
        owners = [{"name": name, "uid": f"uid-{name}"}]
        self.tell(
            kueue("Workload", name, status={"conditions": conditions, **status}), namespace="t", ownerReferences=owners
        )

    def past_quota(self):
        return [breach.split()[0] for breach in rules.pods_past_quota(self.witness, self.jobs)]

    def twice(self):
        return list(rules.work_done_twice(self.witness, self.jobs))


@pytest.fixture
def story():
    return Story()


def test_a_pod_counts_until_it_has_ended_whatever_became_of_its_job(story):
    story.queue("a", 4)
    story.pod("first", 4)
    story.pod("first", 4, phase="Succeeded")
    story.pod("second", 4)
    story.pod("second", 4, deletionTimestamp="soon", labels={})
    story.pod("third", 1)
    assert (story.past_quota(), story.witness.peak_running) == (["third"], 5)


@pytest.mark.parametrize(
    ("own", "lender", "cohort", "most"),
    [(2, 3, None, 5), ((2, 1), 3, None, 3), (2, (3, None, 1), None, 3), (2, 3, (1, 0), 3), (2, 3, (1, 2), 5)],
)
def test_borrowing_and_lending_limits_hold_at_each_level(story, own, lender, cohort, most):
    groups = cluster_queue("", cohort, "spot-pool")["spec"]["resourceGroups"] if cohort else []
    story.tell(kueue("Cohort", "t-root", spec={}))
    story.tell(kueue("Cohort", "t-below", spec={"parentName": "t-root", "resourceGroups": groups}))
    story.queue("a", {GPU: own}, cohortName="t-below")
    story.queue("b", {GPU: lender}, cohortName="t-root")
    story.pod("fits", most)
    story.pod("over", 1)
    assert story.past_quota() == ["over"]


def test_a_cut_binds_only_the_jobs_that_are_admitted_after_it(story):
    story.queue("a", 4)
    story.workload("before", ("QuotaReserved", ""))
    story.queue("a", 1)
    story.pod("before", 2)
    story.workload("after", ("QuotaReserved", ""))
    story.pod("after", 1)
    assert story.past_quota() == ["after"]


def test_a_queue_that_is_made_again_inherits_the_pods_of_the_old_one(story):
    story.queue("a", 2)
    story.pod("old", 2)
    story.tell(cluster_queue("t-a", 2), gone=True)
    story.pod("homeless", 1)
    story.pod("homeless", 1, phase="Failed")
    story.queue("a", 2)
    story.pod("new", 1)
    assert story.past_quota() == ["homeless", "new"]


def test_a_job_restarts_only_as_often_as_it_has_cause(story):
    story.pod("j-1", 1)
    story.pod("j-2", 1)
    assert story.twice() == ["j started 2 pods. It has 1, and had cause to restart 0 times"]
    story.workload("j", schedulingStats={"evictions": [{"reason": "Preempted", "count": 1}]})
    assert story.twice() == []
    story.workload("j", schedulingStats={"evictions": [{"reason": "JobChanged", "count": 1}]})
    assert story.twice() == ["j was restarted for an edit that nobody made"]


def test_finished_work_is_not_started_again(story):
    story.tell(
        {"kind": "Job", "metadata": {"name": "j"}, "status": {"completedIndexes": "0,2-3"}}, namespace="t", uid="uid-j"
    )
    story.workload("j", ("Finished", "Succeeded"))
    index = {"batch.kubernetes.io/job-completion-index": "3"}
    story.pod("j-3", 1, ownerReferences=[{"uid": "uid-j"}], annotations=index)
    assert story.twice() == ["j-3 ran index 3 again", "j-3 was made after its job had succeeded"]


def test_the_bill_covers_what_pods_used_but_for_what_a_crash_may_lose(story):
    story.pod("j", 2)
    story.pod("j", 2, phase="Failed")
    unbilled = lambda billed: bool(list(rules.unbilled_use(story.witness, story.jobs, [(0, 15)], {"a": billed})))
    assert (unbilled(20), unbilled(10)) == (False, True)
    story.jobs["j"].touches = 1
    assert (unbilled(10), unbilled(5)) == (False, True)
