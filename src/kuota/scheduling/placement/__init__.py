"""Which nodes the pods of a flavor with a Topology go to."""
