# Only namespaces with the label kueue.openshift.io/managed=true are queued.
apiVersion: kueue.openshift.io/v1
kind: Kueue
metadata:
  name: cluster
spec:
  config:
    integrations:
      frameworks: [BatchJob, JobSet, PyTorchJob, RayCluster, RayJob, TrainJob]
