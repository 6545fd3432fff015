"""A resized job does the same work as at its full size, or it is not resized."""

import json

import pytest
from msgspec.structs import replace

from kuota.api.errors import InvalidError
from kuota.api.resizing import containers_of, total_gpus
from kuota.jobs import Placement, Reference, Resource
from kuota.jobs.commands import fixed_dimensions
from tests.builders import KUEUE, container, job, pod_spec
from tests.jobs.resizing import GANG, adapt, asks, grant, indexed, offered, smallest
from tests.kinds import manifest, pytorchjob, ray_spec, raycluster, rayjob, replicas, runtime, trainjob

LAUNCHER = Reference(Resource("batch", "v1", "Job", "jobs"), "train-launcher")


def totals(adapter):
    return list(map(total_gpus, offered(adapter)[0]))


def counts(adapter):
    return adapter.obj["spec"]["parallelism"], adapter.obj["spec"]["completions"]


def mpijob(gpus=8, annotations=None, launcher_gpus=None, **spec):
    roles = {"Launcher": replicas(1, gpus=launcher_gpus), "Worker": replicas(1, gpus=gpus)}
    spec = {"mpiReplicaSpecs": roles, "slotsPerWorker": gpus, **spec}
    return manifest("kubeflow.org/v2beta1", "MPIJob", spec, "train", annotations=annotations or asks(gpus="8,4"))


@pytest.mark.parametrize(
    "how", [{"gpus": "1-12"}, {"resize_to": "4"}, {"sizer": "any"}, {"shapes": "[{main: {count: 4}}]"}], ids=str
)
@pytest.mark.parametrize("parallelism", [12, 20])
def test_an_indexed_job_must_say_what_its_indexes_are(how, parallelism):
    sweep = indexed("sweep", 12, annotations=asks(**how), gpus=1)
    sweep["spec"]["parallelism"] = parallelism
    with pytest.raises(InvalidError, match=f'{GANG}: "true" if .* or "false" if'):
        offered(adapt(sweep))


def test_it_need_not_say_where_its_count_stays_or_it_runs_in_waves_already():
    leaner = indexed("a", 4, annotations=asks(shapes="[{main: {cpu: 1}}]"), cpu=2)
    assert len(offered(adapt(leaner, mutable=True))[0]) == 2
    waves = indexed("a", 12, annotations=asks(gpus="2"), gpus=1)
    waves["spec"]["parallelism"] = 4
    assert counts(smallest(waves)) == (2, 12)


@pytest.mark.parametrize(("gang", "expected"), [("true", (4, 4)), ("false", (4, 12))])
def test_completions_follow_only_in_a_gang(gang, expected):
    assert counts(smallest(indexed("a", 12, gang, asks(gpus="4"), gpus=1))) == expected


def test_a_grant_from_before_the_annotation_was_needed_is_not_applied():
    sweep = adapt(indexed("a", 12, annotations=asks(gpus="4"), gpus=1))
    assert counts(grant(sweep, [replace(sweep.pod_sets()[0], count=4)])) == (12, 12)
    assert not sweep.skip_while_updating()


def test_a_sweep_whose_completions_were_lowered_is_stopped_and_restored():
    sweep = indexed("a", 4, annotations=asks(gpus="4"), gpus=1)
    record = [[["parallelism"], 12, 4], [["completions"], 12, 4]]
    sweep["metadata"]["annotations"]["kuota.dev/resized"] = json.dumps(record)
    sweep["metadata"]["creationTimestamp"] = "2026-01-01T00:00:00Z"
    stored = adapt(sweep, status={"completedIndexes": "0-2"})
    assert GANG in stored.why_wrongly_sized()
    stored.revert_size()
    assert (counts(stored), stored.why_wrongly_sized()) == ((12, 12), None)


@pytest.mark.parametrize(
    "status", [{"completedIndexes": "0,1"}, {"failedIndexes": "0"}, {"uncountedTerminatedPods": {"succeeded": ["x"]}}]
)
def test_a_gang_keeps_its_completions_once_an_index_has_ended(status):
    gang = adapt(indexed("a", 4, "true", asks(gpus="1-4"), gpus=1), status=status)
    assert totals(gang) == [4]
    assert counts(grant(gang, [replace(gang.pod_sets()[0], count=1)])) == (4, 4)


def test_so_does_a_partly_admitted_one():
    manifest = indexed("a", 4, "true", {KUEUE + "job-min-parallelism": "1"}, gpus=1)
    gang = adapt(manifest, status={"completedIndexes": "0,1"})
    (asked,) = gang.pod_sets()
    gang.start([Placement("main", 2, {}, {}, {}, [])])
    assert (counts(gang), asked.min_count, list(gang.problems())) == ((2, 4), 2, [])
    applied_again = adapt(manifest, status=gang.obj["status"])
    applied_again.guard(gang)
    assert counts(applied_again) == (2, 4)


@pytest.mark.parametrize(
    "policy",
    [
        {"maxFailedIndexes": 3},
        *({"successPolicy": {"rules": [r]}} for r in ({"succeededIndexes": "0-2"}, {"succeededCount": 3})),
    ],
)
def test_a_gang_keeps_the_indexes_that_its_policies_name(policy):
    gang = indexed("a", 4, "true", asks(gpus="1-4"), gpus=1)
    gang["spec"] |= policy
    assert totals(adapt(gang)) == [4, 3]


def test_the_accumulation_of_independent_pods_is_not_scaled():
    sweep = indexed("a", 4, "false", asks(gpus="2", grad_accum_env="ACCUM"), gpus=1)
    pod_spec(sweep)["containers"][0]["env"] = [{"name": "ACCUM", "value": "2"}]
    with pytest.raises(InvalidError, match="would change the batch of each pod"):
        offered(adapt(sweep))


def test_a_job_is_not_raised_past_its_completions():
    with pytest.raises(InvalidError, match=r"cannot run on 4 GPUs.*the job would run 2"):
        offered(adapt(job("a", pods=2, gpus=1, annotations=asks(resize_to="4"))))


@pytest.mark.parametrize(("written", "expected"), [(1, 1), (8, 4)])
def test_only_processes_that_followed_the_gpus_follow_them(written, expected):
    def torch(spec):
        return smallest(pytorchjob("a", master=False, gpus=8, spec=spec, annotations=asks(gpus="4"))).obj["spec"]

    assert torch({"nprocPerNode": str(written)})["nprocPerNode"] == str(expected)
    assert torch({"elasticPolicy": {"nProcPerNode": written}})["elasticPolicy"]["nProcPerNode"] == expected
    assert smallest(mpijob(slotsPerWorker=written)).obj["spec"]["slotsPerWorker"] == expected
    shared = runtime()
    shared["spec"]["mlPolicy"]["torch"]["numProcPerNode"] = written
    train = smallest(trainjob("a", 1, 8, annotations=asks(gpus="4")), runtime=shared)
    assert train.private_runtime["spec"]["mlPolicy"]["torch"]["numProcPerNode"] == expected


@pytest.mark.parametrize(
    ("fixed", "why"),
    [
        (pytorchjob("a", gpus=8, spec={"nprocPerNode": "4"}, annotations=asks(gpus="4")), "neither 1 nor the GPUs"),
        (
            pytorchjob(
                "a", gpus=8, spec={"nprocPerNode": "8"}, annotations=asks(shapes="[{worker: {nvidia.com/gpu: 4}}]")
            ),
            "must change alike",
        ),
        (mpijob(launcher_gpus=8, runLauncherAsWorker=True, annotations=asks(gpus="12")), "must change alike"),
        (
            rayjob("a", {"entrypointNumGpus": 8, "rayClusterSpec": ray_spec(1, 8)}, annotations=asks(gpus="4")),
            "`spec.entrypointNumGpus` fixes the GPUs",
        ),
    ],
    ids=["two GPUs a process", "unlike pods", "launcher as worker", "entrypoint"],
)
def test_gpus_that_something_depends_on_stay(fixed, why):
    shapes, notes = offered(adapt(fixed))
    assert len(shapes) == 1 and why in " ".join(notes)


def test_gpus_that_an_init_container_holds_too_stay():
    torch = pytorchjob("a", master=False, gpus=8, annotations=asks(gpus="4"))
    torch["spec"]["pytorchReplicaSpecs"]["Worker"]["template"]["spec"]["initContainers"] = [container("test", gpus=8)]
    with pytest.raises(InvalidError, match="cannot run on 4 GPUs"):
        offered(adapt(torch))


def test_torchtune_keeps_its_recipe():
    tune = trainjob("a", 1, 4, annotations=asks(gpus="1-4"))
    tune["spec"]["trainer"]["command"] = ["tune", "run"]
    assert totals(adapt(tune, runtime())) == [4, 3, 2]


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [((1, 2), (1, 4)), ((2, 2), (4, 4)), ((2, None), (4, None)), ((1, 3), (1, 5)), ((1, 9), (1, 9))],
)
def test_the_rendezvous_makes_room_for_added_workers(bounds, expected):
    elastic = {key: bound for key, bound in zip(("minReplicas", "maxReplicas"), bounds, strict=True) if bound}
    spec = {"elasticPolicy": elastic, "runPolicy": {"schedulingPolicy": {"minAvailable": 3}}}
    raised = smallest(pytorchjob("a", workers=2, spec=spec, annotations=asks(resize_to="5"))).obj["spec"]
    assert (raised["elasticPolicy"].get("minReplicas"), raised["elasticPolicy"].get("maxReplicas")) == expected
    assert raised["runPolicy"]["schedulingPolicy"]["minAvailable"] == 5


@pytest.mark.parametrize(
    ("implementation", "variable"), [("OpenMPI", "OMPI_MCA_orte_set_default_slots"), ("Intel", "I_MPI_PERHOST")]
)
def test_an_mpijob_waits_for_a_launcher_with_its_new_slots(implementation, variable):
    def launcher(slots):
        template = {"spec": {"containers": [{"env": [{"name": variable, "value": slots}]}]}}
        return {"metadata": {"ownerReferences": [{"uid": "its-uid"}]}, "spec": {"template": template}}

    mpi = smallest(mpijob(mpiImplementation=implementation))
    assert mpi.skip_while_updating() and mpi.references() == [LAUNCHER]
    mpi.related[LAUNCHER] = launcher("8")
    mpi.update_size()
    assert mpi.skip_while_updating() and mpi.doomed == [launcher("8")]
    mpi.related[LAUNCHER] = launcher("4")
    assert not mpi.skip_while_updating()


@pytest.mark.parametrize(
    ("line", "count", "gpus"),
    [
        *((f"mpirun {option} python train.py", False, True) for option in ("-npernode 8", "--npernode 8", "-N 8")),
        ("mpiexec.hydra -ppn 8 ./train", False, True),
        ("mpirun --map-by ppr:8:node python train.py", False, True),
        ("I_MPI_PERHOST=8", False, True),
        ("horovodrun -H a:4,b:4 python train.py", True, True),
        ("python -m paddle.distributed.launch --gpus=0,1,2,3 train.py", False, True),
        ("accelerate launch --gpu_ids 0,1 train.py", False, True),
        ("python -m sglang.launch_server --tp 8", True, True),
        ("mpirun -np $KUOTA_GPUS -npernode $(KUOTA_GPUS_PER_POD) --hostfile /etc/hosts x; tail -n 5 log", False, False),
        ("python train.py --gpus all --http 80 -N 8 --host localhost", False, False),
    ],
)
def test_sizes_in_the_options_of_launchers(line, count, gpus):
    assert tuple(map(bool, fixed_dimensions([line]))) == (count, gpus)


def test_pods_times_gpus_in_each_is_the_total():
    torch = smallest(pytorchjob("a", workers=3, gpus=2, annotations=asks(gpus="4")))
    for role in torch.roles():
        told = {variable["name"]: variable["value"] for variable in containers_of(role.template)[0]["env"]}
        assert [told[f"KUOTA_{name}"] for name in ("PODS", "GPUS_PER_POD", "GPUS")] == ["2", "2", "4"]
        assert [told[f"KUOTA_REQUESTED_{name}"] for name in ("PODS", "GPUS_PER_POD", "GPUS")] == ["4", "2", "8"]
    launcher = smallest(mpijob()).roles()[0].template["metadata"]["annotations"]
    assert [launcher[f"env.kuota.dev/KUOTA_{name}"] for name in ("PODS", "GPUS_PER_POD", "GPUS")] == ["1", "4", "4"]


def crowded(sidecars):
    spec = ray_spec()
    spec["headGroupSpec"]["template"]["spec"]["containers"] += [container(f"c{n}") for n in range(sidecars)]
    return spec


def scripted(kibibytes, **settings):
    torch = pytorchjob("a", workers=64, master=False, annotations=asks(**settings))
    torch["spec"]["pytorchReplicaSpecs"]["Worker"]["template"]["spec"]["containers"][0]["args"] = [
        "x" * 1024 * kibibytes
    ]
    return torch


@pytest.mark.parametrize(
    ("huge", "limit"),
    [
        (pytorchjob("a", master=False, gpus=100_000, annotations=asks(gpus="1-100000")), "at most 128 GPUs in a pod"),
        (pytorchjob("a", workers=100_000, annotations=asks(gpus="1-100000")), "at most 8192 GPUs"),
        (pytorchjob("a", workers=100_000, annotations=asks(sizer="any")), "at most 8192 GPUs"),
        (pytorchjob("a", annotations=asks(resize_to="99999")), "up to 8192"),
        (pytorchjob("a", annotations=asks(gpus="1," * 128 + "1")), "more than 128 parts"),
        (pytorchjob("a", annotations=asks(shapes="[{}" + " " * 20_000 + "]")), "longer than 16 KiB"),
        (raycluster("a", crowded(64), annotations=asks(gpus="1")), "at most 64 containers"),
        (scripted(300, gpus="1-64"), "at most 256 KiB of pod templates"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_past_a_limit_sizing_is_refused(huge, limit):
    with pytest.raises(InvalidError, match=limit):
        offered(adapt(huge))


def test_a_job_with_large_templates_gets_fewer_shapes():
    assert totals(adapt(scripted(250, gpus="1-64"))) == [64, 43, 22, 1]
