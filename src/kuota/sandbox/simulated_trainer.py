"""Stands in for Kubeflow Trainer 2.3: its controller, and its webhook's rules for updates."""

import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import yaml
from aiohttp import web

from kuota.api.documents import Json, clone, dig, put, reach
from kuota.api.meta import Resource
from kuota.api.resources import CONFIG_MAPS, VALIDATING_HOOKS
from kuota.kube.client import Client
from kuota.sandbox.processes import free_port
from kuota.sandbox.simulated_jobset import JobSet
from kuota.sandbox.simulated_kinds import Children, Controller, is_true, script_of, set_condition

_GROUP = "trainer.kubeflow.org"
RUNTIMES = Resource(_GROUP, "v1alpha1", "TrainingRuntime", "trainingruntimes")
CLUSTER_RUNTIMES = Resource(_GROUP, "v1alpha1", "ClusterTrainingRuntime", "clustertrainingruntimes", False)
_POD = "template.spec.template"
_MERGED = ("metadata.labels", "metadata.annotations", "spec.nodeSelector")
_REPLACED = ("spec.tolerations", "spec.schedulingGates")
_RUNTIME_POLL_SECONDS = 1


class TrainJob(Controller):
    resource = Resource(_GROUP, "v1alpha1", "TrainJob", "trainjobs")

    def __init__(self, client: Client) -> None:
        self._client = client

    async def reconcile(self, job: Json, children: Children) -> float | None:
        if is_true(job, "Complete", "Failed"):
            return None
        name, suspended = job["metadata"]["name"], dig(job, "spec.suspend", False)
        jobset = children.get(JobSet.resource, name)
        if jobset is None or suspended or jobset["spec"]["suspend"]:
            if (runtime := await self._snapshot(job, children)) is None:
                return _RUNTIME_POLL_SECONDS
            spec = _jobset_spec(job["spec"], runtime["spec"]) | {"suspend": suspended}
            await children.ensure(JobSet.resource, name, {"metadata": {"annotations": script_of(job)}, "spec": spec})
            if jobset and (updated := _with_directives(jobset["spec"], spec)) != jobset["spec"]:
                await children.patch(JobSet.resource, name, {"spec": updated})
        set_condition(job, "Suspended", suspended)
        put(job, "status.jobsStatus", dig(jobset, "status.replicatedJobsStatus"))
        for theirs, ours in (("Completed", "Complete"), ("Failed", "Failed")):
            if is_true(jobset, theirs):
                set_condition(job, ours, True)
        return None

    async def _snapshot(self, job: Json, children: Children) -> Json | None:
        """The runtime as it was when Trainer first saw the job, suspended or not."""
        namespace, name = job["metadata"]["namespace"], f"{job['metadata']['name']}-runtime-snapshot"
        if snapshot := await self._client.get_json(CONFIG_MAPS, namespace, name):
            saved: Json = yaml.safe_load(snapshot["data"]["runtime"])
            return saved
        if runtime := await _get_runtime(self._client, job):
            snapshot = CONFIG_MAPS.new(name, data={"runtime": yaml.safe_dump(runtime)})
            snapshot["metadata"]["ownerReferences"] = [children.owner]
            await self._client.create(CONFIG_MAPS, namespace, snapshot)
        return runtime


async def _get_runtime(client: Client, job: Json) -> Json | None:
    ref = job["spec"]["runtimeRef"]
    resource = RUNTIMES if ref.get("kind") == RUNTIMES.kind else CLUSTER_RUNTIMES
    return await client.get_json(resource, job["metadata"]["namespace"], ref["name"])


def _jobset_spec(spec: Json, runtime: Json) -> Json:
    jobset: Json = clone(dig(runtime, "template.spec", {}))
    patches = [
        patch
        for entry in dig(spec, "runtimePatches", [])
        for patch in dig(entry, "trainingRuntimeSpec.template.spec.replicatedJobs", [])
    ]
    for job in dig(jobset, "replicatedJobs", []):
        pod = reach(job, _POD)
        for patch in (dig(patch, _POD, {}) for patch in patches if patch["name"] == job["name"]):
            for path in _MERGED:
                put(pod, path, dig(pod, path, {}) | dig(patch, path, {}) or None)
            for path in _REPLACED:
                put(pod, path, dig(patch, path) or dig(pod, path))
        if dig(job, "template.metadata.labels", {}).get(f"{_GROUP}/trainjob-ancestor-step") == "trainer":
            _apply_trainer(job, dig(spec, "trainer", {}), dig(runtime, "mlPolicy", {}))
    return jobset


def _apply_trainer(job: Json, trainer: Json, policy: Json) -> None:
    nodes = trainer.get("numNodes") or dig(policy, "numNodes", 1)
    job["template"]["spec"].update(parallelism=nodes, completions=nodes)
    torch = {"PET_NNODES": nodes, "PET_NPROC_PER_NODE": dig(trainer, "numProcPerNode", "auto")}
    added = [{"name": name, "value": str(value)} for name, value in torch.items() if "torch" in policy]
    for container in (c for c in dig(job, f"{_POD}.spec.containers") if c["name"] == "node"):
        container.update({key: trainer[key] for key in ("image", "command", "args") if key in trainer})
        for part, amounts in dig(trainer, "resourcesPerNode", {}).items():
            reach(container, f"resources.{part}").update(amounts)
        variables = {v["name"]: v for v in (*dig(container, "env", []), *dig(trainer, "env", []), *added)}
        container["env"] = list(variables.values())


def _with_directives(built: Json, wanted: Json) -> Json:
    """Of a JobSet that exists, only `suspend` and the scheduling directives can change."""
    updated = clone(built) | {"suspend": wanted["suspend"]}
    for job, source in zip(dig(updated, "replicatedJobs", []), dig(wanted, "replicatedJobs", []), strict=False):
        for path in (*_MERGED, *_REPLACED):
            put(job, f"{_POD}.{path}", dig(source, f"{_POD}.{path}"))
    return updated


async def _objection(client: Client, old: Json, new: Json) -> str | None:
    # This holds for any update, even the one that takes the last finalizer off a deleted job.
    if await _get_runtime(client, new) is None:
        return "spec.runtimeRef: the runtime does not exist"
    if old["spec"].get("runtimePatches") == new["spec"].get("runtimePatches"):
        return None
    jobset = await client.get_json(JobSet.resource, new["metadata"]["namespace"], new["metadata"]["name"])
    active = any(jobs["active"] for jobs in dig(jobset, "status.replicatedJobsStatus", []))
    if active or not (old["spec"].get("suspend") or new["spec"].get("suspend")):
        return "spec.runtimePatches: cannot change while the job runs"
    return None


@asynccontextmanager
async def trainer_webhook(client: Client, folder: Path) -> AsyncIterator[None]:
    """`folder` holds the sandbox's certificate for loopback, and its authority."""

    async def review(request: web.Request) -> web.Response:
        body = await request.json()
        asked = body.pop("request")
        objection = await _objection(client, asked["oldObject"], asked["object"])
        answer = {"uid": asked["uid"], "allowed": not objection, "status": {"code": 403, "message": objection}}
        return web.json_response(body | {"response": answer})

    port, tls = free_port(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(folder / "tls.crt", folder / "tls.key")
    app = web.Application()
    app.router.add_post("/", review)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", port, ssl_context=tls).start()
        hook = {
            "name": f"simulated.{_GROUP}",
            "clientConfig": {"url": f"https://127.0.0.1:{port}/", "caBundle": (folder / "ca.crt").read_bytes()},
            "rules": [
                {"apiGroups": [_GROUP], "apiVersions": ["*"], "resources": ["trainjobs"], "operations": ["UPDATE"]}
            ],
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
        }
        await client.create(VALIDATING_HOOKS, "", VALIDATING_HOOKS.new("simulated-trainer", webhooks=[hook]))
        yield
    finally:
        await runner.cleanup()
