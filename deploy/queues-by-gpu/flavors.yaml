# With a Topology, a job is admitted only if the nodes can hold its pods. If yours are labelled with their block and rack,
# put those labels first. If an autoscaler adds your nodes, remove every topologyName before you apply this.
apiVersion: kueue.x-k8s.io/v1beta2
kind: Topology
metadata:
  name: nodes
spec:
  levels:
    - nodeLabel: kubernetes.io/hostname
---
# Every flavor of a queue needs the Topology, or jobs that ask for none would pass over those that have it.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: no-gpu
spec:
  nodeLabels:
    kubernetes.io/os: linux
  topologyName: nodes
---
# See your own with: kubectl get nodes -L nvidia.com/gpu.product
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: a100
spec:
  nodeLabels:
    nvidia.com/gpu.product: NVIDIA-A100-SXM4-80GB
  topologyName: nodes
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: h100
spec:
  nodeLabels:
    nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3
  topologyName: nodes
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
