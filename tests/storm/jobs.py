"""The jobs that a storm submits: every kind, and every way to ask for a size."""

from dataclasses import dataclass, field

from kuota.sandbox.nodes import READY_AFTER, RUN_FOR, STOP_AFTER
from tests.builders import GPU, KUEUE, job
from tests.kinds import KINDS, pytorchjob, ray_spec, raycluster, runtime, trainjob

SERVERS = ("RayCluster", "Deployment", "StatefulSet")  # They run until they are deleted.
BARE_PODS = ("Pod", "PodGroup")
LONG = "1h"  # Such pods keep the queues full, and are told to end after the storm.
GANG = KUEUE + "job-completions-equal-parallelism"


@dataclass
class Submitted:
    """What a job's owner knows of it."""

    name: str
    kind: str
    manifests: list
    pods: int  # in one undisturbed run, at most
    needs: int  # the fewest GPUs that it can start with
    gpus_a_pod: int = 1
    queues: list = field(default_factory=list)  # each that it was sent to
    namespace: str = ""
    fails: bool = False
    touches: int = 0  # how often somebody did something that may restart it
    lost_a_pod: bool = False  # to its owner, for which its operator may fail it
    deleted: bool = False
    leaves_pods: bool = False  # that nothing will delete


def _usual(kind):
    def build(name, rng, **meta):
        gpus, manifests = rng.choice((1, 1, 2)), KINDS[kind](name, **meta)
        for limits in _having(manifests, GPU):
            limits[GPU] *= gpus
        needs = gpus if kind == "Deployment" else 2 * gpus
        return Submitted(name, kind, manifests, {"RayJob": 4, "RayCluster": 3}.get(kind, 2), needs, gpus)

    return build


def _single(name, rng, **meta):
    gpus, fails = rng.randint(1, 4), rng.random() < 0.2
    manifest = job(name, gpus=gpus, script={"fail": "true"} if fails else None, **meta)
    manifest["spec"]["backoffLimit"] = 0 if fails else 100
    return Submitted(name, "Job", [manifest], 1, gpus, gpus, fails=fails)


def _sweep(name, rng, **meta):
    manifest = job(name, pods=3, gpus=1, **meta)
    manifest["spec"] |= {"completionMode": "Indexed", "completions": rng.choice((3, 4))}
    return Submitted(name, "Job", [manifest], manifest["spec"]["completions"], 3)


def _partial(name, rng, **meta):
    sweep = _sweep(name, rng, **meta)
    sweep.manifests[0]["metadata"]["annotations"][KUEUE + "job-min-parallelism"] = "1"
    sweep.needs = 1
    return sweep


def _indexed(name, rng, annotations, **meta):
    """A gang, whose ranks are as many as its pods, or a sweep."""
    (manifest,) = _sweep(name, rng, annotations=annotations, **meta).manifests
    annotations[GANG] = rng.choice(("true", "false")) if manifest["spec"]["completions"] == 3 else "false"
    return [manifest]


def _resizable(kind, pods, needs, manifests_of):
    def build(name, rng, annotations, **meta):
        annotations["kuota.dev/gpus"] = f"{needs}-3"
        if rng.random() < 0.7:
            annotations |= {"kuota.dev/resumable": "true", "kuota.dev/grow-after": "1s"}
        return Submitted(name, kind, manifests_of(name, rng, annotations=annotations, **meta), pods, needs)

    return build


_BUILDERS = [
    *map(_usual, KINDS),
    *[_single] * 5,
    *[_sweep, _partial] * 2,
    *[_resizable("Job", 4, 1, _indexed)] * 2,
    _resizable("PyTorchJob", 3, 2, lambda name, _, **meta: [pytorchjob(name, workers=2, **meta)]),
    _resizable("TrainJob", 3, 1, lambda name, _, **meta: [runtime(), trainjob(name, nodes=3, **meta)]),
    _resizable("RayCluster", 4, 1, lambda name, _, **meta: [raycluster(name, ray_spec(3), **meta)]),
]


def draw_job(name, queue, rng):
    annotations = {"kuota.dev/expected-runtime": rng.choice(("1s", "5s", "1h"))} if rng.random() < 0.4 else {}
    priority = rng.choice(("low", "low", "medium", "high"))
    drawn = rng.choice(_BUILDERS)(name, rng, queue=queue, priority=priority, annotations=annotations)
    drawn.queues.append(queue)
    if drawn.kind == "TrainJob":
        drawn.manifests[0]["metadata"]["name"] = drawn.manifests[1]["spec"]["runtimeRef"]["name"] = name
    if drawn.kind not in SERVERS + BARE_PODS and rng.random() < 0.05:
        drawn.manifests[-1]["metadata"]["labels"][KUEUE + "max-exec-time-seconds"] = "2"
    _script_pods(drawn, rng)
    return drawn


def _script_pods(drawn, rng):
    # The Job controller replaces a deleted pod after 10 s, so some must take longer than that to stop.
    script = {
        RUN_FOR: LONG if drawn.kind in SERVERS else rng.choice(("200ms", "1s", "3s", "5s", LONG, LONG)),
        STOP_AFTER: rng.choice(("0s", "0s", "1s", "3s", "3s", "13s")),
        READY_AFTER: rng.choice(("0s", "0s", "0s", "1s")),
    }
    for annotations in _having(drawn.manifests, RUN_FOR):
        annotations.update(script)
    if drawn.kind == "RayJob":  # Its submitter has no template.
        drawn.manifests[0]["metadata"]["annotations"].update(script)


def _having(value, key):
    """The mappings, at any depth, that have the key."""
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    found = [mapping for each in inner for mapping in _having(each, key)]
    return [value, *found] if isinstance(value, dict) and key in value else found
