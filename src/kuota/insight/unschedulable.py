"""What to tell the owner of an admitted job for whose pods kube-scheduler finds no node."""

from collections.abc import Iterator, Mapping

from msgspec import json

from kuota.api.documents import Json
from kuota.api.queues import ClusterQueue, ResourceFlavor
from kuota.api.resources import TOPOLOGIES
from kuota.api.topology import HOSTNAME
from kuota.insight import words

_LONGEST_REASON = 400
_TOPOLOGY = TOPOLOGIES.new("nodes", spec={"levels": [{"nodeLabel": HOSTNAME}]})
_ANY_NODE = {"kubernetes.io/os": "linux"}  # A flavor with a Topology must have some label.


def cannot_be_scheduled(
    pods: int, reason: str, queue: ClusterQueue | None, flavors: Mapping[str, ResourceFlavor]
) -> str:
    """The first line stands by itself. Any others are the remedy."""
    reason = " ".join(reason.partition(" preemption: ")[0].split())[:_LONGEST_REASON]
    told = words.sentence(f"No node takes {pods:,} of its pods. kube-scheduler says: {reason}")
    return "\n".join([told, *(_remedy(queue, flavors) if queue else ())])


def _remedy(queue: ClusterQueue, flavors: Mapping[str, ResourceFlavor]) -> Iterator[str]:
    """It covers all of the queue's flavors, since a job that asks for no topology skips them unless all have one."""
    known = [flavors[name] for name in queue.spec.flavor_names if name in flavors]
    if not (quota_only := [flavor for flavor in known if not flavor.spec.topology_name]):
        return
    first = "merge its resource groups into one, and then " if len(queue.spec.resource_groups) > 1 else ""
    yield (
        f"ClusterQueue {queue.metadata.name} admitted it by quota alone. Unless an autoscaler adds its nodes,"
        f" an admin can {first}make it admit only what the nodes hold:"
    )
    yield f"echo '{json.encode(_TOPOLOGY).decode()}' | kubectl apply -f -"
    by_patch: dict[str, list[str]] = {}
    for flavor in quota_only:
        spec: Json = {"topologyName": "nodes"} | ({} if flavor.spec.node_labels else {"nodeLabels": _ANY_NODE})
        by_patch.setdefault(json.encode({"spec": spec}).decode(), []).append(flavor.metadata.name)
    for patch, names in by_patch.items():
        yield f"kubectl patch resourceflavor {' '.join(names)} --type merge -p '{patch}'"
