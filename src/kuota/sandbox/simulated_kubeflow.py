"""Stands in for Kubeflow's training-operator 1.9 and mpi-operator 0.8."""

from collections import Counter

from kuota.api.documents import Json, dig, merge_patch, reach
from kuota.api.meta import Resource
from kuota.api.resources import JOBS, PODS
from kuota.sandbox.simulated_kinds import (
    Children,
    Controller,
    add_env,
    is_true,
    labels_and_annotations,
    phase,
    pod_template,
    resume_job,
    set_condition,
)

_TORCH_PORT = 23456
_SLOTS_VARIABLES = {"OpenMPI": "OMPI_MCA_orte_set_default_slots", "Intel": "I_MPI_PERHOST"}


def _pod_names(job: Json, role: str, count: int) -> list[str]:
    return [f"{job['metadata']['name']}-{role.lower()}-{index}" for index in range(count)]


def _numbered(pod: Json, index: int) -> Json:
    reach(pod, "metadata.labels")["training.kubeflow.org/replica-index"] = str(index)
    return pod


async def _clean_up(job: Json, children: Children, pods: dict[str, Json]) -> None:
    """After the job's end. Every kind's default policy is None, which leaves the pods running."""
    policy = dig(job, "spec.runPolicy.cleanPodPolicy", "None")
    for name, pod in pods.items():
        if policy == "All" or (policy == "Running" and phase(pod) in ("Pending", "Running")):
            await children.delete(PODS, name)


def _report(job: Json, state: str | None) -> None:
    """`state` is Suspended, Running, Succeeded or Failed. With None, a job that was running still says so."""
    set_condition(job, "Created", True)
    if is_true(job, "Suspended") and state != "Suspended":
        set_condition(job, "Suspended", False)
    if is_true(job, "Running") and state not in ("Running", None):
        set_condition(job, "Running", False)
    if state:
        set_condition(job, state, True)


class TrainingJob(Controller):
    """The kinds of training-operator."""

    def __init__(self, kind: str, replicas_field: str, restart_policy: str) -> None:
        self.resource = Resource("kubeflow.org", "v1", kind, f"{kind.lower()}s")
        self._replicas_field, self._restart_policy = replicas_field, restart_policy

    async def reconcile(self, job: Json, children: Children) -> None:
        pods, counts = children.of(PODS), reach(job, "status.replicaStatuses")
        if is_true(job, "Succeeded", "Failed"):
            await _clean_up(job, children, pods)
            if is_true(job, "Succeeded"):  # The pods that it leaves running are reported as succeeded.
                for count in counts.values():
                    count.update(active=0, succeeded=count.get("succeeded", 0) + count.get("active", 0))
        elif dig(job, "spec.runPolicy.suspend"):
            await children.delete(PODS, *pods)
            for count in counts.values():
                count["active"] = 0
            _report(job, "Suspended")
        else:
            await self._run(job, children, pods)

    def roles(self, job: Json) -> dict[str, Json]:
        defaults = {"replicas": 1, "restartPolicy": self._restart_policy}
        return {role.capitalize(): defaults | spec for role, spec in dig(job["spec"], self._replicas_field, {}).items()}

    def environment(self, job: Json, role: str, index: int) -> Json:
        return {}

    def workers_done(self, job: Json, succeeded: list[bool]) -> bool:
        """Whether a job with no chief or master has succeeded, from which of its workers have."""
        return all(succeeded)

    async def _run(self, job: Json, children: Children, pods: dict[str, Json]) -> None:
        roles = self.roles(job)
        names = {role: _pod_names(job, role, spec["replicas"]) for role, spec in roles.items()}
        await children.delete(PODS, *pods.keys() - {name for wanted in names.values() for name in wanted})
        counts, failed = job["status"]["replicaStatuses"], False
        for role, spec in roles.items():
            for index, name in enumerate(names[role]):
                if name not in pods:
                    await children.ensure(PODS, name, self._pod(job, role, index))
            states = {name: _counted_as(pods[name]) for name in names[role] if name in pods}
            counts[role] = {"active": 0, "succeeded": 0, "failed": 0, **Counter(filter(None, states.values()))}
            if spec["restartPolicy"] in ("OnFailure", "Always") and dig(job, "spec.runPolicy.backoffLimit") is None:
                await children.delete(PODS, *(name for name, state in states.items() if state == "failed"))
            else:
                failed = failed or "failed" in states.values()
        leader = next((role for role in ("Chief", "Master") if role in roles), "Worker")
        succeeded = [name in pods and phase(pods[name]) == "Succeeded" for name in names.get(leader, [])]
        if succeeded and (self.workers_done(job, succeeded) if leader == "Worker" else all(succeeded)):
            _report(job, "Succeeded")
        elif failed:
            _report(job, "Failed")
        else:  # One running pod of the leading role is enough.
            _report(job, "Running" if dig(counts, f"{leader}.active") else None)

    def _pod(self, job: Json, role: str, index: int) -> Json:
        pod = pod_template(job, self.roles(job)[role]["template"], "Always" if role == "Ps" else "Never")
        for container in pod["spec"]["containers"]:
            add_env(container, self.environment(job, role, index))
        return _numbered(pod, index)


def _counted_as(pod: Json) -> str | None:
    """A Pending pod is in no count, and one that is being deleted counts as failed."""
    if phase(pod) == "Running":
        return "failed" if dig(pod, "metadata.deletionTimestamp") else "active"
    return {"Succeeded": "succeeded", "Failed": "failed"}.get(phase(pod))


class TFJob(TrainingJob):
    def workers_done(self, job: Json, succeeded: list[bool]) -> bool:
        return all(succeeded) if job["spec"].get("successPolicy") == "AllWorkers" else succeeded[0]


class PyTorchJob(TrainingJob):
    def workers_done(self, job: Json, succeeded: list[bool]) -> bool:
        return all(succeeded) if job["spec"].get("elasticPolicy") is None else any(succeeded)

    def environment(self, job: Json, role: str, index: int) -> Json:
        """What torchrun reads."""
        roles, elastic = self.roles(job), job["spec"].get("elasticPolicy")
        nodes = sum(spec["replicas"] for spec in roles.values())
        processes = dig(elastic, "nProcPerNode") or dig(job, "spec.nprocPerNode", "auto")
        variables = {"PET_NPROC_PER_NODE": processes, "PET_NNODES": nodes}
        if elastic is not None:
            bounds = [elastic[key] for key in ("minReplicas", "maxReplicas") if key in elastic]
            bounds = bounds or [dig(roles, "Worker.replicas")]
            variables["PET_NNODES"] = f"{bounds[0]}:{bounds[-1]}"
        if "Master" in roles:
            rank = index + 1 if role == "Worker" else index
            master = {"MASTER_ADDR": _pod_names(job, "Master", 1)[0], "MASTER_PORT": _TORCH_PORT}
            variables |= master | {f"PET_{name}": value for name, value in master.items()}
            world_size = nodes * (int(processes) if str(processes).isdecimal() else 1)
            variables |= {"RANK": rank, "PET_NODE_RANK": rank, "WORLD_SIZE": world_size}
        return variables


class MPIJob(Controller):
    """The workers only serve SSH, so they never end by themselves. The launcher is a Job."""

    resource = Resource("kubeflow.org", "v2beta1", "MPIJob", "mpijobs")

    async def reconcile(self, job: Json, children: Children) -> None:
        pods, counts = children.of(PODS), reach(job, "status.replicaStatuses")
        names = _pod_names(job, "Worker", dig(job, "spec.mpiReplicaSpecs.Worker.replicas", 0))
        # Once it is suspended or has ended, it overlooks workers whose index is past the spec's count.
        workers = {name: pods[name] for name in names if name in pods}
        if is_true(job, "Succeeded", "Failed"):
            await _clean_up(job, children, workers)
            return
        suspended = dig(job, "spec.runPolicy.suspend", False)
        if suspended:
            await children.delete(PODS, *workers)
        else:
            await children.delete(PODS, *pods.keys() - names)
            for index, name in enumerate(names, 1 if job["spec"].get("runLauncherAsWorker") else 0):
                worker = job["spec"]["mpiReplicaSpecs"]["Worker"]["template"]
                await children.ensure(PODS, name, _numbered(pod_template(job, worker, "Always"), index))
        running = 0 if suspended else sum(phase(pod) == "Running" for pod in workers.values())
        workers_ready = running == len(names)
        # A suspended job has no workers to wait for, so WaitForWorkersReady holds back only a job that never was.
        may_launch = suspended or workers_ready or job["spec"].get("launcherCreationPolicy") != "WaitForWorkersReady"
        launcher = await self._reconcile_launcher(job, children, suspended) if may_launch or children.of(JOBS) else None
        launching = dig(launcher, "status.ready", 0)
        counts["Worker"] = {"active": running}
        counts["Launcher"] = {"active": launching, "succeeded": int(is_true(launcher, "Complete"))}
        if is_true(launcher, "Complete", "Failed"):
            counts["Worker"]["active"] = counts["Launcher"]["active"] = 0
            _report(job, "Succeeded" if is_true(launcher, "Complete") else "Failed")
        else:
            _report(job, "Suspended" if suspended else "Running" if launching and workers_ready else None)

    async def _reconcile_launcher(self, job: Json, children: Children, suspended: bool) -> Json | None:
        """It is made once, even for a suspended job. Later only its scheduling directives follow the MPIJob."""
        name, spec = f"{job['metadata']['name']}-launcher", job["spec"]
        template = pod_template(job, spec["mpiReplicaSpecs"]["Launcher"]["template"], "Never")
        if variable := _SLOTS_VARIABLES.get(dig(spec, "mpiImplementation", "OpenMPI")):
            add_env(template["spec"]["containers"][0], {variable: dig(spec, "slotsPerWorker", 1)})
        body = {"suspend": suspended, "backoffLimit": dig(spec, "runPolicy.backoffLimit"), "template": template}
        await children.ensure(JOBS, name, {"spec": body})
        launcher = children.of(JOBS)[name]
        if suspended and not launcher["spec"]["suspend"]:
            await children.patch(JOBS, name, {"spec": {"suspend": True}})
        elif launcher["spec"]["suspend"] and not suspended:
            old, new = (
                {key: dig(pod, f"spec.{key}") for key in ("nodeSelector", "tolerations", "schedulingGates")}
                for pod in (launcher["spec"]["template"], template)
            )
            patch = {"metadata": labels_and_annotations(template), "spec": merge_patch(old, new)}
            await resume_job(children, name, patch)
        return launcher


CONTROLLERS = (
    PyTorchJob("PyTorchJob", "pytorchReplicaSpecs", restart_policy="OnFailure"),
    TFJob("TFJob", "tfReplicaSpecs", restart_policy="Never"),
    TrainingJob("XGBoostJob", "xgbReplicaSpecs", restart_policy="Never"),
    TrainingJob("PaddleJob", "paddleReplicaSpecs", restart_policy="OnFailure"),
    TrainingJob("JAXJob", "jaxReplicaSpecs", restart_policy="Never"),
    MPIJob(),
)
