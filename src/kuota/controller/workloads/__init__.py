"""A Workload's life: its reservation, admission, eviction and return to the queue."""
