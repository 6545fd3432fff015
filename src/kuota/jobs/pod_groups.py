"""Plain Pods that are admitted together, as one Workload."""

from collections import Counter

from msgspec.structs import replace

from kuota.api import names
from kuota.api.documents import Json, dig
from kuota.api.meta import Metadata, OwnerReference
from kuota.api.workload import PodSet, Workload
from kuota.jobs import templates
from kuota.jobs.base import Progress, UnqueueableError
from kuota.jobs.job_object import Outcome, true_condition
from kuota.jobs.pods import PlainPods, as_pod_set, gated, live, phase, role_of


class PodGroup(PlainPods):
    """Pods that share a group's name. It has no object of its own."""

    is_group = True
    _finished = False

    @classmethod
    def job_name_of(cls, pod: Metadata) -> str | None:
        return pod.tag(names.POD_GROUP) or None

    @staticmethod
    def owns(workload: Metadata) -> bool:
        """Whether a Workload is that of a group, which has the same name."""
        return workload.annotations.get(names.IS_GROUP_WORKLOAD) == "true" and bool(workload.owner_references)

    @staticmethod
    def metadata(name: str, oldest_pod: Metadata) -> Metadata:
        return replace(oldest_pod, name=name, uid=names.short_hash(name), deletion_timestamp=None)

    @property
    def workload_name(self) -> str:
        return self.meta.name

    def attach(self, workload: Workload) -> None:
        super().attach(workload)
        self._finished = workload.finished

    def owners(self) -> list[OwnerReference]:
        return [OwnerReference("v1", "Pod", pod["metadata"]["name"], pod["metadata"]["uid"]) for pod in self.pods]

    def pod_sets(self) -> list[PodSet]:
        if self.recorded:
            return list(self.recorded)
        for key, field in ((names.QUEUE, "labels"), (names.POD_GROUP_SIZE, "annotations")):
            if len({dig(pod, f"metadata.{field}", {}).get(key) for pod in self.pods}) > 1:
                raise UnqueueableError(f"The Pods of group {self.meta.name} disagree on {key}")
        members = self._counted()[: self._size]
        if members and self._fast:
            return [as_pod_set(role_of(members[0]), self._size, members[0])]
        if len(members) < self._size:
            raise UnqueueableError(f"Group {self.meta.name} waits for all {self._size} of its Pods to exist")
        counts, first = Counter(map(role_of, members)), {role_of(pod): pod for pod in reversed(members)}
        return [as_pod_set(role, counts[role], first[role]) for role in sorted(counts)]

    def progress(self) -> Progress:
        done = Counter(role_of(pod) for pod in self.pods if phase(pod) == "Succeeded" and not self._serving)
        active = any(map(self.occupies, self.pods))
        idle = not (active or any(map(live, self.pods)))
        gave_up = not self._serving and any(
            dig(pod, "metadata.annotations", {}).get(names.RETRIABLE_IN_GROUP) == "false" for pod in self.pods
        )
        ready = sum(live(pod) and true_condition(pod, "Ready") is not None for pod in self.pods)
        # With no Workload and no pod to run, these are what is left of a group that has ended.
        ended = done.total() >= self._size or (idle and (gave_up or not self.recorded))
        present = Counter(map(role_of, self._counted()))
        short = any(present[pods.name] < pods.count for pods in self.recorded)
        return Progress(
            Outcome(True, f"{done.total()} of {self._size} Pods succeeded") if ended else None,
            active,
            ready + done.total() >= self._size,
            {pods.name: max(0, pods.count - done[pods.name]) for pods in self.recorded if done[pods.name]},
            stage=max(0, min(present.total(), self._size) - 1) if self._fast else 0,
            needs_replacements=not any(map(live, self.pods)) if self._fast else short,
        )

    def next_to_start(self) -> list[tuple[Json, str]]:
        # A pod that is still terminating keeps its place, so its replacement waits.
        taken = Counter(role_of(pod) for pod in self.pods if self.occupies(pod) and not live(pod))
        return [(pod, role_of(pod)) for pod in self._seated(taken) if live(pod) and gated(pod)]

    def tidy(self, ended: bool) -> None:
        seated = self._seated(Counter())
        filled = Counter(map(role_of, seated))
        full = {pods.name for pods in self.recorded if filled[pods.name] >= pods.count}
        seats = {id(pod) for pod in seated}
        for pod in self.pods:
            surplus = id(pod) not in seats and role_of(pod) in full
            unrecorded = not self.recorded and dig(pod, "metadata.deletionTimestamp")
            if surplus and live(pod) and gated(pod):
                self.doomed.append(pod)
            if ended or (not live(pod) and (surplus or unrecorded or self._serving or self._finished)):
                self.let_go(pod)

    def _counted(self) -> list[Json]:
        return [pod for pod in self.pods if live(pod) or (phase(pod) == "Succeeded" and not self._serving)]

    def _seated(self, taken: Counter[str]) -> list[Json]:
        """The pods that the Workload pays for: those that have started first, then the oldest."""
        recorded = {pods.name: pods for pods in self.recorded}
        seated = []
        for pod in sorted(self._counted(), key=gated):
            pods = recorded.get(role_of(pod))
            # The role is the user's word, so a pod must also start at the size that was charged. It may shrink later.
            matches = templates.same_size if gated(pod) else templates.fits_in
            if pods and taken[pods.name] < pods.count and matches(as_pod_set("", 1, pod), pods):
                taken[pods.name] += 1
                seated.append(pod)
        return seated

    @property
    def _size(self) -> int:
        size = self.meta.annotations.get(names.POD_GROUP_SIZE, "")
        return int(size) if size.isdecimal() else 1

    @property
    def _fast(self) -> bool:
        """Whether it is admitted on its first Pod, which may be the one to create the others."""
        return self.meta.annotations.get(names.POD_GROUP_FAST) == "true"

    @property
    def _serving(self) -> bool:
        return self.meta.annotations.get(names.POD_GROUP_SERVING) == "true"
