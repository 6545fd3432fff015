"""Turns the rows of a trace into what the scheduler is told, with the same calculator and sizer as real jobs."""

import re
from functools import cache

from kuota.api import resizing, topology_request
from kuota.api.errors import InvalidError
from kuota.api.queues import WorkloadPriorityClass
from kuota.api.resizing import Freedom, ResizeLimits
from kuota.api.times import parse_duration
from kuota.api.workload import MAIN, PodSet, Workload, WorkloadSpec
from kuota.jobs.templates import pod_set
from kuota.scheduling.model.requests import RequestCalculator
from kuota.scheduling.model.run_times import Basis, RunTime
from kuota.scheduling.model.shapes import Shapes
from kuota.scheduling.model.workloads import WorkloadInfo
from kuota.scheduling.view import SchedulerView
from kuota.simulate.setups import Setup
from kuota.simulate.trace import TraceJob, TracePods
from kuota.sizing import offers, ranges

_REST = "rest"  # the pod set of the one pod that has the GPUs which do not fill a pod
_RESIZE_LIMITS = ResizeLimits({MAIN: Freedom(fewest=1, resources=True)})


class TraceWorkloads:
    def __init__(self, setup: Setup, view: SchedulerView, source: str, resize: bool) -> None:
        self._setup, self._view, self._source, self._resize = setup, view, source, resize
        self._calculator = RequestCalculator(setup.config.resources)
        self._priorities = {
            obj.metadata.name: obj.value for obj in setup.objects if isinstance(obj, WorkloadPriorityClass)
        }
        self._grow_after = parse_duration(resizing.DEFAULT_GROW_AFTER)
        self._local_queue, self._shapes = cache(self._find_local_queue), cache(self._measure)

    def info(self, job: TraceJob) -> tuple[WorkloadInfo, str]:
        """With the name of its ClusterQueue."""
        try:
            local_queue, cluster_queue = self._local_queue(job.queue)
            shapes = self._shapes(job.gpus, job.gpu_options if self._resize else "", job.pods)
            priority = self._priority(job.priority)
        except InvalidError as error:
            problem = str(error).replace(f"metadata.annotations[{resizing.GPUS}]", "gpu_options")
            raise InvalidError(f"{self._source}:{job.line}: {problem}") from None
        grow_after = (self._grow_after if job.grow_after is None else job.grow_after) if job.resumable else None
        run_time = RunTime(job.expected, Basis.DECLARED, job.gpus) if job.expected else None
        info = WorkloadInfo(job.name, job.name, local_queue, priority, job.submit, shapes)
        return info._replace(grow_after=grow_after, run_time=run_time, movable=job.resumable), cluster_queue

    def _priority(self, text: str) -> int:
        if re.fullmatch(r"[-+]?[0-9]{1,10}(\.0*)?", text):
            return int(float(text))
        if text and text not in self._priorities:
            raise InvalidError(
                f"priority {text[:63]!r} is neither a number nor a WorkloadPriorityClass of {self._setup.name}"
            )
        return self._priorities.get(text or "default", 0)

    def _find_local_queue(self, written: str) -> tuple[str, str]:
        name = written.lower()
        found = [local for key, local in self._view.local_queues.items() if name in (key, key.partition("/")[2])]
        if len(found) > 1:
            raise InvalidError(f"queue {written!r} could be any of {', '.join(local.key for local in found)}")
        if not found:
            raise InvalidError(f"{self._setup.name} has no LocalQueue {written[:100]!r}")
        if inadmissible := self._view.why_inadmissible(found[0].key):
            raise InvalidError(f"in {self._setup.name}, this job could never start: {inadmissible}")
        assert found[0].spec
        return found[0].key, found[0].spec.cluster_queue or ""

    def _measure(self, gpus: int, options: str, pods: TracePods) -> Shapes:
        if not self._view.placed_flavors:  # So that a set-up without nodes can be compared with one that has them.
            pods = pods._replace(required_topology="", preferred_topology="")
        pod_sets = _pod_sets(gpus, pods)
        workload = Workload(spec=WorkloadSpec(pod_sets))
        if not options:
            return self._calculator.shapes(workload)
        question = offers.question_for({resizing.GPUS: options}, pod_sets, _RESIZE_LIMITS, [])
        answer = offers.vet(question, ranges.size(question), _RESIZE_LIMITS)
        return self._calculator.shapes(workload, [offers.offer(pod_sets, shape) for shape in answer.shapes])


def _pod_sets(gpus: int, pods: TracePods) -> list[PodSet]:
    each = min(gpus, pods.gpus_each)
    full, rest = divmod(gpus, each) if gpus else (pods.cpu_pods, 0)
    levels = {topology_request.REQUIRED: pods.required_topology, topology_request.PREFERRED: pods.preferred_topology}
    annotations = {key: level for key, level in levels.items() if level}
    if annotations and rest:
        annotations[topology_request.GROUP_NAME] = "job"

    def like_pods(name: str, count: int, gpus_each: int) -> PodSet:
        requests = dict(pods.resources) | ({pods.gpu_resource: str(gpus_each)} if gpus_each else {})
        spec = {
            "containers": [{"resources": {"requests": requests}}],
            "nodeSelector": dict(pods.node_selector),
            "tolerations": [{"key": key.strip("*"), "operator": "Exists"} for key in pods.tolerations],
        }
        return pod_set(name, count, {"metadata": {"annotations": annotations}, "spec": spec})

    return [like_pods(MAIN, full, each), *([like_pods(_REST, 1, rest)] if rest else [])]
