"""The sandbox's GPU nodes, in racks and blocks, and their failures."""

import time

from kuota.api.documents import Json, dig
from kuota.api.meta import Packed
from kuota.api.times import render_time
from kuota.kube.client import Client
from kuota.kube.informer import Informer
from kuota.kube.workqueue import Lane, WorkQueue
from kuota.sandbox.nodes import FAIL, GPU_NODE, add_node

# The labels that Kueue's examples use.
BLOCK, RACK = "cloud.provider.com/topology-block", "cloud.provider.com/topology-rack"
DEFAULT_NODES = 4
_NODES_IN_A_RACK = _RACKS_IN_A_BLOCK = 4
_POOLS = {"on-demand": "NVIDIA-A100-SXM4-80GB", "spot": "NVIDIA-L40S"}
_NOT_READY = "node.kubernetes.io/not-ready"
_FAILED = "SimulatedFailure"


def node_labels(count: int) -> dict[str, dict[str, str]]:
    """By the node's name. Half are in each pool, and no rack has nodes of both."""
    nodes, rack = {}, 0
    for (pool, product), size in zip(_POOLS.items(), (count - count // 2, count // 2), strict=True):
        for index in range(size):
            rack += index % _NODES_IN_A_RACK == 0
            nodes[f"simulated-{pool}-{index + 1}"] = {
                "node-type": pool,
                "instance-type": pool,
                "nvidia.com/gpu.product": product,
                "nvidia.com/gpu.present": "true",
                BLOCK: f"b{(rack - 1) // _RACKS_IN_A_BLOCK + 1}",
                RACK: f"r{rack}",
            }
    return nodes


async def add_gpu_nodes(client: Client, count: int) -> None:
    for name, labels in node_labels(count).items():
        await add_node(client, name, labels, GPU_NODE)


class NodeFailures:
    """Makes a node NotReady, with the taints that Kubernetes would add, for as long as it has the annotation."""

    def __init__(self, nodes: Informer[Packed], work: WorkQueue) -> None:
        self._nodes, self._work = nodes, work
        nodes.listeners.append(self._on_node)

    def _on_node(self, _: Packed | None, node: Packed | None) -> None:
        if node:
            self._work.add(self.reconcile, node.metadata.key, Lane.QUOTA)

    async def reconcile(self, key: str) -> None:
        if (packed := await self._nodes.current(key)) is None:
            return
        node, failed = packed.unpack(), packed.metadata.annotations.get(FAIL) == "true"
        if failed == any(condition.get("reason") == _FAILED for condition in dig(node, "status.conditions", [])):
            return
        taints = [taint for taint in dig(node, "spec.taints", []) if taint["key"] != _NOT_READY]
        taints += [{"key": _NOT_READY, "effect": effect} for effect in ("NoSchedule", "NoExecute") if failed]
        tainted = await self._nodes.patch(packed.metadata, {"spec": {"taints": taints}})
        await self._nodes.patch(tainted.metadata, {"status": {"conditions": [_ready(failed)]}}, "status")


def _ready(failed: bool) -> Json:
    reason, now = _FAILED if failed else "Simulated", render_time(time.time())
    return {"type": "Ready", "status": str(not failed), "reason": reason, "lastTransitionTime": now}
