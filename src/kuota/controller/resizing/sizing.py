"""Finds out which shapes each resizable Workload may take, and remembers that until the question changes."""

import asyncio
from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec import json

from kuota.api import names, resizing
from kuota.api.errors import InvalidError
from kuota.api.queues import ClusterQueue, ResourceFlavor
from kuota.api.resizing import ResizeLimits
from kuota.api.workload import Workload
from kuota.controller.cluster.caches import Caches
from kuota.controller.listeners import Listeners
from kuota.controller.resizing.sizer_process import SizerProcess, installed_sizers
from kuota.controller.resizing.trials import Trials
from kuota.jobs.resizable import ResizableJob
from kuota.jobs.trial import Trial
from kuota.sizing import Answer, FlavorInfo, Question, Shape, offers, ranges
from kuota.sizing.offers import BUILT_IN, DEFAULT_SIZER, Offer


class _Known(NamedTuple):
    asked: int  # a hash of the question
    shapes: list[Shape] | None  # None while a sizer thinks


class Sizing:
    def __init__(self, caches: Caches, trials: Trials | None = None) -> None:
        """Only a reader that starts no job may leave out `trials`."""
        self._caches, self.trials = caches, trials
        self._plugins = {name: SizerProcess(name) for name in installed_sizers()}
        self._known: dict[str, _Known] = {}  # by UID
        self._asking: set[asyncio.Task[Answer]] = set()
        self.on_answer = Listeners[[str]]()  # the Workload's key
        self.on_note = Listeners[[Workload, str, str, bool]]()  # a reason, a message, and whether it is a warning

    def offers(self, workload: Workload) -> list[Offer] | None:
        """Best first; None until its sizer has answered."""
        meta, pod_sets = workload.metadata, resizing.requested_pod_sets(workload)
        resize_limits = json.decode(meta.annotations[resizing.RESIZE_LIMITS], type=ResizeLimits)
        question = offers.question_for(
            meta.annotations, pod_sets, resize_limits, self._flavors(meta.namespace, workload.spec.queue_name)
        )
        asked = hash(json.encode([question, resize_limits], order="sorted"))
        if meta.uid not in self._known or self._known[meta.uid].asked != asked:
            self._known[meta.uid] = _Known(asked, None)
            self._ask(workload, question, resize_limits)
        shapes = self._known[meta.uid].shapes
        return None if shapes is None else [offers.offer(pod_sets, shape) for shape in shapes]

    def forget(self, uid: str) -> None:
        self._known.pop(uid, None)

    async def close(self) -> None:
        for plugin in self._plugins.values():
            await plugin.stop()

    def review(self, job: ResizableJob) -> list[str]:
        """At apply time: the notes for a job's owner. Raises InvalidError if its annotations cannot be honoured."""
        meta, annotations = job.meta, job.meta.annotations
        name = annotations.get(resizing.SIZER, DEFAULT_SIZER)
        if name not in BUILT_IN and name not in self._plugins:
            known = ", ".join(sorted({*BUILT_IN, *self._plugins}))
            raise InvalidError(f"metadata.annotations[{resizing.SIZER}]: there is no sizer {name[:63]!r}, only {known}")
        return reviewed(job, self._flavors(meta.namespace, meta.labels.get(names.QUEUE, ""))).notes

    def _ask(self, workload: Workload, question: Question, resize_limits: ResizeLimits) -> None:
        name = question.annotations.get(resizing.SIZER, DEFAULT_SIZER)
        uid, asked = workload.metadata.uid, self._known[workload.metadata.uid].asked

        def answered(task: asyncio.Task[Answer]) -> None:
            self._asking.discard(task)
            if task.cancelled():
                return
            if self._known.get(uid) == (asked, None):
                self._settle(workload, task.result)
                self.on_answer.notify(workload.metadata.key)
            else:
                task.exception()  # The question has changed meanwhile, so not even a failure matters.

        def at_once() -> Answer:
            offers.check_sizable(question, resizing.requested_pod_sets(workload), resize_limits)
            return offers.vet(question, BUILT_IN[name](question), resize_limits, trial)

        trial = self.trials.cached(workload) if self.trials else None
        if name in BUILT_IN and (trial or not self.trials):
            self._settle(workload, at_once)
        else:
            self._asking.add(task := asyncio.create_task(self._answer_later(name, workload, question, resize_limits)))
            task.add_done_callback(answered)

    async def _answer_later(
        self, name: str, workload: Workload, question: Question, resize_limits: ResizeLimits
    ) -> Answer:
        offers.check_sizable(question, resizing.requested_pod_sets(workload), resize_limits)
        if name in BUILT_IN:
            answer = BUILT_IN[name](question)
        else:
            answer = await self._plugins.get(name, SizerProcess(name)).ask(question)
        trial = await self.trials.loaded(workload) if self.trials else None
        if self.trials and not trial:  # The job has been edited or deleted, and its Workload is about to follow.
            return Answer([Shape()])
        return offers.vet(question, answer, resize_limits, trial)

    def _settle(self, workload: Workload, get_answer: Callable[[], Answer]) -> None:
        meta = workload.metadata
        try:
            answer = get_answer()
        except InvalidError as error:
            answer, name = Answer([Shape()]), meta.annotations.get(resizing.SIZER, DEFAULT_SIZER)
            self.on_note.notify(
                workload, "SizerFailed", f"It keeps its request, since sizer {name} failed: {error}", True
            )
        if answer.notes and not workload.status.conditions:  # A restart does not repeat them.
            self.on_note.notify(workload, "Sized", ". ".join(answer.notes), False)
        self._known[meta.uid] = self._known[meta.uid]._replace(shapes=answer.shapes)

    def _flavors(self, namespace: str, local_queue: str) -> list[FlavorInfo]:
        caches = self._caches
        local = caches.local_queues.get(namespace, local_queue)
        queue = caches.cluster_queues.get("", local.spec.cluster_queue or "") if local else None
        return flavors_of(queue, lambda name: caches.flavors.get("", name))


def flavors_of(queue: ClusterQueue | None, find: Callable[[str], ResourceFlavor | None]) -> list[FlavorInfo]:
    if queue is None:
        return []
    return [
        FlavorInfo(flavor.metadata.name, flavor.spec.node_labels, flavor.metadata.annotations, group.covered_resources)
        for group in queue.spec.resource_groups
        for listed in group.flavors
        if (flavor := find(listed.name))
    ]


def reviewed(job: ResizableJob, flavors: list[FlavorInfo]) -> Answer:
    """What can be said without asking a third-party sizer. Raises InvalidError."""
    offers.check_templates(job.pod_sets())  # before anything reads through them
    annotations, resize_limits, trial = job.meta.annotations, job.resize_limits(), Trial(job)
    name = annotations.get(resizing.SIZER, DEFAULT_SIZER)
    question = offers.question_for(annotations, trial.requested, resize_limits, flavors)
    offers.check_sizable(question, trial.requested, resize_limits)
    # What a command line fixes is worth a note. What the kind cannot do at all is a mistake.
    unhindered = offers.question_for(annotations, trial.requested, ResizeLimits(resize_limits.pod_sets), flavors)
    if problem := next(_impossible(unhindered, name), None):
        raise InvalidError(problem)
    return offers.vet(question, BUILT_IN[name](question) if name in BUILT_IN else Answer(), resize_limits, trial)


def _impossible(question: Question, sizer: str) -> Iterator[str]:
    if missing := ranges.unreachable_totals(question):
        possible = ", ".join(map(str, list(ranges.shapes_by_gpus(question))[:20]))
        yield (
            f"metadata.annotations[{resizing.GPUS}]: on this cluster, this job cannot run on {', '.join(missing)} GPUs;"
            f" it can on {possible}"
        )
    if sizer != DEFAULT_SIZER:
        return
    for shape in ranges.explicit_shapes(question):
        try:
            if problem := offers.obstacle(question, shape):
                raise InvalidError(f"for this kind of job on this cluster, {problem}")
        except InvalidError as error:
            yield f"metadata.annotations[{resizing.SHAPES}]: {error}"
