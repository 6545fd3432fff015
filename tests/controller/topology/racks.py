"""A test's own nodes, Topology, flavor and queue."""

from collections import Counter

from msgspec import convert

from kuota.api import names
from kuota.api.topology import HOSTNAME
from kuota.api.topology_request import REQUIRED
from kuota.api.workload import Admission
from kuota.sandbox.nodes import GPU_NODE, add_node
from tests.builders import GPU, job, kueue
from tests.harness import eventually

RACK = "example.com/rack"


class Racks:
    """Nodes are called a0, a1, b0 and so on, after their rack. As in a cloud, a node's name is not its hostname."""

    def __init__(self, space, nodes="a0 a1 b0 b1", levels=(RACK, HOSTNAME), **queue):
        self.space, self.pool = space, {"example.com/pool": space.name}
        self.add(*nodes.split())
        space.create(kueue("Topology", space.name, spec={"levels": [{"nodeLabel": level} for level in levels]}))
        space.create(kueue("ResourceFlavor", space.name, spec={"nodeLabels": self.pool, "topologyName": space.name}))
        space.queue({GPU: 1000, "cpu": 1000, "memory": "1Ti"}, flavor=space.name, **queue)

    def add(self, *nodes):
        cluster = self.space.cluster
        for node in nodes:
            labels = self.pool | {RACK: node[0], HOSTNAME: self.hostname(node)}
            cluster.wait(add_node(cluster.box.client, self.space.own(node), labels, GPU_NODE))
            self.space.delete_later("Node", self.space.own(node))

    def hostname(self, node):
        return f"host.{self.space.own(node)}"

    def edit(self, node, patch, subresource=""):
        self.space.patch("Node", self.space.own(node), patch, subresource)

    def remove(self, node):
        self.space.delete("Node", self.space.own(node))

    def stranger(self, node, gpus, script=None):
        """A pod that passes no queue."""
        manifest = job("x", gpus=gpus, script=script)["spec"]["template"]
        manifest["metadata"]["name"], manifest["spec"]["nodeName"] = f"stranger-{node}", self.space.own(node)
        self.space.create({"apiVersion": "v1", "kind": "Pod", **manifest})

    def placement(self, name):
        """{node or rack: pods}, over all pod sets."""
        admission, placed = (
            convert(self.space.workload(name).get("status", {}).get("admission", {}), Admission),
            Counter(),
        )
        for pods in admission.pod_set_assignments:
            for path, count in pods.topology_assignment.domains() if pods.topology_assignment else ():
                placed[path[-1].rpartition("-")[2]] += count
        return placed

    def nodes_of(self, name, *labels):
        """Of its running pods: sorted, or else in the order of these labels."""
        pods = [pod for pod in self.space.pods(name, "Running") if "deletionTimestamp" not in pod["metadata"]]
        pods.sort(
            key=lambda pod: [*(int(pod["metadata"]["labels"][label]) for label in labels), pod["spec"]["nodeName"]]
        )
        return [pod["spec"]["nodeName"].rpartition("-")[2] for pod in pods]

    def run(self, manifest, nodes):
        self.space.create(manifest)
        eventually(lambda: self.nodes_of(manifest["metadata"]["name"]), nodes.split())

    def gated(self, name):
        return [
            pod
            for pod in self.space.pods(name)
            if {"name": names.TOPOLOGY_GATE} in pod["spec"].get("schedulingGates", [])
        ]


def asking(manifest, annotations):
    """Puts the annotations on every pod template."""
    if isinstance(manifest, list):
        for item in manifest:
            asking(item, annotations)
    elif isinstance(manifest, dict):
        if "containers" in manifest.get("spec", {}):
            manifest["metadata"]["annotations"] |= annotations
        asking(list(manifest.values()), annotations)
    return manifest


def in_one_rack(name, pods, gpus=8, **options):
    manifest = asking(job(name, pods=pods, gpus=gpus, **options), {REQUIRED: RACK})
    manifest["spec"]["completionMode"] = "Indexed"
    return manifest
