"""The real scheduler and sizers, with a trace and a virtual clock in place of a cluster."""
