"""Finds the cluster and the caller's credentials, by kubectl's rules."""
