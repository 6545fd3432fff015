"""Nodes, the unqueued pods on them, and volumes. Little is kept of each, and none is watched without a Topology."""

from sys import intern
from typing import Any

from msgspec import field, json

from kuota.api import names, nodes, resources
from kuota.api.meta import Model, Object
from kuota.api.pods import NodeTerm, PodSize, VolumeAffinity
from kuota.controller.pods.queued_pod import UNENDED, footprint_of, lean_metadata
from kuota.kube.client import Client
from kuota.kube.informer import Informer
from kuota.scheduling.model.nodes import NodeInfo
from kuota.scheduling.model.shapes import Footprint


class Node(Object, kw_only=True, gc=False):
    info: NodeInfo


class UnqueuedPod(Object, kw_only=True, gc=False):
    node: str
    footprint: Footprint


class Claim(Object, kw_only=True, gc=False):
    volume: str  # empty until it is bound


class Volume(Object, kw_only=True, gc=False):
    node_terms: tuple[NodeTerm, ...]


class NodeCaches:
    def __init__(self, client: Client) -> None:
        self.nodes = Informer(client, resources.NODES, Node, decode=_read_node)
        bound = f"spec.nodeName!=,{UNENDED}"
        self.unqueued_pods = Informer(client, resources.PODS, UnqueuedPod, f"!{names.POD_SET}", bound, _read_pod)
        self.claims = Informer(client, resources.VOLUME_CLAIMS, Claim, decode=_read_claim)
        self.volumes = Informer(client, resources.VOLUMES, Volume, decode=_read_volume)
        self.active = False  # whether they are filled, and the scheduler knows all that they hold

    @property
    def informers(self) -> list[Informer[Any]]:
        return [self.nodes, self.unqueued_pods, self.claims, self.volumes]

    def node(self, name: str) -> NodeInfo | None:
        node = self.nodes.items.get(name)
        return node.info if node else None

    def node_terms_of(self, namespace: str, claim: str) -> tuple[NodeTerm, ...]:
        """Where the volume that a claim is bound to can be mounted. Nothing, if that is anywhere."""
        found = self.claims.get(namespace, claim)
        volume = self.volumes.items.get(found.volume) if found else None
        return volume.node_terms if volume else ()


class _PodSpec(PodSize):
    node_name: str = ""


class _Pod(Object):
    spec: _PodSpec = field(default_factory=_PodSpec)


class _StorageSpec(Model):
    volume_name: str = ""  # of a claim
    node_affinity: VolumeAffinity | None = None  # of a volume


class _Storage(Object):
    spec: _StorageSpec = field(default_factory=_StorageSpec)


def _read_node(data: bytes) -> Node:
    node = json.decode(data, type=nodes.Node)
    return Node(metadata=lean_metadata(node.metadata), info=NodeInfo.of(node))


def _read_pod(data: bytes) -> UnqueuedPod:
    pod = json.decode(data, type=_Pod)
    return UnqueuedPod(
        metadata=lean_metadata(pod.metadata), node=intern(pod.spec.node_name), footprint=footprint_of(pod.spec)
    )


def _read_claim(data: bytes) -> Claim:
    claim = json.decode(data, type=_Storage)
    return Claim(metadata=lean_metadata(claim.metadata), volume=claim.spec.volume_name)


def _read_volume(data: bytes) -> Volume:
    volume = json.decode(data, type=_Storage)
    required = volume.spec.node_affinity and volume.spec.node_affinity.required
    return Volume(metadata=lean_metadata(volume.metadata), node_terms=required.node_selector_terms if required else ())
