apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../controller
  - certificate.yaml
configMapGenerator:
  - name: kuota-config
    namespace: kueue-system
    behavior: merge
    files:
      - 10-certificate.yaml
patches:
  - path: mount.yaml
  - patch: |-
      {apiVersion: v1, kind: Secret, metadata: {name: kuota-certificate, namespace: kueue-system}, $patch: delete}
  - target:
      kind: CustomResourceDefinition|MutatingWebhookConfiguration|ValidatingWebhookConfiguration|APIService
    patch: |-
      kind: any
      metadata:
        name: any
        annotations:
          cert-manager.io/inject-ca-from: kueue-system/kuota
