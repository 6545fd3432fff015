# What the Kueue resource has no field for.
apiVersion: config.kueue.x-k8s.io/v1beta2
kind: Configuration
resources:
  excludeResourcePrefixes: []  # such as [rdma/]
