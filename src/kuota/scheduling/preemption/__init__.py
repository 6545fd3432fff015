"""Which Workloads are evicted to make room for another."""
