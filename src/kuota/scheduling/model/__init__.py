"""What the scheduler is told about Workloads, and what it decides about them."""
