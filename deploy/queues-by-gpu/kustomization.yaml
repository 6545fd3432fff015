# The starter queues, with their 8 GPUs split between two models. A job gets the first that has room.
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
          - coveredResources: [cpu, memory]
            flavors:
              - name: default-flavor
                resources:
                  - {name: cpu, nominalQuota: "48"}
                  - {name: memory, nominalQuota: 192Gi}
          - coveredResources: [nvidia.com/gpu]
            flavors:
              - name: a100
                resources:
                  - {name: nvidia.com/gpu, nominalQuota: "4"}
              - name: h100
                resources:
                  - {name: nvidia.com/gpu, nominalQuota: "4"}
