"""Turns the rows of a trace into what the scheduler is told, with the same calculator and sizer as real jobs."""

import re
from functools import cache

from kuota.api import resizing
from kuota.api.errors import InvalidError
from kuota.api.queues import WorkloadPriorityClass
from kuota.api.resizing import Freedom, ResizeLimits
from kuota.api.times import parse_duration
from kuota.api.workload import MAIN, Workload, WorkloadSpec
from kuota.jobs.templates import pod_set
from kuota.scheduling.model.requests import RequestCalculator
from kuota.scheduling.model.run_times import Basis, RunTime
from kuota.scheduling.model.shapes import Shapes
from kuota.scheduling.model.workloads import WorkloadInfo
from kuota.scheduling.view import SchedulerView
from kuota.simulate.setups import Setup
from kuota.simulate.trace import TraceJob
from kuota.sizing import offers, ranges

_GPU = "nvidia.com/gpu"
_RESIZE_LIMITS = ResizeLimits({MAIN: Freedom(fewest=1)})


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
            shapes = self._shapes(job.gpus, job.gpu_options if self._resize else "", job.resources)
            priority = self._priority(job.priority)
        except InvalidError as error:
            problem = str(error).replace(f"metadata.annotations[{resizing.GPUS}]", "gpu_options")
            raise InvalidError(f"{self._source}:{job.line}: {problem}") from None
        grow_after = (self._grow_after if job.grow_after is None else job.grow_after) if job.resumable else None
        run_time = RunTime(job.expected, Basis.DECLARED, job.gpus) if job.expected else None
        info = WorkloadInfo(job.name, job.name, local_queue, priority, job.submit, shapes)
        return info._replace(grow_after=grow_after, run_time=run_time), cluster_queue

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

    def _measure(self, gpus: int, options: str, resources: tuple[tuple[str, str], ...]) -> Shapes:
        requests = dict(resources) | ({_GPU: "1"} if gpus else {})
        pod_sets = [pod_set(MAIN, max(gpus, 1), {"spec": {"containers": [{"resources": {"requests": requests}}]}})]
        workload = Workload(spec=WorkloadSpec(pod_sets))
        if not options:
            return self._calculator.shapes(workload)
        question = offers.question_for({resizing.GPUS: options}, pod_sets, _RESIZE_LIMITS, [])
        answer = offers.vet(question, ranges.size(question), _RESIZE_LIMITS)
        return self._calculator.shapes(workload, [offers.offer(pod_sets, shape) for shape in answer.shapes])
