# The sandbox's two on-demand nodes of 8 GPUs, behind a queue that moves jobs.
apiVersion: kueue.x-k8s.io/v1beta2
kind: Topology
metadata: {name: nodes}
spec:
  levels: [{nodeLabel: kubernetes.io/hostname}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: placed}
spec:
  nodeLabels: {node-type: on-demand}
  topologyName: nodes
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: main
  annotations: {kuota.dev/defragment: "true"}
spec:
  namespaceSelector: {}
  resourceGroups:
    - coveredResources: [nvidia.com/gpu]
      flavors: [{name: placed, resources: [{name: nvidia.com/gpu, nominalQuota: 16}]}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: main, namespace: default}
spec: {clusterQueue: main}
