# Only namespaces with the label kueue.openshift.io/managed=true are queued.
apiVersion: kueue.openshift.io/v1
kind: Kueue
metadata:
  name: cluster
spec:
  config:
    integrations:
      # An object of a kind that is not listed runs outside quota, even with a queue label.
      frameworks:
        - BatchJob
        - JobSet
        - TrainJob
        - PyTorchJob
        - TFJob
        - XGBoostJob
        - PaddleJob
        - JaxJob
        - MPIJob
        - RayCluster
        - RayJob
        - Deployment  # These two bring labelled Pods with them.
        - StatefulSet
        # kuota cannot queue these, and refuses those with a queue label.
        - RayService
        - LeaderWorkerSet
        - AppWrapper
        - SparkApplication
