import pytest
from hypothesis import given
from hypothesis import strategies as st

from kuota.api.documents import clone
from kuota.api.errors import InvalidError
from kuota.api.resizing import Freedom, ResizeLimits, containers_of, pod_gpus, total_gpus
from kuota.jobs import changes
from kuota.jobs.commands import fixed_dimensions
from kuota.jobs.templates import pod_set
from kuota.sizing import offers, ranges
from tests.api.test_documents import documents
from tests.builders import GPU, template

FREE = {"master": Freedom(None, resources=True), "worker": Freedom(1, resources=True)}


def offered(asks, workers=3, gpus=4, **resize_limits):
    pod = template(gpus=gpus, cpu=2 * gpus, memory=f"{10 * gpus}Gi")
    pod_sets, resize_limits = (
        [pod_set("master", 1, pod), pod_set("worker", workers, pod)],
        ResizeLimits(FREE, **resize_limits),
    )
    question = offers.question_for(
        {f"kuota.dev/{key}": value for key, value in asks.items()}, pod_sets, resize_limits, []
    )
    answer = offers.vet(question, ranges.size(question), resize_limits)
    return [offers.offer(pod_sets, shape).pod_sets for shape in answer.shapes], answer.notes


def layouts(*arguments, **options):
    return [(1 + worker.count, pod_gpus(worker.unpack())) for _, worker in offered(*arguments, **options)[0]]


def test_whole_pods_go_first_and_then_gpus_with_cpu_and_memory():
    assert layouts({"gpus": "16,8,4"}) == [(4, 4), (2, 4), (2, 2)]
    assert layouts({"gpus": "4-16"}) == [(4, 4), (3, 4), (3, 3), (2, 4), (2, 3), (2, 2)]
    smallest = offered({"gpus": "4"})[0][-1]
    for pods in smallest:
        assert containers_of(pods.unpack())[0]["resources"] == {"limits": {GPU: "2", "cpu": "4", "memory": "20Gi"}}


def test_a_dimension_that_the_command_fixes_stays():
    assert layouts({"gpus": "4-16"}, gpus_fixed_by="--nproc_per_node=4") == [(4, 4), (3, 4), (2, 4)]
    assert layouts({"gpus": "4-16"}, count_fixed_by="--nnodes=4") == [(4, 4), (4, 3), (4, 2), (4, 1)]
    assert "`--nnodes=4` fixes the number of pods" in offered({"gpus": "8"}, count_fixed_by="--nnodes=4")[1][0]


def test_only_sizes_that_keep_the_batch_exact():
    assert layouts({"gpus": "4-16"}, accumulation=1) == [(4, 4), (2, 4), (2, 2)]
    assert (3, 4) in layouts({"gpus": "4-16"}, accumulation=3)


def test_a_job_never_gets_more_than_it_asks_for():
    shapes, notes = offered({"gpus": "8-64"})
    assert total_gpus(shapes[0]) == 16 and "no more than the 16" in notes[0]


def test_explicit_shapes():
    shapes, _ = offered({"shapes": "- Worker: {count: 1, memory: 8Gi, nvidia.com/gpu: 0, amd.com/gpu: 2}"})
    limits = containers_of(shapes[1][1].unpack())[0]["resources"]["limits"]
    assert (shapes[1][1].count, limits) == (1, {GPU: "0", "amd.com/gpu": "2", "cpu": 8, "memory": "8Gi"})


@given(st.integers(1, 300), st.integers(1, 8), st.lists(st.integers(1, 400), min_size=2, max_size=2))
def test_every_shape_is_in_the_range_and_smaller_than_the_one_before(workers, gpus, bounds):
    totals = list(map(total_gpus, offered({"gpus": f" {bounds[0]} - {bounds[1]} "}, workers, gpus)[0]))
    assert totals[0] == (workers + 1) * gpus and totals == sorted(set(totals), reverse=True)
    assert all(min(bounds) <= total <= max(bounds) for total in totals[1:])


@given(st.sampled_from(["gpus", "shapes"]), st.text("0123456789-, {}[]:worke.", max_size=14))
def test_any_text_is_understood_or_refused(key, text):
    try:
        assert offered({key: text})[0]
    except InvalidError as error:
        assert "such as" in str(error) or "there is no pod set" in str(error)


@pytest.mark.parametrize(
    ("line", "count", "gpus"),
    [
        ("torchrun --nproc_per_node=8 train.py", False, True),
        ("torchrun --nproc-per-node 8 --nnodes 4", True, True),
        ("python -m main trainer.nnodes=3", True, False),
        ("python -m main trainer.n_gpus_per_node=1", False, True),
        ("accelerate launch --num_processes 16", True, True),
        ("mpirun --allow-run-as-root -np 4 python train.py", True, True),
        ("WORLD_SIZE=16", True, True),
        ("LOCAL_WORLD_SIZE=8", False, True),
        ("CUDA_VISIBLE_DEVICES=0,1", False, True),
        ("torchrun --nnodes=1:4 --nproc_per_node=auto", False, False),
        ("torchrun --nnodes=$(KUOTA_PODS) --nproc_per_node=${GPUS} train.py --epochs=8 --num_workers 4", False, False),
    ],
)
def test_sizes_in_command_lines(line, count, gpus):
    assert tuple(map(bool, fixed_dimensions([line]))) == (count, gpus)


@given(documents, documents)
def test_recorded_changes_can_be_undone_and_redone(old, new):
    record, document = list(changes.changes_between(old, new)), clone(new)
    changes.undo(document, record)
    assert document == old
    changes.redo(document, record)
    assert document == new


def test_undoing_leaves_a_later_edit_alone():
    old = {"pods": [{"name": "a", "gpus": 4, "image": "v1"}], "count": 4}
    record = list(changes.changes_between(old, {"pods": [{"name": "a", "gpus": 2, "image": "v1"}], "count": 2}))
    edited = {"pods": [{"name": "a", "gpus": 2, "image": "v2"}], "count": 3}
    changes.undo(edited, record)
    assert edited == {"pods": [{"name": "a", "gpus": 4, "image": "v2"}], "count": 3}
