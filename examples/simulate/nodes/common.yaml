apiVersion: kueue.x-k8s.io/v1beta2
kind: Topology
metadata:
  name: nodes
spec:
  levels:
    - nodeLabel: kubernetes.io/hostname
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: gpu
spec:
  nodeLabels:
    pool: gpu
  topologyName: nodes
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: research
spec:
  clusterQueue: research
