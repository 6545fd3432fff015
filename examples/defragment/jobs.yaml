# small and brief fill one node, and other takes 5 GPUs of the second. When brief ends, 9 are free, but no node has 8.
apiVersion: batch/v1
kind: Job
metadata:
  name: small
  labels: {kueue.x-k8s.io/queue-name: main}
  annotations: {kuota.dev/resumable: "true"}
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - {name: main, image: busybox, command: [sleep, "600"], resources: {limits: {nvidia.com/gpu: 2}}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: brief
  labels: {kueue.x-k8s.io/queue-name: main}
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - {name: main, image: busybox, command: [sleep, "10"], resources: {limits: {nvidia.com/gpu: 6}}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: other
  labels: {kueue.x-k8s.io/queue-name: main}
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - {name: main, image: busybox, command: [sleep, "600"], resources: {limits: {nvidia.com/gpu: 5}}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: large
  labels: {kueue.x-k8s.io/queue-name: main}
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - {name: main, image: busybox, command: [sleep, "600"], resources: {limits: {nvidia.com/gpu: 8}}}
