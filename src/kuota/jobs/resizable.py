"""The optional interface of kinds whose size can change while they are suspended."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Self

from msgspec import DecodeError, json

from kuota.api import names, resizing
from kuota.api.documents import Json, clone, dig, reach
from kuota.api.errors import InvalidError
from kuota.api.resizing import Freedom, ResizeLimits, containers_of, main_index
from kuota.api.workload import PodSet, Workload
from kuota.jobs import changes, commands, templates
from kuota.jobs.base import Role, SuspendableJob
from kuota.jobs.sizes import Resize, Size
from kuota.jobs.trial import Trial

SIZE_VARIABLES = tuple(
    f"KUOTA_{kind}{what}" for what in ("GPUS", "PODS", "GPUS_PER_POD") for kind in ("", "REQUESTED_")
)
_ENV_PREFIX = "env.kuota.dev/"


class ResizableJob(SuspendableJob):
    """An adapter says what may change (`freedom`), and sets the counts and whatever follows (`resize`).

    Container resources and environment are set for it, and every edit is recorded so that it can be undone.
    """

    # Set while the Workload holds quota, which is then for the size in `recorded`.
    requested: Sequence[PodSet] = ()

    @abstractmethod
    def freedom(self) -> dict[str, Freedom]:
        """By pod set. One that is left out cannot change."""

    @abstractmethod
    def resize(self, resizes: dict[str, Resize]) -> None:
        """Set each pod set's count, and every other field that depends on the size.

        Raise InvalidError for a size at which the job would not do the same work. It is then not offered.
        """

    def attach(self, workload: Workload) -> None:
        super().attach(workload)
        if workload.reservation and resizing.RESIZE_LIMITS in workload.metadata.annotations:
            self.requested = resizing.requested_pod_sets(workload)

    def resize_in_memory(self) -> None:
        """Take the granted size, in an adapter whose edits will not be written."""
        for _ in range(2):  # A Job takes two steps.
            if self.takes_granted_size():
                self.update_size()

    def skip_while_updating(self) -> bool:
        """True from the grant of a size until the job has it. Meanwhile the job is not started,
        and the difference is not taken for a user's edit. It is read from the objects alone.
        """
        return self.takes_granted_size()

    def awaits_resize(self) -> bool:
        return bool(self.requested) and not self.running and self.recorded_changes() is None

    def takes_granted_size(self) -> bool:
        """The size was tried before it was offered, but the job may have changed since."""
        return (
            self.awaits_resize()
            and templates.same_sizes(self.pod_sets(), self.requested)
            and Trial(self).obstacle(self.recorded) is None
        )

    @property
    def narrowed_by_progress(self) -> bool:
        """Whether what it has done so far rules out sizes that it could take at first."""
        return False

    def why_wrongly_sized(self) -> str | None:
        """Why it may not go on at the size that it was given."""
        return None

    def update_size(self) -> None:
        """The patch that gives the job its granted size."""
        if self.awaits_resize():
            self.apply_resize(self.requested, self.recorded)

    def revert_size(self) -> None:
        self.undo_resize()

    def apply_resize(self, requested: Sequence[PodSet], granted: Sequence[PodSet]) -> None:
        document = self.sized_document()
        before = clone(document["spec"])
        resizes = {
            old.name: Resize(old.name, Size.of(old), Size.of(new)) for old, new in zip(requested, granted, strict=True)
        }
        for role in self.sized_roles():
            self._resize_template(role, resizes)
        self.resize(resizes)
        record = json.encode(list(changes.changes_between(before, document["spec"])))
        reach(document, "metadata.annotations")[resizing.RESIZED] = record.decode()

    def undo_resize(self) -> None:
        if (record := self.recorded_changes()) is not None:
            changes.undo(self.sized_document()["spec"], record)
            del self.sized_document()["metadata"]["annotations"][resizing.RESIZED]

    def guard(self, before: Self) -> None:
        """A manifest that is applied again still asks for the full size, which changes nothing."""
        self.prepare(before)
        if saved := before.meta.annotations.get(resizing.RESIZED):
            changes.redo(self.obj["spec"], before.recorded_changes() or [])
            reach(self.obj, "metadata.annotations")[resizing.RESIZED] = saved
        else:
            dig(self.obj, "metadata.annotations", {}).pop(resizing.RESIZED, None)
        super().guard(before)

    def hold(self) -> None:
        if not self.meta.creation_timestamp:
            dig(self.obj, "metadata.annotations", {}).pop(resizing.RESIZED, None)
            self.prepare(None)
        super().hold()

    def prepare(self, before: Self | None) -> None:
        """Ready a new job for resizing, or an edited one just as it was readied.

        Where `env` is frozen, the variables are made to read annotations, which are not.
        """
        meta = before.meta if before else self.meta
        if before and not any(_ENV_PREFIX in str(dig(role.template, "spec")) for role in before.sized_roles()):
            return
        if not (before or resizing.opted_in(meta.annotations)):
            return
        for role in filter(self.frozen_env, self.sized_roles()):
            for container in containers_of(role.template):
                own = {variable["name"]: variable for variable in dig(container, "env", [])}
                accumulation = own.get(meta.annotations.get(resizing.GRAD_ACCUM_ENV), {})
                if "value" in accumulation:
                    annotations = reach(role.template, "metadata.annotations")
                    annotations.setdefault(_ENV_PREFIX + accumulation["name"], accumulation.pop("value"))
                    accumulation.update(_from_annotation(accumulation["name"]))
                container["env"] = [*own.values(), *(_from_annotation(n) for n in SIZE_VARIABLES if n not in own)]

    def resize_limits(self) -> ResizeLimits:
        """Raises InvalidError if the variable for gradient accumulation is not there."""
        freedom = self.freedom()
        for role in self.roles():
            containers = (*containers_of(role.template), *dig(role.template, "spec.initContainers", []))
            on_several = sum(bool(resizing.gpus_of(container)) for container in containers) > 1
            if role.name.lower() in freedom and (on_several or dig(role.template, "spec.resources")):
                freedom[role.name.lower()].resources = False
        revision = names.short_hash(json.encode(self.obj["spec"], order="sorted").decode())
        return ResizeLimits(
            freedom, *self.fixed_dimensions(), self._accumulation(), self.why_count_is_unsafe(), revision
        )

    def fixed_dimensions(self) -> tuple[str, str]:
        """What fixes the number of pods, and what fixes the GPUs in each; empty where nothing does."""
        return commands.fixed_dimensions(list(self.command_lines()))

    def why_count_is_unsafe(self) -> str:
        """Why another number of pods could change its result, and what its owner can do about that."""
        return ""

    def command_lines(self) -> Iterator[str]:
        for role in self.roles():
            yield from commands.command_lines(role.template)

    def frozen_env(self, role: Role) -> bool:
        return False

    def sized_document(self) -> Json:
        """The object that holds the size."""
        return self.obj

    def sized_roles(self) -> list[Role]:
        """The pod templates in it."""
        return self.roles()

    def recorded_changes(self) -> list[changes.Change] | None:
        saved = dig(self.sized_document(), "metadata.annotations", {}).get(resizing.RESIZED)
        try:
            return None if saved is None else json.decode(saved, type=list[changes.Change])
        except DecodeError:
            return []

    def _resize_template(self, role: Role, resizes: dict[str, Resize]) -> None:
        before, after = resizes[role.name.lower()][1:]
        if after.requests != before.requests:
            resizing.set_requests(containers_of(role.template)[main_index(role.template)], after.requests)
        asked = self._layout(role, {name: resize.before for name, resize in resizes.items()})
        granted = self._layout(role, {name: resize.after for name, resize in resizes.items()})
        values = [value for pair in zip(granted, asked, strict=True) for value in pair]
        name = self.meta.annotations.get(resizing.GRAD_ACCUM_ENV, "")
        containers = containers_of(role.template)
        # All are read first, since containers may share the annotation that holds the value.
        accumulations = [_whole_number(_env(role.template, container, name)) for container in containers]
        for container, steps in zip(containers, accumulations, strict=True):
            variables = dict(zip(SIZE_VARIABLES, values, strict=True))
            if steps and granted[0]:
                variables[name] = steps * asked[0] // granted[0]
            self._set_env(role, container, {key: str(value) for key, value in variables.items()})

    def _layout(self, role: Role, sizes: dict[str, Size]) -> tuple[int, int, int]:
        """The job's GPUs, the pods that have them, and the GPUs in each. A launcher is told those of its workers."""
        training = [size for size in sizes.values() if size.gpus and size.replicas]
        training = training or [sizes[name] for name in self.freedom()]
        each = sizes[role.name.lower()].gpus or min((size.gpus for size in training), default=0)
        return sum(size.replicas * size.gpus for size in training), sum(size.replicas for size in training), each

    def _set_env(self, role: Role, container: Json, values: dict[str, str]) -> None:
        if self.frozen_env(role):
            reach(role.template, "metadata.annotations").update({_ENV_PREFIX + k: v for k, v in values.items()})
        else:
            ours = {name: {"name": name, "value": value} for name, value in values.items()}
            own = dig(container, "env", [])
            added = [ours[name] for name in ours if all(variable["name"] != name for variable in own)]
            container["env"] = [*(ours.get(variable["name"], variable) for variable in own), *added]

    def _accumulation(self) -> int | None:
        if (name := self.meta.annotations.get(resizing.GRAD_ACCUM_ENV)) is None:
            return None
        found = [(role, container) for role in self.roles() for container in containers_of(role.template)]
        values = {_env(role.template, container, name) for role, container in found} - {None}
        value = values.pop() if len(values) == 1 else None
        if not (steps := _whole_number(value)):
            problem = f'the containers must set {name} to one whole number, such as "4"'
        elif any(self.frozen_env(role) and {"name": name, "value": value} in dig(c, "env", []) for role, c in found):
            problem = "on this kind of job it must be there from the start"
        else:
            return steps
        raise InvalidError(f"metadata.annotations[{resizing.GRAD_ACCUM_ENV}]: {problem}")


def _whole_number(text: str | None) -> int:
    return int(text) if text and text.isdecimal() and len(text) < 9 else 0


def _from_annotation(name: str) -> Json:
    source = {"apiVersion": "v1", "fieldPath": f"metadata.annotations['{_ENV_PREFIX}{name}']"}
    return {"name": name, "valueFrom": {"fieldRef": source}}


def _env(template: Json, container: Json, name: str) -> str | None:
    for variable in dig(container, "env", []):
        if variable["name"] == name:
            return str(variable.get("value") or dig(template, "metadata.annotations", {}).get(_ENV_PREFIX + name, ""))
    return None
