"""Resizes a TrainJob, whose own size is frozen, through a runtime that belongs to it alone.

When the job is created, its size moves into a copy of its runtime. To resize it, the copy is edited,
and Trainer's snapshot and JobSet are deleted so that Trainer builds them again.
"""

import secrets
from typing import Self

from msgspec import json

from kuota.api import resizing
from kuota.api.documents import Json, clone, dig, put, reach
from kuota.api.errors import InvalidError
from kuota.api.resizing import AS_WRITTEN, Freedom, gpus_of
from kuota.api.times import parse_time, render_time
from kuota.jobs import templates
from kuota.jobs.base import Role, UnqueueableError
from kuota.jobs.job_object import Reference
from kuota.jobs.jobset import replicated_roles
from kuota.jobs.resizable import SIZE_VARIABLES, ResizableJob
from kuota.jobs.sizes import Resize, processes_after
from kuota.jobs.trainjob import RUNTIMES, FixedTrainJob, is_trainer, merge_resources, node_container

PRIVATE = "kuota.dev/private-runtime"  # a label on the copy
USED_BY = "kuota.dev/trainjob"  # on the copy, once its TrainJob is known to exist
_AWAITED_UNTIL = "kuota.dev/jobset-awaited-until"  # on the copy
# How long a Trainer that has shown no sign of life gets to build the JobSet before the job starts anyway.
_UNSEEN_TRAINER_SECONDS = 3
_SEEN_TRAINER_SECONDS = 600


class TrainJob(FixedTrainJob, ResizableJob):
    @property
    def private_runtime(self) -> Json | None:
        runtime = self.related.get(self.runtime_reference)
        mine = AS_WRITTEN in dig(self.obj, "metadata.annotations", {}) and self.runtime_reference.resource == RUNTIMES
        return runtime if mine and PRIVATE in dig(runtime, "metadata.labels", {}) else None

    def prepare(self, before: Self | None) -> None:
        if before is None:
            if (runtime := self.private_runtime) and USED_BY not in dig(runtime, "metadata.annotations", {}):
                return  # The webhook has been here already. A copy of another job would name a runtime in use.
            dig(self.obj, "metadata.annotations", {}).pop(AS_WRITTEN, None)
            if resizing.opted_in(self.meta.annotations):
                self._move_size_out()
        elif saved := before.meta.annotations.get(AS_WRITTEN):
            reach(self.obj, "metadata.annotations")[AS_WRITTEN] = saved
            written, spec = json.decode(saved), self.obj["spec"]
            if spec["runtimeRef"]["name"] == written["runtimeRef"]["name"]:
                spec["runtimeRef"], self.related = before.obj["spec"]["runtimeRef"], before.related
            _strip(spec, written["trainer"])

    def freedom(self) -> dict[str, Freedom]:
        runtime = self.private_runtime
        if runtime is None:
            raise InvalidError(f"metadata.annotations[{resizing.GPUS}]: a TrainJob can opt in only when it is created")
        fixed_processes = "numProcPerNode" in dig(self.obj, "spec.trainer", {})
        return {
            job["name"].lower(): Freedom(1, resources=not fixed_processes) for job in _jobs(runtime) if is_trainer(job)
        }

    def sized_document(self) -> Json:
        return self.private_runtime or {}

    def sized_roles(self) -> list[Role]:
        return replicated_roles(_jobs(self.sized_document()))

    def resize(self, resizes: dict[str, Resize]) -> None:
        runtime = self.sized_document()
        trainer, policy = resizes[next(iter(self.freedom()))], runtime["spec"]["mlPolicy"]
        self._keep_torchtune_recipe(trainer)
        policy["numNodes"] = trainer.after.replicas
        if isinstance(processes := dig(policy, "torch.numProcPerNode"), int):  # Trainer 2.1
            policy["torch"]["numProcPerNode"] = processes_after("its runtime's numProcPerNode", processes, [trainer])
        patience = _SEEN_TRAINER_SECONDS if self.owned(self.jobset_reference) else _UNSEEN_TRAINER_SECONDS
        if not self.dispatched:
            reach(runtime, "metadata.annotations")[_AWAITED_UNTIL] = render_time(self.now + patience)

    def skip_while_updating(self) -> bool:
        runtime = self.private_runtime
        if runtime is None or self.running or not self.requested:
            return False
        if self.awaits_resize():
            return super().skip_while_updating()
        # Trainer may be building from the runtime as it was a moment ago, so wait to see its work.
        awaited = self.now < parse_time(dig(runtime, "metadata.annotations", {}).get(_AWAITED_UNTIL, ""))
        rebuilt = not self._stale_copies() and (self.owned(self.jobset_reference) or not awaited)
        return templates.same_sizes(self.pod_sets(), self.recorded) and not rebuilt

    def update_size(self) -> None:
        if self.awaits_resize():
            super().update_size()
        else:
            self.doomed += self._stale_copies()

    def revert_size(self) -> None:
        super().revert_size()
        dig(self.sized_document(), "metadata.annotations", {}).pop(_AWAITED_UNTIL, None)

    def replicated_jobs(self) -> list[Json]:
        """While it waits, the private runtime is the truth, and Trainer's copies are brought into line."""
        runtime = self.private_runtime
        return super().replicated_jobs() if runtime is None or self.running else self.jobs_from(runtime["spec"])

    def copies_for_worker(self) -> list[Json]:
        """A worker has only the shared runtime, so there the size goes back into the job."""
        (copy,) = super().copies_for_worker()
        if runtime := self.private_runtime:
            node = node_container(next(job for job in _jobs(runtime) if is_trainer(job)))
            written = json.decode(self.meta.annotations[AS_WRITTEN])
            told = {*SIZE_VARIABLES, self.meta.annotations.get(resizing.GRAD_ACCUM_ENV)}
            trainer = reach(copy, "spec.trainer")
            trainer |= {
                "numNodes": runtime["spec"]["mlPolicy"]["numNodes"],
                "resourcesPerNode": dig(node, "resources", {}),
            }
            put(
                trainer,
                "env",
                [*dig(trainer, "env", []), *(v for v in dig(node, "env", []) if v["name"] in told)] or None,
            )
            copy["spec"]["runtimeRef"] = written["runtimeRef"]
        return [copy]

    def tidy(self, ended: bool) -> None:
        """The job does not own its runtime. A foreground deletion would take the runtime first, and Trainer's
        webhook would then refuse every edit of the job, even the removal of its finalizer.
        """
        if runtime := self.private_runtime:
            runtime["metadata"].pop("ownerReferences", None)
            reach(runtime, "metadata.annotations")[USED_BY] = self.meta.name

    def _keep_torchtune_recipe(self, trainer: Resize) -> None:
        """Trainer picks another recipe for a single device, and has none for several nodes of most models."""
        node = node_container(next(job for job in self.replicated_jobs() if is_trainer(job)))
        _, before, after = trainer
        if dig(node, "command", [])[:2] == ["tune", "run"] and (
            (before.replicas * before.gpus == 1) != (after.replicas * after.gpus == 1)
            or before.replicas == 1 < after.replicas
        ):
            raise InvalidError("torchtune would run another recipe at that size")

    def _stale_copies(self) -> list[Json]:
        wanted = self.sized_document()["spec"]
        snapshot, jobset = self.owned(self.snapshot_reference), self.owned(self.jobset_reference)
        stale = (
            [snapshot]
            if snapshot and _essence(self.jobs_from(self.runtime_spec())) != _essence(self.jobs_from(wanted))
            else []
        )
        if jobset and _essence(dig(jobset, "spec.replicatedJobs", [])) != _essence(self.jobs_from(wanted)):
            stale.append(jobset)
        return stale

    def _move_size_out(self) -> None:
        field = f"metadata.annotations[{resizing.GPUS}]"
        try:
            spec = clone(self.runtime_spec())
        except UnqueueableError as error:
            raise InvalidError(f"{field}: a TrainJob is resized through a copy of its runtime, and {error}") from None
        trainers = [job for job in dig(spec, "template.spec.replicatedJobs", []) if is_trainer(job)]
        if len(trainers) != 1 or dig(spec, "mlPolicy.mpi") is not None:
            raise InvalidError(f"{field}: only a runtime with one trainer, and without MPI, can be resized")
        own, container = dig(self.obj, "spec.trainer", {}), node_container(trainers[0])
        moved = {key: own[key] for key in ("numNodes", "resourcesPerNode") if key in own}
        reach(spec, "mlPolicy")["numNodes"] = moved.get("numNodes") or dig(spec, "mlPolicy.numNodes", 1)
        merge_resources(container, moved.get("resourcesPerNode", {}))
        if str(own.get("numProcPerNode")) in (str(gpus_of(container)), "auto"):  # Unset, it follows the GPUs.
            moved["numProcPerNode"] = own["numProcPerNode"]
        for variable in dig(own, "env", []):
            if variable["name"] == self.meta.annotations.get(resizing.GRAD_ACCUM_ENV):
                moved["env"] = [variable]
                container["env"] = [*(v for v in dig(container, "env", []) if v["name"] != variable["name"]), variable]

        shared = self.runtime_reference
        runtime = RUNTIMES.new(_private_name(shared.name), self.meta.namespace, spec=spec)
        runtime["metadata"]["labels"] = dig(self.related.get(shared), "metadata.labels", {}) | {PRIVATE: "true"}
        written = {"runtimeRef": self.obj["spec"]["runtimeRef"], "trainer": moved}
        reach(self.obj, "metadata.annotations")[AS_WRITTEN] = json.encode(written).decode()
        _strip(self.obj["spec"], moved)
        name = runtime["metadata"]["name"]
        self.obj["spec"]["runtimeRef"] = {"apiGroup": RUNTIMES.group, "kind": RUNTIMES.kind, "name": name}
        self.related[Reference(RUNTIMES, name)] = self.companions[Reference(RUNTIMES, name)] = runtime


def _private_name(shared: str) -> str:
    """torchtune reads the model from the last two of a name's three parts."""
    unique, parts = f"k{secrets.token_hex(5)}", shared.split("-")
    return "-".join([unique, *parts[1:]]) if len(parts) == 3 else f"{unique}-{shared[:50].rstrip('.-')}"


def _strip(spec: Json, moved: Json) -> None:
    """Take out of spec.trainer what has been moved, where it is still as it was first written."""
    trainer = dig(spec, "trainer", {})
    for key, value in moved.items():
        if key == "env":
            put(trainer, key, [variable for variable in dig(trainer, key, []) if variable not in value] or None)
        elif trainer.get(key) == value:
            del trainer[key]


def _jobs(runtime: Json) -> list[Json]:
    jobs: list[Json] = dig(runtime, "spec.template.spec.replicatedJobs", [])
    return jobs


def _essence(replicated_jobs: list[Json]) -> list[object]:
    """What a resize changes: the counts, the resources, and the variables that tell the pods of them."""
    return [
        (
            role.replicas,
            resizing.requests_of(container),
            {v["name"]: v.get("value") for v in dig(container, "env", []) if v["name"].startswith("KUOTA_")},
        )
        for role in replicated_roles(replicated_jobs)
        for container in resizing.containers_of(role.template)
    ]
