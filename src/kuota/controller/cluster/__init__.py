"""The controller's view of the cluster: caches, jobs in their adapters, and Events."""
