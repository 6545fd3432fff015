"""Takes in what happens to nodes, and lets it reach every cohort tree that uses them."""

from kuota.scheduling.model.nodes import NodeInfo, OtherPods
from kuota.scheduling.placement.stored import with_nodes
from kuota.scheduling.state.queues import CohortTree
from kuota.scheduling.state.scheduler_state import SchedulerState


class NodeEvents:
    """Events are noted at once and have their effect at `refresh`, so that a batch of them costs one pass."""

    def __init__(self, state: SchedulerState) -> None:
        self._state, self._placer, self._nodes = state, state.placer, state.capacity.nodes
        self._rearranged = False  # a flavor has other nodes than before
        self._less_room = False  # what is held for a preemptor may be gone

    @property
    def stale(self) -> bool:
        return bool(self._state.freed_nodes) or self._rearranged or self._less_room

    def set_node(self, name: str, info: NodeInfo | None) -> None:
        nodes, old = self._nodes, self._nodes.infos.get(name)
        if old == info:
            return
        before = {each.hostname: nodes.info(each.hostname) for each in (old, info) if each}
        nodes.set_node(name, info)
        for hostname, was in before.items():
            self._rearranged |= self._placer.note_replaced(was, nodes.info(hostname))
            self._state.freed_nodes.add(hostname)
        self._less_room = True

    def set_other_pods(self, name: str, pods: OtherPods) -> None:
        old = self._nodes.other_pods.get(name, OtherPods())
        if old == pods:
            return
        self._nodes.set_other_pods(name, pods)
        if info := self._nodes.infos.get(name):
            if _exceeds(old, pods):
                self._state.freed_nodes.add(info.hostname)
            self._less_room |= _exceeds(pods, old)

    def note_layouts_edited(self) -> None:
        if self._placer.set_topologies(self._state.cache.topologies):
            self._rearranged = self._less_room = True

    def note_less_room(self) -> None:
        self._less_room = True

    def refresh(self) -> None:
        state = self._state
        if self._rearranged:
            self._guess_nodes_again()
        if self._less_room:
            self._requeue_displaced()
        self._rearranged = self._less_room = False
        flavors = self._placer.flavors_on(state.freed_nodes)
        state.freed_nodes.clear()
        trees = state.cache.trees_with(flavors)
        # No cycle compares the heads of two trees, so the one with the first Workload in line gets the first turn.
        for tree in sorted(trees, key=_first_in_line) if len(trees) > 1 else trees:
            state.due.pop(tree, None)
            state.wake(tree, {(flavor, ""): 0 for flavor in flavors})

    def _guess_nodes_again(self) -> None:
        """For placements that name only racks, whose nodes may not have been known."""
        state = self._state
        for entry in state.entries.values():
            if not (old := entry.reserved) or all(placement.names_nodes for placement in old.placements):
                continue
            if (new := with_nodes(self._placer, old, old)) != old:
                state.reassign(entry, new)

    def _requeue_displaced(self) -> None:
        state = self._state
        for tree in state.cache.trees_with(self._placer.flavors):
            for entry in list(tree.preemptors):
                if entry.planned and not self._placer.still_holds(entry.planned):
                    state.dequeue(entry)
                    state.enqueue(entry)


def _exceeds(left: OtherPods, right: OtherPods) -> bool:
    return any(n > other.get(name, 0) for one, other in zip(left, right, strict=True) for name, n in one.items())


def _first_in_line(tree: CohortTree) -> tuple[float, ...]:
    return min((queue.pending.first_order for queue in tree.active.waiting), default=(float("inf"),))
