"""Puts the sandbox together."""

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

from msgspec import json

from kuota.api.config_file import parse_configuration
from kuota.api.documents import Json
from kuota.api.meta import Packed
from kuota.api.resources import NODES, PODS, PROVISIONING_REQUESTS
from kuota.install import kinds, objects, rbac
from kuota.install.installer import install_apis, install_crds
from kuota.kube.client import Client
from kuota.kube.informer import Informer
from kuota.kube.workqueue import WorkQueue
from kuota.sandbox.autoscaler import start_autoscaler
from kuota.sandbox.binaries import find_binaries
from kuota.sandbox.control_plane import CONTROLLER, ControlPlane
from kuota.sandbox.nodes import Kubelet
from kuota.sandbox.processes import Processes, free_port
from kuota.sandbox.racks import DEFAULT_NODES, NodeFailures, add_gpu_nodes
from kuota.sandbox.simulated_operator import Operator, job_crds, stand_in_crd
from kuota.sandbox.simulated_trainer import trainer_webhook

_CONFIGURATION = {"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration"}
_TOKEN_SECONDS = 365 * 24 * 3600


class Sandbox:
    def __init__(self, processes: Processes, binaries: Path, plane: ControlPlane, client: Client) -> None:
        self.processes, self.binaries, self.plane, self.client = processes, binaries, plane, client
        self.ports = {name: free_port() for name in ("webhook", "visibility", "health", "metrics")}
        self.config_file = processes.folder / "config.json"

    async def install_kuota(self, settings: Json) -> None:
        """`settings` is a Configuration. Its addresses and certificates are replaced by the sandbox's own."""
        document = {"leaderElection": {"leaderElect": False}, **_CONFIGURATION, **settings} | {
            "webhook": {"host": "127.0.0.1", "port": self.ports["webhook"]},
            "visibilityServer": {"bindPort": self.ports["visibility"]},
            "health": {"healthProbeBindAddress": f"127.0.0.1:{self.ports['health']}"},
            "metrics": (settings.get("metrics") or {}) | {"bindAddress": f"127.0.0.1:{self.ports['metrics']}"},
            "internalCertManagement": {"enable": True},
        }
        self.config_file.write_bytes(json.encode(document))
        self.config = config = parse_configuration(document)
        # The controller is a process on this host, so the Service leads to loopback instead of to pods.
        service = objects.service(config)
        service["spec"] = {"type": "ExternalName", "externalName": "127.0.0.1", "ports": service["spec"]["ports"]}
        await install_apis(self.client, config, service)
        await self.sign_in_controller(config.namespace)

    async def sign_in_controller(self, namespace: str) -> None:
        """Give the controller's kubeconfig a token of its ServiceAccount."""
        path = kinds.SERVICE_ACCOUNTS.path(namespace, rbac.ACCOUNT, "token")
        reply = await self.client.request("POST", path, {"spec": {"expirationSeconds": _TOKEN_SECONDS}})
        self.plane.set_token(CONTROLLER, json.decode(reply)["status"]["token"])

    async def start_kuota(self) -> None:
        command = [sys.executable, "-m", "kuota", "run", "--config", str(self.config_file)]
        self.processes.start("kuota", command, KUBECONFIG=str(self.plane.kubeconfig(CONTROLLER)))

        async def listening() -> bool:
            try:
                _, connection = await asyncio.open_connection("127.0.0.1", self.ports["health"])
            except OSError:
                return False
            connection.close()
            return True

        await self.processes.await_ready("kuota", listening)


@asynccontextmanager
async def bare_sandbox() -> AsyncIterator[Sandbox]:
    """etcd and an API server, and nothing else yet."""
    binaries = await find_binaries()
    with Processes() as processes:
        plane = ControlPlane(processes, binaries)
        async with Client(plane.credentials) as client:
            plane.start_etcd()
            await plane.start_api_server(client)
            yield Sandbox(processes, binaries, plane, client)


@asynccontextmanager
async def sandbox(
    settings: Json | None = None,
    crds: list[Json] | None = None,
    operator: bool = True,
    kuota: bool = True,
    nodes: int = DEFAULT_NODES,
) -> AsyncIterator[Sandbox]:
    """A cluster with kuota running. `crds` take the place of the stand-ins."""
    async with AsyncExitStack() as stack:
        box = await stack.enter_async_context(bare_sandbox())
        await install_crds(box.client, [*job_crds(), stand_in_crd(PROVISIONING_REQUESTS)] if crds is None else crds)
        if kuota:
            await box.install_kuota(settings or {})
            await box.start_kuota()
        box.plane.start_controllers()
        await add_gpu_nodes(box.client, nodes)

        work = WorkQueue(8)
        pods, machines = Informer(box.client, PODS, Packed), Informer(box.client, NODES, Packed)
        informers: list[Informer[Any]] = [pods, machines]
        Kubelet(box.client, pods, machines, work)
        NodeFailures(machines, work)
        if operator:
            informers.append(await start_autoscaler(box.client, work))
            informers += Operator(box.client, pods, work).informers.values()
            await stack.enter_async_context(trainer_webhook(box.client, box.processes.folder))
        for informer in informers:
            stack.callback(asyncio.create_task(informer.run()).cancel)
        stack.push_async_callback(work.close)
        work.open()
        yield box
