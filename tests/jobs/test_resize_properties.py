"""For every resizable kind: a job takes exactly each shape that it is offered, and comes back whole."""

import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st

from kuota.api.documents import clone, dig
from kuota.api.errors import InvalidError
from kuota.api.resizing import total_gpus
from kuota.jobs import Placement, ResizableJob
from kuota.jobs.registry import BUILT_IN
from kuota.jobs.templates import same_sizes
from tests.builders import GPU, job
from tests.jobs.resizing import GANG, adapt, asks, grant, offered
from tests.kinds import manifest, ray_spec, raycluster, rayjob, replicas, runtime, trainjob

RESIZABLE = {kind.resource.kind: kind for kind in BUILT_IN if issubclass(kind, ResizableJob)}
few, gpus_in_a_pod = st.integers(1, 6), st.sampled_from([1, 2, 4, 8])


def some(**fields):
    return st.fixed_dictionaries({}, optional=fields)


def batch_job(draw, limits):
    built = job("a", pods=draw(few), **limits)
    if gang := draw(st.sampled_from([None, "true", "false"])):
        built["spec"]["completionMode"], built["metadata"]["annotations"][GANG] = "Indexed", gang
    if gang != "true":
        built["spec"]["completions"] = draw(few if gang else st.none() | few)
    return built


def kubeflow_job(draw, kind, limits):
    roles = {role.title(): replicas(1, **draw(st.sampled_from([limits, {"cpu": 1}]))) for role in kind.role_order[:1]}
    roles["Worker"] = replicas(draw(few), **limits)
    gang = some(minAvailable=few, minResources=some(cpu=few))
    spec = {kind.replicas_field: roles, "runPolicy": draw(some(schedulingPolicy=gang))}
    processes = st.sampled_from([1, 2, limits["gpus"]])
    if kind.resource.kind == "PyTorchJob":
        spec |= draw(some(nprocPerNode=processes.map(str), elasticPolicy=some(minReplicas=few, maxReplicas=few)))
    if kind.resource.kind == "MPIJob":
        spec |= draw(some(slotsPerWorker=processes, runLauncherAsWorker=st.booleans()))
    return manifest(kind.resource.api_version, kind.resource.kind, spec, "a")


def ray_cluster(draw, limits):
    params = some(**{"num-gpus": few.map(str), "num-cpus": few.map(str)})
    options = some(minReplicas=few, maxReplicas=few, numOfHosts=st.integers(1, 2), rayStartParams=params)
    spec = ray_spec(draw(few), limits["gpus"], **draw(options))
    if draw(st.booleans()):
        spec["workerGroupSpecs"].append({"groupName": "More", **replicas(draw(few), **limits), **draw(options)})
    return spec


@st.composite
def jobs(draw, name):
    limits = {"gpus": draw(gpus_in_a_pod)} | draw(some(cpu=st.sampled_from(["100m", 7]), memory=st.just("10Gi")))
    shared = runtime() if name == "TrainJob" else None
    if name == "Job":
        built = batch_job(draw, limits)
    elif name == "TrainJob":
        built = trainjob("a", draw(few), limits["gpus"])
    elif name == "RayCluster":
        built = raycluster("a", ray_cluster(draw, limits))
    elif name == "RayJob":
        mode = draw(st.sampled_from(["K8sJobMode", "SidecarMode", "HTTPMode"]))
        built = rayjob("a", {"rayClusterSpec": ray_cluster(draw, limits), "submissionMode": mode})
    else:
        built = kubeflow_job(draw, RESIZABLE[name], limits)
    pod_set = {"Job": "main", "TrainJob": "node", "RayCluster": "workers", "RayJob": "workers"}.get(name, "worker")
    shape = some(count=st.integers(1, 8), cpu=few, **{GPU: gpus_in_a_pod})
    built["metadata"]["annotations"] |= draw(
        st.just(asks(gpus="1-64"))
        | st.integers(1, 8).map(lambda pods: asks(resize_to=str(pods * limits["gpus"])))
        | st.lists(shape, max_size=3).map(lambda shapes: asks(shapes=str([{pod_set: each} for each in shapes])))
    )
    return adapt(built, shared, mutable=draw(st.booleans()))


@pytest.mark.parametrize("kind", RESIZABLE)
@settings(max_examples=40)
@given(data=st.data())
def test_each_offered_shape_is_taken_exactly_and_reverted(kind, data):
    adapter = data.draw(jobs(kind))
    original, asked = clone([adapter.obj, *adapter.related.values()]), adapter.pod_sets()
    try:
        shapes, _ = offered(adapter)
    except InvalidError:
        reject()
    for pod_sets in shapes:
        assert same_sizes(grant(adapter, pod_sets).pod_sets(), pod_sets)
        if kind == "Job" and adapter.meta.annotations.get(GANG) != "true":
            assert adapter.obj["spec"]["completions"] == original[0]["spec"]["completions"]
        told = {
            variable.get("value") or role.template["metadata"]["annotations"]["env.kuota.dev/KUOTA_GPUS"]
            for role in adapter.roles()
            for variable in dig(role.template["spec"]["containers"][0], "env", [])
            if variable["name"] == "KUOTA_GPUS"
        }
        assert told == {str(total_gpus(pod_sets))}

        while not adapter.running:
            adapter.start(
                [Placement(pods.name, pods.count, {"on": "quota"}, {}, {"pool": "a"}, []) for pods in pod_sets]
            )
        adapter.stop()
        adapter.restore(pod_sets)
        adapter.revert_size()
        for before, after in zip(original, [adapter.obj, *adapter.related.values()], strict=True):
            assert after["spec"] == before["spec"]
            assert dig(after, "metadata.annotations", {}) == dig(before, "metadata.annotations", {})
        assert adapter.pod_sets() == asked
