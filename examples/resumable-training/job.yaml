# Three pods of two GPUs. It starts on 4 or 2 GPUs if 6 are not free, and grows back when they are.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: resumable-training
  labels:
    kueue.x-k8s.io/queue-name: main  # your LocalQueue
  annotations:
    kuota.dev/gpus: "6,4,2"
    kuota.dev/resumable: "true"
    kuota.dev/grad-accum-env: GRAD_ACCUM_STEPS
spec:
  nprocPerNode: "2"
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      template: &pod
        spec:
          containers:
            - name: pytorch
              image: pytorch/pytorch:2.9.1-cuda12.8-cudnn9-runtime
              # No sizes here: torchrun reads them from the variables that the operator sets.
              command: [torchrun, /scripts/train.py, /checkpoints/latest.pt]
              env:
                - {name: GRAD_ACCUM_STEPS, value: "2"}
              resources:
                limits: {nvidia.com/gpu: 2}
              volumeMounts:
                - {name: scripts, mountPath: /scripts}
                - {name: checkpoints, mountPath: /checkpoints}
          volumes:
            - name: scripts
              configMap: {name: resumable-training}
            - name: checkpoints
              persistentVolumeClaim: {claimName: resumable-training}
    Worker:
      replicas: 2
      template: *pod
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: resumable-training
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 1Gi}
