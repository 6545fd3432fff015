apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - crds.yaml
  - rbac.yaml
  - controller.yaml
# The files are read in the order of their names. A change renames the ConfigMap, which rolls out new pods.
configMapGenerator:
  - name: kuota-config
    namespace: kueue-system
    files:
      - 00-config.yaml
    options:
      labels:
        app.kubernetes.io/name: kuota
# Name your image here, or in an overlay.
images:
  - name: kuota
    newName: kuota
