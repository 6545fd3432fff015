# The starter queues, with their 8 GPUs split between two models. A job gets the first flavor that has room.
# There is one resource group, since a pod's CPUs, memory and GPUs are all on one node.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../queues
  - flavors.yaml
patches:
  - patch: |-
      apiVersion: kueue.x-k8s.io/v1beta2
      kind: ClusterQueue
      metadata:
        name: main
      spec:
        resourceGroups:
          - coveredResources: [cpu, memory, nvidia.com/gpu]
            flavors:
              - name: no-gpu
                resources:
                  - {name: cpu, nominalQuota: "48"}
                  - {name: memory, nominalQuota: 192Gi}
                  - {name: nvidia.com/gpu, nominalQuota: "0"}
              - name: a100
                resources:
                  - {name: cpu, nominalQuota: "48"}
                  - {name: memory, nominalQuota: 192Gi}
                  - {name: nvidia.com/gpu, nominalQuota: "4"}
              - name: h100
                resources:
                  - {name: cpu, nominalQuota: "48"}
                  - {name: memory, nominalQuota: 192Gi}
                  - {name: nvidia.com/gpu, nominalQuota: "4"}
