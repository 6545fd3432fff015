"""A simulated cluster autoscaler, which answers ProvisioningRequests from declared node pools."""

import math
import time

import msgspec

from kuota.api import quantity
from kuota.api.documents import Json, dig
from kuota.api.errors import InvalidError
from kuota.api.manifests import read_yaml
from kuota.api.meta import Model, Packed
from kuota.api.pods import PodSpec, ResourceList, pod_requests
from kuota.api.resources import CONFIG_MAPS, NODES, POD_TEMPLATES, PROVISIONING_REQUESTS
from kuota.api.times import render_time
from kuota.kube.client import Client
from kuota.kube.informer import Informer
from kuota.kube.workqueue import Lane, WorkQueue
from kuota.sandbox.nodes import add_node

POOLS = ("kube-system", "node-pools")  # a ConfigMap with one pool under each key
_CLASSES = (".autoscaling.x-k8s.io", "queued-provisioning.gke.io")
_NODE_LABEL = "kuota.dev/provisioned-for"
_BOOT_SECONDS = 1
_DEFAULT_POOL = """\
maxNodes: 16
labels: {node-type: provisioned}
capacity: {cpu: 96, memory: 1Ti, nvidia.com/gpu: 8}
# What a DaemonSet adds once a node is up. The autoscaler knows nothing of it.
addedOnceUp: {smarter-devices/fuse: 20}
"""


class _Pool(Model, forbid_unknown_fields=True):
    capacity: ResourceList
    max_nodes: int = 16
    labels: dict[str, str] = {}
    added_once_up: ResourceList = {}


async def start_autoscaler(client: Client, work: WorkQueue) -> Informer[Packed]:
    """Returns the informer that drives it."""
    namespace, name = POOLS
    await client.create(CONFIG_MAPS, namespace, CONFIG_MAPS.new(name, data={"gpu": _DEFAULT_POOL}))
    return _Autoscaler(client, work).requests


class _Autoscaler:
    def __init__(self, client: Client, work: WorkQueue) -> None:
        self._client, self._work = client, work
        self.requests = Informer(client, PROVISIONING_REQUESTS, Packed)
        self.requests.listeners.append(self._on_request)
        self._ready_at: dict[str, float] = {}  # by UID

    def _on_request(self, old: Packed | None, new: Packed | None) -> None:
        if new:
            self._work.add(self._answer, new.metadata.key, Lane.QUOTA)
        elif old and self._ready_at.pop(old.metadata.uid, None):
            self._work.add(self._scale_down, old.metadata.uid, Lane.QUOTA)

    async def _answer(self, key: str) -> float | None:
        packed = await self.requests.current(key)
        if packed is None or not (request := packed.unpack())["spec"]["provisioningClassName"].endswith(_CLASSES):
            return None
        said = {condition["type"]: condition["status"] for condition in dig(request, "status.conditions", [])}
        if "True" in (said.get("Failed"), said.get("Provisioned")):
            return None
        left = self._ready_at.setdefault(packed.metadata.uid, time.time() + _BOOT_SECONDS) - time.time()
        try:
            pools = await self._nodes_for(packed.metadata.namespace, request["spec"]["podSets"])
        except (InvalidError, msgspec.ValidationError) as error:
            await self._say(packed, ("Failed", True, str(error)))
            return None
        accepted = ("Accepted", True, "The request is queued")
        if left > 0:
            if not said:
                await self._say(
                    packed, accepted, ("Provisioned", False, f"The nodes are expected in {_BOOT_SECONDS} s")
                )
            return left
        await self._scale_down(packed.metadata.uid)  # An earlier try may have got halfway.
        for number, pool in enumerate(pools):
            capacity = {name: str(amount) for name, amount in (pool.capacity | pool.added_once_up).items()}
            labels = pool.labels | {_NODE_LABEL: packed.metadata.uid}
            await add_node(self._client, f"simulated-{packed.metadata.uid[:8]}-{number}", labels, capacity)
        await self._say(packed, accepted, ("Provisioned", True, f"Nodes added: {len(pools)}"))
        return None

    async def _nodes_for(self, namespace: str, pod_sets: list[Json]) -> list[_Pool]:
        """The pool of each node to add."""
        declared = dig(await self._client.get_json(CONFIG_MAPS, *POOLS), "data", {})
        pools = [
            msgspec.convert(pool, _Pool) for name, text in declared.items() for pool in read_yaml(text.encode(), name)
        ]
        nodes: list[_Pool] = []
        for pod_set in pod_sets:
            name = pod_set["podTemplateRef"]["name"]
            if (template := await self._client.get_json(POD_TEMPLATES, namespace, name)) is None:
                raise InvalidError(f"PodTemplate {name} does not exist")
            spec = msgspec.convert(template["template"]["spec"], PodSpec)
            needs = {resource: amount for resource, amount in pod_requests(spec).items() if amount}
            suitable = [pool for pool in pools if (spec.node_selector or {}).items() <= pool.labels.items()]
            for pool in suitable:
                each = min(
                    (quantity.parse(pool.capacity.get(r, 0)) // n for r, n in needs.items()), default=pod_set["count"]
                )
                if each and nodes.count(pool) + (count := math.ceil(pod_set["count"] / each)) <= pool.max_nodes:
                    nodes += [pool] * count
                    break
            else:
                lacking = [resource for resource in needs if all(resource not in pool.capacity for pool in pools)]
                raise InvalidError(f"No node pool offers {', '.join(lacking) or f'room for the pods of {name}'}")
        return nodes

    async def _say(self, request: Packed, *conditions: tuple[str, bool, str]) -> None:
        now = render_time(time.time())
        written = [
            {"type": kind, "status": str(holds), "reason": "Simulated", "message": message, "lastTransitionTime": now}
            for kind, holds, message in conditions
        ]
        await self.requests.patch(request.metadata, {"status": {"conditions": written}}, "status")

    async def _scale_down(self, uid: str) -> None:
        await self._client.request("DELETE", NODES.path(), params={"labelSelector": f"{_NODE_LABEL}={uid}"})
