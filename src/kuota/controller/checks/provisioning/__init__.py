"""The admission check that asks a cluster autoscaler for nodes."""
