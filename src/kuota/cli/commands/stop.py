"""`kuota stop`."""

from typing import Any

import click

from kuota.api.documents import Json
from kuota.api.errors import InvalidError, KuotaError
from kuota.api.resources import CLUSTER_QUEUES, LOCAL_QUEUES, WORKLOADS
from kuota.cli import lookup
from kuota.cli.lookup import checked_name, is_called
from kuota.cli.options import write_options
from kuota.cli.runtime import connected
from kuota.cli.writes import patch_object, report
from kuota.kube.client import Client
from kuota.kube.listing import served


@click.command("stop")
@click.argument("kind")
@click.argument("name", required=False)
@click.option("--keep-already-running", is_flag=True, help="Let a queue's running jobs go on.")
@write_options
def command(**options: Any) -> None:
    """Stop a queue or a job, and evict what is running.

    KIND is clusterqueue (cq), localqueue (lq), workload (kwl) or a kind of job. KIND/NAME works too.
    """
    set_stopped(True, **options)


def set_stopped(
    stopped: bool,
    kind: str,
    name: str | None,
    namespace: str | None,
    dry_run: str,
    output: str | None,
    kubeconfig: str | None,
    context: str | None,
    keep_already_running: bool = False,
) -> None:
    if name is None:
        kind, _, name = kind.partition("/")
    if not name:
        raise InvalidError("give a kind and a name, such as `clusterqueue main` or `job/train`")
    resource = next((each for each in (CLUSTER_QUEUES, LOCAL_QUEUES, WORKLOADS) if is_called(each, kind)), None)
    resource, name = (resource, checked_name(name)) if resource else lookup.parse_reference(f"{kind}/{name}")
    spec: Json = {"active": not stopped}
    if resource in (CLUSTER_QUEUES, LOCAL_QUEUES):
        spec = {"stopPolicy": ("Hold" if keep_already_running else "HoldAndDrain") if stopped else "None"}
    elif keep_already_running:
        raise InvalidError("--keep-already-running is only for queues")

    async def change(client: Client) -> None:
        target, where, called = resource, checked_name(namespace or client.default_namespace), name
        if target not in (CLUSTER_QUEUES, LOCAL_QUEUES, WORKLOADS):
            job = await lookup.find_job(client, target, where, called)
            if (workload := await lookup.find_workload(client, target, job.metadata)) is None:
                raise KuotaError(f"{target.kind} {called} has no Workload, so it is in no queue")
            target, called = WORKLOADS, workload.metadata.name
        changed = await patch_object(client, await served(client, target), where, called, {"spec": spec}, dry_run)
        report(changed, "stopped" if stopped else "resumed", dry_run, output)

    connected(kubeconfig, context, change)
