"""The queues, the Workloads in them, and the indexes that are kept in step."""
