"""The Workloads that wait, and which of them are worth trying."""
