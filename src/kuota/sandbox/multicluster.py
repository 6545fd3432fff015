"""Connects sandboxes as a MultiKueue manager and its workers."""

from kuota.api import names, resources
from kuota.api.checks import MULTIKUEUE_CONTROLLER
from kuota.sandbox.sandbox import Sandbox

CHECK = "multikueue"


async def connect(manager: Sandbox, namespace: str, workers: dict[str, Sandbox]) -> None:
    """Gives the manager an AdmissionCheck that dispatches to all of the workers."""
    create = manager.client.create
    for name, worker in workers.items():
        secret = resources.SECRETS.new(name, namespace, data={"kubeconfig": worker.plane.kubeconfig().read_bytes()})
        await create(resources.SECRETS, namespace, secret)
        await create(
            resources.MULTIKUEUE_CLUSTERS,
            "",
            resources.MULTIKUEUE_CLUSTERS.new(name, spec={"clusterSource": {"kubeConfig": {"location": name}}}),
        )
    await create(
        resources.MULTIKUEUE_CONFIGS, "", resources.MULTIKUEUE_CONFIGS.new(CHECK, spec={"clusters": list(workers)})
    )
    parameters = {"apiGroup": names.GROUP, "kind": resources.MULTIKUEUE_CONFIGS.kind, "name": CHECK}
    spec = {"controllerName": MULTIKUEUE_CONTROLLER, "parameters": parameters}
    await create(resources.ADMISSION_CHECKS, "", resources.ADMISSION_CHECKS.new(CHECK, spec=spec))
