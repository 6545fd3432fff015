"""What would start a waiting job. Each suggestion has started it in a dry run."""

from collections.abc import Iterable, Iterator, Mapping
from copy import deepcopy

from kuota.api import quantity
from kuota.api.queues import ClusterQueue
from kuota.api.resizing import is_gpu
from kuota.insight import words
from kuota.insight.answers import Advice
from kuota.insight.dry_run import DryRun, Outcome
from kuota.insight.view import ClusterView, namespace_of
from kuota.scheduling.forecast import Estimate
from kuota.scheduling.model.shapes import PodSetRequest, Shapes
from kuota.scheduling.model.usage import FlavorResource, Usage
from kuota.scheduling.model.workloads import WorkloadInfo
from kuota.scheduling.reasons import NoPlace, NoRoom, Reason, Shortage, Vacating, level_name
from kuota.scheduling.view import RESERVED

_MOST_CHOICES = 5  # of priority classes, and of LocalQueues
_MOST_SIZES = 24


class Adviser:
    """Like a DryRun, it is built where the view lives, and may then be asked in another thread."""

    def __init__(self, view: ClusterView, info: WorkloadInfo) -> None:
        self._info, own = info, view.queue_of(info)
        prefix = f"{namespace_of(info)}/"
        keys = sorted(key for key in view.local_queues if key.startswith(prefix) and key != info.local_queue)
        others = [(key, queue) for key in keys if (queue := view.queue_of(info._replace(local_queue=key)))]
        queues = dict(others[:_MOST_CHOICES]) | ({info.local_queue: own} if own else {})
        by_tree = {tree: DryRun(view, queue) for tree, queue in {q.tree: q for q in queues.values()}.items()}
        self._dry_runs = {key: by_tree[queue.tree] for key, queue in queues.items()}  # by LocalQueue
        self._inadmissible = info.inadmissible or view.scheduler.why_inadmissible(info.local_queue)
        self._queue = view.cluster_queues.get(own.name) if own else None
        self._free = {fr: own.free(fr, RESERVED) for fr in own.nominal} if own else {}
        self._unused = {fr: n - own.used[RESERVED].get(fr, 0) for fr, n in own.nominal.items()} if own else {}
        self._nominal = dict(own.nominal) if own else {}
        higher = sorted((c.value, name) for name, c in view.priority_classes.items() if c.value > info.priority)
        self._classes = [*higher[: _MOST_CHOICES - 1], *higher[_MOST_CHOICES - 1 :][-1:]]

    def as_it_is(self) -> Outcome:
        return (
            Outcome(None, 0, self._inadmissible)
            if self._inadmissible
            else self._dry_runs[self._info.local_queue].attempt(self._info)
        )

    def estimate(self) -> Estimate | None:
        dry_run = self._dry_runs.get(self._info.local_queue)
        return dry_run.estimate(self._info) if dry_run else None

    def advise(self, reason: Reason | None) -> list[Advice]:
        if self._info.inadmissible or isinstance(reason, Vacating):
            return []
        found = [self._elsewhere()]
        if not self._inadmissible:
            lacks = [lack for lack in reason.lacks if isinstance(lack, Shortage)] if isinstance(reason, NoRoom) else []
            smaller = self._smaller(reason, lacks) if isinstance(reason, NoRoom) else None
            found = [self._spread_wider(reason), smaller, *found, self._more_urgent(), self._more_quota(lacks)]
        return [advice for advice in found if advice]

    def _first(self, attempts: Iterable[tuple[WorkloadInfo, ClusterQueue | None, Advice]]) -> Advice | None:
        for info, edited, advice in attempts:
            if (outcome := self._dry_runs[info.local_queue].attempt(info, edited)).assignment:
                return _worded(advice, outcome)
        return None

    def _elsewhere(self) -> Advice | None:
        names = {key: key.partition("/")[2] for key in self._dry_runs if key != self._info.local_queue}
        return self._first(
            (self._info._replace(local_queue=key), None, Advice(f"in LocalQueue {name}", local_queue=name))
            for key, name in names.items()
        )

    def _more_urgent(self) -> Advice | None:
        return self._first(
            (self._info._replace(priority=value), None, Advice(f"with priority class {name}", priority_class=name))
            for value, name in self._classes
        )

    def _spread_wider(self, reason: Reason | None) -> Advice | None:
        shape = self._info.shapes.listed[0]

        def attempt(pod_set: str, level: str) -> tuple[WorkloadInfo, None, Advice]:
            group = next((pods.topology.group for pods in shape if pods.name == pod_set and pods.topology), None)
            relaxed = tuple(
                pods._replace(topology=pods.topology._replace(required=None, preferred=level))
                if pods.topology and (pods.name == pod_set or (group and pods.topology.group == group))
                else pods
                for pods in shape
            )
            who = f"pod set {pod_set}" if len(shape) > 1 else "it"
            text = f"if {who} preferred one {level_name(level)} instead of requiring it"
            advice = Advice(text, pod_set=pod_set, preferred_topology=level)
            return self._info._replace(shapes=Shapes((relaxed,)), shrink_at=0), None, advice

        return self._first(attempt(lack.pod_set, lack.level) for lack in _crowded(reason) if lack.level)

    def _smaller(self, reason: NoRoom, lacks: list[Shortage]) -> Advice | None:
        shape, pod_set = self._info.shapes.listed[0], reason.pod_set
        index = next((index for index, pods in enumerate(shape) if pods.name == pod_set), 0)
        asked = shape[index]

        def attempt(pods: PodSetRequest) -> tuple[WorkloadInfo, None, Advice]:
            smaller = (*shape[:index], pods, *shape[index + 1 :])
            changed = dict(sorted(set(pods.requests) - set(asked.requests)))
            parts = []
            if pods.replicas != asked.replicas:
                parts.append(f"{words.count(pods.replicas, 'pod')} instead of {asked.replicas}")
            parts += [f"{words.amount(name, units)} in each pod" for name, units in changed.items()]
            how = words.listing(parts)
            if len(shape) > 1:
                how += f" in pod set {pod_set}"
            total = words.size(words.demand(smaller))
            text = (
                f"with {total}"
                if len(shape) == asked.replicas == 1 and how.startswith(total)
                else f"with {total} ({how})"
            )
            requests = {name: quantity.render(name, units) for name, units in changed.items()}
            advice = Advice(text, pod_set=pod_set, pods=pods.replicas, requests=requests)
            return self._info._replace(shapes=Shapes((smaller,)), shrink_at=0), None, advice

        # What is free, then what it could take back from borrowers, then what it could take in its own queue.
        cuts = (pods for quota in (self._free, self._unused, self._nominal) for pods in _cuts(asked, lacks, quota))
        untried, tried = [*cuts, *_cuts_for_nodes(asked, reason)], {asked}
        while untried and len(tried) <= _MOST_SIZES:
            if (pods := untried.pop(0)) not in tried:
                tried.add(pods)
                info, _, advice = attempt(pods)
                if (outcome := self._dry_runs[info.local_queue].attempt(info)).assignment:
                    return _worded(advice, outcome)
                untried[:0] = _cuts_for_nodes(pods, outcome.reason)  # There is quota for that, but no room.
        return None

    def _more_quota(self, lacks: list[Shortage]) -> Advice | None:
        flavors = list(dict.fromkeys(lack.flavor for lack in lacks))[:_MOST_CHOICES]
        return self._first(self._raised(flavor) for flavor in flavors) if self._queue else None

    def _raised(self, flavor: str) -> tuple[WorkloadInfo, ClusterQueue, Advice]:
        assert self._queue
        edited, shape = deepcopy(self._queue), self._info.shapes.listed[0]
        needed = words.demand(shape) | {"pods": sum(pods.replicas for pods in shape)}
        raised: dict[FlavorResource, str] = {}
        for quotas in (f for group in edited.spec.resource_groups for f in group.flavors if f.name == flavor):
            for quota in quotas.resources:
                if needed.get(quota.name) and (more := needed[quota.name] - self._free[flavor, quota.name]) > 0:
                    total = quantity.units(quota.name, quota.nominal_quota) + more
                    quota.nominal_quota = raised[flavor, quota.name] = quantity.render(quota.name, total)
        amounts = words.listing([words.amount(name, quantity.units(name, n)) for (_, name), n in raised.items()])
        text = f"if an admin raised the queue's nominalQuota of flavor {flavor} to {amounts}"
        return self._info, edited, Advice(text, nominal_quota={flavor: {r: n for (_, r), n in raised.items()}})


def _worded(advice: Advice, outcome: Outcome) -> Advice:
    advice.preempts = outcome.preempts
    cost = f", by preempting {words.count(outcome.preempts, 'job')}" if outcome.preempts else ""
    advice.text = f"It would start now {advice.text}{cost}."
    return advice


def _crowded(reason: Reason | None) -> list[NoPlace]:
    lacks = reason.lacks if isinstance(reason, NoRoom) else ()
    return [lack for lack in lacks if isinstance(lack, NoPlace) and not lack.vacating]


def _cuts_for_nodes(asked: PodSetRequest, reason: Reason | None) -> Iterator[PodSetRequest]:
    """As many pods as there is room for, or else pods as large as the emptiest node."""
    for lack in (lack for lack in _crowded(reason) if lack.pod_set == asked.name):
        if lack.room:
            yield asked._replace(replicas=min(lack.room, asked.replicas))
        elif lack.gpu and 0 < lack.most_on_a_node < lack.gpus_each:
            yield _with_requests(asked, {lack.gpu: lack.most_on_a_node})


def _with_requests(pods: PodSetRequest, most: Mapping[str, int]) -> PodSetRequest:
    def cut(requests: tuple[tuple[str, int], ...]) -> tuple[tuple[str, int], ...]:
        return tuple((name, min(units, most.get(name, units))) for name, units in requests)

    return pods._replace(requests=cut(pods.requests), node_requests=pods.node_requests and cut(pods.node_requests))


def _cuts(asked: PodSetRequest, lacks: list[Shortage], quota: Usage) -> Iterator[PodSetRequest]:
    """For each flavor, the most that `quota` allows. Fewer pods come before smaller ones."""
    each = {"pods": 1, **dict(asked.requests)}
    cuts = []
    for flavor in dict.fromkeys(lack.flavor for lack in lacks):
        # What it needs beyond this pod set's own share is taken by its other pod sets.
        taken = {x.resource: x.needed - each.get(x.resource, 0) * asked.replicas for x in lacks if x.flavor == flavor}
        room = {
            name: free - taken.get(name, 0) for (of, name), free in quota.items() if of == flavor and each.get(name)
        }
        if (pods := min(free // each[name] for name, free in room.items()) if room else 0) >= 1:
            cuts.append(asked._replace(replicas=min(pods, asked.replicas)))
        elif all(free > 0 for free in room.values()):
            cuts.append(_with_requests(asked, room)._replace(replicas=1))
    ranked = sorted(cuts, key=lambda pods: (pods.requests == asked.requests, pods.replicas, _gpus(pods)))
    return (pods for pods in reversed(ranked) if pods != asked)


def _gpus(pods: PodSetRequest) -> int:
    return sum(units for name, units in pods.requests if is_gpu(name))
