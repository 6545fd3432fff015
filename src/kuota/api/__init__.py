"""Kueue's API and the Kubernetes types under it: data and rules, with no I/O."""
