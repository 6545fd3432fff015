"""A job queue and GPU quota controller for Kubernetes."""
