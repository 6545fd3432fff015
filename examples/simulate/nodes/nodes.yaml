# `kubectl get nodes -o yaml` writes a file that can stand in for this one.
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Node
    metadata: {name: gpu-1, labels: {pool: gpu}}
    status: {allocatable: {nvidia.com/gpu: 8}}
  - apiVersion: v1
    kind: Node
    metadata: {name: gpu-2, labels: {pool: gpu}}
    status: {allocatable: {nvidia.com/gpu: 8}}
  - apiVersion: v1
    kind: Node
    metadata: {name: gpu-3, labels: {pool: gpu}}
    status: {allocatable: {nvidia.com/gpu: 8}}
  - apiVersion: v1
    kind: Node
    metadata: {name: gpu-4, labels: {pool: gpu}}
    status: {allocatable: {nvidia.com/gpu: 8}}
  - apiVersion: v1
    kind: Node
    metadata: {name: gpu-5, labels: {pool: gpu}}
    status: {allocatable: {nvidia.com/gpu: 8}}
  - apiVersion: v1
    kind: Node
    metadata: {name: gpu-6, labels: {pool: gpu}}
    status: {allocatable: {nvidia.com/gpu: 8}}
