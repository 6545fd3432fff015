apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: kuota
  namespace: argocd  # openshift-gitops on OpenShift
spec:
  project: default
  source:
    repoURL: https://git.example.com/platform/kuota.git
    targetRevision: main
    path: deploy/argocd
    kustomize:
      images:
        - kuota=registry.example.com/kuota:0.1.0
  destination:
    server: https://kubernetes.default.svc
  syncPolicy:
    automated:
      prune: true
      selfHeal: true
    syncOptions:
      - ServerSideApply=true
      - RespectIgnoreDifferences=true
  # kuota and Kubernetes fill these in.
  ignoreDifferences:
    - group: admissionregistration.k8s.io
      kind: MutatingWebhookConfiguration
      name: zzz-kuota
      jsonPointers: [/webhooks]
    - group: admissionregistration.k8s.io
      kind: ValidatingWebhookConfiguration
      name: kuota
      jsonPointers: [/webhooks]
    - group: apiextensions.k8s.io
      kind: CustomResourceDefinition
      jsonPointers: [/spec/conversion/webhook/clientConfig/caBundle]
    - group: apiregistration.k8s.io
      kind: APIService
      jsonPointers: [/spec/caBundle]
    - group: rbac.authorization.k8s.io
      kind: ClusterRole
      name: kuota-extensions
      jsonPointers: [/rules]
    - kind: Secret
      name: kuota-certificate
      jsonPointers: [/data]
