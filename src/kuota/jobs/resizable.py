"""The optional interface of kinds whose size can change while they are suspended."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple, Self

from msgspec import DecodeError, json

from kuota.api import resizing
from kuota.api.documents import Json, clone, dig, put, reach
from kuota.api.errors import InvalidError
from kuota.api.resizing import Freedom, Leeway, containers_of, main_index, pod_gpus, requests_of
from kuota.api.workload import PodSet, Workload
from kuota.jobs import changes, commands, templates
from kuota.jobs.base import Role, SuspendableJob

SIZE_VARIABLES = tuple(
    f"KUOTA_{kind}{what}" for what in ("GPUS", "PODS", "GPUS_PER_POD") for kind in ("", "REQUESTED_")
)
_ENV_PREFIX = "env.kuota.dev/"


class Size(NamedTuple):
    """A pod set's count, and the requests of its main container."""

    replicas: int
    requests: dict[str, Fraction]
    gpus: int  # in each pod

    @classmethod
    def of(cls, pods: PodSet) -> "Size":
        template = pods.unpack()
        return cls(pods.count, requests_of(containers_of(template)[main_index(template)]), pod_gpus(template))


class Resize(NamedTuple):
    """What happens to one pod set."""

    name: str
    before: Size
    after: Size

    def ratio(self, resource: str) -> Fraction:
        before = self.before.requests.get(resource)
        return self.after.requests.get(resource, Fraction(0)) / before if before else Fraction(1)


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
        """Set each pod set's count, and every other field that depends on the size."""

    def attach(self, workload: Workload) -> None:
        super().attach(workload)
        if workload.reservation and resizing.LEEWAY in workload.metadata.annotations:
            self.requested = resizing.requested_pod_sets(workload)

    def pod_sets_on_worker(self, counts: list[int]) -> list[PodSet]:
        for _ in range(2):  # In memory only; a Job takes two steps.
            if self.awaits_resize():
                self.update_size()
        return super().pod_sets_on_worker(counts)

    def skip_while_updating(self) -> bool:
        """True from the grant of a size until the job has it. Meanwhile the job is not started,
        and the difference is not taken for a user's edit. It is read from the objects alone.
        """
        return self.awaits_resize() and templates.same_sizes(self.pod_sets(), self.requested)

    def awaits_resize(self) -> bool:
        return bool(self.requested) and not self.running and self._record() is None

    def update_size(self) -> None:
        """The patch that gives the job its granted size."""
        if not self.awaits_resize():
            return
        document = self.sized_document()
        before = clone(document["spec"])
        resizes = {
            old.name: Resize(old.name, Size.of(old), Size.of(new))
            for old, new in zip(self.requested, self.recorded, strict=True)
        }
        for role in self.sized_roles():
            self._resize_template(role, resizes)
        self.resize(resizes)
        record = json.encode(list(changes.changes_between(before, document["spec"])))
        reach(document, "metadata.annotations")[resizing.RESIZED] = record.decode()

    def revert_size(self) -> None:
        if (record := self._record()) is not None:
            changes.undo(self.sized_document()["spec"], record)
            del self.sized_document()["metadata"]["annotations"][resizing.RESIZED]

    def guard(self, before: Self) -> None:
        """A manifest that is applied again still asks for the full size, which changes nothing."""
        self.prepare(before)
        if saved := before.meta.annotations.get(resizing.RESIZED):
            changes.redo(self.obj["spec"], before._record() or [])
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
        for role in self.sized_roles() if before or resizing.opted_in(meta.annotations) else ():
            for container in containers_of(role.template) if self.frozen_env(role) else ():
                own = {variable["name"]: variable for variable in dig(container, "env", [])}
                accumulation = own.get(meta.annotations.get(resizing.GRAD_ACCUM_ENV), {})
                if "value" in accumulation:
                    annotations = reach(role.template, "metadata.annotations")
                    annotations.setdefault(_ENV_PREFIX + accumulation["name"], accumulation.pop("value"))
                    accumulation.update(_from_annotation(accumulation["name"]))
                container["env"] = [*own.values(), *(_from_annotation(n) for n in SIZE_VARIABLES if n not in own)]

    def leeway(self) -> Leeway:
        """Raises InvalidError if the variable for gradient accumulation is not there."""
        freedom = self.freedom()
        for role in self.roles():
            on_several = sum(bool(resizing.gpus_of(container)) for container in containers_of(role.template)) > 1
            if role.name.lower() in freedom and (on_several or dig(role.template, "spec.resources")):
                freedom[role.name.lower()].resources = False
        return Leeway(freedom, *commands.fixed_dimensions(list(self.command_lines())), self._accumulation())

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

    def _record(self) -> list[changes.Change] | None:
        saved = dig(self.sized_document(), "metadata.annotations", {}).get(resizing.RESIZED)
        try:
            return None if saved is None else json.decode(saved, type=list[changes.Change])
        except DecodeError:
            return []

    def _resize_template(self, role: Role, resizes: dict[str, Resize]) -> None:
        before, after = resizes[role.name.lower()][1:]
        if after.requests != before.requests:
            resizing.set_requests(containers_of(role.template)[main_index(role.template)], after.requests)
        asked, granted = (
            sum(s.replicas * s.gpus for s in sizes) for sizes in zip(*(r[1:] for r in resizes.values()), strict=True)
        )
        values = (granted, asked, after.replicas, before.replicas, after.gpus, before.gpus)
        name = self.meta.annotations.get(resizing.GRAD_ACCUM_ENV, "")
        scaled = {id(c): int(_env(role.template, c, name) or 0) for c in containers_of(role.template)} if name else {}
        for container in containers_of(role.template):
            variables = dict(zip(SIZE_VARIABLES, values, strict=True))
            if scaled.get(id(container)) and granted:
                variables[name] = scaled[id(container)] * asked // granted
            for key, value in variables.items():
                self._set_env(role, container, key, str(value))

    def _set_env(self, role: Role, container: Json, name: str, value: str) -> None:
        if self.frozen_env(role):
            reach(role.template, "metadata.annotations")[_ENV_PREFIX + name] = value
        else:
            variables = {variable["name"]: variable for variable in dig(container, "env", [])}
            put(container, "env", list((variables | {name: {"name": name, "value": value}}).values()))

    def _accumulation(self) -> int | None:
        if (name := self.meta.annotations.get(resizing.GRAD_ACCUM_ENV)) is None:
            return None
        found = [(role, container) for role in self.roles() for container in containers_of(role.template)]
        values = {_env(role.template, container, name) for role, container in found} - {None}
        value = values.pop() if len(values) == 1 else None
        if not (value and value.isdecimal() and 0 < len(value) < 9 and int(value)):
            problem = f'the containers must set {name} to one whole number, such as "4"'
        elif any(self.frozen_env(role) and {"name": name, "value": value} in dig(c, "env", []) for role, c in found):
            problem = "on this kind of job it must be there from the start"
        else:
            return int(value)
        raise InvalidError(f"metadata.annotations[{resizing.GRAD_ACCUM_ENV}]: {problem}")


def _from_annotation(name: str) -> Json:
    source = {"apiVersion": "v1", "fieldPath": f"metadata.annotations['{_ENV_PREFIX}{name}']"}
    return {"name": name, "valueFrom": {"fieldRef": source}}


def _env(template: Json, container: Json, name: str) -> str | None:
    for variable in dig(container, "env", []):
        if variable["name"] == name:
            return str(variable.get("value") or dig(template, "metadata.annotations", {}).get(_ENV_PREFIX + name, ""))
    return None
