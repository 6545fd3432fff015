"""Tells the scheduler what the cluster holds, and keeps its decisions until they are written."""
