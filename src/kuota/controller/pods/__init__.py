"""The account of pods: quota follows the pods that really run, whatever becomes of their jobs and Workloads."""
