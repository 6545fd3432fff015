# What application.yaml syncs: the controller in wave 0, and the queues once it is healthy.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../controller  # or ../openshift, or ../cert-manager
  - ../queues
patches:
  - target:
      group: kueue.x-k8s.io
    patch: |-
      kind: any
      metadata:
        name: any
        annotations:
          argocd.argoproj.io/sync-wave: "1"
          argocd.argoproj.io/sync-options: SkipDryRunOnMissingResource=true
