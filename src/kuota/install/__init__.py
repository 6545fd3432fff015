"""What kuota puts into a cluster, generated from its own types."""
