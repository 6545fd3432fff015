apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../controller
  - default-namespace.yaml
# The Kueue resource is a file that kuota reads. It is not applied, and its CRD and operator are not needed.
configMapGenerator:
  - name: kuota-config
    namespace: kueue-system
    behavior: merge
    files:
      - 20-kueue.yaml
      - 30-extras.yaml
patches:
  - patch: |-
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: kuota
        namespace: kueue-system
      spec:
        template:
          metadata:
            annotations:
              openshift.io/required-scc: restricted-v2
