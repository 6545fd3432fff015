"""The llm sizer and `kuota size`."""

import csv
import json
import statistics

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from kuota.api.errors import InvalidError
from kuota.api.resizing import ResizeLimits
from kuota.cli.commands.size import command as size
from kuota.jobs.templates import pod_set
from kuota.sizing import FlavorInfo, offers
from kuota.sizing.llm import gpus, models, sizer
from kuota.sizing.llm.estimates import GIB, memory_per_gpu
from kuota.sizing.llm.training import SETTINGS, read_training
from tests.builders import GPU, SHARED, needs_shared, template
from tests.sizing.test_ranges import FREE

WORK = {"model": "granite-3.1-8b", "method": "full", "seq-len": "2048", "batch": "16"}
LLAMA = {
    "hidden_size": 4096,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "intermediate_size": 14336,
    "vocab_size": 128256,
}


def flavor(name, mebibytes=None, product=None, **annotations):
    labels = {key: value for key, value in ((gpus.MEMORY_LABEL, mebibytes), (gpus.PRODUCT_LABEL, product)) if value}
    return FlavorInfo(name, labels, {f"kuota.dev/gpu-{key}": value for key, value in annotations.items()}, [GPU])


BIG, SMALL = flavor("big", "81920"), flavor("small", product="NVIDIA-L40S")


def ask(flavors, pods=4, each=4, allowed=None, accumulation=None, selector=None, **work):
    """The answer as ({GPUs: shape}, notes)."""
    pod = template(gpus=each)
    pod["spec"]["nodeSelector"] = selector
    pod_sets, resize_limits = (
        [pod_set("master", 1, pod), pod_set("worker", pods - 1, pod)],
        ResizeLimits(FREE, "", "", accumulation),
    )
    annotations = {sizer.PREFIX + key.replace("_", "-"): text for key, text in (WORK | work).items()}
    question = offers.question_for(
        annotations | ({"kuota.dev/gpus": allowed} if allowed else {}), pod_sets, resize_limits, flavors
    )
    answer = offers.vet(question, sizer.size(question), resize_limits)
    return {offers.gpus_in(question, shape): shape for shape in answer.shapes}, " ".join(answer.notes)


def suits(*arguments, **options):
    return [(count, shape.flavors) for count, shape in ask(*arguments, **options)[0].items()]


def run(arguments):
    return CliRunner().invoke(size, arguments.split(), catch_exceptions=False).output


def test_the_floor_differs_by_flavor_and_every_count_divides_the_batch():
    both = ["small", "big"]
    assert suits([SMALL, BIG]) == [(16, both), (8, both), (4, both), (2, ["big"])]
    assert [count for count, _ in suits([BIG], batch="48", seq_len="512")] == [16, 12, 8, 6, 4, 3, 2]
    assert suits([BIG], allowed="8-16") == [(16, ["big"]), (8, ["big"])]
    assert ask([SMALL, BIG])[1] == ""


def test_on_a_flavor_of_unknown_memory_it_keeps_its_request_and_is_told_why():
    unknown = [flavor("plain"), flavor("typo", "81920", memory="80"), flavor("shared", "81920", "H100-SHARED")]
    assert suits([*unknown, BIG])[:2] == [(16, ["plain", "typo", "shared", "big"]), (8, ["big"])]
    notes = ask(unknown)[1]
    assert "On flavor plain it keeps its request" in notes and "kuota.dev/gpu-memory is wrong" in notes
    assert suits([]) == [(16, None)] and "unknown" in ask([])[1]


def test_a_small_request_is_raised_only_within_its_range():
    small = {"pods": 2, "each": 1}
    assert suits([SMALL], allowed="2-8", **small) == [(4, ["small"])]
    assert suits([SMALL, BIG], allowed="2-8", **small) == [(2, ["big"]), (4, ["small"])]
    assert suits([SMALL, BIG], **small) == [(2, ["big"])]
    for allowed in (None, "2-3"):
        shapes, notes = ask([SMALL], allowed=allowed, **small)
        assert list(shapes) == [2] and "may run out of memory" in notes and "It needs 4 there" in notes


def test_a_flavor_that_its_node_selector_rules_out_does_not_count():
    other = flavor("other", product="NVIDIA-H200")
    assert suits([SMALL, other], 2, 1, selector=SMALL.node_labels) == [(2, ["small"])]


def test_accumulation_that_kuota_scales_lowers_the_floor():
    assert min(ask([BIG], batch="128")[0]) == 8
    assert min(ask([BIG], batch="128", accumulation=8)[0]) == 2
    with pytest.raises(InvalidError, match="16 GPUs x 3 accumulation steps"):
        ask([BIG], batch="128", accumulation=3)


def test_run_time_follows_gpus_epochs_and_the_slowest_flavors_calibration():
    fast, slow = flavor("fast", "81920", tflops="400"), flavor("slow", product="NVIDIA-H100-80GB-HBM3", tflops="100")
    seconds = lambda flavors, count=16, **work: ask(flavors, tokens="1B", **work)[0][count].expected_seconds
    assert seconds([fast]) == pytest.approx(8 * 8.17e9 * 1e9 / (16 * 400e12), rel=0.1)
    assert seconds([fast], 8) == seconds([fast], epochs="2") == pytest.approx(2 * seconds([fast]))
    assert seconds([fast, slow]) == pytest.approx(4 * seconds([fast]))
    assert seconds([fast, BIG]) is None and ask([fast])[0][16].expected_seconds is None


@pytest.mark.parametrize(
    ("product", "gib"),
    [
        ("NVIDIA-A100-SXM4-40GB", 40),
        ("NVIDIA-A100-80GB-PCIe", 80),
        ("NVIDIA-H100-NVL", 93),
        ("Tesla-T4", 15),
        ("NVIDIA-L4", 22),
        ("NVIDIA-A100-SXM4-80GB-MIG-3g.40gb", 37),
        ("NVIDIA-GH200-480GB", 94),
        ("NVIDIA-GH200-144G-HBM3e", 140),
        ("NVIDIA-GX900-960GB", 0),
        ("NVIDIA-H100-SXM-64GB", 64),
        ("NVIDIA-A10-4Q", 3),
        ("GRID-A100D-40C", 37),
        ("mig-1g.5gb.shared", 0),
        ("NVIDIA-A100", 0),
        ("NVIDIA-L40S-SHARED", 0),
    ],
)
def test_product_labels(product, gib):
    assert (gpus.of_product(product).memory or 0) // GIB == gib


def test_each_setting_moves_memory_the_right_way():
    needed = lambda **work: memory_per_gpu(read_training(WORK | work, str), 4).needed
    assert (
        needed(method="qlora") < needed(method="lora") < needed() < needed(precision="mixed") < needed(precision="fp32")
    )
    assert needed(optimizer="adafactor") < needed(optimizer="adamw-8bit") < needed() < needed(checkpointing="false")
    assert needed() < needed(sharding="zero2") < needed(sharding="zero1") < needed(sharding="ddp")
    assert memory_per_gpu(read_training(WORK | {"precision": "mixed"}, str), 1)[:3] == (
        4 * 8.17e9,
        4 * 8.17e9,
        8 * 8.17e9,
    )


@pytest.mark.parametrize(
    ("work", "message"),
    [
        ({"seqlen": "1"}, r"llm-seqlen\]: there is no such setting"),
        ({"params": "8.1"}, "Give a unit"),
        ({"model": "gpt-9"}, "not a known model"),
        ({"batch": "0"}, "not a whole number"),
        ({"micro_batch": "3"}, "does not divide"),
        ({"method": "dpo"}, "not one of full, lora, qlora"),
    ],
)
def test_mistakes_are_named(work, message):
    with pytest.raises(InvalidError, match=message):
        ask([BIG], **work)


@given(st.dictionaries(st.sampled_from(SETTINGS), st.text("0123456789.eBk- ", max_size=6) | st.text(), max_size=3))
def test_any_settings_are_read_or_refused(work):
    try:
        training = read_training(WORK | work, str)
    except InvalidError as error:
        assert any(key in str(error) for key in work)
    else:
        assert min(memory_per_gpu(training, 2)) >= 0


@given(st.dictionaries(st.sampled_from([*LLAMA, "num_experts", "text_config"]), st.integers(-1, 99) | st.none()))
def test_any_config_is_read_or_refused(changes):
    try:
        assert models.from_config(json.dumps(LLAMA | changes).encode(), "config.json").params > 0
    except InvalidError as error:
        assert str(error).startswith("config.json: ")


def test_a_config_gives_the_published_number_of_parameters(tmp_path):
    mixtral = LLAMA | {"vocab_size": 32000, "num_local_experts": 8, "num_experts_per_tok": 2}
    for config, name in ((LLAMA, "meta-llama/Meta-Llama-3.1-8B-Instruct"), ({"text_config": mixtral}, "mixtral-8x7b")):
        assert models.from_config(json.dumps(config).encode("utf-8-sig"), "") == pytest.approx(
            models.named(name), rel=0.02
        )
    (tmp_path / "config.json").write_text(json.dumps(LLAMA))
    table = run(f"{tmp_path} --method lora --seq-len 4096 --batch 32 --tokens 100M")
    assert "8.03B parameters" in table and "ACTIVATIONS" in table and "H100" in table and "rough" in table


def test_the_command_lists_the_counts_that_fit():
    model = "--params 8.1B --hidden 4096 --layers 40 --vocab 49155"
    answer = json.loads(run(f"{model} --method full --seq-len 8192 --batch 64 --gpu-memory 80Gi -o json"))
    assert answer["fits"] == [16, 32, 64]


@needs_shared
def test_it_agrees_with_public_runs():
    flags = (
        "--params {parameters_billions}B --hidden {hidden_size} --layers {layers} --vocab {vocab_size}"
        " --method {method} --seq-len {tokens_per_sample} --batch {batch_size} --gpu-memory {gpu_memory_gib}Gi -o json"
    )
    agreed, errors = [], []
    for row in csv.DictReader((SHARED / "traces/llm-finetuning-runs.csv").read_text().splitlines()):
        answer, count = json.loads(run(flags.format(**row))), int(row["gpus"])
        agreed.append((count in answer["fits"]) == (row["ran"] == "1"))
        if row["peak_memory_percent"]:
            (estimate,) = (size["memoryGiB"]["estimate"] for size in answer["sizes"] if size["gpus"] == count)
            errors.append(estimate / (float(row["peak_memory_percent"]) / 100 * int(row["gpu_memory_gib"])) - 1)
    median = statistics.median(map(abs, errors))
    print(f"{sum(agreed)} of {len(agreed)} agree; error {median:.0%}, from {min(errors):.0%} to {max(errors):.0%}")
    assert statistics.mean(agreed) >= 0.9 and median < 0.15
