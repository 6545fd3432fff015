"""Placement on nodes: tells the scheduler of nodes and their pods, and sends each pod to its place."""
