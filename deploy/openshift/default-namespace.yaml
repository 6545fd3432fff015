# Opts in the namespace of the LocalQueue in ../queues. Give the same label to each namespace that has a LocalQueue.
apiVersion: v1
kind: Namespace
metadata:
  name: default
  labels:
    kueue.openshift.io/managed: "true"
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
